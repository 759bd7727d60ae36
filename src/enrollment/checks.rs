//! The read-only checks, which an enrollment and a dry run share.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::claim::Claim;
use super::prepare::{self, Preparation};
use super::{check_in, guards};
use crate::ignition;
use crate::image::Image;
use crate::model::cluster_facts::{ClusterFacts, PoolFacts};
use crate::model::enrollment::Enrollment;
use crate::model::failure::Failure;
use crate::model::host::identity_of;
use crate::model::host_setup::HostSetup;
use crate::model::machine::{Architecture, Machine};
use crate::model::names::Name;
use crate::model::network::{Mac, Network};
use crate::registry::Service;
use crate::registry::clusters::Registered;
use crate::registry::images::Choice;
use crate::registry::logins::Purpose;
use crate::runtime::error::WorkError;
use crate::store::tables::KnownImage;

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

pub async fn examine(service: &Service, enrollment: &Enrollment, purpose: Purpose) -> (CheckReport, Verdict) {
    let mut examination =
        Examination { service, enrollment, purpose, report: CheckReport::default(), errors: Vec::new() };
    let verdict = Box::pin(examination.run()).await;
    let Examination { mut report, errors, .. } = examination;
    // Waiting out a temporary fault is pointless when another will last.
    let error = errors.into_iter().min_by_key(|error| error.transient);
    (report.ok, report.error) = (error.is_none(), error.as_ref().map(|error| error.failure.clone()));
    let incomplete = || Verdict::Stop(WorkError::transient("checks_incomplete", "the checks did not finish", "Retry."));
    (report, error.map(Verdict::Stop).or(verdict).unwrap_or_else(incomplete))
}

struct Examination<'a> {
    service: &'a Service,
    enrollment: &'a Enrollment,
    purpose: Purpose,
    report: CheckReport,
    errors: Vec<WorkError>,
}

impl Examination<'_> {
    async fn run(&mut self) -> Option<Verdict> {
        let (service, enrollment) = (self.service, self.enrollment);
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
            self.guard(machine, software.as_ref().map(|(pool, ..)| pool)).await;
        }
        let ((cluster, _), (pool, setup, choice)) = found.zip(software)?;
        let identity = self.report.identity.clone();
        let claim = async {
            Claim::find(service, enrollment, identity.as_deref(), &setup.addresses).await?;
            guards::name_is_free(service, enrollment).await
        };
        let verb = if enrollment.replaces.is_some() { "reinstall" } else { "enroll" };
        self.record("host", claim.await, |()| format!("{} is free to {verb}", enrollment.request.hostname));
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
            WorkError::permanent("invalid_request", problem.to_string(), "Correct it and enroll again.")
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
        let Some(request) = &self.enrollment.request.bmc else { return };
        let outcome = async {
            let mut bmc = self.service.open_bmc(request, self.purpose).await?;
            let (machine, warnings) = bmc.inventory().await;
            let compared = bmc.check_serial_was_compared();
            bmc.close().await;
            Ok((machine, warnings, compared))
        };
        let summary = |(machine, ..): &(Machine, _, _)| format!("profile {}, slot {}", machine.profile, machine.slot);
        if let Some((machine, warnings, compared)) = self.record("bmc", outcome.await, summary) {
            // Once is enough, as the later steps demand the identity that is seen here.
            if compared.is_err() && self.enrollment.request.serial.is_some() {
                self.record("serial", compared.map_err(WorkError::from), |()| String::new());
            }
            self.warn("inventory", warnings);
            self.report.identity = Some(identity_of(&machine));
            self.report.machine = Some(machine);
        }
    }

    async fn guard(&mut self, machine: &Machine, pool: Option<&PoolFacts>) {
        let enrollment = self.enrollment;
        let fits = guards::is_the_one_named(enrollment, machine).and_then(|()| same_architecture(machine, pool));
        let fits = fits.and_then(|()| guards::disk_is_clear(enrollment, machine));
        self.record("machine", fits, |()| guards::describe(machine));
        let warnings = match &machine.uuid {
            Some(uuid) => {
                let outcome = guards::is_no_node(self.service, enrollment, uuid).await;
                self.record("nodes", outcome, |_| "the machine is no other node".into()).unwrap_or_default()
            }
            None => vec!["the BMC gives no System UUID, so it cannot be checked against the clusters' nodes".into()],
        };
        self.warn("nodes", warnings);
        // A clash with another enrollment explains why the machine is on, so it is the cause to give.
        let identity = identity_of(machine);
        if let Ok(claim) = Claim::find(self.service, enrollment, Some(&identity), &[]).await {
            let outcome = guards::may_power_off(enrollment, machine, claim.left_running.as_ref());
            self.record("power", outcome, |()| "it may be power-cycled".into());
        }
        let hints = enrollment.request.install_disk.iter();
        self.warn("disk", hints.filter_map(|hints| check_in::doubt_about(hints, &machine.drives)).collect());
        self.warn("network", doubts_about_macs(&enrollment.request.network, machine));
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
            "pool_not_found",
            match named {
                Some(name) => format!("the cluster has no NodePool {name}; it has {}", all()),
                None => format!("no NodePool of the cluster fits; it has {}", all()),
            },
            "Name one as `node_pool`, or create a NodePool with platform None (replicas may be 0).",
        )),
        _ => Err(WorkError::permanent(
            "pool_ambiguous",
            format!("several NodePools fit: {}", all()),
            "Name one as `node_pool`.",
        )),
    }
}

fn same_architecture(machine: &Machine, pool: Option<&PoolFacts>) -> Result<(), WorkError> {
    match machine.architecture.zip(pool).filter(|(architecture, pool)| *architecture != pool.architecture) {
        None => Ok(()),
        Some((architecture, pool)) => Err(WorkError::permanent(
            "wrong_architecture",
            format!("the machine is {architecture}, but the pool {} is {}", pool.name, pool.architecture),
            "Name a pool of the machine's architecture as `node_pool`.",
        )),
    }
}
