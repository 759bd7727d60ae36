//! Addresses that are taken, misplaced or mistyped.

use serde_json::{Value, json};

use super::{passed, refused, warnings};
use crate::rig::{Rig, eventually, request_with, server};

fn fixed(address: &str) -> Value {
    json!({"network": {"addresses": [address], "interface": "eno1"}})
}

async fn add_node_at(rig: &Rig, name: &str, address: &str, ready: &str) {
    let status = json!({"addresses": [{"address": address}], "conditions": [{"type": "Ready", "status": ready}]});
    rig.cluster().put("nodes", json!({"kind": "Node", "metadata": {"name": name}, "status": status}));
    let mirror = rig.service().cluster(&"hosted0".parse().unwrap()).await.unwrap().api.mirror();
    eventually("the Node is seen", async || mirror.node(name).is_some()).await;
}

#[tokio::test]
async fn an_address_that_a_running_node_or_the_api_server_has_is_refused() {
    let (rig, server) = (Rig::new().await, server(0).await);
    add_node_at(&rig, "veteran", "192.0.2.11", "True").await;
    add_node_at(&rig, "stale", "192.0.2.12", "Unknown").await;
    let mut ignoring = fixed("192.0.2.11/24");
    ignoring["ignore_checks"] = json!(["duplicate_address", "node_networks"]);
    for patch in [ignoring, json!({"addresses": ["192.0.2.11"]})] {
        assert!(refused(&rig, &server, patch, "address_taken").await.contains("veteran"));
    }
    assert!(refused(&rig, &server, fixed("172.31.0.1/16"), "address_taken").await.contains("API server"));
    assert!(warnings(&passed(&rig, &request_with(&server, fixed("192.0.2.12/24"))).await).contains("stale"));
}

#[tokio::test]
async fn a_host_needs_an_address_in_the_node_networks_and_may_have_others() {
    let (rig, server) = (Rig::new().await, server(0).await);
    let mut patch = fixed("198.51.100.5/24");
    assert!(refused(&rig, &server, patch.clone(), "host_address_not_allowed").await.contains("192.0.2.0/24"));
    patch["ignore_checks"] = json!(["node_networks"]);

    let storage = json!({"name": "eno2", "type": "ethernet",
        "ipv4": {"enabled": true, "address": [{"ip": "198.51.100.5", "prefix-length": 24}]}});
    let automatic = json!({"name": "eno1", "type": "ethernet", "ipv4": {"enabled": true, "dhcp": true}});
    let nmstate = |interfaces| json!({"network": {"nmstate": {"interfaces": interfaces}}});
    refused(&rig, &server, nmstate(json!([storage])), "host_address_not_allowed").await;
    let both = json!({"network": {"addresses": ["192.0.2.5/24", "198.51.100.5/24"], "interface": "eno1"}});
    for (patch, network) in [
        (patch, "eno1 198.51.100.5/24"),
        (both, "eno1 192.0.2.5/24, 198.51.100.5/24"),
        (nmstate(json!([automatic, storage])), "eno1 DHCP; eno2 198.51.100.5/24"),
    ] {
        let report = passed(&rig, &request_with(&server, patch)).await;
        assert!(warnings(&report).contains("198.51.100.5 is outside"), "{report:#}");
        assert_eq!(report["forecast"]["network"], network);
    }
}

#[tokio::test]
async fn an_address_that_misses_the_static_subnets_is_not_left_to_dhcp_unasked() {
    let (rig, server) = (Rig::new().await, server(0).await);
    let subnet =
        json!({"cidr": "10.7.0.0/24", "gateway": "10.7.0.1", "bond": {"ports": ["eno1", "eno2"]}, "vlan": 120});
    rig.patch("/clusters/hosted0", &json!({"subnets": [subnet, {"cidr": "10.9.0.0/24"}]})).await.expect(200);
    assert!(
        refused(&rig, &server, json!({"addresses": ["10.70.0.20"]}), "network_unknown").await.contains("10.7.0.0/24")
    );
    for (patch, network) in [
        (json!({"addresses": ["10.7.0.20"]}), "bond0.120 10.7.0.20/24 via 10.7.0.1"),
        (json!({"addresses": ["10.9.0.20"]}), "DHCP"),
        (json!({"addresses": ["10.70.0.20"], "network": {"dhcp": true}}), "DHCP"),
        (json!({"addresses": ["10.7.0.20"], "network": {"dhcp": true}}), "DHCP"),
        (json!({"network": {"dhcp": true, "interface": "eno1", "vlan": 7}}), "eno1.7 DHCP"),
    ] {
        assert_eq!(passed(&rig, &request_with(&server, patch)).await["forecast"]["network"], network);
    }
    let torn = request_with(&server, json!({"network": {"dhcp": true, "addresses": ["10.7.0.20"]}}));
    assert_eq!(rig.post("/checks", &torn).await.expect(422)["field"], "network.dhcp");
}
