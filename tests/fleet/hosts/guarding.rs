//! What has changed since a host was recorded never costs a disk, a workload or someone else's node.

use std::time::Instant;

use rackjoin::enrollment::Enrollment;
use rackjoin::model::bmc_address::BmcAddress;
use rackjoin::model::retry::Retry;
use rackjoin::removal::Removal;
use rackjoin::sim::bmc::Booted;
use rackjoin::sim::host::{HostFaults, HostSpec, SimDisk, SimServer};
use rackjoin::store::tables::Pin;
use serde_json::{Value, json};

use super::{Known, is_blocked, running_server, text};
use crate::rig::{Rig, eventually, faulty_server, request, request_with, server};

const OTHER_UUID: &str = "5f0c1b2a-0000-4000-8000-000000000009";

/// Returns once the service has seen it.
async fn register(rig: &Rig, name: &str, uuid: &str) {
    rig.cluster().add_node(name, uuid);
    let mirror = rig.service().cluster(&"hosted0".parse().unwrap()).await.unwrap().api.mirror();
    let is_it = |shown: String| shown.eq_ignore_ascii_case(uuid);
    eventually("the node is seen", async || mirror.node(name).and_then(|node| node.system_uuid).is_some_and(is_it))
        .await;
}

#[tokio::test]
async fn a_machine_that_is_now_another_node_is_not_powered_off() {
    let rig = Rig::new().await;
    // One name sorts before the host's own, and one after.
    for (index, name) in [(0, "another"), (1, "yet-another")] {
        let host = Known::adopted(&rig, index).await;
        register(&rig, name, &host.server.bmc().spec().uuid).await;
        assert_eq!(host.remove(&rig, json!({})).await["error"]["code"], "already_a_node");
        let undone = text(&host.remove(&rig, json!({"force": true})).await["undone"][0]);
        assert!(undone.contains("not powered off") && undone.contains(name), "{undone}");
        assert!(host.server.bmc().writes().is_empty() && rig.cluster().node(name).is_some());
    }
}

/// The machine that `id` reached is left off, and then someone else starts it.
async fn cancel_and_lose(rig: &Rig, id: &str, server: &SimServer) {
    rig.act(id, "cancel").await.expect(200);
    rig.tidied(id).await;
    assert!(matches!(server.bmc().boots().borrow().1, Booted::Off));
    server.set_faults(HostFaults::default());
    server.bmc().press_power_button();
}

/// Its enrollment went to the wrong BMC and was cancelled.
async fn mistyped(rig: &Rig, index: u32, patch: Value) -> Known {
    let server = faulty_server(index, HostFaults { never_calls: true, ..Default::default() }).await;
    let id = rig.enroll(&request_with(&server, patch)).await;
    let waiting = rig.until(&id, |it| it["step"] == "awaiting_host").await;
    cancel_and_lose(rig, &id, &server).await;
    Known { id: text(&waiting["host"]), name: text(&waiting["hostname"]), server }
}

#[tokio::test]
async fn a_running_machine_that_never_joined_is_neither_reinstalled_nor_powered_off_by_name_alone() {
    let rig = Rig::new().await;
    let host = mistyped(&rig, 0, json!({"serial": null})).await;
    let writes = host.server.bmc().writes();
    rig.fails_with(&host.reinstall(&rig, json!({})).await, "host_powered_on").await;
    assert_eq!(host.remove(&rig, json!({})).await["error"]["code"], "host_powered_on");
    assert!(text(&host.remove(&rig, json!({"force": true})).await["undone"][0]).contains("not powered off"));
    assert_eq!(host.server.bmc().writes(), writes);
}

