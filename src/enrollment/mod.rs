//! The life of an enrollment. `decide` says what comes next, `worker` does it, and `host_calls` answers the host.

mod admission;
pub mod asker;
mod booting;
pub mod check_in;
pub mod checks;
mod chores;
mod claim;
pub mod decide;
pub mod guards;
pub mod host_calls;
pub mod intake;
mod overdue;
mod prepare;
mod retrying;
pub mod supervisor;
pub mod takedown;
pub mod view;
mod worker;

use jiff::Timestamp;

use self::retrying::Circumstances;
use self::view::EnrollmentView;
use crate::access::refusal::Refusal;
use crate::access::{Caller, lookup};
use crate::model::enrollment::Enrollment;
use crate::model::id::Id;
use crate::model::page::Page;
use crate::model::token::Role;
use crate::registry::Service;
use crate::store::{EnrollmentFilter, StoreError, Stored, retry_on_conflict};

pub async fn show(service: &Service, caller: &Caller, id: &str) -> Result<EnrollmentView, Refusal> {
    Ok(describe(service, caller, &*find(service, caller, id).await?).await?)
}

/// Newest first. `filter.clusters` comes from [`Caller::narrow`].
pub async fn list(
    service: &Service,
    caller: &Caller,
    filter: &EnrollmentFilter,
    cursor: Option<&Id>,
    size: u32,
) -> Result<Page<EnrollmentView>, Refusal> {
    let page = service.store.enrollments(filter, cursor.map(Id::as_str), size).await?;
    let around = Circumstances::of(&service.store, &Vec::from_iter(page.items.iter().map(|it| &it.record))).await?;
    Ok(page.map(|enrollment| EnrollmentView { log: None, ..around.view(&enrollment, caller) }))
}

async fn describe(service: &Service, caller: &Caller, enrollment: &Enrollment) -> Result<EnrollmentView, StoreError> {
    Ok(Circumstances::of(&service.store, &[enrollment]).await?.view(enrollment, caller))
}

pub async fn cancel(service: &Service, caller: &Caller, id: &str) -> Result<EnrollmentView, Refusal> {
    caller.require(Role::Operator)?;
    retry_on_conflict(|| async {
        let mut enrollment = find(service, caller, id).await?;
        if let Some(obstacle) = enrollment.cancel_obstacle() {
            let hint = "To take the node out of the cluster, remove the host.";
            return Err(Refusal::conflict("too_late_to_cancel", obstacle, hint));
        }
        enrollment.cancel(caller.name(), Timestamp::now());
        service.store.begin().put_enrollment(&mut enrollment).finish().await?;
        Ok(describe(service, caller, &enrollment).await?)
    })
    .await
}

pub async fn retry(service: &Service, caller: &Caller, id: &str) -> Result<EnrollmentView, Refusal> {
    caller.require(Role::Operator)?;
    retry_on_conflict(|| async {
        let mut enrollment = find(service, caller, id).await?;
        let around = Circumstances::of(&service.store, &[&enrollment.record]).await?;
        if let Some(obstacle) = around.retry_obstacle(&enrollment) {
            let message = format!("this enrollment cannot be retried: {obstacle}");
            return Err(Refusal::conflict(
                "cannot_retry",
                message,
                "To install the host again, start a new enrollment.",
            ));
        }
        enrollment.retry(caller.name(), Timestamp::now());
        service.store.begin().put_enrollment(&mut enrollment).finish().await?;
        Ok(EnrollmentView::new(&enrollment, caller))
    })
    .await
}

/// One in a cluster that the caller may not see is as good as absent.
pub async fn find(service: &Service, caller: &Caller, id: &str) -> Result<Stored<Enrollment>, Refusal> {
    lookup::by_id(&service.store, "enrollment", id, |enrollment: &Enrollment| caller.sees(&enrollment.request.cluster))
        .await
}

/// Applies `change` to the latest record and commits it, unless `change` returns false.
pub async fn update(
    service: &Service,
    id: &Id,
    change: impl Fn(&mut Enrollment) -> bool,
) -> Result<Option<Stored<Enrollment>>, StoreError> {
    retry_on_conflict(|| async {
        let Some(mut current) = service.store.get::<Enrollment>(id.as_str()).await? else { return Ok(None) };
        if !change(&mut current) {
            return Ok(None);
        }
        service.store.begin().put_enrollment(&mut current).finish().await?;
        Ok(Some(current))
    })
    .await
}

/// Like [`update`], for the outcome of an action: it is dropped if the enrollment has moved on since `acted_on`.
async fn amend(
    service: &Service,
    acted_on: &Enrollment,
    change: impl Fn(&mut Enrollment),
) -> Result<Option<Stored<Enrollment>>, StoreError> {
    update(service, &acted_on.id, |current| {
        let applies = stands_where(current, acted_on);
        if applies {
            change(current);
        }
        applies
    })
    .await
}

/// The latest record, unless the enrollment has moved on since `acted_on`.
async fn reload(service: &Service, acted_on: &Enrollment) -> Result<Option<Stored<Enrollment>>, StoreError> {
    Ok(service.store.get::<Enrollment>(acted_on.id.as_str()).await?.filter(|current| stands_where(current, acted_on)))
}

fn stands_where(current: &Enrollment, earlier: &Enrollment) -> bool {
    let position = |it: &Enrollment| (it.attempt, it.state, it.step, it.closed);
    position(current) == position(earlier)
}
