//! The stored record of one attempt to make a host a node.

mod replaced;
mod state;
mod transitions;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

pub use self::replaced::Replaced;
pub use self::state::{DiskState, State, Step};
use super::cluster::CsrBinding;
use super::csr::Account;
use super::disk::Disk;
use super::event::Event;
use super::failure::Failure;
use super::host::{Marks, identity_of};
use super::host_report::InstallOrder;
use super::host_setup::HostSetup;
use super::id::Id;
use super::machine::{Machine, uuid_key};
use super::media_urls::MediaUrls;
use super::names::Name;
use super::request::EnrollmentRequest;
use super::retry::Retry;
use super::secret::Secret;
use super::token::Scope;

/// A machine that we left running may have been put to other use once this long has passed.
const OURS_FOR: SignedDuration = SignedDuration::from_hours(24);
/// Too short for a server to be given other work.
const FRESH_SIGN: SignedDuration = SignedDuration::from_mins(15);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Enrollment {
    pub id: Id,
    pub request: EnrollmentRequest,
    pub limits: Limits,
    pub created_at: Timestamp,
    pub created_by: String,
    #[serde(default)]
    pub scope: Option<Scope>,
    pub updated_at: Timestamp,
    pub batch: Option<Id>,
    /// The inventory source that asked for it. A source never takes over a machine that has been a node.
    pub from_source: Option<Name>,
    /// When that source was last told to forget the device, which allows it a host that was removed earlier.
    #[serde(default)]
    pub device_forgotten_at: Option<Timestamp>,
    /// Set for a reinstall.
    pub replaces: Option<Replaced>,
    pub host: Option<Id>,
    /// Counts the times it started over.
    pub attempt: u32,
    pub state: State,
    pub step: Step,
    pub state_since: Timestamp,
    pub deadline: Option<Timestamp>,
    pub error: Option<Failure>,
    /// Why the current step has not worked yet.
    pub delay: Option<Retry>,
    pub warnings: Vec<String>,
    /// The machine that we powered on and have not powered off since. See [`Self::left_running`].
    pub powered_on: Option<String>,
    pub prepared: Option<Prepared>,
    /// Set while the ISO is served.
    pub media: Option<Media>,
    pub account: Option<Account>,
    pub permit: Option<Permit>,
    pub progress: Progress,
    pub owed: Owed,
    /// Nothing that the host does can matter any more.
    pub closed: bool,
    pub superseded_by: Option<Id>,
    /// Events that the next commit appends.
    #[serde(skip)]
    pub news: Vec<Event>,
}

/// Seconds allowed in each state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub checking: u32,
    pub booting: u32,
    pub installing: u32,
    pub joining: u32,
}

/// What the checks settled.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Prepared {
    pub pool: Name,
    pub pool_version: Option<String>,
    pub pool_marks: Marks,
    pub image: String,
    #[serde(rename = "plan")]
    pub setup: HostSetup,
    pub machine: Option<Machine>,
    pub csr_binding: CsrBinding,
    pub callback_secret: Secret,
    /// Ends in the secret. It is baked into the ISO, so it must not follow a change of settings.
    pub callback_url: Url,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Media {
    pub secret: Secret,
    pub links: MediaUrls,
    pub created_at: Timestamp,
    /// For a BMC that never confirms the eject.
    pub expires_at: Timestamp,
}

/// The one permission to write a disk.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Permit {
    pub granted_at: Timestamp,
    /// Absent without live checks, where the first fetch of the ignition is the permit.
    pub holder: Option<PermitHolder>,
    pub ignition_served_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PermitHolder {
    pub boot_id: String,
    pub uuid: Option<String>,
    pub serial: Option<String>,
    pub order: InstallOrder,
}

/// What has been seen of the host. Nothing here is ever unlearned within an attempt.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub last_sign: Option<Sign>,
    pub iso_bytes_read: u64,
    pub installed: bool,
    /// The installed system has shown itself.
    pub booted_from_disk: bool,
    /// The later live boots that were turned away.
    pub stray_boots: Vec<String>,
    /// The first-boot unit that was last seen running.
    pub unit: Option<String>,
    pub log: Option<String>,
    /// When this attempt's first client CSR was filed, by the cluster's clock.
    pub client_csr_at: Option<Timestamp>,
    pub client_approved: bool,
    pub client_issued: bool,
    pub serving_approved: bool,
    pub serving_issued: bool,
    pub decorated: bool,
}

/// A sign of life.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Sign {
    pub at: Timestamp,
    pub what: String,
}

/// Clean-up, recorded before the thing to clean up is made.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Owed {
    pub power_off: bool,
    pub release: Option<Release>,
    pub power_on: bool,
    pub bmc_delay: Option<Retry>,
    /// The bootstrap account's name.
    pub account: Option<String>,
    pub uncordon: bool,
    pub cluster_delay: Option<Retry>,
}

/// Our ISO may be in a BMC's slot.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Release {
    pub links: MediaUrls,
    /// Of the machine that it went into.
    pub identity: String,
    /// Unset while the host still needs it.
    pub due: Option<Timestamp>,
}

