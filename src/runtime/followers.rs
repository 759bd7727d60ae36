//! A worker for each record of a table, woken by the change feed.

use std::hash::Hash;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::sync::Notify;

use super::workers::{Next, Workers};
use crate::registry::Service;
use crate::store::{Change, Record, StoreError};

/// Events come in bursts, and each round of a worker ends in a commit.
const BURST_PAUSE: Duration = Duration::from_millis(100);
/// Covers a notification that was lost without trace, and clocks that jump.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// For a small table. Never returns. `work` gets a record's key, and also runs after a change that `also_after` accepts.
pub async fn follow<T: Record>(
    service: &Arc<Service>,
    also_after: impl Fn(&Change) -> bool,
    work: impl Fn(String) -> BoxFuture<'static, Result<Next, StoreError>> + Send + Sync + 'static,
) {
    let retry = service.tuning.first_retry;
    let workers = Workers::new(move |key: String| {
        let round = work(key.clone());
        Box::pin(async move {
            round.await.unwrap_or_else(|error| {
                if !matches!(error, StoreError::Conflict) {
                    tracing::warn!(%error, table = T::TABLE, key, "work has to wait for the database");
                }
                Next::After(retry)
            })
        })
    });
    let (changed, mut changes) = (Notify::new(), service.store.changes());
    let listen = async {
        loop {
            let change = changes.next().await;
            if change == Change::Events || change.may_concern::<T>() || also_after(&change) {
                changed.notify_one();
            }
        }
    };
    let wake = async {
        loop {
            let keys = service.store.all::<T>().await.map(|all| all.iter().map(|it| it.key()).collect::<Vec<_>>());
            let Ok(keys) = keys else {
                tokio::time::sleep(retry).await;
                continue;
            };
            keys.into_iter().for_each(|key| workers.wake(key));
            tokio::time::sleep(BURST_PAUSE).await;
            changed.notified().await;
        }
    };
    tokio::join!(listen, wake);
}

/// Never returns. Wakes the worker of each `T` that changes, and now and then those of all that `with_work` lists.
pub async fn wake_on_change<T: Record, K, F>(service: &Service, workers: &Workers<K>, with_work: impl Fn() -> F)
where
    K: FromStr + Clone + Eq + Hash + Send + Sync + 'static,
    F: Future<Output = Result<Vec<K>, StoreError>>,
{
    let (mut changes, mut sweeps) = (service.store.changes(), tokio::time::interval(SWEEP_INTERVAL));
    loop {
        let change = tokio::select! {
            change = changes.next() => change,
            _ = sweeps.tick() => Change::Unknown,
        };
        if let Some(key) = change.key_of::<T>().and_then(|key| key.parse().ok()) {
            workers.wake(key);
        } else if change == Change::Unknown {
            match with_work().await {
                Ok(keys) => keys.into_iter().for_each(|key| workers.wake(key)),
                Err(error) => {
                    tracing::warn!(%error, table = T::TABLE, "cannot list unfinished work");
                    sweeps.reset_after(service.tuning.first_retry);
                }
            }
        }
    }
}

/// When to look again, given the earliest time that something is due.
pub fn next_at(time: Option<Timestamp>) -> Next {
    let wait = |time: Timestamp| Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
    time.map_or(Next::WhenWoken, |time| Next::After(wait(time)))
}
