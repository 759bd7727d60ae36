//! API tokens and what they allow.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::id::Id;
use super::names::Name;

/// Each role includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Reads.
    Viewer,
    /// Also enrolls, retries, cancels, reinstalls and removes hosts.
    Operator,
    /// Also changes clusters, images, credentials and tokens.
    Admin,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => "admin",
        }
    }
}

/// The clusters that a piece of work may know of: its token's, when it was asked for. Empty means every cluster.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Scope(Vec<Name>);

impl Scope {
    pub const EVERY_CLUSTER: Self = Self(Vec::new());

    pub fn of(clusters: Vec<Name>) -> Self {
        Self(clusters)
    }

    pub fn is_every_cluster(&self) -> bool {
        self.0.is_empty()
    }

    pub fn includes(&self, cluster: &Name) -> bool {
        self.0.is_empty() || self.0.contains(cluster)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Token {
    /// Tells this token from an earlier one of the same name.
    pub id: Id,
    pub name: Name,
    /// The SHA-256 of the token, which is itself never stored.
    pub hash: String,
    pub role: Role,
    /// Empty means every cluster.
    pub clusters: Vec<Name>,
    pub created_at: Timestamp,
    pub created_by: String,
    pub expires_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
}

impl Token {
    pub fn is_valid(&self, now: Timestamp) -> bool {
        self.revoked_at.is_none() && self.expires_at.is_none_or(|expiry| now < expiry)
    }
}
