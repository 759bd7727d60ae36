//! Registering hosted clusters, and reaching each.

use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Service;
use crate::access::Caller;
use crate::access::refusal::Refusal;
use crate::cluster::{Cluster, kubeconfig};
use crate::model::cluster::{ClusterSpec, HyperShiftAccess};
use crate::model::cluster_facts::ClusterFacts;
use crate::model::code::Code;
use crate::model::event::Event;
use crate::model::failure::Explain;
use crate::model::field_change::FieldChange;
use crate::model::names::Name;
use crate::model::text::{FieldError, from_json};
use crate::model::token::Role;
use crate::model::version::Versioned;
use crate::runtime::error::WorkError;
use crate::store::{StoreError, Stored, retry_on_conflict};

/// A cluster's settings and its connection.
#[derive(Clone)]
pub struct Registered {
    pub spec: ClusterSpec,
    pub api: Arc<Cluster>,
}

impl Registered {
    /// Where its nodes' addresses may lie.
    pub fn node_networks<'a>(&'a self, facts: &'a ClusterFacts) -> &'a [IpNet] {
        if self.spec.node_networks.is_empty() { &facts.machine_networks } else { &self.spec.node_networks }
    }
}

impl Service {
    pub async fn cluster(&self, name: &Name) -> Result<Registered, WorkError> {
        let spec = self.store.get::<ClusterSpec>(name.as_str()).await?.ok_or_else(|| {
            WorkError::permanent(
                Code::UnknownCluster,
                format!("the cluster {name} is not registered"),
                "Add it, then retry.",
            )
        })?;
        Ok(self.connect(spec.into_record()))
    }

    pub async fn all_clusters(&self) -> Result<Vec<Registered>, StoreError> {
        let specs = self.store.all::<ClusterSpec>().await?;
        self.clusters.retain(|name| specs.iter().any(|spec| spec.name == *name));
        Ok(specs.into_iter().map(|spec| self.connect(spec.into_record())).collect())
    }

    fn connect(&self, spec: ClusterSpec) -> Registered {
        let api = self.clusters.to(&spec, &self.outbound);
        Registered { spec, api }
    }
}

/// A cluster as it was registered, with its kubeconfigs left out.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct ClusterView(pub ClusterSpec);

impl ClusterView {
    fn of(mut spec: ClusterSpec) -> Self {
        let HyperShiftAccess { namespace, name, .. } = spec.hypershift;
        spec.hypershift = HyperShiftAccess { kubeconfig: None, hosted_kubeconfig: None, namespace, name };
        Self(spec)
    }
}

pub async fn add(service: &Service, caller: &Caller, spec: ClusterSpec) -> Result<ClusterView, Refusal> {
    caller.require(Role::Admin)?;
    caller.require_every_cluster()?;
    Refusal::unless_empty(problems(&spec))?;
    if service.store.get::<ClusterSpec>(spec.name.as_str()).await?.is_none() {
        require_usable(service, &spec.hypershift, None).await?;
    }
    let event = Event::new("cluster.added", format!("added the cluster {}", spec.name));
    let event = event.by(caller).in_cluster(&spec.name);
    match service.store.begin().put(&mut Stored::new(spec.clone())).event(event).finish().await {
        Err(StoreError::Conflict) => Err(Refusal::conflict(
            Code::AlreadyExists,
            format!("a cluster named {} is already registered", spec.name),
            "Change that one, or pick another name.",
        )),
        outcome => Ok(outcome.map(|()| ClusterView::of(spec))?),
    }
}

/// `patch` is a JSON merge patch (RFC 7396).
pub async fn change(
    service: &Service,
    caller: &Caller,
    name: &str,
    patch: &serde_json::Value,
) -> Result<Versioned<ClusterView>, Refusal> {
    caller.require(Role::Admin)?;
    retry_on_conflict(|| async {
        let mut stored = find(service, caller, name).await?;
        caller.require_version(&service.store.version_of(&stored.record)?)?;
        let spec = patched(&stored, patch)?;
        if spec.name != stored.name {
            return Err(FieldError::new("name", "a cluster cannot be renamed").into());
        }
        if spec.hypershift != stored.hypershift {
            // The stored kubeconfig, or the service's own account, may reach clusters beyond the caller's.
            caller.require_every_cluster()?;
        }
        Refusal::unless_empty(problems(&spec))?;
        if spec.hypershift != stored.hypershift {
            require_usable(service, &spec.hypershift, Some(&stored.hypershift)).await?;
        }
        let event = Event::new("cluster.changed", format!("changed the cluster {}", stored.name));
        let event = event.with_changes(changes(&stored, &spec));
        *stored = spec;
        let event = event.by(caller).in_cluster(&stored.name);
        service.store.begin().put(&mut stored).event(event).finish().await?;
        versioned(service, stored.into_record())
    })
    .await
}

/// What is wrong with the fields of a change, which is not made.
pub async fn validate(
    service: &Service,
    caller: &Caller,
    name: &str,
    patch: &serde_json::Value,
) -> Result<(), Refusal> {
    Refusal::unless_empty(problems(&patched(&*find(service, caller, name).await?, patch)?))
}

