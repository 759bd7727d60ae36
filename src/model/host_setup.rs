//! A request, resolved against its cluster's defaults.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::kernel_arg::KernelArg;
use super::names::Hostname;

/// Everything that is particular to one host. It is stored with the enrollment, so that a later change to the cluster
/// cannot make the ISO and the ignition disagree. Keyfiles can hold secrets, such as an 802.1X password.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct HostSetup {
    pub hostname: Hostname,
    pub live_checks: bool,
    pub disk_path: Option<String>,
    /// Those that the request declares or configures.
    pub addresses: Vec<IpAddr>,
    /// NetworkManager keyfiles: name and text.
    pub keyfiles: Vec<(String, String)>,
    pub node_ip_hint: Option<IpAddr>,
    pub ntp_servers: Vec<String>,
    pub ssh_keys: Vec<String>,
    pub kernel_args: Vec<KernelArg>,
    pub live_kernel_args: Vec<KernelArg>,
}

impl std::fmt::Debug for HostSetup {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("HostSetup").field("hostname", &self.hostname).finish_non_exhaustive()
    }
}
