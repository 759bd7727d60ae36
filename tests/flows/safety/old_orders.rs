//! What an earlier enrollment was allowed to do lapses once the machine has moved on, whatever the clock says.

use super::{Job, Work, assert_failed_with, boots, has_ended, host_of, until_bmc_is_left_alone};
use jiff::SignedDuration;
use rackjoin::sim::bmc::Booted;
use rackjoin::sim::host::{HostFaults, Stage};
use serde_json::json;

use crate::rig::{Rig, faulty_server, request, request_with, server};

const HOUR: SignedDuration = SignedDuration::from_hours(1);

#[tokio::test]
async fn cancelling_an_old_enrollment_leaves_a_later_install_running() {
    let (rig, server) = (Rig::new().await, server(0).await);
    let old = Job::enroll(&rig, &request_with(&server, json!({"install_disk": {"serial": "TYPO"}}))).await;
    let host = host_of(&old.fails_with("disk_not_found").await, server);
    Work::Removal.start(&rig, &host).await.succeeds().await;
    let server = &host.server;
    server.hold_at(Stage::Write);
    let later = Job::enroll(&rig, &request(server)).await;
    server.reached(Stage::Write).await;
    later.until("it is installing", |it| it["state"] == "installing").await;
    let (resets, iso) = (server.bmc().resets(), server.bmc().inserted());

    old.try_to("cancel").await;
    until_bmc_is_left_alone(&rig, server).await;
    assert_eq!(server.bmc().resets(), resets, "the later install lost its power");
    assert_eq!(server.bmc().inserted(), iso, "the later install lost its ISO");
    server.release();
    later.succeeds().await;
    assert_eq!(server.installs().len(), 1);
}

#[tokio::test]
async fn a_retry_spares_a_machine_that_someone_started_after_we_left_it_off() {
    let (rig, server) = (Rig::new().await, server(0).await);
    let asked = request_with(&server, json!({"serial": null, "install_disk": {"serial": "TYPO"}}));
    let job = Job::enroll(&rig, &asked).await;
    job.fails_with("disk_not_found").await;
    server.bmc().refuse_writes("InsertMedia", 403);
    job.act("retry").await.expect(200);
    assert_eq!(job.ended().await["state"], "failed");
    assert_eq!(boots(&server), (1, Booted::Off));

    server.bmc().recover();
    server.bmc().press_power_button();
    let writes = server.bmc().writes();
    let retried = job.try_to("retry").await;
    assert_eq!(boots(&server), (2, Booted::Disk), "someone else's system was stopped");
    assert_eq!(server.bmc().writes(), writes);
    retried.inspect(|ended| assert_failed_with(ended, &["host_powered_on"]));
}

#[tokio::test]
async fn an_enrollment_asked_for_under_a_fast_clock_never_erases_a_later_install() {
    let (rig, server) = (Rig::new().await, server(0).await);
    rig.move_clock(HOUR).await;
    server.bmc().set_password("not the one in the request");
    let old = Job::enroll(&rig, &request(&server)).await;
    old.fails_with("bmc_login_rejected").await;
    server.bmc().set_password(&server.bmc().spec().password);
    rig.move_clock(-HOUR).await;
    let host = host_of(&Job::enroll(&rig, &request(&server)).await.succeeds().await, server);
    Work::Removal.start(&rig, &host).await.succeeds().await;

    let writes = host.server.bmc().writes();
    let retried = old.try_to("retry").await;
    assert_eq!(host.server.installs().len(), 1, "the disk was erased again");
    assert_eq!(host.server.bmc().writes(), writes);
    retried.inspect(|ended| assert_failed_with(ended, &["host_changed"]));
}

#[tokio::test]
async fn a_permit_granted_under_a_fast_clock_does_not_block_a_later_enrollment() {
    let rig = Rig::new().await;
    let server = faulty_server(0, HostFaults { installer_error: Some("bad".into()), ..Default::default() }).await;
    rig.move_clock(HOUR).await;
    let old = rig.enroll(&request(&server)).await;
    rig.fails_with(&old, "install_failed").await;
    rig.tidied(&old).await;
    rig.move_clock(-HOUR).await;

    server.set_faults(HostFaults::default());
    Job::enroll(&rig, &request(&server)).await.succeeds().await;
    assert_eq!(server.installs().len(), 2);
}

#[tokio::test]
async fn a_retried_reinstall_spares_a_machine_that_someone_started_after_we_left_it_off() {
    let rig = Rig::new().await;
    let host = Work::Reinstall.target(&rig).await;
    let job = Job { rig: &rig, path: format!("/enrollments/{}", host.lose_node(&rig).await) };
    rig.move_clock(SignedDuration::from_hours(24 * 30)).await;
    host.server.bmc().press_power_button();
    let resets = host.server.bmc().resets();
    job.act("retry").await.expect(200);
    job.until("it ends or resets", |it| has_ended(it) || host.server.bmc().resets() != resets).await;
    assert_eq!(host.server.bmc().resets(), resets);
}

test_for!(the_serial_of_a_first_enrollment_is_no_consent_once_its_node_is_deleted: reinstall => Reinstall, removal => Removal);
async fn the_serial_of_a_first_enrollment_is_no_consent_once_its_node_is_deleted(work: Work) {
    let (rig, server) = (Rig::new().await, server(0).await);
    let host = host_of(&Job::enroll(&rig, &request(&server)).await.succeeds().await, server);
    let bmc = host.server.bmc();
    host.lose_node(&rig).await;
    // So that the old system makes no new Node, as another system would not.
    host.server.hold_at(Stage::Firmware);
    bmc.press_power_button();
    let resets = bmc.resets();
    work.start(&rig, &host).await.fails_with("host_powered_on").await;
    assert_eq!(bmc.resets(), resets);
}
