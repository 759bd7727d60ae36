//! The read-only checks, which an enrollment and a dry run share.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::claim::{Claim, Records};
use super::prepare::{self, Preparation};
use super::record::Enrollment;
use crate::hosts::{Host, node_named};
use crate::ignition;
use crate::image::Image;
use crate::live::check_in;
use crate::machines::{self, Job};
use crate::model::bmc::BmcRequest;
use crate::model::cluster_facts::{ClusterFacts, PoolFacts};
use crate::model::code::Code;
use crate::model::failure::Failure;
use crate::model::host_setup::HostSetup;
use crate::model::machine::{Architecture, Machine};
use crate::model::names::Name;
use crate::model::network::{Mac, Network};
use crate::registry::Service;
use crate::registry::clusters::Registered;
use crate::registry::images::Choice;
use crate::registry::logins::Purpose;
use crate::runtime::error::WorkError;
use crate::safety::{Denial, MachineRecord, NodeSearch, Sighting, check_named};
use crate::store::tables::KnownImage;

const NO_UUID: &str = "the BMC gives no System UUID, so it cannot be checked against the clusters' nodes";

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct CheckReport {
    /// Whether no check failed.
    pub ok: bool,
    /// A check that depends on a failed one is left out.
    pub checks: Vec<Check>,
    /// The first failure, which an enrollment would end with.
    pub error: Option<Failure>,
    pub machine: Option<Machine>,
    /// Put it in the request to bind the enrollment to this machine.
    pub identity: Option<String>,
    pub node_pool: Option<Name>,
    /// The image's SHA-256.
    pub image: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Check {
    pub name: String,
    pub status: CheckStatus,
    pub message: String,
    pub error: Option<Failure>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    Passed,
    Warning,
    Failed,
}

impl CheckReport {
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.checks.iter().filter(|check| check.status == CheckStatus::Warning).map(|check| check.message.clone())
    }
}

pub enum Verdict {
    Go(Box<Preparation>),
    /// All is well so far, but the image is not here yet.
    Download(KnownImage),
    Stop(WorkError),
}

pub struct Checked {
    pub report: CheckReport,
    pub verdict: Verdict,
    pub seen: Sighting,
}

/// For an enrollment that is not stored. It touches no machine and no cluster.
pub async fn dry_run(service: &Service, mut draft: Enrollment, purpose: Purpose) -> CheckReport {
    let _ = draft.start(service.clock.now());
    let Checked { report, seen, .. } = examine(service, &draft, purpose).await;
    // A plan's sleds show that they share a serial only if each is on record before the first is enrolled.
    if let Some(hardware) = &report.machine
        && let Err(error) = machines::record(service, &seen, hardware).await
    {
        tracing::warn!(%error, "cannot put a machine on record");
    }
    report
}

pub async fn examine(service: &Service, enrollment: &Enrollment, purpose: Purpose) -> Checked {
    let (report, seen) = (CheckReport::default(), Sighting::nobody());
    let mut examination = Examination { service, enrollment, purpose, report, seen, errors: Vec::new() };
    let verdict = Box::pin(examination.run()).await;
    let Examination { mut report, errors, seen, .. } = examination;
    // Waiting out a temporary fault is pointless when another will last.
    let error = errors.into_iter().min_by_key(|error| error.transient);
    (report.ok, report.error) = (error.is_none(), error.as_ref().map(|error| error.failure.clone()));
    let incomplete =
        || Verdict::Stop(WorkError::transient(Code::ChecksIncomplete, "the checks did not finish", "Retry."));
    Checked { report, verdict: error.map(Verdict::Stop).or(verdict).unwrap_or_else(incomplete), seen }
}

struct Examination<'a> {
    service: &'a Service,
    enrollment: &'a Enrollment,
    purpose: Purpose,
    report: CheckReport,
    seen: Sighting,
    errors: Vec<WorkError>,
}

