//! The records of release 0.1.0 whose shape has changed, and what their fields meant. The defaults are that release's.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::timeline::Moment;
use crate::crypto::authority::Authority;
use crate::live::PermitHolder;
use crate::model::bmc::BmcRequest;
use crate::model::disk::Disk;
use crate::model::id::Id;
use crate::model::machine::{Machine, uuid_key};
use crate::model::marks::Marks;
use crate::model::names::{Hostname, Name};
use crate::model::request::EnrollmentRequest;
use crate::model::retry::Retry;
use crate::model::state::{State, Step};
use crate::removal::{RemovalState, RemovalStep};
use crate::store::{Rewrite, StoreError};

/// Passed on as it is.
pub type Kept = Box<RawValue>;
pub type Fields = Map<String, Value>;

pub struct Old {
    pub installation: Installation,
    pub hosts: Vec<Host>,
    /// Oldest first.
    pub enrollments: Vec<Enrollment>,
    pub removals: Vec<Removal>,
    pub plans: Vec<(String, Plan)>,
    pub devices: Vec<(String, Device)>,
    host_places: HashMap<Id, usize>,
    enrollment_places: HashMap<Id, Vec<usize>>,
}

impl Old {
    pub async fn read(rewrite: &mut Rewrite<'_>) -> Result<Self, StoreError> {
        fn records<T>(rows: Vec<(String, T)>) -> Vec<T> {
            rows.into_iter().map(|(_, record)| record).collect()
        }
        let installation = rewrite.get("installation", "this").await?.ok_or(StoreError::Conflict)?;
        let hosts: Vec<Host> = records(rewrite.all("hosts").await?);
        let enrollments: Vec<Enrollment> = records(rewrite.all("enrollments").await?);
        let mut enrollment_places = HashMap::<_, Vec<_>>::new();
        for (place, enrollment) in enrollments.iter().enumerate() {
            enrollment.host.iter().for_each(|host| enrollment_places.entry(host.clone()).or_default().push(place));
        }
        Ok(Self {
            installation,
            removals: records(rewrite.all("removals").await?),
            plans: rewrite.all("plans").await?,
            devices: rewrite.all("source_devices").await?,
            host_places: hosts.iter().map(|host| host.id.clone()).zip(0..).collect(),
            enrollment_places,
            hosts,
            enrollments,
        })
    }

    pub fn host(&self, id: &Id) -> Option<&Host> {
        self.hosts.get(*self.host_places.get(id)?)
    }

    /// Oldest first. The host may be gone.
    pub fn enrollments_of(&self, host: &Id) -> impl DoubleEndedIterator<Item = &Enrollment> + use<'_> {
        self.enrollment_places.get(host).into_iter().flatten().filter_map(|place| self.enrollments.get(*place))
    }

    /// Every moment that the conversion gives a number.
    pub fn moments(&self) -> impl Iterator<Item = Moment<'_>> {
        let of_enrollments = self.enrollments.iter().flat_map(|it| [Some(it.asked()), it.written(), it.forgotten()]);
        let of_hosts = self.hosts.iter().flat_map(|host| [Some(host.adoption()), host.replacement()]);
        (of_enrollments.chain(of_hosts))
            .chain(self.removals.iter().map(|removal| Some(removal.asked())))
            .chain(self.plans.iter().map(|(_, plan)| Some(Moment::planned(plan.created_at))))
            .chain(self.devices.iter().map(|(_, device)| device.forgotten_at.map(Moment::forgotten)))
            .chain([self.installation.restored_at.map(Moment::restored)])
            .flatten()
    }
}

#[derive(Deserialize)]
pub struct Installation {
    pub authority: Authority,
    pub restored_at: Option<Timestamp>,
}

#[derive(Deserialize)]
pub struct Plan {
    pub created_at: Timestamp,
    pub clusters: Vec<Name>,
    pub scope: Option<Vec<Name>>,
    #[serde(flatten)]
    pub rest: Fields,
}

#[derive(Deserialize)]
pub struct Device {
    pub forgotten_at: Option<Timestamp>,
    pub write_setback: Option<Retry>,
    #[serde(default)]
    pub taken: bool,
    #[serde(default)]
    pub needs_person: bool,
    #[serde(flatten)]
    pub rest: Fields,
}

#[derive(Deserialize)]
pub struct Host {
    pub id: Id,
    pub cluster: Name,
    pub hostname: Hostname,
    pub created_at: Timestamp,
    /// See [`identity_of`].
    pub identity: Option<String>,
    identity_was_its_node: Option<bool>,
    pub bmc: Option<BmcRequest>,
    pub machine: Option<Machine>,
    pub node_pool: Option<Name>,
    pub addresses: Kept,
    pub learned_addresses: Kept,
    pub admitted: bool,
    pub disk: Option<Disk>,
    pub enrollment: Option<Id>,
    pub settings: EnrollmentRequest,
    pub marks: Marks,
    pub pool_marks: Marks,
    pub version: Option<String>,
    pub adopted: bool,
    pub hardware_replaced_at: Option<Timestamp>,
    /// Its Node may still be the former machine's.
    #[serde(default)]
    pub has_new_hardware: bool,
    /// Counts the edits of its settings.
    #[serde(default)]
    pub edits: u32,
    pub removing: bool,
}

