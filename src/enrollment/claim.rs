//! Ties an enrollment to one host and one machine: when its checks pass, and again at its permit. The store's unique
//! indexes and versions make a claim fail if another gets there first.

use std::net::IpAddr;

use jiff::Timestamp;

use super::record::{Enrollment, Illegal, Prepared};
use crate::hosts::{Generation, Host, node_named};
use crate::live::{Media, PermitHolder};
use crate::machines::{Identified, Job, busy_with, identify};
use crate::model::bmc::BmcRequest;
use crate::model::code::Code;
use crate::model::erasure::ErasedDisk;
use crate::model::failure::Failure;
use crate::model::id::Id;
use crate::model::request::EnrollmentRequest;
use crate::registry::Service;
use crate::runtime::error::WorkError;
use crate::safety::{Act, Approval, Denial, MachineRecord, NodeSearch, Sighting, authorize, belongs_elsewhere};
use crate::store::{Commit, Stored};

/// Every record that a claim judges or changes.
pub struct Records {
    pub found: Identified,
    /// The host that a reinstall names, or that an earlier claim of this enrollment took.
    pub own_host: Option<Stored<Host>>,
    pub machines_host: Option<Stored<Host>>,
    /// The host that has the requested name, with its machine.
    pub named: Option<(Stored<Host>, Stored<MachineRecord>)>,
    /// Other enrollments that last held any of these.
    pub earlier: Vec<Stored<Enrollment>>,
    /// Those of the other hosts that have a Node.
    pub nodes: Vec<Id>,
    /// One of the requested addresses that a further host has declared.
    pub taken_address: Option<IpAddr>,
    /// Set while a power action holds the machine.
    pub held_for_power: Option<Failure>,
}

impl Records {
    pub async fn read(
        service: &Service,
        enrollment: &Enrollment,
        seen: Sighting,
        addresses: &[IpAddr],
    ) -> Result<Self, WorkError> {
        let (store, request) = (&service.store, &enrollment.request);
        let own_host = match &enrollment.host {
            Some(id) => store.get::<Host>(id.as_str()).await?,
            None => None,
        };
        let own_machine = match own_machine(enrollment, own_host.as_deref()) {
            Some(id) => store.get(id.as_str()).await?,
            None => None,
        };
        let found = identify(own_machine, store.machines_like(&seen).await?, seen, !enrollment.is_booted_by_hand());
        let machines_host = store.host_of(found.machine.id()).await?;
        let named = match store.host_named(&request.cluster, &request.hostname).await? {
            Some(host) => {
                let machine = store.machine(&host.machine).await?;
                Some((host, machine))
            }
            None => None,
        };
        let (earlier, nodes, held_for_power) = (Vec::new(), Vec::new(), store.held_for_power(&found.machine).await?);
        let mut records =
            Self { found, own_host, machines_host, named, earlier, nodes, taken_address: None, held_for_power };
        for id in records.earlier_ids(enrollment) {
            records.earlier.extend(store.get::<Enrollment>(id.as_str()).await?);
        }
        let mut nodes = Vec::new();
        for host in records.other_hosts(enrollment).filter(|host| host.was_installed) {
            if !enrollment.origin.scope.includes(&host.cluster) {
                return Err(belongs_elsewhere().into());
            }
            let node = node_named(service, &host.cluster, &host.hostname).await?;
            nodes.extend(node.filter(|node| host.admitted || host.owns(node)).map(|_| host.id.clone()));
        }
        let ours: Vec<_> = records.hosts().map(|host| &host.id).collect();
        let taken_address = store.addresses_taken(&request.cluster, addresses, &ours).await?.pop();
        Ok(Self { nodes, taken_address, ..records })
    }

    fn hosts(&self) -> impl Iterator<Item = &Stored<Host>> {
        self.own_host.iter().chain(&self.machines_host).chain(self.named.as_ref().map(|(host, _)| host))
    }

