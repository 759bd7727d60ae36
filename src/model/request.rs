//! The request that starts an enrollment.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::bmc::BmcRequest;
use super::check_name::IgnorableCheck;
use super::disk::DiskHints;
use super::id::Id;
use super::iso_kind::IsoKind;
use super::kernel_arg::KernelArg;
use super::names::{Hostname, Name};
use super::network::{HostAddress, Network};
use super::node::{Labels, Taint};
use super::serde_defaults::{is_default, is_yes, yes};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EnrollmentRequest {
    pub cluster: Name,
    pub hostname: Hostname,
    /// The id or serial of a machine on record, in place of `bmc`. It gives no consent to cut the power.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    /// Without it or `machine`, a person or a hypervisor boots `iso_url`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bmc: Option<BmcRequest>,
    /// The disk to erase. Optional when the machine has only one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub install_disk: Option<DiskHints>,
    /// Other disks that may be wiped, because a `boot` filesystem on them would break the first boot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wipe_disks: Vec<DiskHints>,
    /// Optional while the cluster has only one pool that fits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_pool: Option<Name>,
    /// By file name or SHA-256. Optional while only one fits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Outranks the cluster's. Without either, it is the minimal one wherever that is as reliable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub iso: Option<IsoKind>,
    /// The serial number or service tag that the machine must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// The `identity` that a check returned. The enrollment fails if another machine answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    /// Allows powering off a running machine whose `serial` was not given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force_power_off: bool,
    /// Whether the live system checks in before it writes. Without it, `install_disk` must be a path.
    #[serde(default = "yes", skip_serializing_if = "is_yes")]
    #[schema(default = true)]
    pub live_checks: bool,
    /// Checks whose failure is to be a warning.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore_checks: Vec<IgnorableCheck>,
    /// The node's addresses: its serving certificate may name no others of the same family.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub addresses: Vec<HostAddress>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: Network,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// For the installed system.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernel_args: Vec<KernelArg>,
    /// For the live system that installs it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub live_kernel_args: Vec<KernelArg>,
    /// Public keys for the user `core`, in the live system too, so that a failed install can be looked at.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ssh_keys: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeouts: Timeouts,
}

impl EnrollmentRequest {
    /// `machine` is an id by the time that a request is stored.
    pub fn machine_id(&self) -> Option<Id> {
        self.machine.as_ref()?.parse().ok()
    }

    /// What its host keeps as settings. The BMC is the machine's, and labels and taints are the Node's.
    pub fn lasting_settings(&self) -> Self {
        let (labels, taints) = Default::default();
        Self { machine: None, bmc: None, identity: None, force_power_off: false, labels, taints, ..self.clone() }
    }

    pub fn new(cluster: Name, hostname: Hostname) -> Self {
        Self {
            cluster,
            hostname,
            machine: None,
            bmc: None,
            install_disk: None,
            wipe_disks: Vec::new(),
            node_pool: None,
            image: None,
            iso: None,
            serial: None,
            identity: None,
            force_power_off: false,
            live_checks: true,
            ignore_checks: Vec::new(),
            addresses: Vec::new(),
            network: Network::default(),
            labels: Labels::new(),
            taints: Vec::new(),
            kernel_args: Vec::new(),
            live_kernel_args: Vec::new(),
            ssh_keys: Vec::new(),
            timeouts: Timeouts::default(),
        }
    }
}

/// Seconds allowed for each state, in place of the service's defaults.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checking: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub booting: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installing: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joining: Option<u32>,
}

/// Seconds allowed in each state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub checking: u32,
    pub booting: u32,
    pub installing: u32,
    pub joining: u32,
}

/// For any timeout that a caller sets.
pub const LONGEST_TIMEOUT_SECONDS: u32 = 7 * 24 * 60 * 60;
