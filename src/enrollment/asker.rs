//! On whose behalf work looks at the clusters, and which of them it may know of.

use jiff::Timestamp;

use crate::model::enrollment::Enrollment;
use crate::model::host::Removal;
use crate::model::names::Name;
use crate::model::token::{Scope, Token};
use crate::registry::Service;
use crate::store::StoreError;

#[derive(Clone, Copy)]
pub struct Asker<'a> {
    /// The cluster that the work is in.
    pub cluster: &'a Name,
    /// Whether that cluster has to answer. No other does.
    pub needs_answer: bool,
    scope: Option<&'a Scope>,
    token: &'a str,
    asked_at: Timestamp,
}

impl<'a> Asker<'a> {
    pub fn of(enrollment: &'a Enrollment) -> Self {
        static OF_A_SOURCE: Scope = Scope::EVERY_CLUSTER;
        Self {
            cluster: &enrollment.request.cluster,
            needs_answer: true,
            scope: enrollment.from_source.as_ref().map(|_| &OF_A_SOURCE).or(enrollment.scope.as_ref()),
            token: &enrollment.created_by,
            asked_at: enrollment.created_at,
        }
    }

    pub fn of_removal(removal: &'a Removal) -> Self {
        Self {
            cluster: &removal.cluster,
            needs_answer: !removal.force,
            scope: removal.scope.as_ref(),
            token: &removal.created_by,
            asked_at: removal.created_at,
        }
    }

    pub async fn may_not_see(self, service: &Service, cluster: &Name) -> Result<bool, StoreError> {
        if cluster == self.cluster {
            return Ok(false);
        }
        if let Some(scope) = self.scope {
            return Ok(!scope.includes(cluster));
        }
        // Work that was stored without a scope has its token's. A later token of that name says nothing about it.
        let token = service.store.get::<Token>(self.token).await?.filter(|token| token.created_at <= self.asked_at);
        Ok(token.is_none_or(|token| !token.scope().includes(cluster)))
    }
}
