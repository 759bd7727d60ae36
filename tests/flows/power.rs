//! A machine that rackjoin once started does not stay its own for ever.

use jiff::SignedDuration;
use rackjoin::sim::bmc::{Booted, Faults};
use rackjoin::sim::cluster::SimCluster;
use rackjoin::sim::host::{HostFaults, SimServer, Stage};
use serde_json::json;

use crate::rig::{Rig, eventually, faulty_server, request, request_with, server};

/// Leaves the server running, with its disk untouched.
async fn refused_at_check_in(rig: &Rig, server: &SimServer) -> String {
    let id = rig.enroll(&request_with(server, json!({"serial": null, "install_disk": {"serial": "TYPO"}}))).await;
    rig.fails_with(&id, "disk_not_found").await;
    assert!(rig.tidied(&id).await["warnings"].to_string().contains("the BMC lists no drive"));
    id
}

fn is_off(server: &SimServer) -> bool {
    server.bmc().boots().borrow().1 == Booted::Off
}

#[tokio::test]
async fn a_machine_just_left_running_can_be_enrolled_again_without_force() {
    let (rig, server) = (Rig::new().await, server(0).await);
    refused_at_check_in(&rig, &server).await;
    rig.reaches(&rig.enroll(&request_with(&server, json!({"serial": null}))).await, "ready").await;
}

#[tokio::test]
async fn days_later_it_is_a_stranger_to_cancel_retry_and_a_new_enrollment() {
    let (rig, server) = (Rig::new().await, server(0).await);
    let id = refused_at_check_in(&rig, &server).await;
    rig.move_clock(SignedDuration::from_hours(48)).await;
    let writes = server.bmc().writes();
    rig.fails_with(&rig.enroll(&request_with(&server, json!({"serial": null}))).await, "host_powered_on").await;
    rig.act(&id, "cancel").await.expect(200);
    rig.tidied(&id).await;
    rig.act(&id, "retry").await.expect(200);
    rig.fails_with(&id, "host_powered_on").await;
    assert_eq!(server.bmc().writes(), writes);
}

#[tokio::test]
async fn one_that_someone_else_started_after_a_cancel_is_a_stranger_at_once() {
    let (rig, server) = (Rig::new().await, server(0).await);
    let id = refused_at_check_in(&rig, &server).await;
    rig.act(&id, "cancel").await.expect(200);
    rig.tidied(&id).await;
    assert!(is_off(&server));
    server.bmc().press_power_button();
    rig.act(&id, "retry").await.expect(200);
    rig.fails_with(&id, "host_powered_on").await;
}

#[tokio::test]
async fn cancel_spares_a_machine_that_has_become_a_node() {
    let (rig, server) = (Rig::new().await, server(0).await);
    let id = refused_at_check_in(&rig, &server).await;
    rig.cluster().add_node("by-hand", &server.bmc().spec().uuid);
    let check = request(&server);
    eventually("the Node is seen", async || rig.post("/checks", &check).await.body["ok"] == false).await;
    rig.act(&id, "cancel").await.expect(200);
    assert!(rig.tidied(&id).await["warnings"].to_string().contains("by-hand"));
    assert!(!is_off(&server));
}

#[tokio::test]
async fn retrying_an_old_enrollment_never_erases_what_a_later_one_wrote() {
    let rig = Rig::new().await;
    let server = faulty_server(0, HostFaults { installer_error: Some("bad".into()), ..Default::default() }).await;
    server.bmc().set_faults(Faults { dead: true, ..Default::default() });
    let old = rig.enroll(&request(&server)).await;
    rig.act(&old, "cancel").await.expect(200);
    server.bmc().set_faults(Faults::default());
    rig.fails_with(&rig.enroll(&request(&server)).await, "install_failed").await;
    rig.act(&old, "retry").await.expect(200);
    rig.fails_with(&old, "host_changed").await;
    assert_eq!(server.installs().len(), 1);
}

