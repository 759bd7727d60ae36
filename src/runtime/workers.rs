//! One task per key, for as long as that key has work.

use std::collections::HashMap;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};

const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(30);

/// When a key's work should be looked at again. A wake always brings that forward.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Now,
    After(Duration),
    WhenWoken,
}

impl Next {
    /// Given the earliest time that something is due.
    pub fn at(time: Option<Timestamp>, now: Timestamp) -> Self {
        time.map_or(Self::WhenWoken, |time| Self::After(time.duration_since(now).try_into().unwrap_or_default()))
    }
}

/// It also gets what wakes it, to learn of changes in the middle of a long round.
type Work<K> = dyn Fn(K, Arc<Notify>) -> BoxFuture<'static, Next> + Send + Sync;

struct Shared<K> {
    running: Mutex<HashMap<K, Arc<Notify>>>,
    work: Box<Work<K>>,
}

/// Work for one key never overlaps, no wake is lost, and dropping this stops every task wherever it is.
pub struct Workers<K> {
    shared: Arc<Shared<K>>,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> Workers<K> {
    pub fn new(work: impl Fn(K, Arc<Notify>) -> BoxFuture<'static, Next> + Send + Sync + 'static) -> Self {
        let stop = CancellationToken::new();
        let shared = Arc::new(Shared { running: Mutex::default(), work: Box::new(work) });
        Self { shared, _stop_on_drop: stop.clone().drop_guard(), stop }
    }

    pub fn wake(&self, key: K) {
        let mut running = self.shared.running.lock();
        if let Some(woken) = running.get(&key) {
            return woken.notify_one();
        }
        let woken = Arc::new(Notify::new());
        running.insert(key.clone(), woken.clone());
        tokio::spawn(self.stop.child_token().run_until_cancelled_owned(self.shared.clone().run(key, woken)));
    }
}

impl<K: Clone + Eq + Hash> Shared<K> {
    async fn run(self: Arc<Self>, key: K, woken: Arc<Notify>) {
        loop {
            // The work starts by reading afresh, which answers every wake so far.
            woken.notified().now_or_never();
            let next = AssertUnwindSafe((self.work)(key.clone(), woken.clone())).catch_unwind().await;
            match next.unwrap_or(Next::After(PAUSE_AFTER_PANIC)) {
                Next::Now => {}
                Next::After(wait) => drop(tokio::time::timeout(wait, woken.notified()).await),
                Next::WhenWoken => {
                    let mut running = self.running.lock();
                    if woken.notified().now_or_never().is_none() {
                        running.remove(&key);
                        return;
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn wakes_during_work_cause_one_more_round_and_none_overlap() {
        let (log, mut logged) = mpsc::unbounded_channel();
        let workers = Workers::new(move |key: u8, _| {
            let log = log.clone();
            Box::pin(async move {
                log.send((key, "start")).unwrap();
                tokio::time::sleep(Duration::from_secs(10)).await;
                log.send((key, "end")).unwrap();
                Next::WhenWoken
            })
        });
        workers.wake(1);
        assert_eq!(logged.recv().await, Some((1, "start")));
        workers.wake(1);
        workers.wake(1);
        tokio::time::sleep(Duration::from_secs(100)).await;
        drop(workers);
        let mut rest = Vec::new();
        logged.recv_many(&mut rest, 10).await;
        assert_eq!(rest, [(1, "end"), (1, "start"), (1, "end")]);
    }
}
