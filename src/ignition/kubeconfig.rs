//! Swaps the cluster-wide bootstrap certificate for one host's token.

use serde_json::{Value, json};

use super::IgnitionError;
use super::config::decode_contents;

pub(super) const PATH: &str = "/etc/kubernetes/kubeconfig";

/// The bootstrap kubeconfig, which has at least one user.
pub(super) struct Kubeconfig(Value);

impl Kubeconfig {
    /// `contents` is that of a file entry.
    pub(super) fn parse(contents: &Value) -> Result<Self, IgnitionError> {
        let text = decode_contents(contents).ok_or(IgnitionError::Kubeconfig("is not inline text of at most 1 MiB"))?;
        let document: Value = serde_saphyr::from_str(&text).map_err(|_| IgnitionError::Kubeconfig("is not YAML"))?;
        if document["users"].as_array().is_none_or(Vec::is_empty) {
            return Err(IgnitionError::Kubeconfig("has no user"));
        }
        let kubeconfig = Self(document);
        kubeconfig.with_token("")?;
        Ok(kubeconfig)
    }

    /// That of its current context, or of its only cluster.
    pub(super) fn server(&self) -> Option<&str> {
        let named = |list: &str, name: &Value| self.0[list].as_array()?.iter().find(|entry| entry["name"] == *name);
        let cluster = match self.0["clusters"].as_array()?.as_slice() {
            [only] => only,
            _ => named("clusters", &named("contexts", &self.0["current-context"])?["context"]["cluster"])?,
        };
        cluster["cluster"]["server"].as_str()
    }

    /// Its text, with `token` as every user's only credential.
    pub(super) fn with_token(&self, token: &str) -> Result<String, IgnitionError> {
        let mut document = self.0.clone();
        for user in document.get_mut("users").and_then(Value::as_array_mut).into_iter().flatten() {
            *user = json!({"name": user.get("name"), "user": {"token": token}});
        }
        serde_saphyr::to_string(&document).map_err(|_| IgnitionError::Kubeconfig("cannot be written as YAML"))
    }
}
