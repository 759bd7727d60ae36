//! The wrong machine is refused, with nothing touched.

use rackjoin::sim::bmc::{BmcSpec, Quirk, Vendor};
use rackjoin::sim::cluster::{ClusterOptions, SimCluster};
use rackjoin::sim::gate::{Gate, Moment};
use rackjoin::sim::host::{HostFaults, HostSpec, SimDisk, SimServer, Stage};
use serde_json::json;

use crate::rig::{Rig, faulty_server, request, request_with, server};

#[track_caller]
fn assert_untouched(server: &SimServer) {
    assert_eq!((server.bmc().writes(), server.installs()), (vec![], vec![]));
}

async fn running_server(index: u32) -> SimServer {
    let bmc = BmcSpec { powered_on: true, ..BmcSpec::new(Vendor::Standard, index) };
    SimServer::start(bmc, HostSpec::new(index)).await.unwrap()
}

#[tokio::test]
async fn a_powered_on_stranger_needs_its_serial_or_force() {
    let rig = Rig::new().await;
    let (first, second) = (running_server(0).await, running_server(1).await);
    rig.fails_with(&rig.enroll(&request_with(&first, json!({"serial": null}))).await, "host_powered_on").await;
    let message =
        rig.fails_with(&rig.enroll(&request_with(&first, json!({"serial": "OTHER"}))).await, "serial_mismatch").await;
    assert!(message.contains("OTHER") && message.contains("SIM0000000"), "{message}");
    rig.fails_with(&rig.enroll(&request_with(&first, json!({"identity": "another"}))).await, "machine_changed").await;
    assert_untouched(&first);
    rig.reaches(&rig.enroll(&request_with(&first, json!({"serial": " sim0000000"}))).await, "ready").await;
    rig.reaches(&rig.enroll(&request_with(&second, json!({"serial": null, "force_power_off": true}))).await, "ready")
        .await;
}

#[tokio::test]
async fn a_node_of_any_known_cluster_is_refused_even_with_force() {
    let rig = Rig::stopped(ClusterOptions::default()).await;
    let other = SimCluster::start(ClusterOptions::default()).await.unwrap();
    let servers = [server(0).await, server(1).await, server(2).await];
    rig.cluster().add_node("in-hosted", &servers[0].bmc().spec().uuid.to_uppercase());
    rig.cluster().add_management_node("in-management", &servers[1].bmc().spec().uuid);
    other.add_node("in-other", &servers[2].bmc().spec().uuid);
    let rig = rig.started().await;
    rig.post("/clusters", &json!(other.spec("other".parse().unwrap()))).await.expect(201);
    for (server, node) in servers.iter().zip(["in-hosted", "in-management", "in-other"]) {
        let id = rig.enroll(&request_with(server, json!({"force_power_off": true}))).await;
        assert!(rig.fails_with(&id, "already_a_node").await.contains(node));
        assert_untouched(server);
    }
    let newcomer = server(3).await;
    rig.fails_with(&rig.enroll(&request_with(&newcomer, json!({"hostname": "in-hosted"}))).await, "node_exists").await;
    assert_untouched(&newcomer);
}

#[tokio::test]
async fn another_cluster_that_cannot_be_read_holds_the_work_up() {
    let mut rig = Rig::new().await;
    let other = SimCluster::start(ClusterOptions::default()).await.unwrap();
    rig.post("/clusters", &json!(other.spec("other".parse().unwrap()))).await.expect(201);
    other.set_dead(true);
    rig.restart().await;
    let server = server(0).await;
    let id = rig.enroll(&request(&server)).await;
    rig.until(&id, |it| it["delayed_by"]["message"].to_string().contains("other")).await;
    assert_untouched(&server);
    other.set_dead(false);
    rig.reaches(&id, "ready").await;
}

#[tokio::test]
async fn a_machine_that_becomes_a_node_after_the_checks_is_not_powered_off() {
    let rig = Rig::new().await;
    let server = running_server(0).await;
    let is_open = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let gate = is_open.clone();
    rig.cluster().set_gate(Gate::new(move |_, moment| {
        moment == Moment::After || gate.load(std::sync::atomic::Ordering::SeqCst)
    }));
    let id = rig.enroll(&request(&server)).await;
    rig.reaches(&id, "booting").await;
    rig.cluster().add_node("joined-meanwhile", &server.bmc().spec().uuid);
    let mirror = rig.service().cluster(&"hosted0".parse().unwrap()).await.unwrap().api.mirror();
    crate::rig::eventually("the node is seen", async || mirror.node("joined-meanwhile").is_some()).await;
    is_open.store(true, std::sync::atomic::Ordering::SeqCst);
    rig.fails_with(&id, "already_a_node").await;
    assert_untouched(&server);
}

