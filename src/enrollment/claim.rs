//! Ties an enrollment to one host, before anything is written to the machine.

use std::net::IpAddr;

use jiff::Timestamp;

use super::asker::Asker;
use super::guards::{ALREADY_A_NODE, belongs_elsewhere, hardware_changed, node_named};
use crate::model::enrollment::{Enrollment, Replaced};
use crate::model::host::Host;
use crate::model::request::EnrollmentRequest;
use crate::registry::Service;
use crate::runtime::error::WorkError;
use crate::store::{Commit, Stored};

/// What claiming would change. The store's unique indexes and versions make it fail if another gets there first.
pub struct Claim {
    host: Stored<Host>,
    /// Other records that stand in the way: a different machine that tried this name and is no node.
    displaced: Vec<Stored<Host>>,
    /// The finished enrollments of those hosts, each with whether it was for this same machine.
    previous: Vec<(Stored<Enrollment>, bool)>,
    /// The machine, if it runs only because this or its last enrollment started it for an install that never finished.
    pub left_running: Option<String>,
}

impl Claim {
    /// Reads only.
    pub async fn find(
        service: &Service,
        enrollment: &Enrollment,
        identity: Option<&str>,
        addresses: &[IpAddr],
    ) -> Result<Self, WorkError> {
        let (store, request) = (&service.store, &enrollment.request);
        let identified = match identity {
            Some(identity) => store.host_with_identity(identity).await?,
            None => None,
        };
        if let Some(known) = &identified
            && Asker::of(enrollment).may_not_see(service, &known.cluster).await?
        {
            return Err(belongs_elsewhere());
        }
        let named = store.host_named(&request.cluster, &request.hostname).await?;
        let is_own = |host: &Stored<Host>| host.enrollment.as_ref() == Some(&enrollment.id);
        let mut host = match &enrollment.replaces {
            Some(old) => reinstalled_host(service, enrollment, old, identity, identified.as_deref()).await?,
            None => (identified.or_else(|| named.clone().filter(is_own)))
                .unwrap_or_else(|| Stored::new(Host::new(request.cluster.clone(), request.hostname.clone()))),
        };
        let displaced: Vec<_> = named.into_iter().filter(|named| named.id != host.id).collect();
        if let Some(leaving) = displaced.iter().chain([&host]).find(|host| host.removing) {
            let message = format!("the host {} is being removed", leaving.hostname);
            return Err(WorkError::permanent("host_busy", message, "Wait for that to end, or cancel it; then retry."));
        }
        let mut previous = Vec::new();
        for other in displaced.iter().chain([&host]).filter(|other| !is_own(other)) {
            let same_machine = other.id == host.id;
            let earlier = match &other.enrollment {
                Some(id) => store.get::<Enrollment>(id.as_str()).await?,
                None => None,
            };
            if let Some(busy) = earlier.as_ref().filter(|earlier| earlier.state.is_active()) {
                return Err(host_busy(busy, same_machine));
            }
            if let Some(writer) = earlier.as_ref().filter(|it| it.was_permitted_after(enrollment.created_at)) {
                return Err(written_since(writer));
            }
            let may_be_node =
                other.admitted || earlier.as_ref().is_some_and(|earlier| earlier.progress.client_approved);
            let is_reinstall = same_machine && enrollment.replaces.is_some();
            if enrollment.from_source.is_some()
                && earlier.as_ref().is_some_and(|it| it.permit.is_some() || it.replaces.is_some())
            {
                return Err(already_enrolled(other, same_machine));
            }
            if may_be_node
                && !is_reinstall
                && (enrollment.from_source.is_some()
                    || node_named(service, &other.cluster, other.hostname.as_str()).await?.is_some())
            {
                return Err(already_enrolled(other, same_machine));
            }
            previous.extend(earlier.map(|earlier| (earlier, same_machine)));
        }
        consult_history(service, enrollment, identity, &host).await?;
        let ours: Vec<_> = displaced.iter().chain([&host]).map(|host| &host.id).collect();
        if let Some(address) = store.addresses_taken(&request.cluster, addresses, &ours).await?.first() {
            return Err(WorkError::permanent(
                "address_taken",
                format!("another host of the cluster {} has declared {address}", request.cluster),
                "Give this host another address, or change or remove that host.",
            ));
        }
        if let Some(identity) = identity.filter(|identity| host.identity.as_deref() != Some(identity)) {
            (host.identity, host.identity_was_its_node) = (Some(identity.to_owned()), Some(false));
        }
        let unfinished =
            previous.iter().filter(|(it, same_machine)| *same_machine && it.closed && !it.progress.installed);
        let inherited = unfinished.filter_map(|(it, _)| it.left_running(Timestamp::now())).next();
        let left_running = inherited.or(enrollment.powered_on.as_ref()).cloned();
        Ok(Self { host, displaced, previous, left_running })
    }

