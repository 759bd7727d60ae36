//! Ways to end in `ready`.

use std::net::Ipv6Addr;

use rackjoin::sim::bmc::{BmcSpec, Vendor};
use rackjoin::sim::cluster::{ClusterOptions, POOL};
use rackjoin::sim::host::{HostFaults, HostSpec, SimDisk, SimServer, Stage};
use serde_json::json;

use crate::rig::{Rig, faulty_server, request, request_with, server};

#[tokio::test]
async fn one_request_makes_a_ready_labelled_node_and_leaves_nothing_behind() {
    let rig = Rig::new().await;
    let pool_taint = json!({"key": "pool", "value": "x", "effect": "NoSchedule"});
    rig.cluster()
        .patch_pool(POOL, &json!({"spec": {"nodeLabels": {"tier": "pool", "zone": "a"}, "taints": [pool_taint]}}));
    let server = server(0).await;
    let own_taint = json!({"key": "gpu", "effect": "NoExecute"});
    let id = rig.enroll(&request_with(&server, json!({"labels": {"tier": "gold"}, "taints": [own_taint]}))).await;

    let enrollment = rig.reaches(&id, "ready").await;
    assert_eq!(
        (&enrollment["disk_state"], &enrollment["iso_url"], &enrollment["error"]),
        (&json!("installed"), &json!(null), &json!(null))
    );
    assert_eq!(enrollment["disk"]["serial"], "DISK000000A");
    assert_eq!(server.installs(), ["DISK000000A"]);
    let node = rig.cluster().node("worker-0.example.com").unwrap();
    let labels = &node["metadata"]["labels"];
    assert_eq!([&labels["tier"], &labels["zone"], &labels["hypershift.openshift.io/nodePool"]], ["gold", "a", POOL]);
    let taints = node["spec"]["taints"].as_array().unwrap();
    assert!(taints.contains(&pool_taint) && taints.contains(&own_taint), "{taints:?}");
    assert_eq!((server.bmc().inserted(), server.bmc().open_sessions(), rig.cluster().accounts()), (None, 0, vec![]));
    assert!(!server.installed_kubeconfig().unwrap().contains("client-key-data"));

    let events = rig.events(&id).await;
    assert_eq!(events.iter().filter(|event| event["type"] == "csr.approved").count(), 2, "{events:#?}");
    let mut states: Vec<_> = events.into_iter().map(|event| event["state"].clone()).collect();
    states.dedup();
    assert_eq!(states, ["queued", "checking", "booting", "installing", "joining", "ready"]);
    assert_eq!(rig.act(&id, "cancel").await.expect(409)["code"], "too_late_to_cancel");
    assert_eq!(rig.act(&id, "retry").await.expect(409)["code"], "cannot_retry");
}

#[tokio::test]
async fn every_vendor_enrolls_and_no_more_run_at_once_than_the_cap() {
    let mut rig = Rig::stopped(ClusterOptions::default()).await;
    rig.settings.pace.max_in_flight = 3;
    let rig = rig.started().await;
    let mut rack = Vec::new();
    for (vendor, index) in Vendor::ALL.into_iter().zip(0..) {
        let server = SimServer::start(BmcSpec::new(vendor, index), HostSpec::new(index)).await.unwrap();
        rack.push((rig.enroll(&request_with(&server, json!({"serial": null}))).await, server));
    }
    for (id, server) in &rack {
        rig.reaches(id, "ready").await;
        assert_eq!((server.installs().len(), server.bmc().inserted()), (1, None), "{:?}", server.bmc().spec().vendor);
    }
    let mut running = 0;
    for event in rig.get("/events?limit=1000").await.expect(200)["items"].as_array().unwrap() {
        running += i32::from(event["type"] == "enrollment.checking") - i32::from(event["type"] == "enrollment.ready");
        assert!(running <= 3);
    }
}

#[tokio::test]
async fn everything_works_over_ipv6() {
    let listen = Ipv6Addr::LOCALHOST.into();
    let options =
        ClusterOptions { listen, machine_networks: vec!["fd00:1::/64".parse().unwrap()], ..Default::default() };
    let rig = Rig::stopped(options).await.started().await;
    let host = HostSpec { addresses: vec!["fd00:1::5".parse().unwrap()], ..HostSpec::new(0) };
    let server = SimServer::start(BmcSpec { listen, ..BmcSpec::new(Vendor::Standard, 0) }, host).await.unwrap();
    rig.reaches(&rig.enroll(&request(&server)).await, "ready").await;
}

