//! Keeps a worker on each record of a table that has work, woken by the change feed.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tracing::{Instrument, Span};

use super::workers::{Next, Workers};
use crate::store::{Change, Record, Store, StoreError};

/// Changes come in bursts, and each round of a worker ends in a commit.
const BURST_PAUSE: Duration = Duration::from_millis(100);
/// Covers a notification that was lost without trace, and clocks that jump.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

pub trait Worker: Send + Sync + 'static {
    type Record: Record;

    /// The keys of the records that have work.
    fn with_work(&self) -> impl Future<Output = Result<Vec<String>, StoreError>> + Send;

    /// Whether some records wait for this change to another table.
    fn is_awaited(&self, _change: &Change) -> bool {
        false
    }

    /// The keys of those records.
    fn waiting(&self) -> impl Future<Output = Result<Vec<String>, StoreError>> + Send {
        self.with_work()
    }

    /// What its log lines carry.
    fn span(key: &str) -> Span {
        tracing::info_span!("work", table = Self::Record::TABLE, key)
    }

    /// One round, which starts by reading afresh. Work that takes a notification from `woken` must return `Next::Now`.
    fn work(&self, key: &str, woken: &Notify) -> impl Future<Output = Result<Next, StoreError>> + Send;
}

/// Dropping it stops all of its work.
pub struct Runner<W> {
    worker: Arc<W>,
    workers: Workers<String>,
    first_retry: Duration,
}

impl<W: Worker> Runner<W> {
    pub fn new(worker: W, first_retry: Duration) -> Self {
        let worker = Arc::new(worker);
        let shared = worker.clone();
        let workers = Workers::new(move |key: String, woken| {
            let (worker, span) = (shared.clone(), W::span(&key));
            let round = async move {
                match worker.work(&key, &woken).await {
                    Ok(next) => return next,
                    Err(StoreError::Conflict) => {}
                    // The store has named it, and waiting mends nothing.
                    Err(StoreError::Unreadable { .. }) => return Next::WhenWoken,
                    Err(error) => tracing::warn!(%error, "work has to wait for the database"),
                }
                // A failed commit wakes its own worker, so the pause has to be taken here.
                tokio::time::sleep(first_retry).await;
                Next::Now
            };
            Box::pin(round.instrument(span))
        });
        Self { worker, workers, first_retry }
    }

    pub fn worker(&self) -> &W {
        &self.worker
    }

    pub fn wake(&self, key: String) {
        self.workers.wake(key);
    }

    /// Never returns.
    pub async fn run(&self, store: &Store) {
        let (mut changes, sweep_now, awaited) = (store.changes(), Notify::new(), Notify::new());
        let listen = async {
            loop {
                let change = changes.next().await;
                match change.key_of::<W::Record>() {
                    Some(key) => self.wake(key.to_owned()),
                    None if change == Change::Unknown => sweep_now.notify_one(),
                    None if self.worker.is_awaited(&change) => awaited.notify_one(),
                    None => {}
                }
            }
        };
        let sweep = async {
            loop {
                let pause =
                    if self.wake_all(self.worker.with_work().await) { SWEEP_INTERVAL } else { self.first_retry };
                let _ = tokio::time::timeout(pause, sweep_now.notified()).await;
            }
        };
        let wake_waiting = async {
            loop {
                awaited.notified().await;
                if !self.wake_all(self.worker.waiting().await) {
                    sweep_now.notify_one();
                }
                tokio::time::sleep(BURST_PAUSE).await;
            }
        };
        tokio::join!(listen, sweep, wake_waiting);
    }

    fn wake_all(&self, keys: Result<Vec<String>, StoreError>) -> bool {
        let keys = keys.inspect_err(|error| tracing::warn!(%error, table = W::Record::TABLE, "cannot list work"));
        keys.map(|keys| keys.into_iter().for_each(|key| self.wake(key))).is_ok()
    }
}
