//! What every job that boots the live system needs: its ISO's URLs, the check-in and the write permit.

pub mod check_in;

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::crypto::{random_secret, sha256};
use crate::model::csr::JOIN_WINDOW;
use crate::model::host_report::{CheckIn, InstallOrder};
use crate::model::media_urls::MediaUrls;
use crate::model::secret::Secret;

/// An ISO that is being served.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Media {
    pub secret: Secret,
    pub links: MediaUrls,
    pub created_at: Timestamp,
    /// For a BMC that never confirms the eject.
    pub expires_at: Timestamp,
    /// The BMC's addresses or the firmware's, once it has read from one of them. Nobody else is served after that.
    #[serde(default)]
    pub readers: Vec<IpAddr>,
}

/// Our ISO may be in a BMC's slot, or its one-time boot still set.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Release {
    pub links: MediaUrls,
    /// Unset while the host still needs it.
    pub due: Option<Timestamp>,
}

/// The one permission to write a disk.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Permit {
    pub granted_at: Timestamp,
    /// Absent without live checks, where the first fetch of the ignition is the permit.
    pub holder: Option<PermitHolder>,
    /// Whether it went to the machine on record for certain.
    pub is_identified: bool,
    pub ignition_served_at: Option<Timestamp>,
    /// Set if the cluster gave its bootstrap token a shorter life than was asked for.
    pub token_expires_at: Option<Timestamp>,
}

impl Permit {
    pub fn new(holder: Option<PermitHolder>, is_identified: bool, now: Timestamp) -> Self {
        Self { granted_at: now, holder, is_identified, ignition_served_at: None, token_expires_at: None }
    }

    /// When its host can no longer join.
    pub fn expiry(&self) -> Timestamp {
        self.token_expires_at.unwrap_or(self.granted_at + JOIN_WINDOW)
    }

    pub fn key(&self) -> Option<&Secret> {
        self.holder.as_ref()?.key.as_ref()
    }

    /// Whether a caller who shows `key` holds it. One that was granted with no key belongs to whoever has the ISO.
    pub fn is_held_with(&self, key: Option<&str>) -> bool {
        self.key().is_none_or(|own| key.is_some_and(|key| sha256(key) == sha256(own.expose())))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PermitHolder {
    pub boot_id: String,
    /// Told to this boot alone, and through its ignition to the system that it installs.
    pub key: Option<Secret>,
    pub uuid: Option<String>,
    pub serial: Option<String>,
    pub order: InstallOrder,
}

impl PermitHolder {
    /// With a new key.
    pub fn new(check_in: &CheckIn, order: InstallOrder) -> Self {
        let (uuid, serial) = (check_in.uuid(), check_in.serial().map(str::to_owned));
        Self { boot_id: check_in.boot_id.clone(), key: Some(random_secret()), uuid, serial, order }
    }

    /// Whether the check-in is of its machine, in whichever boot.
    pub fn is_machine_of(&self, check_in: &CheckIn) -> bool {
        (self.uuid.clone(), self.serial.as_deref()) == (check_in.uuid(), check_in.serial())
    }
}

/// A sign of life.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Sign {
    pub at: Timestamp,
    pub what: String,
}
