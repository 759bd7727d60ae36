//! Emptying a Node through the eviction API, which respects disruption budgets.

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::api::{self, Endpoint};
use super::call::Resource;
use super::objects::Metadata;
use super::{Cluster, ClusterError};
use crate::model::text::joined;

/// How long past its grace period we wait for a pod whose kubelet is not there to confirm that it ended.
const DEAD_NODE_PATIENCE: SignedDuration = SignedDuration::from_secs(60);

impl Cluster {
    /// The uids of the pods that a drain that begins now has to move.
    pub async fn pods_to_drain(&self, node: &str) -> Result<BTreeSet<String>, ClusterError> {
        Ok(self.pods_to_move(node).await?.into_iter().map(|pod| pod.uid).collect())
    }

    /// The pods that a drain would lose something of, each as "namespace/name (why)".
    pub async fn pods_at_risk(&self, node: &str) -> Result<Vec<String>, ClusterError> {
        Ok(self.pods_on(node).await?.iter().filter_map(Pod::risk).collect())
    }

    /// One pass of a drain. Returns those of `found` that are still there, each as "namespace/name: why"; repeat until
    /// none is. A pod that came later tolerates the cordon, and would come back for ever.
    pub async fn evict_pods(&self, node: &str, found: &BTreeSet<String>) -> Result<Vec<String>, ClusterError> {
        let mut pods = self.pods_to_move(node).await?;
        pods.retain(|pod| found.contains(&pod.uid));
        let (mut refusals, mut fault) = (HashMap::new(), None);
        for pod in pods.iter().filter(|pod| pod.deletion_timestamp.is_none()) {
            match self.evict(pod).await {
                Ok(refusal) => drop(refusals.insert(pod.uid.clone(), refusal)),
                // It may concern this pod alone, so the others still get their turn.
                Err(error) if error.is_overload() => {
                    let pod = format!("{}/{}", pod.namespace, pod.name);
                    fault.get_or_insert(ClusterError::EvictionFailed { pod, cause: error.into() });
                }
                Err(error) => return Err(error),
            }
        }
        if let Some(fault) = fault {
            return Err(fault);
        }
        if refusals.values().any(Option::is_none) {
            pods = self.pods_to_move(node).await?;
            pods.retain(|pod| found.contains(&pod.uid));
        }
        let now = Timestamp::now();
        let overdue =
            |pod: &Metadata| pod.deletion_timestamp.is_some_and(|due| now.duration_since(due) > DEAD_NODE_PATIENCE);
        if pods.iter().any(overdue) && !self.node(node).await?.is_some_and(|node| node.ready) {
            pods.retain(|pod| !overdue(pod));
        }
        let why = |pod: &Metadata| match refusals.get(&pod.uid) {
            Some(Some(refusal)) => refusal.as_str(),
            _ => "it is shutting down",
        };
        Ok(pods.iter().map(|pod| format!("{}/{}: {}", pod.namespace, pod.name, why(pod))).collect())
    }

    async fn pods_to_move(&self, node: &str) -> Result<Vec<Metadata>, ClusterError> {
        Ok(self.pods_on(node).await?.into_iter().map(|pod| pod.metadata).collect())
    }

    /// Those that a drain has to move.
    async fn pods_on(&self, node: &str) -> Result<Vec<Pod>, ClusterError> {
        // An empty name would select the pods that wait for a node.
        if node.is_empty() {
            return Ok(Vec::new());
        }
        let call = Resource::PODS.list().query("fieldSelector", &format!("spec.nodeName={node}"));
        let pods = api::list::<Pod>(&*self.hosted, call).await?.items;
        Ok(pods.into_iter().filter(Pod::must_move).collect())
    }

    /// The API server's reason, if the pod may not go yet.
    async fn evict(&self, pod: &Metadata) -> Result<Option<String>, ClusterError> {
        // The uid spares a StatefulSet's successor of the same name on another node.
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        let call = Resource::PODS.create(&eviction).within(&pod.namespace).named(&pod.name).subresource("eviction");
        match self.hosted.call(&call).await {
            Ok(_) | Err(ClusterError::Refused { status: 404 | 409, .. }) => Ok(None),
            Err(error) if error.is_overload() => Err(error),
            // RBAC's wording. Waiting would not cure it.
            Err(error @ ClusterError::Forbidden { .. }) if error.to_string().contains("cannot create") => Err(error),
            // Besides budgets: two budgets on one pod, a webhook's veto, a namespace that is being deleted.
            Err(ClusterError::Refused { message, .. } | ClusterError::Forbidden { message, .. }) => Ok(Some(message)),
            Err(error) => Err(error),
        }
    }
}

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    #[serde(default)]
    spec: PodSpec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodSpec {
    volumes: Vec<Volume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    empty_dir: Option<IgnoredAny>,
    host_path: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
}

impl Pod {
    fn risk(&self) -> Option<String> {
        let (Metadata { namespace, name, owner_references, .. }, volumes) = (&self.metadata, &self.spec.volumes);
        let risks = [
            (!owner_references.iter().any(|owner| owner.controller), "no controller"),
            (volumes.iter().any(|volume| volume.empty_dir.is_some()), "emptyDir"),
            (volumes.iter().any(|volume| volume.host_path.is_some()), "hostPath"),
        ];
        let risks = joined(risks.into_iter().filter_map(|(holds, risk)| holds.then_some(risk)));
        (!risks.is_empty()).then(|| format!("{namespace}/{name} ({risks})"))
    }

    /// A DaemonSet's pod would come straight back, and a mirror pod only reflects a file on the host.
    fn must_move(&self) -> bool {
        let daemon = self.metadata.owner_references.iter().any(|owner| owner.controller && owner.kind == "DaemonSet");
        let mirror = self.metadata.annotations.contains_key("kubernetes.io/config.mirror");
        !daemon && !mirror && !matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }
}
