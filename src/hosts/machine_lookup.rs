//! Finding the machine that a caller names. Who may see a machine depends on its host.

use super::Host;
use crate::access::Caller;
use crate::access::refusal::Refusal;
use crate::machines::busy_with;
use crate::model::code::Code;
use crate::model::event::Event;
use crate::model::id::Id;
use crate::model::machine::same_serial;
use crate::model::request::EnrollmentRequest;
use crate::model::text::{FieldError, joined, one_line};
use crate::model::token::Scope;
use crate::safety::{MachineRecord, Sighting};
use crate::store::{Store, Stored};

/// Longer than any serial that is kept.
const NAME_LIMIT: usize = 200;

pub struct Located {
    pub machine: Stored<MachineRecord>,
    pub host: Option<Stored<Host>>,
}

/// A token that is limited to some clusters sees their hosts' machines, and the spares.
pub fn is_visible(scope: &Scope, machine: &MachineRecord, host: Option<&Host>) -> bool {
    let is_open = host.map_or(scope.is_every_cluster() || machine.is_spare(), |host| scope.includes(&host.cluster));
    is_open && !machine.is_blank()
}

/// By its id, or by a serial that is its alone.
pub async fn locate(store: &Store, scope: &Scope, name: &str) -> Result<Located, Refusal> {
    let mut machines = match name.parse::<Id>() {
        Ok(id) => Vec::from_iter(store.get(id.as_str()).await?),
        Err(_) => Vec::new(),
    };
    if machines.is_empty() {
        machines = store.machines_with_serial(&one_line(name, NAME_LIMIT)).await?;
        // A new mainboard is often given the serial of the one that it replaced.
        if machines.iter().any(|machine| !machine.is_retired()) {
            machines.retain(|machine| !machine.is_retired());
        }
    }
    let (count, mut visible) = (machines.len(), Vec::new());
    for machine in machines {
        let host = store.host_of(machine.id()).await?;
        if is_visible(scope, &machine, host.as_deref()) {
            visible.push(Located { machine, host });
        }
    }
    if count > 1 && !visible.is_empty() {
        let message = format!("{count} machines show the serial {}", one_line(name, 80));
        let hint = format!("Name one by its id: {}.", joined(visible.iter().map(|it| it.machine.id())));
        return Err(Refusal::conflict(Code::MachineAmbiguous, message, hint));
    }
    visible.pop().ok_or_else(|| Refusal::not_found("machine", name))
}

pub async fn find_machine(store: &Store, caller: &Caller, name: &str) -> Result<Located, Refusal> {
    locate(store, &caller.scope(), name).await
}

impl Located {
    /// Those who see its host see the event.
    pub fn event(&self, kind: &str, message: String) -> Event {
        let (cluster, hostname) = self.host.as_ref().map(|host| (host.cluster.clone(), host.hostname.clone())).unzip();
        Event { cluster, hostname, ..Event::new(kind, message) }
    }

    /// What a person has to type for it: its serial, or its id if no serial is its alone.
    pub async fn confirmation(&self, store: &Store) -> Result<String, Refusal> {
        let Some(serial) = self.machine.serial() else { return Ok(self.machine.id().to_string()) };
        let showing = store.machines_with_serial(serial).await?;
        let is_shared = showing.iter().any(|other| other.id() != self.machine.id() && !other.is_retired());
        Ok(if is_shared { self.machine.id().as_str() } else { serial }.to_owned())
    }

    /// Returns the serial that was typed, if that is consent to cut the power. An id is not, and a token that is
    /// limited to some clusters has no say over a spare that someone else has started.
    pub async fn confirmed_serial(&self, store: &Store, scope: &Scope, typed: &str) -> Result<Option<String>, Refusal> {
        let expected = self.confirmation(store).await?;
        if expected == self.machine.id().as_str() {
            let complaint = || format!("no serial is this machine's alone, so repeat its id, {expected}, to confirm");
            return (typed.trim() == expected)
                .then_some(None)
                .ok_or_else(|| FieldError::new("confirm", complaint()).into());
        }
        let serial = self.machine.serials().iter().find(|serial| same_serial(serial, typed));
        let complaint = || FieldError::new("confirm", format!("repeat the serial, {expected}, to confirm"));
        Ok(Some(serial.ok_or_else(complaint)?.clone()).filter(|_| scope.is_every_cluster() || self.host.is_some()))
    }

    /// What answers at the address of a replaced machine may be its successor, which has a record of its own.
    pub fn require_present(&self) -> Result<(), Refusal> {
        if !self.machine.is_retired() {
            return Ok(());
        }
        let hint = "If it is still there, find it again with `rackjoin machine add` or `rackjoin machine discover`.";
        Err(Refusal::conflict(Code::HardwareChanged, "this machine is on record as replaced", hint))
    }

    /// No job is queued or running for it or its host.
    pub async fn require_idle(&self, store: &Store) -> Result<(), Refusal> {
        if let Some(host) = &self.host {
            super::require_idle(store, host).await?;
        }
        let job = store.jobs_of(&[self.machine.id()]).await?.into_values().next();
        job.map_or(Ok(()), |(kind, job)| Err(Refusal::Conflict(busy_with(kind, &job))))
    }
}

/// Gives a request that names a machine that machine's BMC, and binds it to the machine's identity.
pub async fn resolve_machine(store: &Store, scope: &Scope, request: &mut EnrollmentRequest) -> Result<(), Refusal> {
    let Some(name) = &request.machine else { return Ok(()) };
    let refuse = |message: String| Refusal::from(FieldError::new("machine", message));
    if request.bmc.is_some() {
        return Err(refuse("give either a machine or a BMC, not both".to_owned()));
    }
    let found = locate(store, scope, name).await.map_err(|refusal| match refusal {
        Refusal::NotFound(what) => refuse(format!("{what}; discover it first, or give its BMC's address")),
        other => other,
    })?;
    found.require_present()?;
    if found.machine.bmc().is_none() {
        return Err(refuse("no BMC is on record for it; discover it first, or give its BMC's address".to_owned()));
    }
    bind_to(&found.machine, request);
    Ok(())
}

pub fn bind_to(machine: &MachineRecord, request: &mut EnrollmentRequest) {
    let seen = machine.hardware().map(Sighting::at_bmc).and_then(|seen| seen.identities().next());
    request.machine = Some(machine.id().to_string());
    request.bmc = machine.bmc().cloned();
    request.identity = request.identity.take().or(seen).or(machine.uuid().map(str::to_owned));
}
