//! Which of an API server's refusals are asked again at once, and after what wait.

use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::ClusterError;

/// An API server answers 401 whenever it cannot check a token, as when it has just started or etcd is slow.
const PAUSES_AFTER_401: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];
/// For this long, the refusal of a login that has worked is taken for such a fault.
const DOUBT: Duration = Duration::from_secs(60);
/// How long one call may spend on waits that the server asks for.
const PATIENCE: Duration = Duration::from_secs(8);
const MAX_TRIES: usize = 10;
/// A wrong header must not silence a cluster for long.
const LONGEST_QUIET: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Repeats {
    login: Mutex<Login>,
    /// Until when the server wants no calls from us, and how it said so.
    throttled: Mutex<Option<(Instant, ClusterError)>>,
}

#[derive(Default, Clone, Copy)]
enum Login {
    #[default]
    Unproven,
    Works,
    RefusedSince(Instant),
}

impl Repeats {
    /// `attempt` gives the reply's `Retry-After` beside its error.
    pub async fn run<'a, T>(
        &self,
        attempt: impl Fn() -> BoxFuture<'a, Result<T, (ClusterError, Option<Duration>)>>,
    ) -> Result<T, ClusterError> {
        let (limit, mut pauses, mut tries) = (Instant::now() + PATIENCE, PAUSES_AFTER_401.into_iter(), 0);
        loop {
            let throttled = self.throttled.lock().clone().filter(|(until, _)| *until > Instant::now());
            match throttled {
                Some((until, error)) if until > limit => return Err(error),
                Some((until, _)) => sleep_until(until).await,
                None => {}
            }
            tries += 1;
            match attempt().await {
                Ok(reply) => {
                    *self.login.lock() = Login::Works;
                    return Ok(reply);
                }
                Err((ClusterError::Unauthorized { side, .. }, _)) => match pauses.next() {
                    Some(pause) => sleep(pause).await,
                    None => return Err(ClusterError::Unauthorized { side, may_pass: self.doubts_refusal() }),
                },
                Err((error, Some(wait))) if error.is_overload() => {
                    let until = Instant::now() + wait.min(LONGEST_QUIET);
                    // A 429 is about the caller, and a 5xx may be about this call alone.
                    if error.status() == Some(429) {
                        *self.throttled.lock() = Some((until, error.clone()));
                    }
                    if until > limit || tries >= MAX_TRIES {
                        return Err(error);
                    }
                    sleep_until(until).await;
                }
                Err((error, _)) => return Err(error),
            }
        }
    }

    fn doubts_refusal(&self) -> bool {
        let mut login = self.login.lock();
        if matches!(*login, Login::Works) {
            *login = Login::RefusedSince(Instant::now());
        }
        matches!(*login, Login::RefusedSince(since) if since.elapsed() < DOUBT)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::cluster::error::Side;

    /// Runs a call that gets `status` with `Retry-After: seconds` a number of `times`. Returns whether it worked, and
    /// the second of each try.
    async fn call(repeats: &Repeats, (status, seconds): (u16, Option<u64>), times: usize) -> (bool, Vec<u64>) {
        let (start, tries) = (Instant::now(), Mutex::new(Vec::new()));
        let attempt = || {
            tries.lock().push(start.elapsed().as_secs());
            let error =
                ClusterError::Refused { side: Side::Hosted, action: "get".into(), status, message: "busy".into() };
            let is_over = tries.lock().len() > times;
            std::future::ready(if is_over { Ok(()) } else { Err((error, seconds.map(Duration::from_secs))) }).boxed()
        };
        (repeats.run(attempt).await.is_ok(), tries.into_inner())
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_waits_as_long_as_the_server_asks_within_its_patience() {
        for (reply, times, expected) in [
            ((429, Some(2)), 2, (true, vec![0, 2, 4])),
            ((503, Some(1)), 1, (true, vec![0, 1])),
            ((429, Some(3)), 9, (false, vec![0, 3, 6])),
            ((429, Some(0)), 99, (false, vec![0; MAX_TRIES])),
            ((503, None), 1, (false, vec![0])),
            ((409, Some(1)), 1, (false, vec![0])),
        ] {
            assert_eq!(call(&Repeats::default(), reply, times).await, expected, "{reply:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_wait_holds_later_calls_back_too() {
        let repeats = Repeats::default();
        assert_eq!(call(&repeats, (429, Some(u64::MAX)), 1).await, (false, vec![0]));
        assert_eq!(call(&repeats, (200, None), 0).await, (false, vec![]));
        sleep(LONGEST_QUIET - Duration::from_secs(5)).await;
        assert_eq!(call(&repeats, (200, None), 0).await, (true, vec![5]));
    }
}