    /// Those that the enrollment would take over or displace.
    pub fn other_hosts(&self, enrollment: &Enrollment) -> impl Iterator<Item = &Stored<Host>> {
        let own = enrollment.host.clone();
        self.hosts().filter(move |host| Some(&host.id) != own.as_ref())
    }

    pub fn earlier_ids(&self, enrollment: &Enrollment) -> Vec<Id> {
        let machine = &self.found.machine;
        let of_hosts = self.hosts().filter_map(|host| host.enrollment.as_ref());
        let mut ids: Vec<_> = of_hosts.chain(machine.holder()).chain(machine.media_holder()).cloned().collect();
        ids.retain(|id| *id != enrollment.id);
        ids.sort();
        ids.dedup();
        ids
    }
}

/// The machine that an enrollment is already about, or that its request names.
pub fn own_machine(enrollment: &Enrollment, own_host: Option<&Host>) -> Option<Id> {
    let named = || enrollment.request.machine.as_ref()?.parse().ok();
    own_host.map(|host| &host.machine).or(enrollment.machine.as_ref()).cloned().or_else(named)
}

/// The records as they will be once the claim is stored.
pub struct Claim {
    pub found: Identified,
    pub host: Stored<Host>,
    /// Whether `host` was on record before.
    has_host: bool,
    /// A rehearsal or an erasure takes its machine and no more, so `host` and `displaced` are only judged.
    pub changes_hosts: bool,
    /// A host that is no node, and loses its name to this one.
    pub displaced: Option<(Stored<Host>, Stored<MachineRecord>)>,
    pub earlier: Vec<Stored<Enrollment>>,
}

impl Claim {
    /// Refuses what would take a host or a machine from other work. It is for the rule to judge the machine itself.
    pub fn new(records: Records, enrollment: &Enrollment, now: Timestamp) -> Result<Self, WorkError> {
        check_hosts(&records, enrollment)?;
        let Records { mut found, own_host, machines_host, named, mut earlier, .. } = records;
        let (request, machine, changes_hosts) = (&enrollment.request, &mut found.machine, enrollment.installs());
        earlier.retain(|it| changes_hosts || it.machine.as_ref() == Some(machine.id()));
        // A login that an earlier host of this machine left is not the next one's to use or to see.
        if let Some(own) = found.absorbed.as_ref().filter(|_| machines_host.is_none()) {
            machine.set_bmc(own.bmc().cloned());
        }
        let host = match &enrollment.replaces {
            Some(_) => own_host,
            None => machines_host.or(own_host),
        };
        let fresh = || Stored::new(Host::new(request.cluster.clone(), request.hostname.clone(), machine.id(), now));
        let (has_host, mut host) = (host.is_some(), host.unwrap_or_else(fresh));
        // What a fresh enrollment reached by a mistyped address must not be stopped for this host's name later.
        let is_renamed = (&host.cluster, &host.hostname) != (&request.cluster, &request.hostname);
        if changes_hosts && enrollment.replaces.is_none() && is_renamed {
            machine.forget_node();
        }
        // An installed system is no longer just our installer left running.
        if earlier.iter().any(|it| Some(&it.id) == machine.holder() && (it.progress.installed || it.is_due_to_join())) {
            machine.forget_start();
        }
        machine.take(&enrollment.id, enrollment.uses_bmc());
        host.machine = machine.id().clone();
        host.enrollment = Some(enrollment.id.clone());
        let displaced = named.filter(|(named, _)| named.id != host.id);
        Ok(Self { found, host, has_host, changes_hosts, displaced, earlier })
    }

    pub fn authorize(
        &self,
        act: Act,
        enrollment: &Enrollment,
        nodes: &NodeSearch,
        now: Timestamp,
    ) -> Result<Approval, Denial> {
        authorize(act, &enrollment.order(now), &self.found.machine, &self.found.seen, nodes, now)
    }

