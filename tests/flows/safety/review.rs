//! Reproductions from the review of issue 12. Each asserts what should hold, and so fails until that is mended.

use std::time::Duration;

use jiff::SignedDuration;
use rackjoin::sim::bmc::{BmcSpec, Quirk, Vendor};
use rackjoin::sim::cluster::{ClusterOptions, SimCluster};
use rackjoin::sim::host::{HostFaults, HostSpec, SimDisk, SimServer, Stage};
use reqwest::Method;
use serde_json::json;

use super::{Job, Work, evictions, has_ended, host_of, running, start};
use crate::hosts::{Known, is_blocked, text};
use crate::rig::{Rig, eventually, faulty_server, request, request_with, send, server};

const NONE: [&str; 0] = [];

async fn second_cluster(rig: &Rig) -> SimCluster {
    let other = SimCluster::start(ClusterOptions::default()).await.unwrap();
    rig.post("/clusters", &json!(other.spec("other".parse().unwrap()))).await.expect(201);
    other
}

test_for!(an_unreadable_clusters_node_is_spared: reinstall => Reinstall, removal => Removal);
async fn an_unreadable_clusters_node_is_spared(work: Work) {
    let mut rig = Rig::new().await;
    let host = work.target(&rig).await;
    rig.cluster().delete("nodes", &host.name);
    let other = second_cluster(&rig).await;
    other.add_management_node("master-0", &host.server.bmc().spec().uuid);
    work.start(&rig, &host).await.fails_with("already_a_node").await;

    other.set_management_dead(true);
    rig.restart().await;
    let job = work.start(&rig, &host).await;
    let ended =
        job.until("it ends or waits", |it| has_ended(it) || it["delayed_by"]["code"] == "cluster_unreachable").await;
    assert_eq!((host.server.bmc().resets(), host.server.installs()), (vec![], vec![]), "{}", ended["state"]);
}

#[tokio::test]
async fn a_retried_reinstall_spares_a_machine_that_someone_started_after_we_left_it_off() {
    let rig = Rig::new().await;
    let host = Work::Reinstall.target(&rig).await;
    host.server.bmc().refuse_writes("InsertMedia", 403);
    let job = Work::Reinstall.start(&rig, &host).await;
    assert_eq!(job.ended().await["state"], "failed");
    assert!(host.node(&rig).is_null());
    host.server.bmc().recover();
    rig.move_clock(SignedDuration::from_hours(24 * 30)).await;
    host.server.bmc().press_power_button();
    let resets = host.server.bmc().resets();
    job.act("retry").await.expect(200);
    job.until("it ends or resets", |it| has_ended(it) || host.server.bmc().resets() != resets).await;
    assert_eq!(host.server.bmc().resets(), resets);
}

#[tokio::test]
async fn a_node_that_is_started_again_during_its_reinstall_is_drained_and_shut_down() {
    let rig = Rig::new().await;
    let host = Work::Reinstall.target(&rig).await;
    let bmc = host.server.bmc();
    bmc.refuse_writes("InsertMedia", 503);
    let job = Work::Reinstall.start(&rig, &host).await;
    job.until("the insert is held up", |it| {
        it["step"] == "insert" || bmc.writes().iter().any(|it| it.contains("Insert"))
    })
    .await;
    rig.cluster().add_node(&host.name, &bmc.spec().uuid);
    rig.cluster().add_pod(&host.name, "database", true);
    bmc.press_power_button();
    job.until("it reacts", |it| has_ended(it) || is_blocked(it) || bmc.resets().len() > 1).await;
    assert_eq!(bmc.resets(), ["GracefulShutdown"], "pods: {:?}", rig.cluster().pods());
}