impl Examination<'_> {
    async fn run(&mut self) -> Option<Verdict> {
        let enrollment = self.enrollment;
        let found = self.cluster().await;
        // Pools of different architectures can be told apart only by asking the machine.
        let needs_machine_first = found.as_ref().is_some_and(|(_, facts)| {
            enrollment.request.node_pool.is_none()
                && facts.pools.iter().any(|pool| pool.architecture != facts.pools[0].architecture)
        });
        if needs_machine_first {
            self.machine().await;
        }
        let software = match &found {
            Some((cluster, facts)) => self.software(cluster, facts).await,
            None => None,
        };
        let is_downloading = matches!(software, Some((.., Choice::ToDownload(_))));
        // A person wants every answer at once; an enrollment leaves the BMC alone until the rest is in order.
        if !needs_machine_first && (self.purpose != Purpose::Enroll || self.errors.is_empty() && !is_downloading) {
            self.machine().await;
        }
        let machine = self.report.machine.clone();
        if let Some(machine) = &machine {
            self.fit(machine, software.as_ref().map(|(pool, ..)| pool));
        }
        if machine.is_some() || software.is_some() && !enrollment.uses_bmc() {
            self.claim(software.as_ref().map_or(&[], |(_, setup, _)| &setup.addresses)).await;
        }
        let ((cluster, _), (pool, setup, choice)) = found.zip(software)?;
        match choice {
            Choice::ToDownload(image) => Some(Verdict::Download(image)),
            Choice::Here(image) => self.overlay(&cluster, pool, setup, &image, machine).map(Box::new).map(Verdict::Go),
        }
    }

    async fn cluster(&mut self) -> Option<(Registered, ClusterFacts)> {
        let name = &self.enrollment.request.cluster;
        let outcome = async {
            let cluster = self.service.cluster(name).await?;
            let facts = cluster.api.describe().await?;
            facts.problem.clone().map_or(Ok((cluster, facts)), |problem| Err(problem.into()))
        };
        self.record("cluster", outcome.await, |_| format!("{name} is available"))
    }

    async fn software(&mut self, cluster: &Registered, facts: &ClusterFacts) -> Option<(PoolFacts, HostSetup, Choice)> {
        let request = &self.enrollment.request;
        let architecture = self.report.machine.as_ref().and_then(|machine| machine.architecture);
        let pool =
            self.record("pool", choose_pool(&facts.pools, request.node_pool.as_ref(), architecture), |pool| {
                format!(
                    "{} ({}, version {})",
                    pool.name,
                    pool.architecture,
                    pool.version.as_deref().unwrap_or("unknown")
                )
            })?;
        self.report.node_pool = Some(pool.name.clone());
        let payload = cluster.api.payload(&pool.name).await.map_err(WorkError::from);
        self.record("ignition", payload, |_| "the pool's ignition can be fetched".into());
        let setup = ignition::host_setup(request, &cluster.spec).map_err(|problem| {
            WorkError::permanent(Code::InvalidRequest, problem.to_string(), "Correct it and enroll again.")
        });
        let setup = self.record("network", setup, |_| "the network settings are complete".into());
        let service = self.service;
        let choice = service.choose_image(request.image.as_deref(), cluster, &pool).await;
        let choice = self.record("image", choice, |choice| match choice {
            Choice::Here(image) => describe_image(service, image),
            Choice::ToDownload(_) => "it will be downloaded first".into(),
        })?;
        self.report.image = Some(match &choice {
            Choice::Here(image) => image.sha256().to_owned(),
            Choice::ToDownload(image) => image.source.sha256.to_string(),
        });
        Some((pool, setup?, choice))
    }

    async fn machine(&mut self) {
        let Some(requested) = &self.enrollment.request.bmc else { return };
        let outcome = async {
            let settings = bmc_on_record(self.service, self.enrollment).await?;
            let mut bmc = self.service.open_bmc(settings.as_ref().unwrap_or(requested), self.purpose).await?;
            let (machine, warnings) = bmc.inventory().await;
            let seen = Sighting { macs: machine.macs.clone(), ..bmc.sighting() };
            bmc.close().await;
            Ok((machine, warnings, seen))
        };
        let summary = |(machine, ..): &(Machine, _, _)| format!("profile {}, slot {}", machine.profile, machine.slot);
        if let Some((machine, warnings, seen)) = self.record("bmc", outcome.await, summary) {
            self.warn("inventory", warnings);
            self.report.identity = seen.identities().next();
            self.report.machine = Some(machine);
            self.seen = seen;
        }
    }

    /// Whether the machine is the one that the request describes.
    fn fit(&mut self, machine: &Machine, pool: Option<&PoolFacts>) {
        let enrollment = self.enrollment;
        let named = check_named(&enrollment.order(self.service.clock.now()), &MachineRecord::blank(), &self.seen);
        let fits = named.map_err(WorkError::from).and_then(|()| same_architecture(machine, pool));
        self.record("machine", fits.and_then(|()| disk_is_clear(enrollment, machine)), |()| machine.describe());
        let hints = enrollment.request.install_disk.iter();
        self.warn("disk", hints.filter_map(|hints| check_in::doubt_about(hints, &machine.drives)).collect());
        self.warn("network", doubts_about_macs(&enrollment.request.network, machine));
    }

    /// Whether the host and the machine can be taken. A clash with other work explains why a machine is running, so the
    /// rule is asked only if there is none.
    async fn claim(&mut self, addresses: &[IpAddr]) {
        let (service, enrollment) = (self.service, self.enrollment);
        let outcome = async {
            let records = Records::read(service, enrollment, self.seen.clone(), addresses).await?;
            let claim = Claim::new(records, enrollment, service.clock.now())?;
            Ok((prepare::foresee(service, &claim, enrollment).await?, claim))
        };
        let is_free = match outcome.await {
            Ok(((verdict, nodes), claim)) => {
                self.note_verdict(verdict, nodes, claim.found.machine.uuid().is_some());
                name_is_free(service, enrollment, &claim).await
            }
            Err(error) => Err(error),
        };
        let verb = if enrollment.replaces.is_some() { "reinstall" } else { "enroll" };
        self.record("host", is_free, |()| format!("{} is free to {verb}", enrollment.request.hostname));
    }

    fn note_verdict(&mut self, verdict: Result<(), Denial>, nodes: NodeSearch, has_uuid: bool) {
        let name = match &verdict {
            Ok(()) if !self.enrollment.uses_bmc() => return,
            Ok(()) | Err(Denial::Running(_)) => "power",
            Err(Denial::IsANode(_) | Denial::CannotTell { .. }) => "nodes",
            Err(_) => "record",
        };
        match nodes {
            _ if name != "power" => {}
            NodeSearch::Incomplete { cause, .. } => self.warn("nodes", vec![cause.message]),
            _ if has_uuid => _ = self.record("nodes", Ok(()), |()| "the machine is no other node".into()),
            _ => self.warn("nodes", vec![NO_UUID.to_owned()]),
        }
        let outcome = verdict.map_err(WorkError::from);
        // A serial that does not fit has been reported already.
        if !outcome.as_ref().is_err_and(|error| self.errors.contains(error)) {
            self.record(name, outcome, |()| "it may be power-cycled".into());
        }
    }

    fn overlay(
        &mut self,
        cluster: &Registered,
        pool: PoolFacts,
        setup: HostSetup,
        image: &Arc<Image>,
        machine: Option<Machine>,
    ) -> Option<Preparation> {
        self.warn("image", image.warnings().to_vec());
        let outcome = prepare::prepare(self.service, self.enrollment, &cluster.spec, pool, setup, image, machine);
        self.record("iso", outcome, |_| "the host's settings fit the image".into())
    }

    fn record<T>(
        &mut self,
        name: &str,
        outcome: Result<T, WorkError>,
        summary: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        let (status, message, error) = match &outcome {
            Ok(found) => (CheckStatus::Passed, summary(found), None),
            Err(error) => (CheckStatus::Failed, error.failure.message.clone(), Some(error.failure.clone())),
        };
        self.report.checks.push(Check { name: name.to_owned(), status, message, error });
        outcome.map_err(|error| self.errors.push(error)).ok()
    }

    fn warn(&mut self, name: &str, warnings: Vec<String>) {
        let check = |message| Check { name: name.to_owned(), status: CheckStatus::Warning, message, error: None };
        self.report.checks.extend(warnings.into_iter().map(check));
    }
}