    /// For an enrollment whose checks have passed. A reinstall changes nothing of its host's yet.
    pub fn begin_booting(
        &mut self,
        enrollment: &mut Enrollment,
        (prepared, media): (Prepared, Media),
        now: Timestamp,
    ) -> Result<(), Illegal> {
        let Identified { machine, seen, .. } = &mut self.found;
        prepared.hardware.iter().for_each(|hardware| machine.describe(seen, hardware, now));
        if enrollment.host.as_ref() != Some(&self.host.id) && enrollment.request.machine.is_none() {
            machine.set_bmc(enrollment.request.bmc.clone());
        }
        enrollment.begin_booting(prepared, media, now)?;
        if self.takes_nothing() {
            return Ok(());
        }
        self.take_over(enrollment, now)?;
        if self.changes_hosts && enrollment.replaces.is_none() {
            self.assign(enrollment);
        }
        Ok(())
    }

    pub fn grant_permit(
        &mut self,
        enrollment: &mut Enrollment,
        (approval, holder): (Approval, Option<PermitHolder>),
        now: Timestamp,
    ) -> Result<(), Illegal> {
        let (request, Identified { machine, seen, .. }) = (&enrollment.request, &mut self.found);
        machine.note_write(&approval, seen, (&request.cluster, &request.hostname), now);
        if let Some((bmc, boot)) = machine.bmc().zip(enrollment.replaces.as_ref().and_then(|old| old.boot)) {
            let settings = BmcRequest { boot, ..bmc.clone() };
            machine.set_bmc(Some(settings));
        }
        self.take_over(enrollment, now)?;
        enrollment.grant_permit(approval, holder, now)?;
        enrollment.note_erased_disks(&self.found.machine);
        self.assign(enrollment);
        self.host.was_installed = true;
        Ok(())
    }

    pub fn permit_erasure(
        &mut self,
        enrollment: &mut Enrollment,
        (approval, holder): (Approval, PermitHolder),
        disks: Vec<ErasedDisk>,
        now: Timestamp,
    ) -> Result<(), Illegal> {
        self.found.machine.note_erasure(&approval, &self.found.seen, now);
        self.take_over(enrollment, now)?;
        enrollment.permit_erasure((approval, holder), disks, now)?;
        enrollment.note_erased_disks(&self.found.machine);
        Ok(())
    }

    /// The hosts that it takes or displaces.
    pub fn host_ids(&self) -> impl Iterator<Item = &Id> {
        std::iter::once(&self.host.id).chain(self.displaced.as_ref().map(|(host, _)| &host.id))
    }

    /// A rehearsal that a person boots has no machine to hold.
    pub fn takes_nothing(&self) -> bool {
        !self.changes_hosts && self.found.machine.is_blank()
    }

    fn take_over(&mut self, enrollment: &mut Enrollment, now: Timestamp) -> Result<(), Illegal> {
        let machine = self.found.machine.id();
        for earlier in &mut self.earlier {
            match enrollment.installs() && earlier.installs() {
                true => earlier.supersede(&enrollment.id, now)?,
                false => earlier.make_way(now)?,
            }
            let is_same_machine = earlier.machine.as_ref() == Some(machine);
            if is_same_machine || earlier.host.as_ref() == Some(&self.host.id) {
                enrollment.inherit_cleanup(earlier, is_same_machine);
            }
        }
        enrollment.tie_to((self.changes_hosts || self.has_host).then_some(&self.host.id), machine)
    }

    /// Gives the host the enrollment's name and settings. From then on it is no node until it joins.
    fn assign(&mut self, enrollment: &Enrollment) {
        let (host, request, prepared) = (&mut self.host.record, &enrollment.request, enrollment.prepared.as_ref());
        // A reinstall that needs no serial leaves the one on record.
        let serial = request.serial.clone().or(host.settings.serial.take().filter(|_| enrollment.replaces.is_some()));
        host.leave_cluster();
        host.cluster = request.cluster.clone();
        host.hostname = request.hostname.clone();
        host.settings = EnrollmentRequest { serial, ..request.lasting_settings() };
        host.generation = Generation::next(Some(&enrollment.id));
        host.node_uuid = self.found.machine.uuid().map(str::to_owned);
        host.pool_marks = prepared.map(|prepared| prepared.pool_marks.clone()).unwrap_or_default();
        host.marks = enrollment.marks().without(&host.pool_marks);
        host.version = prepared.and_then(|prepared| prepared.pool_version.clone());
        host.node_pool = prepared.map(|prepared| prepared.pool.clone());
        host.addresses = prepared.map(|prepared| prepared.setup.addresses.clone()).unwrap_or_default();
    }

