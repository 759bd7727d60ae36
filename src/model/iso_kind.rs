//! Whether a host's ISO carries the root file system.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::text::{Invalid, one_line};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum IsoKind {
    /// Without the root file system, which the host fetches over its own network.
    Minimal,
    Full,
}

impl IsoKind {
    pub const ALL: [Self; 2] = [Self::Minimal, Self::Full];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Minimal => "minimal",
            Self::Full => "full",
        }
    }
}

impl std::fmt::Display for IsoKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(self.as_str())
    }
}

impl std::str::FromStr for IsoKind {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let kind = Self::ALL.into_iter().find(|kind| kind.as_str().eq_ignore_ascii_case(text.trim()));
        kind.ok_or_else(|| Invalid(format!("the ISO is minimal or full, not \"{}\"", one_line(text, 40))))
    }
}

/// The ISO that an attempt boots.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct IsoChoice {
    pub kind: IsoKind,
    /// Why it is the full one, unless that was asked for.
    pub reason: Option<String>,
    pub size: u64,
    /// What the host fetches besides. Zero for the full ISO.
    pub rootfs_size: u64,
}

impl std::fmt::Display for IsoChoice {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "the {} ISO", self.kind)?;
        self.reason.iter().try_for_each(|reason| write!(formatter, ", because {reason}"))
    }
}