#[tokio::test]
async fn two_addresses_for_one_bmc_enroll_it_once() {
    let rig = Rig::new().await;
    let server = server(0).await;
    server.hold_at(Stage::Write);
    let alias = server.bmc().address().replace("127.0.0.1", "localhost");
    let twin = request_with(&server, json!({"hostname": "twin", "bmc": {"address": alias}}));
    let first = rig.enroll(&request(&server)).await;
    server.reached(Stage::Write).await;
    rig.reaches(&first, "installing").await;
    let writes = server.bmc().writes();
    assert!(rig.fails_with(&rig.enroll(&twin).await, "host_busy").await.contains("worker-0.example.com"));
    assert_eq!(server.bmc().writes(), writes);
    assert_eq!(rig.post("/enrollments", &request(&server)).await.expect(409)["code"], "name_in_use");

    server.release();
    rig.reaches(&first, "ready").await;
    rig.fails_with(&rig.enroll(&twin).await, "already_a_node").await;
    assert_eq!(rig.post("/enrollments", &request(&server)).await.expect(409)["code"], "already_enrolled");
    assert_eq!(server.installs().len(), 1);
}

#[tokio::test]
async fn simultaneous_requests_for_one_machine_have_one_winner() {
    let rig = Rig::new().await;
    let server = server(0).await;
    let requests: Vec<_> =
        (0..6).map(|index| request_with(&server, json!({"hostname": format!("rival-{index}")}))).collect();
    let mut winners = 0;
    for id in futures::future::join_all(requests.iter().map(|request| rig.enroll(request))).await {
        let ended = rig.until(&id, |it| it["state"] == "ready" || it["state"] == "failed").await;
        winners += usize::from(ended["state"] == "ready");
    }
    assert_eq!((winners, server.installs().len()), (1, 1));
}

#[tokio::test]
async fn the_check_in_refuses_another_machine_an_unclear_disk_and_a_foreign_address() {
    let rig = Rig::new().await;
    let start = async |index, host| SimServer::start(BmcSpec::new(Vendor::Standard, index), host).await.unwrap();
    let disks = vec![SimDisk::new("/dev/sda", "ONE"), SimDisk::new("/dev/sdb", "TWO")];
    let addresses = ["203.0.113.9", "2001:db8::9"].map(|address| address.parse().unwrap()).into();
    let cases = [
        (faulty_server(0, HostFaults { other_identity: true, ..Default::default() }).await, "UUID 5ac00000-"),
        (start(1, HostSpec { disks, ..HostSpec::new(1) }).await, "TWO"),
        (start(2, HostSpec { addresses, ..HostSpec::new(2) }).await, "203.0.113.9"),
    ];
    for (server, named) in &cases {
        let id = rig.enroll(&request_with(server, json!({"install_disk": null}))).await;
        rig.reaches(&id, "failed").await;
        let enrollment = rig.tidied(&id).await;
        assert!(enrollment["error"]["message"].as_str().unwrap().contains(named), "{:#}", enrollment["error"]);
        assert_eq!(
            (&enrollment["disk_state"], server.installs(), server.bmc().inserted()),
            (&json!("untouched"), vec![], None)
        );
    }
    assert!(rig.cluster().accounts().is_empty());
}

#[tokio::test]
async fn staged_bios_changes_stop_an_enrollment_untouched_unless_they_are_ignored() {
    let rig = Rig::new().await;
    for (index, vendor) in [(0, Vendor::Standard), (1, Vendor::Idrac9)] {
        let bmc = BmcSpec { powered_on: true, ..BmcSpec::new(vendor, index).with(Quirk::BiosChangeStaged) };
        let server = SimServer::start(bmc, HostSpec::new(index)).await.unwrap();
        let id = rig.enroll(&request(&server)).await;
        assert!(rig.fails_with(&id, "bmc_changes_pending").await.contains("staged: LogicalProc"));
        assert_eq!(server.bmc().writes(), [""; 0]);

        let id = rig.enroll(&request_with(&server, json!({"ignore_checks": ["staged_changes"]}))).await;
        assert!(rig.reaches(&id, "ready").await["warnings"].to_string().contains("LogicalProc"));
    }
}

