//! Everything that is generated for a host: its live system's config, its network keyfiles and its copy of the
//! cluster's ignition. The scripts and units that run on it are in `host/`. Nothing here does I/O.

mod config;
mod early_network;
mod endpoints;
mod keyfiles;
mod kubeconfig;
mod lists;
mod live;
mod needs;
mod network;
mod nmstate_checks;
mod payload;
mod personalize;
mod profiles;
mod setup;
mod ssh_key;
#[cfg(test)]
mod tests;

use url::Url;

pub use self::config::decode_contents;
pub use self::early_network::{early_network_args, is_network_arg};
pub use self::endpoints::Endpoint;
pub use self::keyfiles::bond_mode;
pub use self::live::{Live, live, live_to_erase};
pub use self::needs::{KeptFilesystem, PoolNeeds, neighbour};
pub use self::payload::Payload;
pub use self::personalize::{HostConfig, personalize};
pub use self::profiles::{beyond_an_initramfs, bond_ports, named_macs};
pub use self::setup::{cluster_problems, erasure_setup, host_setup, problems};
use crate::model::code::Code;
use crate::model::failure::Explain;
use crate::model::secret::Secret;
use crate::model::text::Invalid;

/// How a host reaches the service.
pub struct Callback<'a> {
    /// `https://host:port/h/<secret>/`
    pub base_url: &'a Url,
    /// The only authority that the host trusts for that URL.
    pub ca_pem: &'a str,
    /// The permit's key, with which the installed system reports. It never goes into an ISO.
    pub key: Option<&'a Secret>,
}

impl Callback<'_> {
    fn url(&self, route: &str) -> String {
        format!("{}/{route}", self.base_url.as_str().trim_end_matches('/'))
    }
}

/// No variant quotes the payload, which is full of secrets.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum IgnitionError {
    #[error("the cluster's ignition is not a valid config: {0}")]
    Malformed(String),
    #[error("the cluster's ignition has spec version {0}, and only 3.x is supported")]
    Version(String),
    #[error("the cluster's ignition only points at another config")]
    Pointer,
    #[error("the bootstrap kubeconfig in the cluster's ignition {0}")]
    Kubeconfig(&'static str),
    #[error("the URL or disk for the host cannot be a kernel argument: {0}")]
    KernelArg(Invalid),
}

impl Explain for IgnitionError {
    fn code(&self) -> Code {
        match self {
            Self::KernelArg(_) => Code::HostUrlUnusable,
            _ => Code::IgnitionUnusable,
        }
    }

    fn hint(&self) -> String {
        match self {
            Self::KernelArg(_) => "Give --host-url a plain URL, with no query or unusual characters.",
            _ => {
                "Check the NodePool's ValidGeneratedPayload condition, and that the ignition endpoint is HyperShift's."
            }
        }
        .to_owned()
    }

    fn is_transient(&self) -> bool {
        false
    }
}