fn patched(spec: &ClusterSpec, patch: &serde_json::Value) -> Result<ClusterSpec, FieldError> {
    let mut document = serde_json::json!(spec);
    json_patch::merge(&mut document, patch);
    from_json(document)
}

/// A cluster that cannot be read holds up the enrollments of every other. One that is merely not up yet is taken.
async fn require_usable(
    service: &Service,
    access: &HyperShiftAccess,
    before: Option<&HyperShiftAccess>,
) -> Result<(), Refusal> {
    let cluster = Cluster::new(access.clone(), service.outbound.clone());
    let mut problem = match cluster.describe().await {
        Ok(facts) => facts.problem.filter(|problem| problem.code == Code::ClusterUnsupported),
        Err(error) => Some(error.failure()),
    };
    // Only a new one is tried, so that two lapsed kubeconfigs can be renewed one at a time.
    let stored = before.and_then(|before| before.hosted_kubeconfig.as_ref());
    if problem.is_none() && access.hosted_kubeconfig.as_ref().is_some_and(|given| Some(given) != stored) {
        problem = cluster.hosted_login_error().await.map(|error| error.failure());
    }
    problem.map_or(Ok(()), |it| Err(Refusal::conflict(it.code, it.message, format!("{} Nothing was stored.", it.hint))))
}

fn changes(old: &ClusterSpec, new: &ClusterSpec) -> impl Iterator<Item = FieldChange> {
    let shown = FieldChange::between(&ClusterView::of(old.clone()), &ClusterView::of(new.clone()));
    let (old, new) = (&old.hypershift, &new.hypershift);
    let secrets = [
        FieldChange::of_secret("hypershift.kubeconfig", old.kubeconfig.as_ref(), new.kubeconfig.as_ref()),
        FieldChange::of_secret(
            "hypershift.hosted_kubeconfig",
            old.hosted_kubeconfig.as_ref(),
            new.hosted_kubeconfig.as_ref(),
        ),
    ];
    shown.into_iter().chain(secrets.into_iter().flatten())
}

pub async fn remove(service: &Service, caller: &Caller, name: &str) -> Result<(), Refusal> {
    caller.require(Role::Admin)?;
    retry_on_conflict(|| async {
        let stored = find(service, caller, name).await?;
        let (hosts, unfinished) = service.store.uses_of_cluster(&stored.name).await?;
        if hosts + unfinished > 0 {
            return Err(Refusal::conflict(
                Code::InUse,
                format!("{} still has {hosts} hosts and {unfinished} unfinished enrollments", stored.name),
                "Cancel its enrollments and remove its hosts first.",
            ));
        }
        let sources = service.store.sources_naming(|devices| &devices.cluster, &stored.name).await?;
        super::require_no_source(&sources, "cluster", &stored.name)?;
        let event = Event::new("cluster.removed", format!("removed the cluster {}", stored.name));
        service.store.begin().delete(&stored).event(event.by(caller).in_cluster(&stored.name)).finish().await?;
        service.clusters.remove(&stored.name);
        Ok(())
    })
    .await
}

pub async fn list(service: &Service, caller: &Caller) -> Result<Vec<ClusterView>, Refusal> {
    let specs = service.store.all::<ClusterSpec>().await?.into_iter();
    Ok(specs.filter(|spec| caller.sees(&spec.name)).map(|spec| ClusterView::of(spec.into_record())).collect())
}

pub async fn show(service: &Service, caller: &Caller, name: &str) -> Result<Versioned<ClusterView>, Refusal> {
    versioned(service, find(service, caller, name).await?.into_record())
}

fn versioned(service: &Service, spec: ClusterSpec) -> Result<Versioned<ClusterView>, Refusal> {
    Ok(Versioned { version: service.store.version_of(&spec)?, view: ClusterView::of(spec) })
}

/// Asks the cluster itself. One that cannot be reached has that as its `problem`.
pub async fn status(service: &Service, caller: &Caller, name: &str) -> Result<ClusterFacts, Refusal> {
    let cluster = service.connect(find(service, caller, name).await?.into_record());
    let mut facts = match cluster.api.describe().await {
        Ok(facts) => facts,
        Err(error) => ClusterFacts { problem: Some(error.failure()), ..ClusterFacts::default() },
    };
    if facts.problem.is_none() {
        facts.problem = cluster.api.mirror().synced().await.err().map(|error| error.failure());
    }
    Ok(facts)
}

async fn find(service: &Service, caller: &Caller, name: &str) -> Result<Stored<ClusterSpec>, Refusal> {
    let missing = || Refusal::not_found("cluster", name);
    let name: Name = name.parse().ok().filter(|name| caller.sees(name)).ok_or_else(missing)?;
    service.store.get(name.as_str()).await?.ok_or_else(missing)
}

pub fn problems(spec: &ClusterSpec) -> Vec<FieldError> {
    let HyperShiftAccess { kubeconfig, hosted_kubeconfig, .. } = &spec.hypershift;
    let kubeconfigs = [("hypershift.kubeconfig", kubeconfig), ("hypershift.hosted_kubeconfig", hosted_kubeconfig)];
    let unusable =
        kubeconfigs.into_iter().filter_map(|(field, text)| Some(kubeconfig::check(text.as_ref()?).err()?.at(field)));
    unusable.chain(crate::ignition::cluster_problems(spec)).collect()
}
