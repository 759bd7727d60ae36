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
    /// The latest BMC to have given another answer than the one before it.
    pub last_login: Option<Login>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Login {
    /// Its host and port.
    pub bmc: String,
    pub was_rejected: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CredentialState {
    /// No BMC has been sent this username and password.
    Untried,
    Accepted,
    Rejected,
}

impl Credential {
    pub fn new(spec: CredentialSpec) -> Self {
        Self { spec, accepted: false, rejected_by: Vec::new(), changes: 0, last_login: None }
    }

    pub fn change(&mut self, spec: CredentialSpec) {
        let is_same_login = (&spec.username, &spec.password) == (&self.spec.username, &self.spec.password);
        let last_login = self.last_login.take().filter(|_| is_same_login);
        *self = Self { changes: self.changes.wrapping_add(1), last_login, ..Self::new(spec) };
    }

    /// What the BMC that was asked last made of it.
    pub fn state(&self) -> CredentialState {
        let by_count = (self.accepted || !self.rejected_by.is_empty()).then_some(!self.rejected_by.is_empty());
        match self.last_login.as_ref().map(|login| login.was_rejected).or(by_count) {
            None => CredentialState::Untried,
            Some(false) => CredentialState::Accepted,
            Some(true) => CredentialState::Rejected,
        }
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
