//! Beside platform Agent, whose own Nodes belong to Machines.

use serde_json::{Value, json};

use super::{Known, is_blocked};
use crate::rig::{Rig, eventually, request, request_with, server};

async fn agent_rig() -> Rig {
    let rig = Rig::stopped(Default::default()).await;
    let platform = json!({"type": "Agent"});
    rig.cluster().patch_hosted_cluster(&json!({"spec": {"platform": platform}}));
    for (pool, spec) in [
        ("scaled", json!({"platform": platform, "replicas": 2})),
        ("elastic", json!({"platform": platform, "replicas": null, "autoScaling": {"min": 0, "max": 3}})),
    ] {
        rig.cluster().add_pool(pool, "amd64");
        rig.cluster().patch_pool(pool, &json!({"spec": spec}));
    }
    rig.cluster().patch_pool("workers", &json!({"spec": {"platform": platform, "replicas": 0}}));
    rig.started().await
}

fn marks_of_a_machine() -> [Value; 2] {
    [
        json!({"spec": {"providerID": "agent://1"}}),
        json!({"metadata": {"annotations": {"cluster.x-k8s.io/machine": "m"}}}),
    ]
}

#[tokio::test]
async fn only_a_pool_that_makes_no_machines_takes_hosts() {
    let (rig, server) = (agent_rig().await, server(0).await);
    for pool in ["scaled", "elastic"] {
        let report = rig.post("/checks", &request_with(&server, json!({"node_pool": pool}))).await.expect(200);
        assert!(report["error"]["hint"].as_str().unwrap().contains("replicas: 0"), "{report:#}");
    }
    assert_eq!(rig.reaches(&rig.enroll(&request(&server)).await, "ready").await["node_pool"], "workers");
}

#[tokio::test]
async fn a_node_that_a_machine_owns_is_not_adopted_drained_or_reinstalled() {
    let rig = agent_rig().await;
    for (index, mark) in (0..).zip(marks_of_a_machine()) {
        let host = Known::enrolled(&rig, index, json!({})).await;
        let writes = host.server.bmc().writes();
        rig.cluster().patch("nodes", &host.name, &mark);
        let check = async || rig.post(&host.path("/checks"), &json!({})).await.body.to_string();
        eventually("the mark is seen", async || check().await.contains("node_has_machine")).await;
        for (action, body) in [("/reinstall", json!({"force": true})), ("/remove", json!({"force": true}))] {
            assert_eq!(host.confirmed(&rig, action, body).await.expect(409)["code"], "node_has_machine");
        }
        assert_eq!(host.remove(&rig, json!({"keep_node": true})).await["state"], "removed");
        let adopt = json!({"cluster": "hosted0", "hostname": host.name});
        assert_eq!(rig.post("/hosts", &adopt).await.expect(409)["code"], "node_has_machine");
        assert_eq!(rig.post("/checks", &request(&host.server)).await.expect(200)["ok"], false);
        assert_eq!((host.is_cordoned(&rig), host.server.bmc().writes()), (false, writes));
    }
}

#[tokio::test]
async fn a_take_down_stops_when_a_machine_comes_to_own_its_node() {
    let rig = agent_rig().await;
    let host = Known::enrolled(&rig, 0, json!({})).await;
    let writes = host.server.bmc().writes();
    rig.cluster().add_pod(&host.name, "tenant", true);
    let id = host.reinstall(&rig, json!({"force": true})).await;
    rig.until(&id, is_blocked).await;
    rig.cluster().patch("nodes", &host.name, &marks_of_a_machine()[0]);
    rig.fails_with(&id, "node_has_machine").await;
    rig.tidied(&id).await;
    assert_eq!((rig.cluster().pods().len(), host.server.bmc().writes()), (1, writes));
}
