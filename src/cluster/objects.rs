//! The fields that we read of Kubernetes's own objects. All else is skipped as it is parsed.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::Deserialize;

use crate::model::machine::system_uuid;
use crate::model::node::{Labels, NodeFacts, Taint};
use crate::model::secret::Secret;
use crate::model::text::one_line;

/// Cluster API puts it on the Node of each Machine, a little after its provider has set `providerID`.
const MACHINE_ANNOTATION: &str = "cluster.x-k8s.io/machine";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Owner {
    pub kind: String,
    pub controller: bool,
}

/// Any object, for its metadata alone.
#[derive(Deserialize)]
pub(super) struct Object {
    pub metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Condition {
    pub r#type: String,
    /// Free text: HyperShift also writes the empty string.
    pub status: String,
    pub reason: String,
    pub message: String,
    #[serde(rename = "lastTransitionTime")]
    pub since: Option<Timestamp>,
}

impl Condition {
    /// Such as "Ready is False (KubeletNotReady): " and the message, word for word.
    pub fn in_words(&self) -> String {
        let status = if self.status.is_empty() { "not True" } else { &self.status };
        let reason = if self.reason.is_empty() { String::new() } else { format!(" ({})", self.reason) };
        let colon = if self.message.is_empty() { "" } else { ": " };
        one_line(&format!("{} is {status}{reason}{colon}{}", self.r#type, self.message), 8000)
    }
}

/// A ConfigMap, or a Secret with its values in base64.
#[derive(Deserialize)]
pub(super) struct DataObject {
    pub metadata: Metadata,
    #[serde(default)]
    pub data: BTreeMap<String, String>,
}

impl DataObject {
    pub fn secret(&self, key: &str) -> Option<Secret> {
        String::from_utf8(BASE64_STANDARD.decode(self.data.get(key)?).ok()?).ok().map(Secret::new)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TaintObject {
    key: String,
    value: String,
    effect: String,
}

impl TaintObject {
    pub fn into_taint(self) -> Option<Taint> {
        let value = Some(self.value).filter(|value| !value.is_empty());
        Some(Taint { key: self.key, value, effect: self.effect.parse().ok()? })
    }
}

#[derive(Deserialize)]
pub(super) struct NodeObject {
    pub metadata: Metadata,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
    unschedulable: bool,
    taints: Vec<TaintObject>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    conditions: Vec<Condition>,
    addresses: Vec<NodeAddress>,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeAddress {
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    #[serde(rename = "systemUUID")]
    system_uuid: String,
    kubelet_version: String,
}

impl NodeObject {
    pub fn into_facts(self) -> NodeFacts {
        let Self { metadata, spec, status } = self;
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let is_bad = |condition: &&Condition| match condition.r#type.as_str() {
            "Ready" => condition.status != "True",
            "MemoryPressure" | "DiskPressure" | "PIDPressure" | "NetworkUnavailable" => condition.status == "True",
            _ => false,
        };
        let mut problems: Vec<_> = status.conditions.iter().filter(is_bad).map(Condition::in_words).collect();
        if ready.is_none() {
            problems.push("the kubelet has not reported yet".into());
        }
        NodeFacts {
            has_machine: spec.provider_id.starts_with("agent://")
                || metadata.annotations.contains_key(MACHINE_ANNOTATION),
            name: metadata.name,
            uid: metadata.uid,
            system_uuid: system_uuid(&status.node_info.system_uuid),
            ready: ready.is_some_and(|condition| condition.status == "True"),
            silent_since: ready.filter(|condition| condition.status == "Unknown").and_then(|condition| condition.since),
            problem: (!problems.is_empty()).then(|| one_line(&problems.join("; "), 1000)),
            addresses: status.addresses.iter().filter_map(|entry| entry.address.parse().ok()).collect(),
            kubelet_version: Some(one_line(&status.node_info.kubelet_version, 80)).filter(|text| !text.is_empty()),
            labels: metadata.labels,
            taints: spec.taints.into_iter().filter_map(TaintObject::into_taint).collect(),
            unschedulable: spec.unschedulable,
            created: metadata.creation_timestamp.unwrap_or_default(),
        }
    }
}