/// A host's BMC settings may have been corrected since the request.
async fn bmc_on_record(service: &Service, enrollment: &Enrollment) -> Result<Option<BmcRequest>, WorkError> {
    let Some(host) = &enrollment.host else { return Ok(None) };
    let Some(host) = service.store.get::<Host>(host.as_str()).await? else { return Ok(None) };
    Ok(service.store.machine(&host.machine).await?.bmc().cloned())
}

/// No Node has the hostname, save the one that a reinstall replaces.
async fn name_is_free(service: &Service, enrollment: &Enrollment, claim: &Claim) -> Result<(), WorkError> {
    let host = &claim.host;
    let (cluster, hostname) = (&enrollment.request.cluster, &enrollment.request.hostname);
    let is_replaced = |node: &_| enrollment.replaces.is_some() && host.cluster == *cluster && host.owns(node);
    match node_named(service, cluster, hostname).await? {
        Some(node) if !is_replaced(&node) => Err(WorkError::permanent(
            Code::NodeExists,
            format!("the cluster {cluster} already has a Node named {hostname}"),
            "Pick another name. If that Node is this machine, reinstall it; if it is stale, delete it and retry.",
        )),
        Some(node) if host.is_contradicted(&node, &claim.found.machine) => Err(WorkError::permanent(
            Code::HardwareChanged,
            format!("{} answered, but the Node {hostname} has another UUID", claim.found.seen.description),
            "Check the host's BMC address. If its hardware was replaced, say so with `rackjoin host replace`.",
        )),
        _ => Ok(()),
    }
}

