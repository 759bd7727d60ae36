//! Upgrading a pool, which on this platform means reinstalling its nodes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::view::PlanView;
use super::{apply, findings, plans};
use crate::access::Caller;
use crate::access::refusal::Refusal;
use crate::enrollment::reinstall::{self, Reinstall};
use crate::enrollment::{Enrollment, Origin};
use crate::hosts::{Host, HostFilter, node_named};
use crate::model::batch::{Finding, Kind, Outcome, Plan};
use crate::model::boot_method::BootMethod;
use crate::model::cluster::ClusterSpec;
use crate::model::code::Code;
use crate::model::failure::Failure;
use crate::model::id::Id;
use crate::model::names::Name;
use crate::model::page::MAX_PAGE_SIZE;
use crate::model::request::EnrollmentRequest;
use crate::model::text::FieldError;
use crate::model::token::Role;
use crate::registry::Service;
use crate::runtime::error::WorkError;
use crate::safety::MachineRecord;
use crate::store::StoreError;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReinstallPool {
    pub cluster: Name,
    /// Every pool of the cluster unless given.
    #[serde(default)]
    pub node_pool: Option<Name>,
    /// Also the nodes that already run their pool's version.
    #[serde(default)]
    pub all: bool,
}

/// Stores the pool's hosts as a plan and returns at once; the leader checks them.
pub async fn plan(service: &Service, caller: &Caller, asked: ReinstallPool) -> Result<PlanView, Refusal> {
    let ReinstallPool { cluster, node_pool, all } = asked;
    caller.require(Role::Operator)?;
    caller.require_cluster(&cluster)?;
    if service.store.get::<ClusterSpec>(cluster.as_str()).await?.is_none() {
        return Err(FieldError::new("cluster", format!("no cluster named {cluster} is registered")).into());
    }
    let filter = HostFilter { clusters: vec![cluster.clone()], ..HostFilter::default() };
    let (mut rows, mut cursor) = (Vec::new(), None);
    loop {
        let page = service.store.hosts(&filter, cursor.as_deref(), MAX_PAGE_SIZE).await?;
        let hosts = page.items.into_iter().filter(|host| node_pool.is_none() || host.node_pool == node_pool);
        let hosts: Vec<_> = hosts.collect();
        let machines = service.store.machines_by_id(&Vec::from_iter(hosts.iter().map(|host| &host.machine))).await?;
        rows.extend(hosts.iter().map(|host| row(host.record.clone(), machines.get(&host.machine))));
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }
    let title = node_pool.as_ref().map_or("every pool".to_owned(), |pool| format!("pool {pool}"));
    if rows.is_empty() {
        let (field, place) = node_pool.map_or(("cluster", cluster), |pool| ("node_pool", pool));
        return Err(FieldError::new(field, format!("no host has been enrolled or adopted in {place}")).into());
    }
    rows.sort_by(|(_, one, _), (_, other, _)| one.hostname.cmp(&other.hostname));
    let plan =
        Plan { includes_current: all, ..plans::draft(Kind::Reinstall, &title, caller, service.store.seq().await?) };
    plans::submit(service, caller, plan, rows).await
}

/// Its request is only enough to show the row until it is checked.
fn row(host: Host, machine: Option<&MachineRecord>) -> (String, EnrollmentRequest, Option<Id>) {
    let place = host.node_pool.as_ref().map_or("no pool".to_owned(), |pool| format!("pool {pool}"));
    let mut request = EnrollmentRequest::new(host.cluster, host.hostname);
    (request.bmc, request.node_pool) = (machine.and_then(MachineRecord::bmc).cloned(), host.node_pool);
    (place, request, Some(host.id))
}

/// Completes `request` if the host would be reinstalled.
pub(super) async fn finding(
    service: &Service,
    plan: &Plan,
    host: &Id,
    request: &mut EnrollmentRequest,
) -> Result<Finding, StoreError> {
    let host = service.store.get::<Host>(host.as_str()).await?;
    let Some(host) = host.filter(|host| host.cluster == request.cluster && host.hostname == request.hostname) else {
        return Ok(Finding::conflict(Failure::new(Code::HostRemoved, "the host was removed or moved", "Plan again.")));
    };
    let lags = match lags(service, &host).await {
        Ok(Some(false)) if !plan.includes_current => return Ok(Finding::of(Outcome::UpToDate)),
        Ok(lags) => lags,
        Err(error) => return Ok(Finding::failed(error.failure)),
    };
    if service.store.machine(&host.machine).await?.bmc().is_none_or(|bmc| bmc.boot == BootMethod::Manual) {
        let hint = "Give the host a BMC and a boot method other than manual, or reinstall it on its own and boot the ISO yourself.";
        return Ok(Finding::failed(Failure::new(Code::NoBmc, "the host has no BMC that boots it unaided", hint)));
    }
    let draft = match reinstall::draft(service, &host, &Reinstall::default(), findings::origin(plan)).await {
        Ok(draft) => draft,
        Err(refusal) => return findings::refused(refusal),
    };
    *request = draft.request.clone();
    let mut finding = findings::examine(service, draft, Outcome::WouldReinstall).await;
    finding.warnings.extend(lags.is_none().then(|| "its version is not known, so it is taken to lag".to_owned()));
    Ok(finding)
}

/// A node that is down already is a fault: whoever takes down its neighbours should know of it.
async fn lags(service: &Service, host: &Host) -> Result<Option<bool>, WorkError> {
    let node = node_named(service, &host.cluster, &host.hostname).await?;
    let Some(node) = node.filter(|node| node.ready && host.admitted) else {
        let hint = "Mend, reinstall or remove this host on its own first.";
        return Err(WorkError::permanent(Code::NodeNotReady, "the host is not a Ready node", hint));
    };
    let facts = service.cluster(&host.cluster).await?.api.describe().await?;
    let pool = facts.pools.iter().find(|pool| host.node_pool.as_ref() == Some(&pool.name));
    Ok(host.lags(pool.and_then(|pool| pool.version.as_deref()), Some(&node)))
}

/// The reinstall that was `planned`, unless the host has changed since.
pub(super) async fn member(
    service: &Service,
    origin: Origin,
    host: &Id,
    planned: &EnrollmentRequest,
) -> Result<Enrollment, Refusal> {
    let outdated = || apply::outdated(planned.hostname.as_str());
    let host = service.store.get::<Host>(host.as_str()).await?.ok_or_else(outdated)?;
    let draft = reinstall::draft(service, &host, &Reinstall::default(), origin).await?;
    if draft.request == *planned { Ok(draft) } else { Err(outdated()) }
}
