//! Where Metal3's and the installer's keys belong. One line indented wrongly would otherwise lose a disk or a route.

use super::tree::Node;
use crate::model::text::one_line;

/// Each dotted path, and the keys that may stand under it.
pub(super) type Shape = [(&'static str, &'static str)];

const BMC: &str = "address credentialsName username password disableCertificateVerification";
const METADATA: &str = "name namespace labels annotations uid resourceVersion generation generateName selfLink \
    creationTimestamp deletionTimestamp deletionGracePeriodSeconds finalizers ownerReferences managedFields";

pub(super) const BARE_METAL_HOST: &Shape = &[
    ("", "apiVersion kind metadata spec status"),
    ("metadata", METADATA),
    (
        "spec",
        "bmc bootMACAddress rootDeviceHints preprovisioningNetworkDataName networkData externallyProvisioned \
         consumerRef online bootMode hardwareProfile architecture automatedCleaningMode customDeploy description \
         disablePowerOff firmware image inspectionMode metaData raid taints userData",
    ),
    ("spec.bmc", BMC),
    ("spec.networkData", "name namespace"),
    ("spec.userData", "name namespace"),
    ("spec.metaData", "name namespace"),
    ("spec.customDeploy", "method"),
    ("spec.image", "url checksum checksumType format"),
];

pub(super) const NMSTATE_CONFIG: &Shape =
    &[("", "apiVersion kind metadata spec status"), ("metadata", METADATA), ("spec", "config interfaces")];

pub(super) const INSTALL_CONFIG_HOST: &Shape =
    &[("", "name role bmc bootMACAddress bootMode hardwareProfile rootDeviceHints networkConfig"), ("bmc", BMC)];

pub(super) const AGENT_HOST: &Shape =
    &[("", "hostname role bmc interfaces rootDeviceHints networkConfig"), ("bmc", BMC)];

/// Keys that decide the machine, the disk, the network or the role, and where they go.
const DECISIVE: [(&str, &str); 5] = [
    (
        "bmc rootDeviceHints networkConfig preprovisioningNetworkDataName externallyProvisioned consumerRef \
         bootMACAddress networkData hardwareProfile role hostname labels annotations spec macAddress serial",
        "is not read at this level",
    ),
    ("address credentialsName username password", "belongs under bmc"),
    (
        "deviceName hctl model vendor serialNumber minSizeGigabytes wwn wwnWithExtension wwnVendorExtension rotational",
        "belongs under rootDeviceHints",
    ),
    (
        "interfaces routes dns-resolver route-rules config ipv4 ipv6 link-aggregation vlan mtu mac-address state type",
        "belongs inside the nmstate document",
    ),
    (
        "bmac.agent-install.openshift.io/hostname bmac.agent-install.openshift.io/role",
        "belongs under metadata.annotations",
    ),
];

/// No part of these formats that we pass over has a key of its own by one of these names.
const UNMISTAKABLE: [&str; 5] =
    ["rootDeviceHints", "networkConfig", "preprovisioningNetworkDataName", "externallyProvisioned", "consumerRef"];

/// A key that the format does not have where it stands.
pub(super) struct Stray {
    pub path: String,
    /// `None` for one that a later version of the format may have added.
    pub complaint: Option<String>,
}

pub(super) fn strays(object: &Node, shape: &Shape) -> Vec<Stray> {
    const MAX_STRAYS: usize = 20;
    let mut found = Vec::new();
    for (path, allowed) in shape {
        let parent = object.at(&path.split('.').filter(|key| !key.is_empty()).collect::<Vec<_>>());
        for (key, value) in parent.entries() {
            let own = format!("{path}.{}", shown(key)).trim_start_matches('.').to_owned();
            if !allowed.split_whitespace().any(|known| known == &**key) {
                found.push(Stray { complaint: complaint(key, value, allowed), path: own });
            } else if let Some(expected) = wrong_kind(key, value) {
                found.push(Stray { path: own, complaint: Some(format!("expected {expected}; check its indentation")) });
            } else if let Some(inner) =
                buried(value).filter(|_| &**key != "status" && shape.iter().all(|it| it.0 != own))
            {
                found.push(Stray { path: format!("{own}.{inner}"), complaint: Some(misplaced(inner, DECISIVE[0].1)) });
            }
            if found.len() >= MAX_STRAYS {
                return found;
            }
        }
    }
    found
}

fn wrong_kind(key: &str, value: &Node) -> Option<&'static str> {
    let is_plain = |node: &Node| !matches!(node, Node::Map(_) | Node::List(_));
    let is_flat_map = matches!(value, Node::Map(_)) && value.entries().iter().all(|(_, inner)| is_plain(inner));
    match key {
        _ if value.is_null() || matches!(value, Node::Blank) => None,
        "labels" | "annotations" | "networkData" if !is_flat_map => Some("keys with one plain value each"),
        "preprovisioningNetworkDataName" | "bootMACAddress" | "role" if !is_plain(value) => Some("one plain value"),
        _ => None,
    }
}

/// The keys of a host that have slipped out of its list, to the level of `parent`.
pub(super) fn escaped(parent: &Node) -> impl Iterator<Item = String> {
    let is_a_hosts = |key: &&str| place_of(key).is_some();
    parent.entries().iter().map(|(key, _)| &**key).filter(is_a_hosts).map(|key| misplaced(key, "belongs to one host"))
}

/// `password:abc`, with no space, is one key.
fn shown(key: &str) -> String {
    one_line(key.split([':', '=', ' ']).next().unwrap_or_default(), 60)
}

fn misplaced(key: &str, place: &str) -> String {
    format!("\"{key}\" {place}; check its indentation")
}

fn place_of(key: &str) -> Option<&'static str> {
    DECISIVE
        .iter()
        .find(|(keys, _)| keys.split_whitespace().any(|known| known.eq_ignore_ascii_case(key)))
        .map(|(_, place)| *place)
}

fn complaint(key: &str, value: &Node, allowed: &str) -> Option<String> {
    if let Some(place) = place_of(key)
        .filter(|_| !allowed.split_whitespace().any(|it| it.eq_ignore_ascii_case(key)))
        .or((key == "name").then_some(DECISIVE[0].1))
    {
        return Some(misplaced(key, place));
    }
    let lower = key.to_ascii_lowercase().replace(['_', '-'], "");
    let is_near = |known: &&str| {
        let known = known.to_ascii_lowercase();
        lower.len() <= 60 && strsim::damerau_levenshtein(&lower, &known) <= known.len() / 4
    };
    if let Some(meant) = allowed.split_whitespace().chain(UNMISTAKABLE).find(is_near) {
        return Some(format!("there is no such key; is \"{meant}\" meant?"));
    }
    let inner = value.entries().iter().map(|(key, _)| &**key).find(|key| place_of(key).is_some()).or(buried(value));
    let is_a_label =
        key.contains('/') || crate::inventory::role::is_control_plane_label(key, &value.text(&[]).unwrap_or_default());
    match inner {
        Some(inner) => Some(format!("there is no such key, so the \"{inner}\" under it would not be read")),
        None if is_a_label => Some("this looks like a label or an annotation; check its indentation".into()),
        None => None,
    }
}

fn buried(node: &Node) -> Option<&'static str> {
    match node {
        Node::List(items) => items.iter().find_map(buried),
        _ => node
            .entries()
            .iter()
            .find_map(|(key, value)| UNMISTAKABLE.into_iter().find(|it| *it == &**key).or_else(|| buried(value))),
    }
}