    /// Call it once the enrollment is prepared, and put the enrollment in the same commit.
    pub fn apply(mut self, commit: &mut Commit<'_>, enrollment: &mut Enrollment, now: Timestamp) {
        for (mut previous, same_machine) in self.previous {
            previous.supersede(&enrollment.id, now);
            if same_machine {
                (previous.owed.power_off, previous.owed.power_on) = (false, false);
                enrollment.owed.uncordon |= enrollment.old_node().is_some() && previous.owed.uncordon;
                if enrollment.request.bmc.is_some() && enrollment.owed.release.is_none() {
                    enrollment.owed.release = previous.owed.release.take();
                    previous.media = None;
                }
            }
            commit.put_enrollment(&mut previous);
        }
        for displaced in &self.displaced {
            commit.delete(displaced);
        }
        (enrollment.host, enrollment.powered_on) = (Some(self.host.id.clone()), self.left_running);
        self.host.enrollment = Some(enrollment.id.clone());
        if enrollment.old_node().is_none() {
            assign(&mut self.host, enrollment);
        }
        commit.put_host(&mut self.host);
    }
}

/// Gives the host the enrollment's name and settings. From then on it is no node until it joins.
pub fn assign(host: &mut Host, enrollment: &Enrollment) {
    let (request, prepared) = (&enrollment.request, enrollment.prepared.as_ref());
    // A fresh enrollment takes over the record of whichever machine it reaches, even by a mistyped address.
    let is_same_host =
        enrollment.replaces.is_some() || (&host.cluster, &host.hostname) == (&request.cluster, &request.hostname);
    host.identity_was_its_node = Some(is_same_host && !host.identity_is_unproven());
    (host.cluster, host.hostname) = (request.cluster.clone(), request.hostname.clone());
    // A reinstall's BMC is a copy of the host's, which may have been edited since.
    if enrollment.replaces.is_none() {
        host.bmc = request.bmc.clone().or(host.bmc.take());
    }
    // A reinstall that goes by the UUID does without the serial, which stays on record.
    let serial = request.serial.clone().or(host.settings.serial.take().filter(|_| enrollment.replaces.is_some()));
    host.settings =
        EnrollmentRequest { bmc: None, serial, labels: Default::default(), taints: Vec::new(), ..request.clone() };
    host.pool_marks = prepared.map(|prepared| prepared.pool_marks.clone()).unwrap_or_default();
    host.marks = enrollment.marks().without(&host.pool_marks);
    host.version = prepared.and_then(|prepared| prepared.pool_version.clone());
    host.machine = enrollment.machine().cloned().or(host.machine.take());
    host.node_pool = prepared.map(|prepared| prepared.pool.clone());
    host.addresses = prepared.map(|prepared| prepared.setup.addresses.clone()).unwrap_or_default();
    (host.admitted, host.adopted, host.learned_addresses) = (false, false, Vec::new());
    host.has_new_hardware = false;
}

