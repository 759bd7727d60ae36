//! A Node: what we know of one, and the labels and taints we give it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::text::{FieldError, Invalid, one_line};

pub type Labels = BTreeMap<String, String>;

/// What we keep of a Node. Heartbeats change none of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeFacts {
    pub name: String,
    pub uid: String,
    /// In lower case; absent when the kubelet gives none or a placeholder.
    pub system_uuid: Option<String>,
    pub ready: bool,
    /// When the cluster stopped hearing from its kubelet.
    pub silent_since: Option<Timestamp>,
    /// Its bad conditions, in words.
    pub problem: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub kubelet_version: Option<String>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    pub created: Timestamp,
    /// A Machine of Cluster API owns it, so it is never ours.
    pub has_machine: bool,
}

impl NodeFacts {
    /// The OpenShift release that its kubelet is from: 4.y carries Kubernetes 1.(y + 13). Patch levels have no such rule.
    pub fn openshift_minor(&self) -> Option<u16> {
        Some(minor(self.kubelet_version.as_deref()?, "v1.")?.saturating_sub(13))
    }
}

/// The 21 of OpenShift 4.21.3.
pub fn openshift_minor(version: &str) -> Option<u16> {
    minor(version, "4.")
}

fn minor(version: &str, major: &str) -> Option<u16> {
    version.strip_prefix(major)?.split('.').next()?.parse().ok()
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: TaintEffect,
}

impl Taint {
    /// A Node holds one taint for each key and effect.
    pub fn replaces(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl TaintEffect {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

impl std::str::FromStr for TaintEffect {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let all = [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute];
        all.into_iter().find(|effect| effect.as_str().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            let shown = one_line(text, 40);
            Invalid(format!("\"{shown}\" is not a taint effect; use NoSchedule, PreferNoSchedule or NoExecute"))
        })
    }
}

/// `key=value:Effect` or `key:Effect`, as `kubectl taint` takes it.
impl std::str::FromStr for Taint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let Some((pair, effect)) = text.rsplit_once(':') else {
            return Err(Invalid(format!("\"{}\" has no effect; write key=value:NoSchedule", one_line(text, 80))));
        };
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let (key, value) = (key.trim(), value.trim());
        check_key(key)?;
        check_value(value)?;
        Ok(Self { key: key.to_owned(), value: (!value.is_empty()).then(|| value.to_owned()), effect: effect.parse()? })
    }
}

impl std::fmt::Display for Taint {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.value.as_deref().unwrap_or_default() {
            "" => write!(formatter, "{}:{}", self.key, self.effect.as_str()),
            value => write!(formatter, "{}={value}:{}", self.key, self.effect.as_str()),
        }
    }
}

/// Everything that the API server would refuse, found before a disk is erased rather than after.
pub fn problems(labels: &Labels, taints: &[Taint]) -> Vec<FieldError> {
    let mut found = Vec::new();
    for (key, value) in labels {
        let checked = check_key(key).and_then(|()| check_value(value));
        found.extend(checked.err().map(|why| why.at(format!("labels.{}", one_line(key, 80)))));
    }
    let mut seen = std::collections::HashSet::new();
    for (index, taint) in taints.iter().enumerate() {
        let field = |part| format!("taints[{index}].{part}");
        found.extend(check_key(&taint.key).err().map(|why| why.at(field("key"))));
        found.extend(check_value(taint.value.as_deref().unwrap_or_default()).err().map(|why| why.at(field("value"))));
        if !seen.insert((&taint.key, taint.effect)) {
            found.push(FieldError::new(field("key"), "an earlier taint has the same key and effect"));
        }
    }
    found
}

fn check_key(key: &str) -> Result<(), Invalid> {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    if let Some(prefix) = prefix
        && prefix.parse::<super::names::Name>().ok().is_none_or(|canonical| canonical.as_str() != prefix)
    {
        return Err(Invalid(format!("the part of \"{}\" before '/' must be a lower-case DNS name", one_line(key, 80))));
    }
    if name.is_empty() {
        return Err(Invalid::new("the key has no name"));
    }
    check_value(name)
}

fn check_value(text: &str) -> Result<(), Invalid> {
    const LIMIT: usize = 63;
    let shown = one_line(text, 80);
    let punctuation = ['-', '_', '.'];
    if let Some(bad) = text.chars().find(|c| !c.is_ascii_alphanumeric() && !punctuation.contains(c)) {
        return Err(Invalid(format!("\"{shown}\" contains {bad:?}; use only letters, digits, '-', '_' and '.'")));
    }
    if text.len() > LIMIT {
        return Err(Invalid(format!("\"{shown}\" has {} characters; the limit is {LIMIT}", text.len())));
    }
    if text.starts_with(punctuation) || text.ends_with(punctuation) {
        return Err(Invalid(format!("\"{shown}\" must start and end with a letter or digit")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taints_are_read_as_typed_and_have_one_spelling() {
        for (typed, spelled) in [
            ("example.com/gpu=a100:NoSchedule", "example.com/gpu=a100:NoSchedule"),
            (" edge = yes : noexecute ", "edge=yes:NoExecute"),
            ("edge=:PreferNoSchedule", "edge:PreferNoSchedule"),
        ] {
            assert_eq!(typed.parse::<Taint>().unwrap().to_string(), spelled);
        }
        for (typed, cause) in [("a=b", "no effect"), ("a:Never", "\"Never\""), ("=b:NoSchedule", "no name")] {
            assert!(typed.parse::<Taint>().unwrap_err().0.contains(cause), "{typed}");
        }
    }

    #[test]
    fn what_the_api_server_would_refuse_is_named_by_field() {
        let long = "x".repeat(64);
        let pairs = [("node-role.kubernetes.io/infra", ""), ("Example.com/a", "b"), ("a/b/c", ""), ("rack", "r 1")];
        let labels = pairs.into_iter().chain([("size", long.as_str())]).map(|(k, v)| (k.into(), v.into())).collect();
        let taint = |value: &str| Taint { key: "a".into(), value: Some(value.into()), effect: TaintEffect::NoExecute };
        let fields: Vec<_> = problems(&labels, &[taint("-b"), taint("c")]).into_iter().map(|p| p.field).collect();
        assert_eq!(
            fields,
            ["labels.Example.com/a", "labels.a/b/c", "labels.rack", "labels.size", "taints[0].value", "taints[1].key"]
        );
    }
}
