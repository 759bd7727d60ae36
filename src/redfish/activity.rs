//! Lets whoever waits for work with a BMC see that the BMC holds it up, and stop it between two writes.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

tokio::task_local! {
    static CURRENT: Activity;
}

#[derive(Clone, Default)]
pub struct Activity(watch::Sender<Status>);

#[derive(Default)]
struct Status {
    /// Since when reads, and writes, have had no answer other than "not now".
    unanswered_since: [Option<Instant>; 2],
    writes_under_way: u32,
    is_stopped: bool,
}

impl Activity {
    /// Follows every request that `work` sends.
    pub async fn follow<T>(&self, work: impl Future<Output = T>) -> T {
        CURRENT.scope(self.clone(), work).await
    }

    pub fn stalled_for(&self) -> Duration {
        self.0.borrow().unanswered_since.iter().flatten().map(Instant::elapsed).max().unwrap_or_default()
    }

    /// Lets no further write begin, and returns once those under way have ended. The work must be polled meanwhile.
    pub async fn stop(&self) {
        self.0.send_modify(|status| status.is_stopped = true);
        let _ = self.0.subscribe().wait_for(|status| status.writes_under_way == 0).await;
    }
}

fn update(change: impl FnOnce(&mut Status)) {
    let _ = CURRENT.try_with(|activity| activity.0.send_modify(change));
}

pub(super) fn note_request(is_write: bool) {
    update(|status| _ = status.unanswered_since[usize::from(is_write)].get_or_insert_with(Instant::now));
}

pub(super) fn note_answer(is_write: bool) {
    update(|status| status.unanswered_since[usize::from(is_write)] = None);
}

/// The work goes on without the BMC, or with a new conversation.
pub(super) fn note_end() {
    update(|status| status.unanswered_since = [None; 2]);
}

pub(super) struct Writing(Option<Activity>);

/// Never returns once the work has been stopped.
pub(super) async fn begin_write() -> Writing {
    let activity = CURRENT.try_with(Activity::clone).ok();
    if activity.as_ref().is_some_and(|activity| activity.0.borrow().is_stopped) {
        std::future::pending::<()>().await;
    }
    update(|status| status.writes_under_way += 1);
    Writing(activity)
}

impl Drop for Writing {
    fn drop(&mut self) {
        self.0.iter().for_each(|activity| activity.0.send_modify(|status| status.writes_under_way -= 1));
    }
}
