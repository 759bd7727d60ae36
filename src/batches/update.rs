//! Bringing enrolled hosts in line with a plan's file, as far as that takes no reinstall. Nothing is erased or restarted.

use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{apply, plans};
use crate::access::Caller;
use crate::access::refusal::Refusal;
use crate::hosts::bulk::{HostResult, HostResults};
use crate::hosts::drift::Drift;
use crate::model::batch::{Kind, Outcome, Plan, PlanRow};
use crate::model::code::Code;
use crate::model::token::Role;
use crate::registry::Service;
use crate::store::retry_on_conflict;

const HOSTS_AT_ONCE: usize = 16;

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = UpdateHosts)]
pub struct Update {
    /// Go ahead although other rows conflict or failed a check.
    pub skip_problems: bool,
}

/// Each host is updated on its own, so a repeat does only what is left.
pub async fn update(service: &Service, caller: &Caller, id: &str, asked: &Update) -> Result<HostResults, Refusal> {
    caller.require(Role::Operator)?;
    let plan = plans::find(service, caller, id).await?;
    if plan.kind != Kind::Enroll {
        return Err(Refusal::conflict(Code::NothingToDo, "this plan is not of a file", "Apply it instead."));
    }
    apply::require_checked(&plan, &plans::count(service, &plan).await?, asked.skip_problems)?;
    let rows = service.store.plan_rows(&plan.id, Some(Outcome::AlreadyEnrolled), 0, plans::MAX_ROWS).await?.items;
    let one = async |row: &PlanRow| {
        HostResult::of(&row.place, &row.request, retry_on_conflict(|| update_host(service, caller, &plan, row)).await)
    };
    let results = futures::stream::iter(Vec::from_iter(rows.iter().map(|row| one(row))));
    Ok(HostResults::new(results.buffered(HOSTS_AT_ONCE).try_collect().await?, Vec::new()))
}

/// Returns whether anything was left to change.
async fn update_host(service: &Service, caller: &Caller, plan: &Plan, row: &PlanRow) -> Result<bool, Refusal> {
    if !row.finding.would_update() {
        return Ok(false);
    }
    let outdated = || apply::outdated(row.request.hostname.as_str());
    let host = service.store.host_named(&row.request.cluster, &row.request.hostname).await?;
    let host = host.filter(|host| host.admitted).ok_or_else(outdated)?;
    let has_changed = host.generation.seq > plan.asked;
    let drift = Drift::read(service, host, &row.request).await?;
    let updates = drift.updates();
    if updates.is_empty() {
        return Ok(false);
    }
    // Only what was shown is applied, and only over the values that were shown.
    if has_changed || !updates.iter().all(|update| row.finding.differences.iter().any(|shown| shown.change == *update))
    {
        return Err(outdated());
    }
    drift.update(service, caller).await.map(|()| true)
}
