//! The ways of getting a machine to run the live system.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::text::{Invalid, joined, one_line};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BootMethod {
    /// The BMC shows the ISO to the machine as a CD.
    #[default]
    VirtualMedia,
    /// The machine's UEFI firmware downloads the ISO, over plain HTTP.
    Http,
    /// The machine boots from the network, and the site's DHCP sends it on to rackjoin's iPXE script.
    Ipxe,
    /// A person mounts the ISO.
    Manual,
}

impl BootMethod {
    pub const ALL: [Self; 4] = [Self::VirtualMedia, Self::Http, Self::Ipxe, Self::Manual];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::VirtualMedia => "virtual_media",
            Self::Http => "http",
            Self::Ipxe => "ipxe",
            Self::Manual => "manual",
        }
    }

    /// Whether the machine's firmware does the fetching.
    pub fn is_by_network(self) -> bool {
        matches!(self, Self::Http | Self::Ipxe)
    }
}

impl std::fmt::Display for BootMethod {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(self.as_str())
    }
}

impl std::str::FromStr for BootMethod {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = text.trim().to_ascii_lowercase().replace(['-', ' '], "_");
        Self::ALL.into_iter().find(|method| method.as_str() == name).ok_or_else(|| {
            Invalid(format!("\"{}\" is not a boot method; those are {}", one_line(text, 40), joined(Self::ALL)))
        })
    }
}