/// The live system would find this out too, but only once a reinstall has taken the old node down.
fn disk_is_clear(enrollment: &Enrollment, machine: &Machine) -> Result<(), WorkError> {
    let is_unknown = enrollment.replaces.as_ref().is_some_and(|old| !old.disk.is_recorded());
    let is_named = enrollment.request.install_disk.as_ref().is_some_and(|hints| !hints.is_empty());
    if !is_unknown || is_named || machine.drives.len() < 2 {
        return Ok(());
    }
    Err(WorkError::permanent(
        Code::DiskAmbiguous,
        format!("the BMC lists {} disks and install_disk is not given", machine.drives.len()),
        "Name one in `install_disk`, best by `serial` or `wwn`; a dry run lists them. Nothing was changed.",
    ))
}

/// A BMC may leave add-in cards out, so an address that it does not list is no reason to stop.
fn doubts_about_macs(network: &Network, machine: &Machine) -> Vec<String> {
    let ports = network.interface.iter().chain(network.bond.iter().flat_map(|bond| &bond.ports));
    let macs = ports.filter_map(|port| port.parse::<Mac>().ok());
    macs.filter(|mac| !machine.macs.is_empty() && !machine.macs.contains(mac))
        .map(|mac| {
            format!("the BMC does not list the MAC address {mac}; if that is mistyped, the host gets no network there")
        })
        .collect()
}

/// By the name that lists of images show, and by its version.
fn describe_image(service: &Service, image: &Image) -> String {
    match service.library.list().into_iter().find(|listed| listed.sha256.as_str() == image.sha256()) {
        Some(listed) => format!("{} ({})", listed.name, image.volume_id()),
        None => image.volume_id().to_owned(),
    }
}

fn choose_pool(
    pools: &[PoolFacts],
    named: Option<&Name>,
    architecture: Option<Architecture>,
) -> Result<PoolFacts, WorkError> {
    let fits = |pool: &&PoolFacts| match named {
        Some(name) => pool.name == *name,
        None => architecture.is_none_or(|architecture| architecture == pool.architecture),
    };
    let all = || match pools.iter().map(|pool| format!("{} ({})", pool.name, pool.architecture)).collect::<Vec<_>>() {
        names if names.is_empty() => "none".to_owned(),
        names => names.join(", "),
    };
    match pools.iter().filter(fits).collect::<Vec<_>>().as_slice() {
        [pool] => pool.problem.clone().map_or_else(|| Ok((*pool).clone()), |problem| Err(problem.into())),
        [] => Err(WorkError::permanent(
            Code::PoolNotFound,
            match named {
                Some(name) => format!("the cluster has no NodePool {name}; it has {}", all()),
                None => format!("no NodePool of the cluster fits; it has {}", all()),
            },
            "Name one as `node_pool`, or create a NodePool with platform None (replicas may be 0).",
        )),
        _ => Err(WorkError::permanent(
            Code::PoolAmbiguous,
            format!("several NodePools fit: {}", all()),
            "Name one as `node_pool`.",
        )),
    }
}

fn same_architecture(machine: &Machine, pool: Option<&PoolFacts>) -> Result<(), WorkError> {
    match machine.architecture.zip(pool).filter(|(architecture, pool)| *architecture != pool.architecture) {
        None => Ok(()),
        Some((architecture, pool)) => Err(WorkError::permanent(
            Code::WrongArchitecture,
            format!("the machine is {architecture}, but the pool {} is {}", pool.name, pool.architecture),
            "Name a pool of the machine's architecture as `node_pool`.",
        )),
    }
}
