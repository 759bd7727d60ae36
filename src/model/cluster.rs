//! A hosted cluster, as a user registers it.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::iso_kind::IsoKind;
use super::names::Name;
use super::network::Subnet;
use super::secret::Secret;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClusterSpec {
    pub name: Name,
    pub hypershift: HyperShiftAccess,
    /// Where nodes' addresses may lie. Empty means the HostedCluster's `machineNetwork`.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    pub node_networks: Vec<IpNet>,
    /// The pool for a host that names none, where several fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_pool: Option<Name>,
    /// The default image, by file name or SHA-256.
    #[serde(default)]
    pub image: Option<String>,
    /// Default images by pool name, which outrank `image`.
    #[serde(default)]
    pub pool_images: BTreeMap<String, String>,
    /// For hosts whose request names none. Without it, rackjoin chooses for each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub iso: Option<IsoKind>,
    #[serde(default)]
    pub csr_binding: CsrBinding,
    /// Static network defaults, so that a host needs only its address.
    #[serde(default)]
    pub subnets: Vec<Subnet>,
    /// Public keys for the user `core` on every host, in the live system too.
    #[serde(default)]
    pub ssh_keys: Vec<String>,
}

/// The HostedCluster, and the way to its management cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HyperShiftAccess {
    /// The management cluster's kubeconfig. Omit it when rackjoin runs in that cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubeconfig: Option<Secret>,
    /// A kubeconfig for the hosted cluster, in place of the admin one that HyperShift keeps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hosted_kubeconfig: Option<Secret>,
    pub namespace: Name,
    pub name: Name,
}

/// What ties a client CSR to one host.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CsrBinding {
    /// A ServiceAccount made for that one attempt.
    #[default]
    Account,
    /// The cluster's shared bootstrap certificate, matched by name while the host is due to join.
    Name,
}