#[tokio::test]
async fn without_live_checks_the_first_fetch_is_the_permit() {
    let rig = Rig::new().await;
    let server = server(0).await;
    server.hold_at(Stage::Fetch);
    let id = rig.enroll(&request_with(&server, json!({"live_checks": false, "install_disk": "/dev/sda"}))).await;
    server.reached(Stage::Fetch).await;
    assert_eq!(rig.enrollment(&id).await["disk_state"], "untouched");
    server.hold_at(Stage::Write);
    assert_eq!(rig.reaches(&id, "installing").await["disk_state"], "writing");
    server.release();
    rig.reaches(&id, "ready").await;
}

#[tokio::test]
async fn a_person_can_boot_the_iso_and_a_second_machine_cannot_use_it() {
    let rig = Rig::new().await;
    let (server, stranger) = (server(0).await, server(1).await);
    let id = rig.enroll(&request_with(&server, json!({"bmc": null}))).await;
    let url: url::Url =
        rig.until(&id, |it| it["step"] == "awaiting_host").await["iso_url"].as_str().unwrap().parse().unwrap();
    server.hold_at(Stage::Write);
    server.boot_iso(url.clone());
    server.reached(Stage::Write).await;
    stranger.boot_iso(url.clone());
    stranger.reached(Stage::Stuck).await;
    server.release();
    let enrollment = rig.reaches(&id, "ready").await;
    assert!(enrollment["warnings"].to_string().contains("another machine"));
    assert_eq!((server.installs().len(), stranger.installs().len()), (1, 0));
    assert_eq!(rig.http.head(url).send().await.unwrap().status(), 404);
}

#[tokio::test]
async fn a_second_boot_from_the_iso_writes_nothing_even_if_the_report_was_lost() {
    let rig = Rig::new().await;
    for (index, loses_finished_report) in [(0, false), (1, true)] {
        let server =
            faulty_server(index, HostFaults { boots_cd_again: true, loses_finished_report, ..Default::default() })
                .await;
        let id = rig.enroll(&request(&server)).await;
        rig.reaches(&id, "ready").await;
        assert_eq!(server.installs().len(), 1);
        assert!(rig.events(&id).await.iter().any(|event| event["type"] == "host.booted_again"));
    }
}

#[tokio::test]
async fn a_token_that_the_cluster_shortened_is_warned_of_and_ends_the_wait_for_a_late_host() {
    let rig = Rig::new().await;
    rig.cluster().cap_tokens(7200);
    let server = faulty_server(0, HostFaults { stalls_at_first_boot: true, ..Default::default() }).await;
    let id = rig.enroll(&request(&server)).await;
    let warnings = rig.until(&id, |it| it["log"].is_string()).await["warnings"].to_string();
    assert!(warnings.contains("limits its tokens to 2h"), "{warnings}");
    rig.run_out_the_clock(&id).await;
    assert_eq!(rig.reaches(&id, "failed").await["can_retry"], true);
    rig.move_clock(jiff::SignedDuration::from_hours(3)).await;
    rig.until(&id, |it| it["can_retry"] == false).await;
}

#[tokio::test]
async fn ignition_survives_rotation_a_pool_change_and_server_errors() {
    let rig = Rig::new().await;
    let server = server(0).await;
    server.hold_at(Stage::Fetch);
    rig.cluster().fail_ignition(511, 5);
    let id = rig.enroll(&request(&server)).await;
    server.reached(Stage::Fetch).await;
    rig.cluster().rotate_ignition_token();
    rig.cluster().change_pool_config();
    rig.cluster().reissue_kubeconfig();
    rig.cluster().fail_ignition(503, 5);
    rig.cluster().break_watches();
    server.release();
    rig.reaches(&id, "ready").await;
}

