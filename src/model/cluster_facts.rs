//! What a management cluster says about a hosted cluster and its pools.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::failure::Failure;
use super::machine::Architecture;
use super::names::Name;
use super::node::{Labels, Taint};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ClusterFacts {
    /// The control plane's OpenShift version.
    pub version: Option<String>,
    /// Whether it is on platform Agent, where others install nodes too.
    #[serde(default)]
    pub is_agent: bool,
    #[schema(value_type = Vec<String>)]
    pub machine_networks: Vec<IpNet>,
    /// Where the API server answers, from outside and inside the cluster. No node's certificate may name these.
    #[schema(value_type = Vec<String>)]
    pub api_addresses: Vec<IpAddr>,
    /// Why no host can join now.
    pub problem: Option<Failure>,
    /// Whether the problem tends to pass by itself, so that an enrollment waits for it.
    #[serde(default)]
    pub settling: bool,
    pub pools: Vec<PoolFacts>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PoolFacts {
    pub name: Name,
    pub architecture: Architecture,
    /// The OpenShift version that a host installed now would get.
    pub version: Option<String>,
    /// HyperShift's hash of the configuration that such a host would get.
    pub config: Option<String>,
    /// Whether HyperShift installs its nodes, so that rackjoin leaves it alone.
    #[serde(default)]
    pub has_machines: bool,
    /// The pool's `nodeLabels`, and `hypershift.openshift.io/nodePool`.
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// Why no host can join this pool now.
    pub problem: Option<Failure>,
    /// Whether the problem tends to pass by itself, so that an enrollment waits for it.
    #[serde(default)]
    pub settling: bool,
}

impl ClusterFacts {
    /// Those whose nodes are rackjoin's to install.
    pub fn open_pools(&self) -> impl Iterator<Item = &PoolFacts> {
        self.pools.iter().filter(|pool| !pool.has_machines)
    }
}
