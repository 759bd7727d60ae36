//! The labels and taints that follow a host from one Node to the next.

use serde::{Deserialize, Serialize};

use crate::model::cluster_facts::PoolFacts;
use crate::model::node::{Labels, NodeFacts, Taint};

/// These describe the old system or its pool, and whoever set them sets them afresh.
const TRANSIENT_LABELS: [&str; 5] = [
    "kubernetes.io/",
    "beta.kubernetes.io/",
    "feature.node.kubernetes.io/",
    "node.openshift.io/",
    "hypershift.openshift.io/",
];
/// Controllers set these for a condition of the old Node, and might never lift them from a new one.
const TRANSIENT_TAINTS: [&str; 5] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "UpdateInProgress",
];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

impl Marks {
    pub fn of_pool(pool: &PoolFacts) -> Self {
        Self { labels: pool.labels.clone(), taints: pool.taints.clone() }
    }

    /// Those that are worth carrying over.
    pub fn of_node(node: &NodeFacts) -> Self {
        let lasts = |key: &str, transient: &[&str]| !transient.iter().any(|prefix| key.starts_with(prefix));
        let mut marks = Self { labels: node.labels.clone(), taints: node.taints.clone() };
        marks.labels.retain(|key, _| lasts(key, &TRANSIENT_LABELS));
        marks.taints.retain(|taint| lasts(&taint.key, &TRANSIENT_TAINTS));
        marks
    }

    /// The given ones win.
    pub fn with(mut self, labels: &Labels, taints: &[Taint]) -> Self {
        self.labels.extend(labels.clone());
        self.taints.retain(|taint| !taints.iter().any(|given| given.replaces(taint)));
        self.taints.extend_from_slice(taints);
        self
    }

    pub fn without(mut self, other: &Self) -> Self {
        self.labels.retain(|key, value| other.labels.get(key) != Some(value));
        self.taints.retain(|taint| !other.taints.contains(taint));
        self
    }
}