/// The host must still be what the reinstall was confirmed for, and the machine must be the host's.
async fn reinstalled_host(
    service: &Service,
    enrollment: &Enrollment,
    old: &Replaced,
    identity: Option<&str>,
    identified: Option<&Host>,
) -> Result<Stored<Host>, WorkError> {
    let host = service.store.get::<Host>(old.host.as_str()).await?;
    let host = host.ok_or_else(|| WorkError::permanent("host_removed", "the host was removed", "Enroll it afresh."))?;
    let was_claimed_since = host.enrollment != old.enrollment && host.enrollment.as_ref() != Some(&enrollment.id);
    if was_claimed_since || host.edits != old.edits || host.hardware_replaced_at > Some(enrollment.created_at) {
        return Err(WorkError::permanent(
            "host_changed",
            format!(
                "{} was edited, enrolled again or given new hardware after this reinstall was asked for",
                host.hostname
            ),
            "If it should still be reinstalled, ask for that afresh. Nothing was changed.",
        ));
    }
    if let Some(other) = identified.filter(|other| other.id != host.id) {
        return Err(already_enrolled(other, true));
    }
    match identity.zip(host.identity.as_deref()) {
        Some((seen, known)) if seen != known => Err(hardware_changed(&host.hostname)),
        _ => Ok(host),
    }
}

/// A host's record names only its latest enrollment, and goes when the host is removed or loses its name.
async fn consult_history(
    service: &Service,
    enrollment: &Enrollment,
    identity: Option<&str>,
    host: &Host,
) -> Result<(), WorkError> {
    let (store, request) = (&service.store, &enrollment.request);
    let writers = match identity {
        Some(identity) => store.enrollments_that_wrote(identity).await?,
        None => Vec::new(),
    };
    if let Some(writer) = writers.iter().find(|it| it.was_permitted_after(enrollment.created_at)) {
        let is_hidden = Asker::of(enrollment).may_not_see(service, &writer.request.cluster).await?;
        return Err(if is_hidden { belongs_elsewhere() } else { written_since(writer) });
    }
    if enrollment.from_source.is_none() {
        return Ok(());
    }
    if writers.iter().any(|writer| writer.host.as_ref() == Some(&host.id)) {
        return Err(already_enrolled(host, true));
    }
    let forgotten_at = enrollment.device_forgotten_at;
    let hint = "To erase it on purpose, run `rackjoin source forget` and stage the device again. Nothing was changed.";
    let removal = store.last_removed(&request.cluster, &request.hostname, identity).await?;
    if let Some(removal) = removal.filter(|removal| removal.bars_a_source(forgotten_at)) {
        let message =
            format!("this was the host {}, which was removed, so a source does not enroll it", removal.hostname);
        return Err(WorkError::permanent("host_removed", message, hint));
    }
    // A host that lost its name or its hardware leaves no removal behind.
    match writers.iter().find(|writer| forgotten_at.is_none_or(|forgotten| writer.was_permitted_after(forgotten))) {
        Some(writer) => {
            let EnrollmentRequest { hostname, cluster, .. } = &writer.request;
            let message =
                format!("this machine was installed as {hostname} in {cluster}, so a source does not enroll it");
            Err(WorkError::permanent(ALREADY_A_NODE, message, hint))
        }
        None => Ok(()),
    }
}

fn written_since(writer: &Enrollment) -> WorkError {
    WorkError::permanent(
        "host_changed",
        format!("enrollment {} has written {}'s disk since this one was asked for", writer.id, writer.request.hostname),
        "If it should still be erased, enroll it afresh. Nothing was changed.",
    )
}

fn host_busy(other: &Enrollment, same_machine: bool) -> WorkError {
    let what = if same_machine { "this machine" } else { "that name" };
    WorkError::permanent(
        "host_busy",
        format!("{what} is already being enrolled as {} (enrollment {})", other.request.hostname, other.id),
        "Two addresses may lead to one BMC. Check the address, or cancel that enrollment. Nothing was changed.",
    )
}

fn already_enrolled(host: &Host, same_machine: bool) -> WorkError {
    let what = if same_machine { "this machine" } else { "another machine" };
    WorkError::permanent(
        ALREADY_A_NODE,
        format!("{what} is already enrolled as {} in the cluster {}", host.hostname, host.cluster),
        "To erase that node on purpose, reinstall it or remove it first. Nothing was changed.",
    )
}