#[tokio::test]
async fn a_hint_picks_the_disk_and_a_subnet_makes_the_address_static() {
    let rig = Rig::new().await;
    let subnet = json!({"cidr": "192.0.2.0/24", "gateway": "192.0.2.1", "interface": "eno1"});
    rig.patch("/clusters/hosted0", &json!({"subnets": [subnet]})).await.expect(200);
    let disks = vec![SimDisk::new("/dev/sda", "DECOY"), SimDisk::new("/dev/sdb", "TARGET")];
    let wwn = disks[1].wwn();
    let server =
        SimServer::start(BmcSpec::new(Vendor::Standard, 0), HostSpec { disks, ..HostSpec::new(0) }).await.unwrap();
    let patch = json!({"install_disk": {"serial": null, "wwn": wwn}, "addresses": ["192.0.2.11"]});
    rig.reaches(&rig.enroll(&request_with(&server, patch)).await, "ready").await;
    assert_eq!(server.installs(), ["TARGET"]);
    assert!(
        rig.cluster().node("worker-0.example.com").unwrap()["status"]["addresses"].to_string().contains("192.0.2.11")
    );
}

#[tokio::test]
async fn a_dry_run_shows_the_machine_and_changes_nothing() {
    let rig = Rig::new().await;
    let server = server(0).await;
    let events_before = rig.get("/events").await.expect(200);
    let report = rig.post("/checks", &request(&server)).await.expect(200);
    assert_eq!(report["ok"], true, "{report:#}");
    assert_eq!((&report["machine"]["serial"], &report["machine"]["power"]), (&json!("SIM0000000"), &json!("off")));
    assert_eq!(report["machine"]["drives"][0]["serial"], "DISK000000A");
    assert_eq!(rig.get("/events").await.expect(200), events_before);
    assert!(server.bmc().writes().is_empty() && rig.cluster().accounts().is_empty());
    rig.reaches(&rig.enroll(&request_with(&server, json!({"identity": report["identity"]}))).await, "ready").await;
}

#[tokio::test]
async fn a_hosts_iso_is_the_same_after_a_restart() {
    let mut rig = Rig::new().await;
    let server = server(0).await;
    let id = rig.enroll(&request_with(&server, json!({"bmc": null}))).await;
    let url = rig.reaches(&id, "booting").await["iso_url"].as_str().unwrap().to_owned();
    let read = async |rig: &Rig| {
        let response = rig.http.get(&url).send().await.unwrap().error_for_status().unwrap();
        (response.headers()["last-modified"].clone(), response.bytes().await.unwrap())
    };
    let before = read(&rig).await;
    assert_eq!(rig.delete("/images/simulated-live.iso").await.expect(409)["code"], "in_use");
    rig.restart().await;
    assert!(read(&rig).await == before);
}

#[tokio::test]
async fn what_was_read_just_before_an_iso_ends_is_still_counted() {
    let rig = Rig::new().await;
    let id = rig.enroll(&request_with(&server(0).await, json!({"bmc": null}))).await;
    let url = rig.reaches(&id, "booting").await["iso_url"].as_str().unwrap().to_owned();
    let read = async || {
        let response = rig.http.get(&url).header("Range", "bytes=0-2047").send().await.unwrap();
        let status = response.status();
        // The head can leave first, and a body that nobody waits for is neither sent nor counted.
        response.bytes().await.unwrap();
        status
    };
    assert_eq!(read().await, 206);
    rig.until(&id, |it| it["iso_bytes_read"] == 2048).await;
    assert_eq!(read().await, 206);
    rig.act(&id, "cancel").await.expect(200);
    rig.tidied(&id).await;
    assert_eq!(read().await, 404);
    rig.until(&id, |it| it["iso_bytes_read"] == 4096).await;
}

#[tokio::test]
async fn a_dry_run_names_the_image_and_doubts_a_mac_that_the_bmc_does_not_list() {
    let (rig, server) = (Rig::new().await, server(0).await);
    let (listed, mistyped) = (server.bmc().spec().macs[0].as_str().to_uppercase(), "52:54:00:aa:00:01");
    for (network, doubts) in [
        (json!({"interface": listed}), 0),
        (json!({"interface": "eno1"}), 0),
        (json!({"interface": mistyped}), 1),
        (json!({"bond": {"ports": [listed, mistyped]}}), 1),
    ] {
        let report = rig.post("/checks", &request_with(&server, json!({"network": network}))).await.expect(200);
        let checks = report["checks"].as_array().unwrap();
        let saying = |text| checks.iter().filter(|check| check["message"].as_str().unwrap().contains(text)).count();
        let found = (&report["ok"], saying("MAC address"), saying(mistyped), saying("simulated-live.iso"));
        assert_eq!(found, (&json!(true), doubts, doubts, 1), "{report:#}");
    }
}