#[tokio::test]
async fn a_limited_token_can_neither_take_nor_name_another_clusters_machines() {
    let (rig, other) = (Rig::new().await, SimCluster::start(ClusterOptions::default()).await.unwrap());
    rig.post("/clusters", &json!(other.spec("other".parse().unwrap()))).await.expect(201);
    let token = rig.post("/tokens", &json!({"name": "limited", "role": "operator", "clusters": ["other"]})).await;
    let token = token.expect(201)["token"].take();
    let (node, _) = rig.node(0).await;
    let no_node = faulty_server(1, HostFaults { installer_error: Some("bad".into()), ..Default::default() }).await;
    rig.fails_with(&rig.enroll(&request(&no_node)).await, "install_failed").await;
    for server in [node, no_node] {
        let check = rig.bare(reqwest::Method::POST, "/checks").bearer_auth(token.as_str().unwrap());
        let request = request_with(&server, json!({"cluster": "other", "hostname": "mine"}));
        let report = crate::rig::send(check.json(&request)).await.expect(200);
        assert_eq!(report["error"]["code"], "already_a_node", "{report:#}");
        assert!(!report.to_string().contains("hosted0") && !report.to_string().contains("worker-"), "{report:#}");
    }
}

#[tokio::test]
async fn work_keeps_the_clusters_of_its_token_when_a_wider_one_takes_the_name() {
    let (rig, other) = (Rig::new().await, SimCluster::start(ClusterOptions::default()).await.unwrap());
    let (node, reused) = (server(0).await, server(1).await);
    other.add_node("private-name", &node.bmc().spec().uuid);
    rig.post("/clusters", &json!(other.spec("other".parse().unwrap()))).await.expect(201);
    let mirror = rig.service().cluster(&"other".parse().unwrap()).await.unwrap().api.mirror();
    mirror.synced().await.unwrap();
    let issue = async |clusters| {
        let token = rig.post("/tokens", &json!({"name": "team", "role": "operator", "clusters": clusters})).await;
        token.expect(201)["token"].as_str().unwrap().to_owned()
    };
    let enroll = async |token: &str, server| {
        let asked = rig.bare(reqwest::Method::POST, "/enrollments").bearer_auth(token).json(&request(server));
        let id = crate::rig::send(asked).await.expect(201)["id"].as_str().unwrap().to_owned();
        (rig.fails_with(&id, "already_a_node").await, id)
    };
    let retried = async |id: &str| {
        rig.act(id, "retry").await.expect(200);
        rig.fails_with(id, "already_a_node").await
    };
    let (hidden, narrow) = enroll(&issue(json!(["hosted0"])).await, &node).await;
    assert!(hidden.contains("may not use"), "{hidden}");
    rig.delete("/tokens/team").await.expect(204);
    let wider = issue(json!([])).await;
    assert_eq!(retried(&narrow).await, hidden);

    other.add_node("second-name", &reused.bmc().spec().uuid);
    crate::rig::eventually("the node is seen", async || mirror.node("second-name").is_some()).await;
    let (_, wide) = enroll(&wider, &reused).await;
    rig.delete("/tokens/team").await.expect(204);
    issue(json!(["hosted0"])).await;
    assert!(retried(&wide).await.contains("second-name"));
}

#[tokio::test]
async fn a_serial_confirms_nothing_while_a_neighbour_cannot_be_read() {
    let quirks = vec![Quirk::TwoNodes, Quirk::SharedSerial, Quirk::NeighbourAnswers(500)];
    let bmc = BmcSpec { quirks, powered_on: true, ..BmcSpec::new(Vendor::Standard, 0) };
    let (rig, server) = (Rig::new().await, SimServer::start(bmc, HostSpec::new(0)).await.unwrap());
    let bmc = json!({"address": format!("{}/redfish/v1/Systems/1", server.bmc().address())});
    let is_delayed = |it: &serde_json::Value| it["delayed_by"].to_string().contains("shows the same serial");
    let id = rig.enroll(&request_with(&server, json!({"bmc": bmc}))).await;
    assert!(is_delayed(&rig.until(&id, |it| is_delayed(it) || it["state"] == "ready").await));
    rig.act(&id, "cancel").await.expect(200);
    assert_untouched(&server);

    let id = rig.enroll(&request_with(&server, json!({"bmc": bmc, "serial": null, "force_power_off": true}))).await;
    rig.reaches(&id, "ready").await;
    let host = format!("/hosts/{}", rig.tidied(&id).await["host"].as_str().unwrap());

    // After this, the serial is all that a removal knows the machine by.
    let (confirm, writes) = (server.spec().hostname.as_str(), server.bmc().writes());
    let replaced = json!({"confirm": confirm, "serial": server.bmc().spec().serial});
    rig.post(&format!("{host}/replace"), &replaced).await.expect(200);
    rig.post(&format!("{host}/remove"), &json!({"confirm": confirm})).await.expect(202);
    let removal = format!("{host}/removal");
    crate::rig::eventually("the removal waits", async || is_delayed(&rig.get(&removal).await.body)).await;
    assert_eq!(server.bmc().writes(), writes);
}
