//! A machine as the API, the CLI and the pages show it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::hosts::Host;
use crate::hosts::view::BmcView;
use crate::model::id::Id;
use crate::model::machine::{Machine, Power, SeenByLinux};
use crate::model::names::{Hostname, Name};
use crate::model::node::Labels;
use crate::model::text::{Invalid, joined};
use crate::safety::{JobKind, MachineRecord};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct MachineView {
    pub id: Id,
    pub state: MachineState,
    /// The one on the case.
    pub serial: Option<String>,
    /// Whether `serial` is its alone, so that it confirms what is done to it. Otherwise its id does. Null in a list.
    pub serial_confirms: Option<bool>,
    pub uuid: Option<String>,
    pub vendor: Option<String>,
    pub model: Option<String>,
    pub bmc: Option<BmcView>,
    pub host: Option<MachineHost>,
    /// What keeps it busy.
    pub job: Option<MachineJob>,
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub labels: Labels,
    /// As it was at `power_seen_at`. No BMC is polled.
    pub power: Power,
    pub power_seen_at: Option<Timestamp>,
    /// When its BMC last described `hardware`.
    pub seen_at: Option<Timestamp>,
    pub hardware: Machine,
    /// From its last rehearsal.
    pub linux: Option<SeenByLinux>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MachineState {
    /// It may be someone's server.
    Found,
    /// It is free to be used.
    Spare,
    /// A job holds it, or is queued for it.
    Busy,
    /// It was installed or adopted as a host.
    Node,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct MachineHost {
    pub id: Id,
    pub cluster: Name,
    pub hostname: Hostname,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct MachineJob {
    pub kind: JobKind,
    /// For a removal, the host's.
    pub id: Id,
}

impl MachineState {
    pub const ALL: [Self; 4] = [Self::Found, Self::Spare, Self::Busy, Self::Node];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Found => "found",
            Self::Spare => "spare",
            Self::Busy => "busy",
            Self::Node => "node",
        }
    }
}

impl std::fmt::Display for MachineState {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(self.as_str())
    }
}

impl std::str::FromStr for MachineState {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let named = Self::ALL.into_iter().find(|state| state.as_str().eq_ignore_ascii_case(text.trim()));
        named.ok_or_else(|| Invalid(format!("the states are {}", joined(Self::ALL))))
    }
}

impl MachineView {
    /// `enrollment` is its host's running one.
    pub(super) fn new(
        machine: &MachineRecord,
        host: Option<&Host>,
        job: Option<&(JobKind, Id)>,
        enrollment: Option<&Id>,
    ) -> Self {
        let removal = host.filter(|host| host.removing).map(|host| (JobKind::Removal, host.id.clone()));
        let job = job.cloned().or(removal).or(enrollment.map(|id| (JobKind::Enrollment, id.clone())));
        let state = match host {
            _ if job.is_some() => MachineState::Busy,
            Some(host) if host.was_installed => MachineState::Node,
            _ if machine.is_spare() => MachineState::Spare,
            _ => MachineState::Found,
        };
        let hardware = Machine { power: machine.power(), ..machine.hardware().cloned().unwrap_or_default() };
        Self {
            id: machine.id().clone(),
            state,
            serial: hardware.label_serial().or(machine.serials().first().map(String::as_str)).map(str::to_owned),
            serial_confirms: None,
            uuid: hardware.uuid.as_deref().or(machine.uuid()).map(str::to_owned),
            vendor: hardware.vendor.clone(),
            model: hardware.model.clone(),
            bmc: machine.bmc().map(|bmc| BmcView::new(bmc, machine.hardware())),
            host: host.map(|host| MachineHost {
                id: host.id.clone(),
                cluster: host.cluster.clone(),
                hostname: host.hostname.clone(),
            }),
            job: job.map(|(kind, id)| MachineJob { kind, id }),
            labels: machine.labels.clone(),
            power: machine.power(),
            power_seen_at: machine.power_seen_at(),
            seen_at: machine.seen_at(),
            hardware,
            linux: machine.linux.clone(),
        }
    }

    /// What people call it by.
    pub fn name(&self) -> String {
        self.serial.clone().unwrap_or_else(|| self.id.to_string())
    }

    /// What a person is asked to type for it: the kind of word, and the word.
    pub fn confirmation(&self) -> (&'static str, String) {
        match (&self.host, &self.serial) {
            (Some(host), _) => ("hostname", host.hostname.to_string()),
            (None, Some(serial)) if self.serial_confirms != Some(false) => ("serial", serial.clone()),
            _ => ("id", self.id.to_string()),
        }
    }

    /// Vendor and model.
    pub fn make(&self) -> String {
        Vec::from_iter([&self.vendor, &self.model].into_iter().flatten().map(String::as_str)).join(" ")
    }

    pub fn label_text(&self) -> String {
        joined(self.labels.iter().map(|(key, value)| format!("{key}={value}")))
    }

    /// Its disks as they were last seen, by Linux if that is later or the BMC lists none.
    pub fn disks(&self) -> Vec<String> {
        let is_better = |it: &&SeenByLinux| self.hardware.drives.is_empty() || Some(it.seen_at) > self.seen_at;
        match self.linux.as_ref().filter(is_better) {
            Some(linux) => linux.disks.iter().map(ToString::to_string).collect(),
            None => self.hardware.drives.iter().map(|drive| drive.describe()).collect(),
        }
    }
}
