//! A failure of background work that will be tried again.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::failure::Failure;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Retry {
    pub failure: Failure,
    pub count: u32,
    /// Unset when only a person can help.
    pub retry_at: Option<Timestamp>,
}

impl Retry {
    /// Shows a try that is still under way as held up, or no longer. A real failure says more, and stays. Returns whether
    /// anything changed.
    pub fn show_stall(delay: &mut Option<Self>, stall: Option<Failure>, now: Timestamp) -> bool {
        match (&delay, stall) {
            (None, Some(failure)) => *delay = Some(Self { failure, count: 0, retry_at: Some(now) }),
            (Some(Self { count: 0, .. }), None) => *delay = None,
            _ => return false,
        }
        true
    }

    /// Waits 1, 2, 4 … times `first_wait`, up to `longest_wait`.
    pub fn after(
        previous: Option<&Self>,
        failure: Failure,
        (first_wait, longest_wait): (SignedDuration, SignedDuration),
        now: Timestamp,
    ) -> Self {
        let count = previous.map_or(0, |previous| previous.count);
        let wait = first_wait.saturating_mul(1 << count.min(20)).min(longest_wait);
        Self { failure, count: count.saturating_add(1), retry_at: Some(now + wait) }
    }
}
