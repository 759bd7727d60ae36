//! The checks that a request may overrule. No guard of identity, of Nodes or of the live disk choice is among them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::text::{Invalid, joined, one_line};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum IgnorableCheck {
    /// The BMC lists several drives, and no disk is named.
    DriveCount,
    /// The host's static addresses lie outside the cluster's node networks.
    NodeNetworks,
    /// Labels or taints that a failed reinstall saved would be dropped.
    SavedLabels,
    /// The live system cannot reach the hosted API server.
    ApiServer,
    /// The live system cannot reach the release image's registry, mirror or proxy.
    Registry,
    /// Another machine answers for the host's address.
    DuplicateAddress,
    /// Someone has staged BIOS changes, which the restart would apply.
    StagedChanges,
}

impl IgnorableCheck {
    pub const ALL: [Self; 7] = [
        Self::DriveCount,
        Self::NodeNetworks,
        Self::SavedLabels,
        Self::ApiServer,
        Self::Registry,
        Self::DuplicateAddress,
        Self::StagedChanges,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::DriveCount => "drive_count",
            Self::NodeNetworks => "node_networks",
            Self::SavedLabels => "saved_labels",
            Self::ApiServer => "api_server",
            Self::Registry => "registry",
            Self::DuplicateAddress => "duplicate_address",
            Self::StagedChanges => "staged_changes",
        }
    }
}

impl std::fmt::Display for IgnorableCheck {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(self.as_str())
    }
}

impl std::str::FromStr for IgnorableCheck {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        Self::ALL.into_iter().find(|check| check.as_str() == name).ok_or_else(|| {
            Invalid(format!(
                "\"{}\" is not a check that can be ignored; those are {}",
                one_line(text, 40),
                joined(Self::ALL)
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_the_same_in_json_and_as_text() {
        for check in IgnorableCheck::ALL {
            assert_eq!(serde_json::json!(check), check.as_str());
            assert_eq!(check.as_str().replace('_', "-").parse(), Ok(check));
        }
        assert!("nodes".parse::<IgnorableCheck>().unwrap_err().0.contains("drive_count"));
    }
}