    /// The enrollment has to go in the same commit.
    pub fn store(mut self, commit: &mut Commit<'_>) {
        for earlier in &mut self.earlier {
            commit.put_enrollment(earlier);
        }
        if !self.changes_hosts {
            if !self.takes_nothing() {
                self.found.store(commit);
            }
            return;
        }
        if let Some((host, machine)) = &self.displaced {
            commit.delete(host);
            if machine.is_blank() && self.found.absorbed.as_ref().is_none_or(|it| it.id() != machine.id()) {
                commit.delete(machine);
            }
        }
        self.found.store(commit);
        commit.put_host(&mut self.host);
    }
}

fn check_hosts(records: &Records, enrollment: &Enrollment) -> Result<(), WorkError> {
    let Records { found, own_host, machines_host, earlier, nodes, taken_address, .. } = records;
    let is_its_machine = |machine: Option<&Id>| machine == Some(found.machine.id());
    if enrollment.replaces.is_some() && own_host.is_none() {
        return Err(WorkError::permanent(Code::HostRemoved, "the host was removed", "Enroll it afresh."));
    }
    if machines_host.as_ref().is_some_and(|host| !enrollment.origin.scope.includes(&host.cluster)) {
        return Err(belongs_elsewhere().into());
    }
    if let Some(leaving) = records.hosts().find(|host| host.removing) {
        let message = format!("the host {} is being removed", leaving.hostname);
        return Err(WorkError::permanent(Code::HostBusy, message, "Wait for that to end, or cancel it; then retry."));
    }
    if let Some(host) = machines_host.as_ref().filter(|_| enrollment.erasure.is_some()) {
        return Err(host.keeps_from_erasure().into());
    }
    if let Some(failure) = records.held_for_power.clone() {
        return Err(WorkError { failure, transient: true });
    }
    if let Some(busy) = earlier.iter().find(|earlier| earlier.state.is_active()) {
        if !(busy.erasure.is_none() && enrollment.origin.scope.includes(&busy.request.cluster)) {
            return Err(busy_with(busy.kind(), &busy.id).into());
        }
        let (doing, job) = if busy.is_rehearsal { ("rehearsed", "rehearsal") } else { ("enrolled", "enrollment") };
        let what = if is_its_machine(busy.machine.as_ref()) { "this machine" } else { "that name" };
        return Err(WorkError::permanent(
            Code::HostBusy,
            format!("{what} is already being {doing} as {} ({job} {})", busy.request.hostname, busy.id),
            format!("Two addresses may lead to one BMC. Check the address, or cancel that {job}. Nothing was changed."),
        ));
    }
    let mut written = earlier.iter().filter(|it| it.is_due_to_join() && is_its_machine(it.machine.as_ref()));
    if let Some(written) = written.next().filter(|_| !enrollment.installs()) {
        return Err(written.may_still_join().into());
    }
    for other in records.other_hosts(enrollment) {
        let is_same = is_its_machine(Some(&other.machine));
        // A reinstall is of one host, and a source never reinstalls.
        let is_off_limits =
            is_same && enrollment.replaces.is_some() || other.was_installed && enrollment.origin.source.is_some();
        if is_off_limits || nodes.contains(&other.id) {
            return Err(other.taken(if is_same { "this machine" } else { "another machine" }).into());
        }
    }
    if let Some(change) = records.hosts().find_map(|host| host.outdates(&enrollment.id, enrollment.origin.asked)) {
        return Err(change.into());
    }
    taken_address.map_or(Ok(()), |address| {
        Err(WorkError::permanent(
            Code::AddressTaken,
            format!("another host of the cluster {} has declared {address}", enrollment.request.cluster),
            "Give this host another address, or change or remove that host.",
        ))
    })
}