#[tokio::test]
async fn a_boot_from_the_iso_after_the_first_boot_has_begun_is_restarted_from_the_disk() {
    let rig = Rig::new().await;
    let server = faulty_server(0, HostFaults { stalls_at_first_boot: true, ..Default::default() }).await;
    server.hold_at(Stage::FirstBoot);
    let id = rig.enroll(&request(&server)).await;
    server.reached(Stage::FirstBoot).await;
    server.bmc().set_faults(Faults { dead: true, ..Default::default() });
    server.release();
    rig.until(&id, |it| it["log"].is_string()).await;
    server.bmc().boot_from_cd_again();
    rig.until(&id, |it| it["cleanup"].to_string().contains("power off")).await;
    server.set_faults(HostFaults::default());
    server.bmc().set_faults(Faults::default());
    rig.reaches(&id, "ready").await;
    assert_eq!(server.installs().len(), 1);
}

#[tokio::test]
async fn one_that_was_queued_before_the_disk_was_written_never_erases_it() {
    let mut rig = Rig::stopped(Default::default()).await;
    rig.settings.pace.max_in_flight = 1;
    let rig = rig.started().await;
    let server = faulty_server(0, HostFaults { installer_error: Some("bad".into()), ..Default::default() }).await;
    server.hold_at(Stage::Firmware);
    let first = rig.enroll(&request(&server)).await;
    let twin = rig.enroll(&request_with(&server, json!({"hostname": "twin"}))).await;
    server.release();
    rig.fails_with(&first, "install_failed").await;
    assert!(rig.fails_with(&twin, "host_changed").await.contains(&first));

    // Nor once the host's latest enrollment is one that wrote nothing, or the host is gone.
    let host = format!("/hosts/{}", rig.enrollment(&first).await["host"].as_str().unwrap());
    let harmless = rig.enroll(&request_with(&server, json!({"install_disk": {"serial": "TYPO"}}))).await;
    rig.fails_with(&harmless, "disk_not_found").await;
    rig.act(&twin, "retry").await.expect(200);
    rig.fails_with(&twin, "host_changed").await;
    rig.post(&format!("{host}/remove"), &json!({"confirm": "worker-0.example.com"})).await.expect(202);
    eventually("the host is removed", async || rig.get(&host).await.status == 404).await;
    rig.act(&twin, "retry").await.expect(200);
    rig.fails_with(&twin, "host_changed").await;
    assert_eq!(server.installs().len(), 1);
}

async fn lose_the_cluster(rig: &Rig) {
    rig.cluster().set_dead(true);
    rig.cluster().break_watches();
    let mirror = rig.service().cluster(&"hosted0".parse().unwrap()).await.unwrap().api.mirror();
    eventually("the cluster is missed", async || mirror.synced().await.is_err()).await;
}

#[tokio::test]
async fn a_late_power_off_waits_for_the_cluster_but_a_running_install_is_stopped_at_once() {
    let (rig, idle, installing) = (Rig::new().await, server(0).await, server(1).await);
    let late = refused_at_check_in(&rig, &idle).await;
    installing.hold_at(Stage::Write);
    let running = rig.enroll(&request(&installing)).await;
    installing.reached(Stage::Write).await;
    rig.move_clock(SignedDuration::from_mins(20)).await;
    lose_the_cluster(&rig).await;

    for id in [&late, &running] {
        assert_eq!(rig.act(id, "cancel").await.expect(200)["state"], "cancelled");
    }
    eventually("the install is stopped", async || is_off(&installing)).await;
    let has_tried = |it: &serde_json::Value| it["cleanup_error"].is_object() || it["cleanup"] == json!([]);
    let error = rig.until(&late, has_tried).await["cleanup_error"].to_string();
    assert!(error.contains("the power stays on") && !is_off(&idle), "{error}");
    rig.cluster().set_dead(false);
    rig.tidied(&late).await;
    assert!(is_off(&idle));
}

#[tokio::test]
async fn a_cluster_that_cannot_be_read_does_not_hide_another_clusters_node() {
    let (rig, server) = (Rig::new().await, server(0).await);
    let id = refused_at_check_in(&rig, &server).await;
    let other = SimCluster::start(Default::default()).await.unwrap();
    other.add_node("by-hand", &server.bmc().spec().uuid);
    rig.post("/clusters", &json!(other.spec("other".parse().unwrap()))).await.expect(201);
    rig.service().cluster(&"other".parse().unwrap()).await.unwrap().api.mirror().synced().await.unwrap();
    lose_the_cluster(&rig).await;
    rig.act(&id, "cancel").await.expect(200);
    assert!(rig.tidied(&id).await["warnings"].to_string().contains("by-hand"));
    assert!(!is_off(&server));
}