#[tokio::test]
async fn a_dead_cluster_can_be_removed_once_its_hosts_are() {
    let rig = Rig::new().await;
    let _other = second_cluster(&rig).await;
    let lost = faulty_server(0, HostFaults { never_calls: true, ..Default::default() }).await;
    let job = Job::enroll(&rig, &request(&lost)).await;
    let host = host_of(&job.until("it waits", |it| it["step"] == "awaiting_host").await, lost);
    rig.cluster().set_dead(true);
    rig.cluster().set_management_dead(true);
    job.act("cancel").await.expect(200);
    host.confirmed(&rig, "/remove", json!({"keep_node": true})).await.expect(202);
    eventually("the host is gone", async || rig.get(&host.path("")).await.status == 404).await;
    let forced = host.confirmed(&rig, "/remove", json!({"force": true})).await.status;
    job.act("cancel").await;
    rig.move_clock(SignedDuration::from_hours(24 * 30)).await;
    tokio::time::sleep(Duration::from_secs(5)).await;

    let removed = rig.delete("/clusters/hosted0").await;
    let next = server(1).await;
    let report = rig.post("/checks", &request_with(&next, json!({"cluster": "other"}))).await.expect(200);
    let cleanup = &job.view().await["cleanup"];
    assert!(removed.status < 300, "{}; force: {forced}; due: {cleanup}; elsewhere: {}", removed.body, report["error"]);
}

#[tokio::test]
async fn parked_clean_up_can_be_ended_after_its_host_is_forgotten() {
    let (rig, server) = (Rig::new().await, server(0).await);
    server.hold_at(Stage::Write);
    let job = Job::enroll(&rig, &request(&server)).await;
    server.reached(Stage::Write).await;
    job.until("it is installing", |it| it["state"] == "installing").await;
    server.bmc().set_password("rotated");
    server.release();
    let host = host_of(&job.until("it is ready", has_ended).await, server);
    eventually("a login is rejected", async || host.server.bmc().rejected_logins() > 0).await;
    host.confirmed(&rig, "/remove", json!({"keep_node": true})).await.expect(202);
    eventually("the host is gone", async || rig.get(&host.path("")).await.status == 404).await;
    host.server.bmc().set_password(&host.server.bmc().spec().password);
    let (cancel, retry) = (job.act("cancel").await.status, job.act("retry").await.status);
    rig.move_clock(SignedDuration::from_hours(24 * 30)).await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let (removed, cleanup) = (rig.delete("/clusters/hosted0").await, job.view().await["cleanup"].take());
    assert!(removed.status < 300, "{}; cancel: {cancel}; retry: {retry}; due: {cleanup}", removed.body);
}

#[tokio::test]
async fn a_host_enrolled_without_a_bmc_gets_no_other_clusters_login() {
    let (rig, server) = (Rig::new().await, server(0).await);
    let _other = second_cluster(&rig).await;
    let host = host_of(&Job::enroll(&rig, &request(&server)).await.succeeds().await, server);
    Work::Removal.start(&rig, &host).await.succeeds().await;
    let token = rig.post("/tokens", &json!({"name": "team", "role": "operator", "clusters": ["other"]})).await;
    let token = text(&token.expect(201)["token"]);
    let asked = request_with(&host.server, json!({"bmc": null, "cluster": "other"}));
    let id =
        send(rig.bare(Method::POST, "/enrollments").bearer_auth(&token).json(&asked)).await.expect(201)["id"].take();
    let job = Job { rig: &rig, path: format!("/enrollments/{}", text(&id)) };
    let url = job.until("it waits", |it| it["step"] == "awaiting_host" || has_ended(it)).await["iso_url"].take();
    host.server.boot_iso(text(&url).parse().unwrap());
    let new = host_of(&job.succeeds().await, host.server);
    let view = send(rig.bare(Method::GET, &new.path("")).bearer_auth(&token)).await.expect(200);
    new.server.bmc().set_password("rotated");
    let removal = Work::Removal.start(&rig, &new).await.ended().await;
    assert!(view["bmc"].is_null(), "{}; its removal: {} {}", view["bmc"], removal["state"], removal["error"]);
}

#[tokio::test]
async fn a_bmc_that_contradicts_the_hosts_node_is_not_erased() {
    let (rig, real, stranger) = (Rig::new().await, server(0).await, server(1).await);
    let asked = json!({"bmc": null, "serial": null, "live_checks": false, "install_disk": "/dev/sda"});
    let job = Job::enroll(&rig, &request_with(&real, asked)).await;
    let url = job.until("it waits", |it| it["step"] == "awaiting_host" || has_ended(it)).await["iso_url"].take();
    real.boot_iso(text(&url).parse().unwrap());
    let host = host_of(&job.succeeds().await, real);
    rig.patch(&host.path(""), &json!({"bmc": request(&stranger)["bmc"]})).await.expect(200);
    let id = host.reinstall(&rig, json!({"install_disk": "/dev/sda"})).await;
    let ended = rig.until(&id, |it| has_ended(it) || !stranger.installs().is_empty()).await;
    assert_eq!(stranger.installs(), NONE, "{}", ended["state"]);
}