#[tokio::test]
async fn a_serial_or_a_first_join_proves_a_machine() {
    let rig = Rig::new().await;
    let named = mistyped(&rig, 0, json!({"serial": "SIM0000000"})).await;
    assert_eq!(named.remove(&rig, json!({})).await["state"], "removed");
    assert!(named.is_off());

    let joined = mistyped(&rig, 1, json!({"serial": null})).await;
    for body in [json!({"force_power_off": true}), json!({})] {
        let id = joined.reinstall(&rig, body).await;
        rig.reaches(&id, "ready").await;
        rig.tidied(&id).await;
    }
}

#[tokio::test]
async fn a_machine_that_joins_unseen_does_not_prove_the_one_on_record() {
    let rig = Rig::new().await;
    let (host, meant) = (mistyped(&rig, 0, json!({"serial": null})).await, server(1).await);
    let writes = host.server.bmc().writes();
    let id = host.reinstall(&rig, json!({"manual_boot": true, "live_checks": false, "install_disk": "/dev/sda"})).await;
    let waiting = rig.until(&id, |it| it["step"] == "awaiting_host").await;
    meant.boot_iso(text(&waiting["iso_url"]).parse().unwrap());
    rig.reaches(&id, "ready").await;
    rig.tidied(&id).await;
    assert_eq!(host.remove(&rig, json!({"force": true})).await["state"], "removed");
    assert_eq!(host.server.bmc().writes(), writes);
}

#[tokio::test]
async fn a_machine_that_was_one_hosts_node_is_not_proven_under_another_name() {
    let rig = Rig::new().await;
    let former = Known::adopted(&rig, 0).await;
    rig.cluster().delete("nodes", &former.name);
    eventually("its Node is gone", async || former.view(&rig).await["node"].is_null()).await;
    former.server.set_faults(HostFaults { never_calls: true, ..Default::default() });
    let mistake = json!({"hostname": "worker-9.example.com", "serial": null, "force_power_off": true});
    let id = rig.enroll(&request_with(&former.server, mistake)).await;
    let waiting = rig.until(&id, |it| it["step"] == "awaiting_host").await;
    cancel_and_lose(&rig, &id, &former.server).await;

    let host = Known { id: text(&waiting["host"]), name: text(&waiting["hostname"]), server: former.server };
    let writes = host.server.bmc().writes();
    rig.fails_with(&host.reinstall(&rig, json!({})).await, "host_powered_on").await;
    assert_eq!(host.remove(&rig, json!({})).await["error"]["code"], "host_powered_on");
    assert_eq!(host.server.bmc().writes(), writes);
}

#[tokio::test]
async fn after_its_node_is_deleted_a_hostname_is_consent_only_if_it_registers_again() {
    let rig = Rig::new().await;
    let host = Known::adopted(&rig, 0).await;
    let id = host.lose_node(&rig).await;
    host.server.bmc().press_power_button();
    rig.act(&id, "retry").await.expect(200);
    rig.fails_with(&id, "host_powered_on").await;
    register(&rig, &host.name, &host.server.bmc().spec().uuid).await;
    rig.act(&id, "retry").await.expect(200);
    rig.reaches(&id, "ready").await;
}

#[tokio::test]
async fn a_serial_that_no_machine_confirmed_does_not_stand_in_for_the_uuid() {
    let rig = Rig::new().await;
    let host = Known::enrolled(&rig, 0, json!({"serial": null})).await;
    let stranger = faulty_server(1, HostFaults { hides_uuid: true, ..Default::default() }).await;
    let id = host.reinstall(&rig, json!({"manual_boot": true, "serial": stranger.bmc().spec().serial})).await;
    rig.until(&id, |it| it["step"] == "awaiting_host").await;
    rig.act(&id, "cancel").await.expect(200);
    rig.tidied(&id).await;

    let id = host.reinstall(&rig, json!({"manual_boot": true})).await;
    let waiting = rig.until(&id, |it| it["step"] == "awaiting_host").await;
    stranger.boot_iso(text(&waiting["iso_url"]).parse().unwrap());
    rig.fails_with(&id, "hardware_changed").await;
    assert!(stranger.installs().is_empty());
}