impl Enrollment {
    pub fn disk_state(&self) -> DiskState {
        match (&self.permit, self.progress.installed) {
            (None, _) => DiskState::Untouched,
            (Some(_), false) => DiskState::Writing,
            (Some(_), true) => DiskState::Installed,
        }
    }

    /// Whether a live system may earn the permit.
    pub fn is_armed(&self) -> bool {
        self.state == State::Booting && matches!(self.step, Step::PowerOn | Step::AwaitingHost)
    }

    /// Whether the host may still become a node, even though a deadline has passed.
    pub fn is_due_to_join(&self) -> bool {
        self.permit.is_some() && !self.closed
    }

    /// The machine that is known to be running only because we started it, and so may be powered off unasked.
    pub fn left_running(&self, now: Timestamp) -> Option<&String> {
        self.powered_on.as_ref().filter(|_| self.state.is_active() || now < self.state_since + OURS_FOR)
    }

    /// Whether the machine showed so lately that it runs our system that it cannot have found other work since.
    pub fn was_just_seen(&self, now: Timestamp) -> bool {
        let fresh_for = match self.disk_state() {
            // The installer says nothing between its start and its end.
            DiskState::Writing => FRESH_SIGN.max(SignedDuration::from_secs(self.limits.installing.into())),
            DiskState::Untouched | DiskState::Installed => FRESH_SIGN,
        };
        self.progress.last_sign.as_ref().is_some_and(|sign| now < sign.at + fresh_for)
    }

    /// A kubelet needs its bootstrap token until it has read its certificate, which only its Node proves.
    pub fn account_is_spent(&self) -> bool {
        self.closed || self.progress.decorated
    }

    /// Whether its callback URL answers.
    pub fn is_listening(&self) -> bool {
        self.state == State::Booting || self.is_due_to_join()
    }

    /// Whether it counts against the cap. One that waits for a person to boot it costs nothing.
    pub fn is_in_flight(&self) -> bool {
        let waits_for_a_person = self.request.bmc.is_none() && self.step == Step::AwaitingHost;
        self.state.is_active() && self.state != State::Queued && !waits_for_a_person
    }

    /// Whether a worker has anything to do or to wait for.
    pub fn has_work(&self) -> bool {
        let started = self.state.is_active() && self.state != State::Queued;
        started || self.is_due_to_join() || self.media.is_some() || self.owed.is_any()
    }

    pub fn live_media(&self, now: Timestamp) -> Option<&Media> {
        self.media.as_ref().filter(|media| now < media.expires_at)
    }

    pub fn machine(&self) -> Option<&Machine> {
        self.prepared.as_ref()?.machine.as_ref()
    }

    /// The identity of the machine that was granted the permit.
    pub fn written_machine(&self) -> Option<String> {
        let permit = self.permit.as_ref()?;
        self.machine().map(identity_of).or_else(|| uuid_key(permit.holder.as_ref()?.uuid.as_deref()?))
    }

    pub fn was_permitted_after(&self, time: Timestamp) -> bool {
        self.permit.as_ref().is_some_and(|permit| permit.granted_at > time)
    }

    pub fn is_reinstalling(&self) -> bool {
        self.replaces.is_some() && State::STARTED.contains(&self.state)
    }

    pub fn disk(&self) -> Option<&Disk> {
        Some(&self.permit.as_ref()?.holder.as_ref()?.order.disk)
    }

    /// What its Node gets: the pool's, under those that a reinstall keeps, under the request's.
    pub fn marks(&self) -> Marks {
        let pool = self.prepared.as_ref().map(|prepared| prepared.pool_marks.clone()).unwrap_or_default();
        let kept = self.replaces.iter().fold(pool, |marks, old| marks.with(&old.marks.labels, &old.marks.taints));
        kept.with(&self.request.labels, &self.request.taints)
    }

    /// The node that a reinstall has yet to take down.
    pub fn old_node(&self) -> Option<&Replaced> {
        self.replaces.as_ref().filter(|replaced| !replaced.node_deleted)
    }
}

impl Owed {
    pub fn is_any(&self) -> bool {
        self.power_off || self.release.is_some() || self.power_on || self.account.is_some() || self.uncordon
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sign_stays_fresh_for_as_long_as_the_install_may_take() {
        for (has_permit, installed, limit_minutes, fresh_minutes) in
            [(false, false, 60, 15), (true, false, 60, 60), (true, false, 5, 15), (true, true, 60, 15)]
        {
            let request = EnrollmentRequest::new("hosted0".parse().unwrap(), "worker-0".parse().unwrap());
            let limits = Limits { checking: 1, booting: 1, installing: limit_minutes * 60, joining: 1 };
            let seen_at = Timestamp::UNIX_EPOCH;
            let mut enrollment = Enrollment::new(request, limits, "test", seen_at);
            enrollment.saw("host.checked_in", "the live system checked in", seen_at);
            enrollment.permit =
                has_permit.then_some(Permit { granted_at: seen_at, holder: None, ignition_served_at: None });
            enrollment.progress.installed = installed;
            let is_fresh = |minutes| enrollment.was_just_seen(seen_at + SignedDuration::from_mins(minutes));
            assert!(
                is_fresh(fresh_minutes - 1) && !is_fresh(fresh_minutes),
                "{has_permit}, {installed}, {limit_minutes}"
            );
        }
    }
}
