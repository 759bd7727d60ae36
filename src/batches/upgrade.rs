//! Upgrading a pool, which on this platform means reinstalling its nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::view::PlanView;
use super::{apply, findings, plans};
use crate::access::Caller;
use crate::access::refusal::Refusal;
use crate::enrollment::reinstall::{self, Reinstall};
use crate::enrollment::{Enrollment, Origin, availability};
use crate::hosts::lag::{Lag, LagReason};
use crate::hosts::{Host, HostFilter, node_named};
use crate::model::batch::{Finding, Kind, Outcome, Plan, Upgrade};
use crate::model::boot_method::BootMethod;
use crate::model::cluster::ClusterSpec;
use crate::model::code::Code;
use crate::model::failure::Failure;
use crate::model::id::Id;
use crate::model::names::{Hostname, Name};
use crate::model::request::EnrollmentRequest;
use crate::model::text::{FieldError, listed};
use crate::model::token::Role;
use crate::registry::Service;
use crate::runtime::error::WorkError;
use crate::safety::MachineRecord;
use crate::store::StoreError;

const PODS_NAMED: usize = 250;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReinstallPool {
    pub cluster: Name,
    /// Every pool of the cluster unless given.
    #[serde(default)]
    pub node_pool: Option<Name>,
    /// Only these hosts, in this order. Every host, by name, unless given.
    #[serde(default)]
    pub hosts: Vec<Hostname>,
    /// Also the nodes that do not lag their pool.
    #[serde(default)]
    pub all: bool,
}

/// Stores the pool's hosts as a plan and returns at once; the leader checks them.
pub async fn plan(service: &Service, caller: &Caller, asked: ReinstallPool) -> Result<PlanView, Refusal> {
    caller.require(Role::Operator)?;
    caller.require_cluster(&asked.cluster)?;
    if service.store.get::<ClusterSpec>(asked.cluster.as_str()).await?.is_none() {
        return Err(FieldError::new("cluster", format!("no cluster named {} is registered", asked.cluster)).into());
    }
    let title = asked.node_pool.as_ref().map_or("every pool".to_owned(), |pool| format!("pool {pool}"));
    let mut plan = Plan {
        includes_current: asked.all,
        ..plans::draft(Kind::Reinstall, &title, caller, service.store.seq().await?)
    };
    let hosts = choose(service, &asked, &mut plan.notes).await?;
    if let Ok(down) = availability::nodes_down(service, &asked.cluster, asked.node_pool.as_ref()).await?
        && !down.is_empty()
    {
        let causes = listed(&Vec::from_iter(down.iter().map(|(node, why)| why.describe(node))));
        plan.notes.push(format!("nodes that are down count against max_unavailable: {causes}"));
    }
    let machines = service.store.machines_by_id(&Vec::from_iter(hosts.iter().map(|host| &host.machine))).await?;
    let rows = hosts.iter().map(|host| row(host.clone(), machines.get(&host.machine))).collect();
    plans::submit(service, caller, plan, rows).await
}

async fn choose(service: &Service, asked: &ReinstallPool, notes: &mut Vec<String>) -> Result<Vec<Host>, Refusal> {
    let ReinstallPool { cluster, node_pool, hosts: names, .. } = asked;
    let filter = HostFilter { clusters: vec![cluster.clone()], node_pool: node_pool.clone(), ..HostFilter::default() };
    let all = service.store.hosts(&filter, None, u32::MAX - 1).await?.items;
    let mut all: BTreeMap<_, _> = all.into_iter().map(|host| (host.hostname.clone(), host.record)).collect();
    let (field, place) = node_pool.as_ref().map_or(("cluster", cluster), |pool| ("node_pool", pool));
    if !names.is_empty() {
        let missing = |name| FieldError::new("hosts", format!("{name} is no host of {place}, or is named twice"));
        return names.iter().map(|name| all.remove(name).ok_or_else(|| missing(name).into())).collect();
    }
    let (new, nodes): (Vec<_>, Vec<_>) = all.into_values().partition(Host::is_new);
    if !new.is_empty() {
        let names = listed(&Vec::from_iter(new.iter().map(|host| &host.hostname)));
        notes.push(format!("hosts that have never been nodes are left out: {names}"));
    }
    if nodes.is_empty() {
        return Err(FieldError::new(field, format!("no host has been enrolled or adopted in {place}")).into());
    }
    Ok(nodes)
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
    let (lag, upgrade) = match look(service, &host, plan.includes_current).await {
        Ok(Some(found)) => found,
        Ok(None) => {
            let doubt =
                host.config.is_none().then(|| "only its version is on record, so its configuration may lag".into());
            return Ok(Finding { warnings: Vec::from_iter(doubt), ..Finding::of(Outcome::UpToDate) });
        }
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
    finding
        .warnings
        .extend((lag == Lag::Unknown).then(|| "its version is not known, so it is taken to lag".to_owned()));
    Ok(Finding { upgrade: Some(upgrade), ..finding })
}

/// `None` for a node that is to stay. One that is down is a fault: whoever takes down its neighbours should know of it.
async fn look(service: &Service, host: &Host, includes_current: bool) -> Result<Option<(Lag, Upgrade)>, WorkError> {
    let node = node_named(service, &host.cluster, &host.hostname).await?;
    let Some(node) = node.filter(|node| node.ready && host.admitted) else {
        let hint = "Mend, reinstall or remove this host on its own first.";
        return Err(WorkError::permanent(Code::NodeNotReady, "the host is not a Ready node", hint));
    };
    let api = service.cluster(&host.cluster).await?.api;
    let facts = api.describe().await?;
    let pool = facts.pools.iter().find(|pool| host.node_pool.as_ref() == Some(&pool.name));
    let lag = Lag::of(host, pool, Some(&node));
    if lag == Lag::UpToDate && !includes_current {
        return Ok(None);
    }
    let mut pods_at_risk = api.pods_at_risk(&node.name).await?;
    if pods_at_risk.len() > PODS_NAMED {
        let others = pods_at_risk.drain(PODS_NAMED..).count();
        pods_at_risk.push(format!("and {others} more"));
    }
    let upgrade = Upgrade {
        from_version: host.version.clone().or(node.kubelet_version.map(|version| format!("kubelet {version}"))),
        to_version: pool.and_then(|pool| pool.version.clone()),
        configuration_only: lag == Lag::Behind(LagReason::Configuration),
        pods_at_risk,
    };
    Ok(Some((lag, upgrade)))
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
