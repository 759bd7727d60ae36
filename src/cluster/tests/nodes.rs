//! Labels, taints, drains and deletion.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::*;
use crate::model::node::Labels;
use crate::sim::gate::Gate;

#[tokio::test]
async fn labels_and_taints_are_merged_without_undoing_the_node_controller() {
    let (sim, cluster) = start().await;
    let sim = Arc::new(sim);
    let theirs = json!({"key": "edge", "effect": "NoExecute", "timeAdded": "2026-06-01T12:00:00Z"});
    let old = json!({"key": "edge", "value": "old", "effect": "NoSchedule"});
    let not_ready = json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"});
    sim.add_node("w0", UUID);
    sim.patch("nodes", "w0", &json!({"spec": {"taints": [theirs, old, not_ready]}}));
    let (controller, lifted, first) =
        (Arc::downgrade(&sim), json!({"spec": {"taints": [theirs, old]}}), AtomicBool::new(true));
    sim.set_gate(Gate::new(move |_, _| {
        if first.swap(false, Ordering::Relaxed) {
            controller.upgrade().unwrap().patch("nodes", "w0", &lifted);
        }
        true
    }));

    let labels = Labels::from([("node-role.kubernetes.io/infra".into(), String::new())]);
    let taints = ["edge=pool:NoSchedule", "gpu:NoSchedule", "edge=host:NoSchedule"].map(|text| text.parse().unwrap());
    for _ in 0..2 {
        cluster.decorate_node("w0", &labels, &taints).await.unwrap();
    }
    let node = sim.node("w0").unwrap();
    assert_eq!(
        node["metadata"]["labels"],
        json!({"kubernetes.io/hostname": "w0", "node-role.kubernetes.io/infra": ""})
    );
    let ours = [
        json!({"key": "edge", "value": "host", "effect": "NoSchedule"}),
        json!({"key": "gpu", "effect": "NoSchedule"}),
    ];
    assert_eq!(node["spec"]["taints"], json!([theirs, ours[0], ours[1]]));
    assert_eq!(sim.calls("patch nodes"), 2, "one conflict, one success, and none for the repeat");
}

fn add_odd_pod(sim: &SimCluster, name: &str, patch: &Value) {
    sim.add_pod("w0", name, false);
    sim.patch("pods", &format!("default/{name}"), patch);
}

async fn drain(cluster: &Cluster) -> Result<Vec<String>, ClusterError> {
    cluster.evict_pods("w0", &cluster.pods_to_drain("w0").await?).await
}

#[tokio::test]
async fn a_drain_moves_what_must_move_and_waits_for_budgets() {
    let (sim, cluster) = start().await;
    sim.add_node("w0", UUID);
    sim.add_pod("w0", "web", false);
    sim.add_pod("w0", "db", true);
    sim.add_pod("w1", "elsewhere", false);
    add_odd_pod(&sim, "daemon", &json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "controller": true}]}}));
    add_odd_pod(&sim, "static", &json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}}));
    add_odd_pod(&sim, "job", &json!({"status": {"phase": "Succeeded"}}));

    cluster.set_unschedulable("w0", true).await.unwrap();
    assert_eq!(sim.node("w0").unwrap()["spec"]["unschedulable"], true);
    let left = drain(&cluster).await.unwrap();
    assert!(matches!(&left[..], [db] if db.starts_with("default/db: ") && db.contains("budget db needs")), "{left:?}");
    sim.add_pod("w0", "db", false);
    assert_eq!(drain(&cluster).await, Ok(Vec::new()));
    assert_eq!(sim.pods(), ["daemon", "elsewhere", "job", "static"]);
    cluster.set_unschedulable("w0", false).await.unwrap();
    assert_eq!(sim.node("w0").unwrap()["spec"], json!({}));

    sim.add_pod("w0", "web", false);
    sim.forbid("create pods/eviction");
    assert_error(drain(&cluster).await, "cluster_permission_missing", false, "create pods/eviction");
}

#[tokio::test]
async fn a_pod_that_a_dead_kubelet_cannot_confirm_does_not_hold_a_drain() {
    let (sim, cluster) = start().await;
    sim.add_node("w0", UUID);
    add_odd_pod(&sim, "overdue", &json!({"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z"}}));
    add_odd_pod(&sim, "slow", &json!({"metadata": {"deletionTimestamp": "2200-01-01T00:00:00Z"}}));
    assert_eq!(drain(&cluster).await.unwrap().len(), 2);
    sim.patch("nodes", "w0", &json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    assert_eq!(drain(&cluster).await.unwrap(), ["default/slow: it is shutting down"]);
}

#[tokio::test]
async fn deleting_can_be_repeated_and_never_reaches_past_one_node() {
    let (sim, cluster) = start().await;
    sim.add_node("w0", UUID);
    for name in ["", ".", "..", "w1/../w0"] {
        assert_error(cluster.delete_node(name).await, "cluster_request_failed", false, "no object can have that name");
    }
    cluster.delete_node("w0?x").await.unwrap();
    assert!(sim.node("w0").is_some());
    for _ in 0..2 {
        cluster.delete_node("w0").await.unwrap();
    }
    assert_eq!((sim.node("w0"), cluster.set_unschedulable("w0", true).await), (None, Ok(())));
}

#[tokio::test]
async fn a_servers_fault_is_not_taken_for_a_budget_nor_a_veto_for_a_fault() {
    let (sim, cluster) = start().await;
    sim.add_node("w0", UUID);
    for (code, message) in [(500, "etcdserver: request timed out"), (503, "unavailable"), (429, "Too many requests")] {
        sim.add_pod("w0", "a", false);
        sim.add_pod("w0", "b", false);
        sim.fail("create pods/eviction", &json!({"code": code, "message": message}), 1);
        assert_error(drain(&cluster).await, "cluster_request_failed", true, message);
        assert_eq!(sim.pods(), ["a"]);
    }
    for (code, message) in [
        (500, "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support."),
        (429, "Cannot evict pod as it would violate the pod's disruption budget."),
        (429, "admission webhook \"vm.example\" denied the request: it is being migrated"),
    ] {
        let status = json!({"code": code, "message": message, "details": {"retryAfterSeconds": 0}});
        sim.fail("create pods/eviction", &status, 1);
        assert_eq!(drain(&cluster).await.unwrap(), [format!("default/a: {message}")]);
    }
}