#[tokio::test]
async fn an_adopted_node_whose_bmc_hides_its_uuid_is_not_enrolled_under_another_name() {
    let (rig, server) = (Rig::new().await, start(running(0).with(Quirk::NoUuid), 0).await);
    rig.cluster().add_node("precious", &server.bmc().spec().uuid);
    rig.post("/hosts", &json!({"cluster": "hosted0", "hostname": "precious", "bmc": request(&server)["bmc"]}))
        .await
        .expect(201);
    let job =
        Job::enroll(&rig, &request_with(&server, json!({"live_checks": false, "install_disk": "/dev/sda"}))).await;
    job.until("it ends or erases", |it| has_ended(it) || !server.installs().is_empty()).await;
    assert_eq!((server.bmc().resets(), server.installs()), (vec![], vec![]));
}

test_for!(a_sibling_with_other_adapters_at_the_same_address_is_spared: reinstall => Reinstall, removal => Removal);
async fn a_sibling_with_other_adapters_at_the_same_address_is_spared(work: Work) {
    let sled = |bmc: BmcSpec| BmcSpec { serial: "ENCLOSURE7".into(), ..bmc }.with(Quirk::NoUuid);
    let (rig, server) = (Rig::new().await, start(sled(BmcSpec::new(Vendor::Standard, 0)), 0).await);
    let host =
        host_of(&Job::enroll(&rig, &request_with(&server, json!({"serial": null}))).await.succeeds().await, server);
    let password = host.server.bmc().spec().password.clone();
    let sibling = start(sled(BmcSpec { password, ..running(1) }), 1).await;
    assert_ne!(sibling.bmc().spec().macs, host.server.bmc().spec().macs);
    host.server.bmc().pass_address_to(sibling.bmc());
    work.start(&rig, &host).await.ended().await;
    assert_eq!(sibling.bmc().resets(), NONE);
}

#[tokio::test]
async fn a_token_of_the_target_cluster_cannot_take_down_a_node_of_another() {
    let rig = Rig::new().await;
    let (_other, host) = (second_cluster(&rig).await, Known::adopted(&rig, 0).await);
    rig.cluster().add_pod(&host.name, "database", true);
    let job =
        Job { rig: &rig, path: format!("/enrollments/{}", host.reinstall(&rig, json!({"cluster": "other"})).await) };
    let blocked = job.until("the drain is blocked", |it| is_blocked(it) || has_ended(it)).await;
    assert!(is_blocked(&blocked), "{blocked:#}");
    job.act("cancel").await.expect(200);
    job.ended().await;
    rig.cluster().add_pod(&host.name, "database", false);
    let token = rig.post("/tokens", &json!({"name": "team", "role": "operator", "clusters": ["other"]})).await;
    let (token, before) = (text(&token.expect(201)["token"]), evictions(&rig));
    send(rig.bare(Method::POST, &format!("{}/retry", job.path)).bearer_auth(&token)).await;
    job.ended().await;
    assert_eq!((evictions(&rig), host.server.installs()), (before, vec![]));
}

#[tokio::test]
async fn a_disk_changed_before_a_retry_is_heeded_while_the_installer_waits_for_its_ignition() {
    let (rig, disks) = (Rig::new().await, vec![SimDisk::new("/dev/sda", "SDA"), SimDisk::new("/dev/sdb", "SDB")]);
    let server =
        SimServer::start(BmcSpec::new(Vendor::Standard, 0), HostSpec { disks, ..HostSpec::new(0) }).await.unwrap();
    server.hold_at(Stage::Fetch);
    let id = rig.enroll(&request_with(&server, json!({"install_disk": "/dev/sda"}))).await;
    let host = text(&rig.reaches(&id, "installing").await["host"]);
    rig.run_out_the_clock(&id).await;
    rig.fails_with(&id, "ignition_not_fetched").await;
    assert_eq!(server.installs(), NONE);
    let change = rig.patch(&format!("/hosts/{host}"), &json!({"install_disk": "/dev/sdb"})).await;
    rig.act(&id, "retry").await;
    server.release();
    rig.until(&id, has_ended).await;
    assert!(change.status != 200 || server.installs() != ["SDA"], "the change was accepted, and SDA was written");
}
