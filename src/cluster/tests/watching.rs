//! The mirror.

use serde_json::json;

use super::*;
use crate::sim::kubelet::request_client_certificate;

async fn synced(cluster: &Arc<Cluster>) -> Arc<Mirror> {
    let mirror = cluster.mirror();
    mirror.synced().await.unwrap();
    mirror
}

#[tokio::test]
async fn the_first_list_spans_pages_and_both_clusters_are_searched_by_uuid() {
    let (sim, cluster) = start().await;
    (0..300).for_each(|index| sim.add_node(&format!("blank-{index}"), "00000000-0000-0000-0000-000000000000"));
    sim.add_node("w0", SWAPPED_UUID);
    let mirror = synced(&cluster).await;
    assert!((0..300).all(|index| mirror.node(&format!("blank-{index}")).is_some()));
    assert_eq!(sim.calls("list nodes"), 2);
    assert_eq!(mirror.nodes_with_uuid(UUID)[0].name, "w0");
    assert_eq!(mirror.nodes_with_uuid("00000000-0000-0000-0000-000000000000"), []);

    assert_eq!(cluster.management_node_with_uuid(UUID).await, Ok(None));
    sim.add_management_node("m0", SWAPPED_UUID);
    assert_eq!(connect(&sim).management_node_with_uuid(UUID).await, Ok(Some("m0".into())));
}

#[tokio::test]
async fn heartbeats_and_other_signers_wake_nobody() {
    let (sim, cluster) = start().await;
    sim.add_node("w0", UUID);
    let filed = request_client_certificate(sim.bootstrap_kubeconfig(), "w1").await.unwrap();
    let mirror = synced(&cluster).await;
    let mut changes = mirror.changes();

    let beat = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": "2026-06-01T12:00:00Z"});
    sim.patch("nodes", "w0", &json!({"status": {"conditions": [beat], "images": [{"sizeBytes": 1}]}}));
    sim.add_node("w1", "");
    assert_eq!(changes.recv().await, Ok(MirrorEvent::Node("w1".into())));

    let mut foreign = sim.csrs().remove(0);
    foreign["metadata"]["name"] = json!("ovn");
    foreign["spec"]["signerName"] = json!("kubernetes.io/kube-apiserver-client");
    sim.put("certificatesigningrequests", foreign);
    sim.delete("certificatesigningrequests", &filed);
    assert_eq!(changes.recv().await, Ok(MirrorEvent::Csr { name: filed, node: Some("w1".into()) }));
    assert!(mirror.csrs().is_empty() && mirror.csrs_for("w1").is_empty());

    let down =
        json!({"type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": "no CNI configuration"});
    sim.patch("nodes", "w0", &json!({"status": {"conditions": [down]}}));
    assert_eq!(changes.recv().await, Ok(MirrorEvent::Node("w0".into())));
    let node = mirror.node("w0").unwrap();
    assert_eq!(
        (node.ready, node.problem.as_deref()),
        (false, Some("Ready is False (KubeletNotReady): no CNI configuration"))
    );
}

#[tokio::test]
async fn a_watch_resumes_where_it_ended_even_under_a_new_kubeconfig() {
    let (sim, cluster) = start().await;
    let mirror = synced(&cluster).await;
    let mut changes = mirror.changes();
    sim.reissue_kubeconfig();
    sim.end_watches();
    sim.add_node("w0", UUID);
    assert_eq!(changes.recv().await, Ok(MirrorEvent::Node("w0".into())));
    assert_eq!(sim.calls("list nodes"), 1);
}

#[tokio::test]
async fn lost_history_is_made_up_for_by_a_list() {
    let (sim, cluster) = start().await;
    sim.add_node("gone", UUID);
    sim.add_node("same", "");
    let mirror = synced(&cluster).await;
    let mut changes = mirror.changes();
    sim.end_watches();
    sim.delete("nodes", "gone");
    sim.add_node("new", "");
    sim.break_watches();
    for name in ["gone", "new"] {
        assert_eq!(changes.recv().await, Ok(MirrorEvent::Node(name.into())));
    }
    assert!(changes.is_empty());
    assert_eq!((mirror.nodes_with_uuid(UUID), mirror.synced().await, sim.calls("list nodes")), (vec![], Ok(()), 2));
}

#[tokio::test]
async fn an_outage_is_reported_and_healed_and_dropping_the_cluster_ends_the_watches() {
    let (sim, cluster) = start().await;
    let mirror = synced(&cluster).await;
    sim.set_dead(true);
    assert_eq!(until(async || mirror.synced().await.err()).await.code().as_str(), "cluster_unreachable");
    sim.add_node("w0", UUID);
    sim.set_dead(false);
    until(async || mirror.synced().await.ok().and(mirror.node("w0"))).await;

    drop(cluster);
    until(async || (sim.watches() == 0).then_some(())).await;
    assert!(mirror.synced().await.is_err());
}
