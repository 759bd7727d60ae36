//! A physical server, which outlives its enrollments.

mod marks;
mod removal;

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::marks::Marks;
pub use self::removal::{Removal, RemovalState, RemovalStep};
use super::bmc::BmcRequest;
use super::disk::Disk;
use super::id::Id;
use super::machine::{Machine, uuid_key};
use super::names::{Hostname, Name};
use super::node::NodeFacts;
use super::request::EnrollmentRequest;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Host {
    pub id: Id,
    pub cluster: Name,
    pub hostname: Hostname,
    pub created_at: Timestamp,
    /// See [`identity_of`]. Unknown for a host without a BMC until it checks in.
    pub identity: Option<String>,
    /// Read it through [`Host::identity_is_unproven`], as older records lack it.
    pub identity_was_its_node: Option<bool>,
    pub bmc: Option<BmcRequest>,
    pub machine: Option<Machine>,
    pub node_pool: Option<Name>,
    /// The addresses that its request declared.
    pub addresses: Vec<IpAddr>,
    /// The addresses of its first approved serving CSR, which bind later ones when nothing else does.
    pub learned_addresses: Vec<IpAddr>,
    /// Whether it holds a client certificate for its name, so that its serving CSRs may be approved.
    pub admitted: bool,
    /// The disk last installed.
    pub disk: Option<Disk>,
    /// The enrollment that claimed it last.
    pub enrollment: Option<Id>,
    /// What a reinstall starts from. Its BMC, labels and taints are kept in fields of their own.
    pub settings: EnrollmentRequest,
    /// Its own labels and taints, for a reinstall that finds no Node to read them from.
    pub marks: Marks,
    /// Those that it got from its pool, which a reinstall leaves behind.
    pub pool_marks: Marks,
    /// Its pool's version when it was installed. Unknown for an adopted host.
    pub version: Option<String>,
    /// It joined without us, and has not been reinstalled since.
    pub adopted: bool,
    pub hardware_replaced_at: Option<Timestamp>,
    /// Its hardware was replaced since its install, so its Node may show the former machine's UUID.
    #[serde(default)]
    pub has_new_hardware: bool,
    /// Counts the edits of its settings, so that a reinstall can tell that its copy of them is stale.
    #[serde(default)]
    pub edits: u32,
    /// Set while its removal runs, so that nothing can claim it.
    pub removing: bool,
}

impl Host {
    pub fn new(cluster: Name, hostname: Hostname) -> Self {
        Self {
            id: Id::generate(),
            settings: EnrollmentRequest::new(cluster.clone(), hostname.clone()),
            cluster,
            hostname,
            created_at: Timestamp::now(),
            identity: None,
            identity_was_its_node: None,
            bmc: None,
            machine: None,
            node_pool: None,
            addresses: Vec::new(),
            learned_addresses: Vec::new(),
            admitted: false,
            disk: None,
            enrollment: None,
            marks: Marks::default(),
            pool_marks: Marks::default(),
            version: None,
            adopted: false,
            hardware_replaced_at: None,
            has_new_hardware: false,
            edits: 0,
            removing: false,
        }
    }

    /// The machine of its identity has never been its node, so it may be a stranger's, reached by a mistyped address.
    pub fn identity_is_unproven(&self) -> bool {
        !is_proven(self.identity_was_its_node, self.admitted, self.has_new_hardware)
    }

    /// The serial on record if its BMC showed it too. That of a manual boot may be one that no machine has confirmed.
    pub fn serial_seen_at_bmc(&self) -> Option<&str> {
        self.settings.serial.as_deref().filter(|serial| self.machine.as_ref().is_some_and(|it| it.has_serial(serial)))
    }

    /// Whether a Node of its name is its own.
    pub fn owns(&self, node: &NodeFacts) -> bool {
        is_own_node(node, self.identity.as_deref(), self.admitted, self.has_new_hardware)
    }

    /// Whether a reinstall would give it another version. `None` when that cannot be told.
    pub fn lags(&self, pool_version: Option<&str>, node: Option<&NodeFacts>) -> Option<bool> {
        let wanted = pool_version.filter(|_| self.admitted)?;
        match &self.version {
            Some(installed) => Some(installed != wanted),
            None => kubelet_is_older(node?.kubelet_version.as_deref()?, wanted)?.then_some(true),
        }
    }
}

/// OpenShift 4.y carries Kubernetes 1.(y + 13). The patch levels have no such rule.
fn kubelet_is_older(kubelet: &str, openshift: &str) -> Option<bool> {
    let minor = |version: &str, major| version.strip_prefix(major)?.split('.').next()?.parse::<u16>().ok();
    Some(minor(kubelet, "v1.")?.saturating_sub(13) < minor(openshift, "4.")?)
}

/// The UUIDs decide where both are known. Otherwise the name does, for a host that has joined.
pub fn is_own_node(node: &NodeFacts, identity: Option<&str>, admitted: bool, has_new_hardware: bool) -> bool {
    match node.system_uuid.as_deref().and_then(uuid_key).zip(identity.and_then(uuid_key)) {
        Some((shown, known)) => shown == known || admitted && has_new_hardware,
        None => admitted,
    }
}

/// An older record does not say whether the machine has been its node, so there only a present node counts.
pub fn is_proven(identity_was_its_node: Option<bool>, admitted: bool, has_new_hardware: bool) -> bool {
    identity_was_its_node.unwrap_or(admitted && !has_new_hardware)
}

/// What makes two sightings the same machine: its System UUID, failing that its BMC's address and System path.
pub fn identity_of(machine: &Machine) -> String {
    machine.uuid.as_deref().and_then(uuid_key).unwrap_or_else(|| machine.endpoint.clone())
}