#[tokio::test]
async fn replaced_hardware_is_not_proven_by_a_cancelled_reinstall() {
    let rig = Rig::new().await;
    let (host, stranger) = (Known::adopted(&rig, 0).await, server(1).await);
    host.confirmed(&rig, "/replace", json!({"bmc": request(&stranger)["bmc"]})).await.expect(200);
    rig.cluster().add_pod(&host.name, "database", true);
    let id = host.reinstall(&rig, json!({})).await;
    rig.until(&id, is_blocked).await;
    cancel_and_lose(&rig, &id, &stranger).await;
    rig.fails_with(&host.reinstall(&rig, json!({})).await, "host_powered_on").await;
}

#[tokio::test]
async fn an_edit_waits_for_a_reinstall_and_outdates_a_stopped_one() {
    let rig = Rig::new().await;
    let host = Known::adopted(&rig, 0).await;
    rig.cluster().add_pod(&host.name, "database", true);
    let id = host.reinstall(&rig, json!({})).await;
    let disk = json!({"install_disk": {"serial": "ABSENT"}});
    for change in [&disk, &json!({"addresses": ["10.1.0.1"]}), &json!({"node_pool": "workers"})] {
        assert_eq!(rig.patch(&host.path(""), change).await.expect(409)["code"], "host_busy");
    }
    rig.act(&id, "cancel").await.expect(200);
    rig.tidied(&id).await;
    rig.patch(&host.path(""), &disk).await.expect(200);
    rig.act(&id, "retry").await.expect(200);
    rig.fails_with(&id, "host_changed").await;

    assert_eq!(host.view(&rig).await["install_disk"]["serial"], "ABSENT");
    rig.cluster().add_pod(&host.name, "database", false);
    assert!(rig.fails_with(&host.reinstall(&rig, json!({})).await, "disk_not_found").await.contains("ABSENT"));
}

#[tokio::test]
async fn with_no_disk_on_record_only_a_boot_disk_is_erased_unnamed() {
    let rig = Rig::new().await;
    for (index, label) in [(0, "boot"), (1, "data")] {
        let host = Known::adopted(&rig, index).await;
        let disks = vec![SimDisk { filesystem: Some(label.into()), ..SimDisk::new("/dev/sda", "ONLY") }];
        let same = running_server(index, HostSpec { disks, ..HostSpec::new(index) }).await;
        rig.patch(&host.path(""), &json!({"bmc": request(&same)["bmc"]})).await.expect(200);
        let mut body = json!({});
        if label == "data" {
            for _ in 0..2 {
                rig.fails_with(&host.reinstall(&rig, json!({})).await, "disk_changed").await;
            }
            assert!(same.installs().is_empty());
            body = json!({"install_disk": {"serial": "ONLY"}});
        }
        rig.reaches(&host.reinstall(&rig, body).await, "ready").await;
    }
}

#[tokio::test]
async fn an_old_system_that_registered_again_is_drained_again_and_keeps_its_labels() {
    let rig = Rig::new().await;
    for (index, is_retried) in [(0, true), (1, false)] {
        let host = Known::enrolled(&rig, index, json!({"labels": {"rack": "r1"}})).await;
        let mut id = host.lose_node(&rig).await;
        register(&rig, &host.name, &host.server.bmc().spec().uuid).await;
        rig.cluster().add_pod(&host.name, "database", true);
        if is_retried {
            rig.act(&id, "retry").await.expect(200);
        } else {
            id = host.reinstall(&rig, json!({})).await;
        }
        rig.until(&id, is_blocked).await;
        rig.cluster().add_pod(&host.name, "database", false);
        rig.reaches(&id, "ready").await;
        assert_eq!(host.node(&rig)["metadata"]["labels"]["rack"], "r1");
    }
}

