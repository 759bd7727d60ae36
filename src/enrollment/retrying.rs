//! What stands in the way of a retry, besides the enrollment's own record.

use std::collections::HashSet;

use jiff::Timestamp;

use super::view::EnrollmentView;
use crate::access::Caller;
use crate::model::enrollment::Enrollment;
use crate::store::tables::Installation;
use crate::store::{Store, StoreError};

#[derive(Default)]
pub struct Circumstances {
    restored_at: Option<Timestamp>,
    /// Clusters and hostnames.
    being_enrolled: HashSet<(String, String)>,
}

impl Circumstances {
    /// Reads nothing unless one of them might be retried.
    pub async fn of(store: &Store, enrollments: &[&Enrollment]) -> Result<Self, StoreError> {
        let stopped = enrollments.iter().filter(|it| it.retry_obstacle().is_none());
        let hostnames: Vec<_> = stopped.map(|it| &it.request.hostname).collect();
        if hostnames.is_empty() {
            return Ok(Self::default());
        }
        let restored_at = store.get::<Installation>(Installation::KEY).await?.and_then(|it| it.restored_at);
        Ok(Self { restored_at, being_enrolled: store.active_names(&hostnames).await? })
    }

    pub fn retry_obstacle(&self, enrollment: &Enrollment) -> Option<&'static str> {
        enrollment.retry_obstacle().or_else(|| {
            let name = (enrollment.request.cluster.to_string(), enrollment.request.hostname.to_string());
            if self.being_enrolled.contains(&name) {
                return Some("another enrollment of that name is running");
            }
            let is_outdated = self.restored_at > Some(enrollment.created_at);
            is_outdated.then_some("it comes from a backup, and may have run since that was made")
        })
    }

    /// Offers a retry only if it would be accepted.
    pub fn view(&self, enrollment: &Enrollment, caller: &Caller) -> EnrollmentView {
        let view = EnrollmentView::new(enrollment, caller);
        EnrollmentView { can_retry: view.can_retry && self.retry_obstacle(enrollment).is_none(), ..view }
    }
}
