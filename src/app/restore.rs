//! A restored database describes the past. Machines have moved on, so nothing that it meant to do may be done.

use futures::future::try_join_all;
use jiff::Timestamp;

use crate::model::enrollment::Enrollment;
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::id::Id;
use crate::store::tables::{Installation, Restored};
use crate::store::{Store, StoreError, retry_on_conflict};

const AT_ONCE: usize = 64;

/// Ends all unfinished work if the database is marked as restored. The mark goes last, so a restore that is cut short
/// is completed at the next start, before any worker runs.
pub async fn complete(store: &Store) -> Result<(), StoreError> {
    if store.get::<Restored>(Restored::KEY).await?.is_none() {
        return Ok(());
    }
    store.begin().skip_event_numbers(Timestamp::now()).finish().await?;
    let unfinished = store.unfinished_enrollments().await?;
    for some in unfinished.chunks(AT_ONCE) {
        try_join_all(some.iter().map(|id| end(store, id))).await?;
    }
    crate::batches::after_restore(store).await?;
    crate::hosts::after_restore(store).await?;
    crate::sources::after_restore(store).await?;
    crate::access::sessions::after_restore(store).await?;
    let message = format!("restored the database, and ended {} unfinished enrollments", unfinished.len());
    let mut commit = store.begin();
    if let Some(mut installation) = store.get::<Installation>(Installation::KEY).await? {
        installation.restored_at = Some(Timestamp::now());
        commit.put(&mut installation);
    }
    commit.discard::<Restored>(Restored::KEY).event(Event::new("database.restored", message)).finish().await
}

async fn end(store: &Store, id: &Id) -> Result<(), StoreError> {
    retry_on_conflict(|| async {
        let Some(mut enrollment) = store.get::<Enrollment>(id.as_str()).await? else { return Ok(()) };
        abandon(&mut enrollment, Timestamp::now());
        store.begin().put_enrollment(&mut enrollment).finish().await
    })
    .await
}

/// What stays owed touches only what is this enrollment's own: its ISO in a BMC's slot, and its bootstrap account.
fn abandon(enrollment: &mut Enrollment, now: Timestamp) {
    enrollment.closed = true;
    if enrollment.state.is_active() {
        let message = format!(
            "the database was restored from a backup in which this enrollment was {}; it may have gone on since, and \
             written the disk",
            enrollment.state
        );
        let hint =
            "Look at the machine. If it is a node, adopt it with `rackjoin host adopt`; if not, enroll it again.";
        enrollment.fail(Failure::new("restored", message, hint), now);
    }
    // Without `powered_on`, a later cancel does not take the running machine for our installer.
    (enrollment.media, enrollment.powered_on) = (None, None);
    let owed = &mut enrollment.owed;
    if let Some(release) = &mut owed.release {
        release.due = Some(now);
    }
    let dropped = [
        (&mut owed.power_off, "power the host off"),
        (&mut owed.power_on, "power the host on"),
        (&mut owed.uncordon, "lift the node's cordon"),
    ];
    let dropped: Vec<_> = dropped.into_iter().filter_map(|(due, what)| std::mem::take(due).then_some(what)).collect();
    for what in dropped {
        enrollment.warn(format!("it was still to {what}, which is not done after a restore"));
    }
    enrollment.hurry_clean_up();
}