#[tokio::test]
async fn a_node_with_another_uuid_under_a_joined_hosts_name_is_left_alone() {
    let rig = Rig::new().await;
    let host = Known::adopted(&rig, 0).await;
    register(&rig, &host.name, OTHER_UUID).await;
    let strangers = host.node(&rig);
    assert!(host.view(&rig).await["node"].is_null());
    rig.fails_with(&host.reinstall(&rig, json!({})).await, "node_exists").await;
    assert_eq!(host.remove(&rig, json!({})).await["error"]["code"], "node_exists");
    assert_eq!(host.remove(&rig, json!({"force": true})).await["state"], "removed");
    assert_eq!(host.node(&rig), strangers);
}

#[tokio::test]
async fn the_former_machines_node_stays_the_hosts_own_until_it_is_deleted() {
    let rig = Rig::new().await;
    let (host, new) = (Known::adopted(&rig, 0).await, running_server(1, HostSpec::new(1)).await);
    let replaced = json!({"bmc": request(&new)["bmc"], "serial": new.bmc().spec().serial});
    host.confirmed(&rig, "/replace", replaced).await.expect(200);
    rig.cluster().add_pod(&host.name, "database", true);
    // The first reinstall learns the new machine's UUID.
    for _ in 0..2 {
        let id = host.reinstall(&rig, json!({})).await;
        rig.until(&id, is_blocked).await;
        rig.act(&id, "cancel").await.expect(200);
        rig.tidied(&id).await;
    }
}

#[tokio::test]
async fn force_never_skips_a_drain_that_a_budget_has_blocked() {
    let rig = Rig::new().await;
    let (first, second) = (Known::adopted(&rig, 0).await, Known::adopted(&rig, 1).await);
    rig.cluster().add_pod(&first.name, "database", true);
    rig.cluster().add_pod(&second.name, "queue", true);
    let id = first.reinstall(&rig, json!({"force": true})).await;
    second.confirmed(&rig, "/remove", json!({"force": true})).await.expect(202);
    rig.until(&id, is_blocked).await;
    second.removal_until(&rig, is_blocked).await;
    rig.cluster().set_dead(true);
    let store = &rig.service().store;
    let is_long = |delay: &Option<Retry>| {
        delay.as_ref().is_some_and(|it| it.failure.code.as_str() == "cluster_unreachable" && it.count > 7)
    };
    eventually("both have tried more often than force would", async || {
        is_long(&store.get::<Enrollment>(&id).await.unwrap().unwrap().delay)
            && is_long(&store.get::<Removal>(&second.id).await.unwrap().unwrap().delay)
    })
    .await;
    assert!(first.server.bmc().writes().is_empty() && second.server.bmc().writes().is_empty());
}

#[tokio::test]
async fn force_waits_sixty_first_retries_before_it_skips_a_drain() {
    let rig = Rig::new().await;
    let host = Known::adopted(&rig, 0).await;
    rig.cluster().forbid("patch nodes");
    let (started, first_retry) = (Instant::now(), rig.service().work.first_retry);
    assert!(text(&host.remove(&rig, json!({"force": true})).await["undone"][0]).contains("not drained"));
    assert!(started.elapsed() >= first_retry * 60);
}

#[tokio::test]
async fn replacing_hardware_keeps_a_pin_that_another_host_relies_on() {
    let rig = Rig::new().await;
    let (host, neighbour) = (Known::enrolled(&rig, 0, json!({})).await, Known::adopted(&rig, 1).await);
    let authority = host.server.bmc().address().parse::<BmcAddress>().unwrap().authority();
    let blade = |system| {
        let mut bmc = request(&host.server)["bmc"].clone();
        bmc["address"] = json!(format!("https://{authority}/redfish/v1/Systems/{system}"));
        json!({"bmc": bmc})
    };
    rig.patch(&host.path(""), &blade(1)).await.expect(200);
    neighbour.confirmed(&rig, "/replace", blade(2)).await.expect(200);
    assert!(rig.service().store.get::<Pin>(&authority).await.unwrap().is_some());
}
