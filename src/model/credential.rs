//! Named BMC logins.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::names::Name;
use super::secret::Secret;

/// One BMC with an odd password should not stop a rack; this many in a row mean that the password has changed.
pub const REJECTIONS_TO_SUSPEND: usize = 3;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CredentialSpec {
    pub name: Name,
    pub username: String,
    pub password: Secret,
    /// The only addresses that this login may be sent to.
    #[schema(value_type = Vec<String>)]
    pub networks: Vec<IpNet>,
}

impl CredentialSpec {
    pub fn may_be_sent_to(&self, ip: std::net::IpAddr) -> bool {
        self.networks.iter().any(|network| network.contains(&ip.to_canonical()))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Credential {
    pub spec: CredentialSpec,
    /// Whether any BMC has accepted it since it was last changed.
    pub accepted: bool,
    /// The BMCs that have rejected it since one last accepted it.
    pub rejected_by: Vec<String>,
    /// Counts its changes. Each is a reason to try a rejected login again.
    pub changes: u32,
}

impl Credential {
    pub fn new(spec: CredentialSpec) -> Self {
        Self { spec, accepted: false, rejected_by: Vec::new(), changes: 0 }
    }

    pub fn change(&mut self, spec: CredentialSpec) {
        *self = Self { changes: self.changes.wrapping_add(1), ..Self::new(spec) };
    }

    /// BMCs lock an account after failed logins, so a login that looks wrong is not tried on further ones.
    pub fn is_suspended(&self) -> bool {
        self.rejected_by.len() >= if self.accepted { REJECTIONS_TO_SUSPEND } else { 1 }
    }

    /// Until it is, it is tried on one BMC at a time.
    pub fn is_proven(&self) -> bool {
        self.accepted && self.rejected_by.is_empty()
    }
}
