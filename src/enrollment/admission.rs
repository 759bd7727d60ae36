//! Letting a batch's hosts start, within its limit and until too many have failed. Nothing here costs more for a
//! longer queue, save that an upgrade looks at its whole pool whenever it has room.

use super::availability::{Availability, Wait};
use super::record::Enrollment;
use crate::model::batch::{Batch, Kind, Mode, Queue};
use crate::model::id::Id;
use crate::registry::Service;
use crate::store::{Store, StoreError, Stored, retry_on_conflict};

const FAILURES_NAMED: usize = 3;
/// A host that was next is still this near the head of its queue, since every retry brings a new round of admission.
const QUEUE_HEAD: i64 = 16;

/// What a round of admission did.
#[derive(Default)]
pub struct Admitted {
    started: i64,
    /// A host waits for something in its cluster, of which no commit will tell.
    pub is_waiting: bool,
}

/// Starts at most `free` hosts, from the oldest batch first.
pub async fn admit(service: &Service, free: i64) -> Result<Admitted, StoreError> {
    let mut all = Admitted::default();
    for batch in service.store.batches_with_queues().await? {
        let admitted = match retry_on_conflict(|| admit_from(service, &batch, free - all.started)).await {
            // A damaged reinstall may have a node of the same pool down. Only such a batch has to wait.
            Err(StoreError::Unreadable { .. }) => continue,
            admitted => admitted?,
        };
        all = Admitted { started: all.started + admitted.started, is_waiting: all.is_waiting || admitted.is_waiting };
    }
    Ok(all)
}

/// The batch is written with the hosts that it starts, so none starts after a pause, or at a deposed leader's word.
async fn admit_from(service: &Service, id: &Id, free: i64) -> Result<Admitted, StoreError> {
    let store = &service.store;
    let batch = store.get::<Batch>(id.as_str()).await?.filter(|batch| !matches!(batch.mode, Mode::Cancelling { .. }));
    let Some(mut batch) = batch else { return Ok(Admitted::default()) };
    // In this order, a host that made room by failing is seen among the failures, and a host that was then
    // retried is seen in its queue.
    let room = room(store, &batch).await?.min(free).max(0);
    let failures = store.batch_failures(id, batch.excused_until, batch.max_failures).await?;
    let mut waiting = store.queued(&Queue::Retried(id.clone()), room.max(1)).await?;
    if batch.mode == Mode::Running {
        waiting.extend(store.queued(&Queue::Batch(id.clone()), room.max(1)).await?);
    }
    let (mut starting, held): (Vec<_>, Vec<_>) = waiting.into_iter().partition(|it| !is_held(&batch, it, &failures));
    let retried = starting.iter().filter(|it| it.attempt > 1).count();
    starting.truncate(batch.starts_left().map_or(usize::MAX, |left| retried + left as usize));
    let pause = match &batch.mode {
        Mode::Paused { .. } => None,
        _ if !held.is_empty() => Some(pause_reason(&failures)),
        Mode::Running if starting.is_empty() && store.has_reached_its_pause(&batch).await? => {
            Some(format!("it was to pause after {} of its hosts; check those, then resume", batch.started))
        }
        _ => None,
    };
    starting.truncate(room as usize);
    let is_waiting = batch.kind == Kind::Reinstall && keep_pool_available(service, &batch, &mut starting).await?;
    // A retry after the permit skips the queue, so such a host can have been neither in flight nor failed above.
    starting.truncate(self::room(store, &batch).await? as usize);
    let admitted = Admitted { started: starting.len() as i64, is_waiting };
    let mut commit = store.begin();
    if let Some(reason) = pause {
        commit.event(batch.event("batch.paused", &reason));
        batch.mode = Mode::Paused { reason };
    } else if starting.is_empty() {
        return Ok(admitted);
    }
    batch.finished_at = None;
    batch.started += starting.iter().filter(|it| it.attempt == 1).count() as u32;
    commit.put(&mut batch);
    for enrollment in &mut starting {
        enrollment.start(service.clock.now()).map_err(|_| StoreError::Conflict)?;
        commit.put_enrollment(enrollment);
    }
    commit.finish().await.map(|()| admitted)
}

/// Leaves in `starting` only those whose pools can spare them. Another's reinstall or a dead node can take a day, so the
/// first that has to wait is made to say what for. Returns whether there is such a one.
async fn keep_pool_available(
    service: &Service,
    batch: &Batch,
    starting: &mut Vec<Stored<Enrollment>>,
) -> Result<bool, StoreError> {
    let (store, mut pools, mut waiting) = (&service.store, Availability::read(service).await?, None);
    for index in 0..starting.len() {
        if let Some(wait) = pools.take_down(&starting[index], batch.max_in_flight).await? {
            let next = starting.drain(index..).next();
            waiting = next.zip(if let Wait::For(cause) = wait { Some(cause) } else { None });
            break;
        }
    }
    let mut queued = store.queued(&Queue::Retried(batch.id.clone()), QUEUE_HEAD).await?;
    queued.extend(store.queued(&Queue::Batch(batch.id.clone()), QUEUE_HEAD).await?);
    // Any other host waits for a resume, or for one that has gone ahead of it.
    let is_ahead = |id: &Id| starting.iter().chain(waiting.as_ref().map(|(next, _)| next)).any(|it| it.id == *id);
    let mut commit = store.begin();
    for stale in queued.iter_mut().filter(|it| it.delay.is_some() && !is_ahead(&it.id)) {
        stale.wait_for(None).map_err(|_| StoreError::Conflict)?;
        commit.put_enrollment(stale);
    }
    let is_waiting = waiting.is_some();
    if let Some((mut next, cause)) =
        waiting.filter(|(next, cause)| next.delay.as_ref().is_none_or(|it| it.failure != *cause))
    {
        commit.event(batch.event("batch.waiting", &cause.message));
        next.wait_for(Some(cause)).map_err(|_| StoreError::Conflict)?;
        commit.put_enrollment(&mut next);
    }
    commit.finish().await.map(|()| is_waiting)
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
