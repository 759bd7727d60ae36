//! What a pool's ignition will need of a host, so that it can be checked before a disk is written. It holds no secret.

use std::net::IpAddr;

use serde_json::Value;

use super::early_network::early_network_args;
use super::endpoints::{self, Endpoint};
use super::payload::Payload;
use crate::model::host_report::Targets;
use crate::model::host_setup::HostSetup;
use crate::model::kernel_arg::KernelArg;
use crate::model::text::one_line;

pub(super) const NODE_IP_FILE: &str = "/etc/default/nodeip-configuration";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct PoolNeeds {
    /// Empty if the ignition does not tell.
    pub api_server: Vec<Endpoint>,
    /// The first boot's image comes from any one of these. Empty if the ignition does not tell.
    pub registry: Vec<Endpoint>,
    /// A part of the ignition that may give the installed system another network than the live one has.
    pub own_network: Option<String>,
    /// The pool says itself from which network a node takes its IP.
    pub has_node_ip_file: bool,
    /// A disk is unlocked over the network, as with a Tang pin.
    pub unlocks_over_network: bool,
    /// Filesystems at or below `/var` that Ignition keeps if it finds them.
    pub kept_filesystems: Vec<KeptFilesystem>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct KeptFilesystem {
    pub path: String,
    pub device: String,
    pub format: String,
}

impl PoolNeeds {
    pub fn of(payload: &Payload) -> Self {
        let entries = |list| payload.storage_list(list).into_iter();
        let needs_network = |volume: Value| {
            let clevis = &volume["clevis"];
            clevis["tang"].as_array().is_some_and(|pins| !pins.is_empty()) || clevis["custom"]["needsNetwork"] == true
        };
        Self {
            api_server: endpoints::api_server(payload),
            registry: endpoints::registry(payload),
            own_network: own_network(payload),
            has_node_ip_file: payload.paths().any(|path| path == NODE_IP_FILE),
            unlocks_over_network: entries("luks").any(needs_network),
            kept_filesystems: entries("filesystems").filter_map(|entry| kept(&entry)).collect(),
        }
    }

    /// What a check-in would have seen to, for a host that makes none.
    pub fn doubts_without_live_checks(&self, setup: &HostSetup) -> Vec<String> {
        let mut doubts = Vec::new();
        if let Some(KeptFilesystem { path, device, .. }) = self.kept_filesystems.first() {
            doubts.push(format!(
                "without live checks nothing is wiped, so the pool's ignition will reuse an old {path} on {device}"
            ));
        }
        let lacking = match self.unlocks_over_network.then(|| early_network_args(setup)) {
            Some(Ok(arguments)) => arguments.iter().map(KernelArg::as_str).collect::<Vec<_>>().join(" "),
            Some(Err(_)) => "`ip=` and what it needs".to_owned(),
            None => String::new(),
        };
        if !lacking.is_empty() {
            doubts.push(format!(
                "the pool's ignition unlocks a disk over the network, so without live checks the second boot may hang \
                 unless `kernel_args` has {lacking}"
            ));
        }
        doubts
    }

    pub fn targets(&self) -> Targets {
        let urls = |endpoints: &[Endpoint]| endpoints.iter().map(|endpoint| endpoint.url.clone()).collect();
        Targets { api_server: urls(&self.api_server), registry: urls(&self.registry) }
    }
}

fn kept(filesystem: &Value) -> Option<KeptFilesystem> {
    let field = |name| filesystem[name].as_str().map(|text| one_line(text, 300));
    let path = field("path").filter(|path| path == "/var" || path.starts_with("/var/"))?;
    let kept = KeptFilesystem { path, device: field("device")?, format: field("format")? };
    (filesystem["wipeFilesystem"] != true).then_some(kept)
}

/// Every payload has a few files of NetworkManager's and nmstate's that change nothing here, so the test is narrow.
fn own_network(payload: &Payload) -> Option<String> {
    const PLACES: [&str; 6] = [
        "/etc/NetworkManager/system-connections/",
        "/etc/NetworkManager/dnsmasq.d/",
        "/etc/sysconfig/network-scripts/",
        "/etc/systemd/resolved.conf",
        "/etc/resolv.conf",
        "/etc/hosts",
    ];
    let shapes_network = |path: &&str| match path {
        _ if path.starts_with("/etc/nmstate/") => path.ends_with(".yml") || path.ends_with(".yaml"),
        _ if path.starts_with("/etc/NetworkManager/conf.d/") => {
            payload.file_text(path).is_none_or(|text| text.contains("dns"))
        }
        _ => PLACES.iter().any(|place| path.starts_with(place)),
    };
    let file = payload.paths().find(shapes_network).map(|path| one_line(path, 120));
    file.or_else(|| payload.merges_others().then(|| "a config that it merges".to_owned()))
}

/// The address beside `address`, which is in its subnet unless that is a single address.
pub fn neighbour(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(address) => IpAddr::V4((address.to_bits() ^ 1).into()),
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() ^ 1).into()),
    }
}