impl Host {
    /// Whether the machine of its identity has been its node.
    pub fn is_proven(&self) -> bool {
        self.identity.is_some() && self.identity_was_its_node.unwrap_or(self.admitted && !self.has_new_hardware)
    }

    /// Means nothing unless it was adopted.
    pub fn adoption(&self) -> Moment<'_> {
        Moment::adopted(&self.hostname, self.created_at)
    }

    pub fn replacement(&self) -> Option<Moment<'_>> {
        self.hardware_replaced_at.map(|at| Moment::replaced(&self.hostname, at))
    }
}

#[derive(Deserialize)]
pub struct Enrollment {
    pub id: Id,
    pub request: EnrollmentRequest,
    pub limits: Kept,
    pub created_at: Timestamp,
    pub created_by: String,
    pub scope: Option<Vec<Name>>,
    pub updated_at: Timestamp,
    pub batch: Option<Id>,
    pub from_source: Option<Name>,
    device_forgotten_at: Option<Timestamp>,
    pub replaces: Option<Replaced>,
    pub host: Option<Id>,
    pub attempt: u32,
    pub state: State,
    pub step: Step,
    pub state_since: Timestamp,
    pub deadline: Option<Timestamp>,
    pub error: Option<Kept>,
    pub setback: Option<Retry>,
    pub warnings: Vec<String>,
    /// The identity of the machine that it powered on. Set before the power-on, it outlasted a retry's power-off.
    pub powered_on: Option<String>,
    pub prepared: Option<Prepared>,
    pub media: Option<Kept>,
    pub account: Option<Kept>,
    pub permit: Option<Permit>,
    pub progress: Progress,
    pub owed: Owed,
    pub closed: bool,
    pub superseded_by: Option<Id>,
}

impl Enrollment {
    pub fn hardware(&self) -> Option<&Machine> {
        self.prepared.as_ref()?.machine.as_ref()
    }

    /// The UUID that the live system showed for its permit.
    pub fn live_uuid(&self) -> Option<String> {
        uuid_key(self.permit.as_ref()?.holder.as_ref()?.uuid.as_deref()?)
    }

    /// Of the machine that it reached.
    pub fn identity(&self) -> Option<String> {
        self.hardware().map(identity_of).or_else(|| self.live_uuid())
    }

    pub fn asked(&self) -> Moment<'_> {
        Moment::asked(&self.id, self.created_at)
    }

    pub fn written(&self) -> Option<Moment<'_>> {
        self.permit.as_ref().map(|permit| Moment::written(&self.id, permit.granted_at))
    }

    pub fn forgotten(&self) -> Option<Moment<'_>> {
        self.device_forgotten_at.map(Moment::forgotten)
    }
}

#[derive(Deserialize)]
pub struct Replaced {
    pub host: Id,
    pub cluster: Name,
    pub hostname: Hostname,
    /// This and the next two are the host's, as they were when the reinstall was asked for.
    pub identity: Option<String>,
    pub enrollment: Option<Id>,
    #[serde(default)]
    pub edits: u32,
    pub node_pool: Option<Name>,
    pub marks: Marks,
    pub disk: Option<Disk>,
    pub force: bool,
    #[serde(default)]
    pub drain_was_blocked: bool,
    pub node_deleted: bool,
}

#[derive(Deserialize)]
pub struct Prepared {
    pub pool: Name,
    pub pool_version: Option<String>,
    pub pool_marks: Kept,
    pub image: String,
    pub plan: Kept,
    pub machine: Option<Machine>,
    pub csr_binding: Kept,
    pub callback_secret: Kept,
    pub callback_url: Kept,
}

#[derive(Deserialize)]
pub struct Permit {
    pub granted_at: Timestamp,
    pub holder: Option<PermitHolder>,
    pub ignition_served_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub client_issued: bool,
    #[serde(flatten)]
    rest: Fields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Owed {
    pub power_off: bool,
    pub release: Option<Release>,
    pub power_on: bool,
    pub bmc_setback: Option<Retry>,
    pub account: Option<String>,
    pub uncordon: bool,
    pub cluster_setback: Option<Retry>,
}

#[derive(Deserialize)]
pub struct Release {
    pub links: Kept,
    /// Of the machine that the ISO went into.
    pub identity: String,
    pub due: Option<Timestamp>,
}

#[derive(Deserialize)]
pub struct Removal {
    pub host: Id,
    pub cluster: Name,
    pub hostname: Hostname,
    pub identity: Option<String>,
    pub force: bool,
    pub state: RemovalState,
    pub step: RemovalStep,
    pub created_at: Timestamp,
    pub created_by: String,
    pub scope: Option<Vec<Name>>,
    pub deadline: Timestamp,
    pub error: Option<Kept>,
    pub setback: Option<Retry>,
    pub undone: Vec<String>,
    pub uncordon: bool,
    #[serde(default)]
    pub drain_was_blocked: bool,
}

impl Removal {
    pub fn asked(&self) -> Moment<'_> {
        Moment::removed(&self.hostname, self.created_at)
    }
}

/// What made two sightings the same machine: its System UUID, failing that its BMC's address and System path.
pub fn identity_of(machine: &Machine) -> String {
    machine.uuid.as_deref().and_then(uuid_key).unwrap_or_else(|| machine.endpoint.clone())
}

/// Whether a take-down that is past its drain, and left these notes, did drain the node.
pub fn was_drained(notes: &[String]) -> bool {
    !notes.iter().any(|note| note.starts_with("the node was not drained"))
}
