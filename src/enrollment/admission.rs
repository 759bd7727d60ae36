//! Letting a batch's hosts start, within its limit and until too many have failed. Nothing here costs more for a
//! longer queue.

use super::record::Enrollment;
use crate::model::batch::{Batch, Kind, Mode, Queue};
use crate::model::code::Code;
use crate::model::failure::Failure;
use crate::model::id::Id;
use crate::registry::Service;
use crate::store::{Store, StoreError, Stored, retry_on_conflict};

const FAILURES_NAMED: usize = 3;
/// A host that was next is still this near the head of its queue, since every retry brings a new round of admission.
const QUEUE_HEAD: i64 = 16;

/// Starts at most `free` hosts, from the oldest batch first.
pub async fn admit(service: &Service, mut free: i64) -> Result<(), StoreError> {
    for batch in service.store.batches_with_queues().await? {
        match retry_on_conflict(|| admit_from(service, &batch, free)).await {
            // A damaged reinstall may have a node of the same pool down. Only such a batch has to wait.
            Err(StoreError::Unreadable { .. }) => {}
            started => free -= started?,
        }
    }
    Ok(())
}

/// The batch is written with the hosts that it starts, so none starts after a pause, or at a deposed leader's word.
async fn admit_from(service: &Service, id: &Id, free: i64) -> Result<i64, StoreError> {
    let store = &service.store;
    let Some(mut batch) = store.get::<Batch>(id.as_str()).await? else { return Ok(0) };
    if matches!(batch.mode, Mode::Cancelling { .. }) {
        return Ok(0);
    }
    // In this order, a host that made room by failing is seen among the failures, and a host that was then
    // retried is seen in its queue.
    let room = room(store, &batch).await?.min(free).max(0);
    let failures = store.batch_failures(id, batch.excused_until, batch.max_failures).await?;
    let mut waiting = store.queued(&Queue::Retried(id.clone()), room.max(1)).await?;
    if batch.mode == Mode::Running {
        waiting.extend(store.queued(&Queue::Batch(id.clone()), room.max(1)).await?);
    }
    let (mut starting, held): (Vec<_>, Vec<_>) = waiting.into_iter().partition(|it| !is_held(&batch, it, &failures));
    if batch.kind == Kind::Reinstall {
        clear_stale_waits(store, id, starting.first().map(|next| &next.id)).await?;
    }
    if let Some(next) = starting.first_mut()
        && is_pool_busy(store, &batch, next).await?
    {
        starting.clear();
    }
    // A retry after the permit skips the queue, so such a host can have been neither in flight nor failed above.
    starting.truncate(room.min(self::room(store, &batch).await?) as usize);

    let mut commit = store.begin();
    if !held.is_empty() && !matches!(batch.mode, Mode::Paused { .. }) {
        let reason = pause_reason(&failures);
        commit.event(batch.event("batch.paused", &reason));
        batch.mode = Mode::Paused { reason };
    } else if starting.is_empty() {
        return Ok(0);
    }
    batch.finished_at = None;
    commit.put(&mut batch);
    for enrollment in &mut starting {
        enrollment.start(service.clock.now()).map_err(|_| StoreError::Conflict)?;
        commit.put_enrollment(enrollment);
    }
    commit.finish().await?;
    Ok(starting.len() as i64)
}

/// Whether starting `next` would take a second node of its pool down. Another batch's reinstall, or a person's, can
/// take a day, so `next` is made to say that it waits for one.
async fn is_pool_busy(store: &Store, batch: &Batch, next: &mut Stored<Enrollment>) -> Result<bool, StoreError> {
    let Some(old) = &next.replaces else { return Ok(false) };
    let mut running = store.running_reinstalls().await?;
    running.retain(|other| other.replaces.as_ref().is_some_and(|other| other.may_share_pool_with(old)));
    let cause = running.iter().find(|other| other.batch != next.batch).map(|other| pool_busy(other));
    if cause.as_ref() != next.delay.as_ref().map(|delay| &delay.failure) {
        let mut commit = store.begin();
        if let Some(cause) = &cause {
            commit.event(batch.event("batch.waiting", &cause.message));
        }
        next.wait_for(cause).map_err(|_| StoreError::Conflict)?;
        commit.put_enrollment(next).finish().await?;
    }
    Ok(!running.is_empty())
}

/// Only `next` waits for its pool. Any other host waits for a resume, or for a retried one that has gone ahead of it.
async fn clear_stale_waits(store: &Store, batch: &Id, next: Option<&Id>) -> Result<(), StoreError> {
    let mut queued = store.queued(&Queue::Retried(batch.clone()), QUEUE_HEAD).await?;
    queued.extend(store.queued(&Queue::Batch(batch.clone()), 1).await?);
    let mut commit = store.begin();
    for stale in queued.iter_mut().filter(|it| it.delay.is_some() && Some(&it.id) != next) {
        stale.wait_for(None).map_err(|_| StoreError::Conflict)?;
        commit.put_enrollment(stale);
    }
    commit.finish().await
}

fn pool_busy(other: &Enrollment) -> Failure {
    Failure::new(
        Code::PoolBusy,
        format!("waiting for the reinstall of {} (enrollment {})", other.request.hostname, other.id),
        "Only one node of a pool goes down at a time. Let that reinstall end, or cancel it.",
    )
}

async fn room(store: &Store, batch: &Batch) -> Result<i64, StoreError> {
    Ok((i64::from(batch.max_in_flight) - store.in_flight_in_batch(&batch.id).await?).max(0))
}

/// Whoever retried a host knew of the failures before that, so only later ones hold it back.
fn is_held(batch: &Batch, enrollment: &Enrollment, failures: &[(String, i64)]) -> bool {
    let since = if enrollment.attempt > 1 { enrollment.state_since.as_millisecond() } else { 0 };
    failures.iter().filter(|(_, at)| *at > since).count() >= batch.max_failures as usize
}

fn pause_reason(failures: &[(String, i64)]) -> String {
    let names: Vec<_> = failures.iter().take(FAILURES_NAMED).map(|(hostname, _)| hostname.as_str()).collect();
    match failures.len() - names.len() {
        0 => format!("{} did not become ready", names.join(", ")),
        more => format!("{} and {more} more did not become ready", names.join(", ")),
    }
}
