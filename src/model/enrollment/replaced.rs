//! What a reinstall remembers of the host as it was.

use serde::{Deserialize, Serialize};

use crate::model::disk::Disk;
use crate::model::host::{Marks, is_own_node, is_proven};
use crate::model::id::Id;
use crate::model::names::{Hostname, Name};
use crate::model::node::NodeFacts;

/// The node that a reinstall takes down.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Replaced {
    pub host: Id,
    pub cluster: Name,
    pub hostname: Hostname,
    /// The host's identity, whether it was a node, and its latest enrollment, when the reinstall was asked for.
    pub identity: Option<String>,
    pub admitted: bool,
    pub enrollment: Option<Id>,
    /// Likewise, the host's fields of these names.
    pub identity_was_its_node: Option<bool>,
    #[serde(default)]
    pub has_new_hardware: bool,
    #[serde(default)]
    pub edits: u32,
    #[serde(default)]
    pub node_pool: Option<Name>,
    /// What the new Node keeps, and what the old one had from its pool.
    pub marks: Marks,
    pub pool_marks: Marks,
    /// The disk installed before, which may be [`Disk::unrecorded`].
    pub disk: Option<Disk>,
    /// Go on with a warning when the node cannot be drained or deleted.
    pub force: bool,
    /// Pods have held the drain up, so `force` may no longer skip it.
    #[serde(default)]
    pub drain_was_blocked: bool,
    pub node_deleted: bool,
}

impl Replaced {
    /// Whether a Node of the old name is the host's own.
    pub fn owns(&self, node: &NodeFacts) -> bool {
        is_own_node(node, self.identity.as_deref(), self.admitted, self.has_new_hardware)
    }

    /// The host's identity, if that machine has been its node.
    pub fn proven_identity(&self) -> Option<&str> {
        self.identity.as_deref().filter(|_| is_proven(self.identity_was_its_node, self.admitted, self.has_new_hardware))
    }

    /// A pool that is not known could be any.
    pub fn may_share_pool_with(&self, other: &Self) -> bool {
        self.cluster == other.cluster
            && self.node_pool.as_ref().zip(other.node_pool.as_ref()).is_none_or(|(a, b)| a == b)
    }
}
