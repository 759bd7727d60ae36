//! Failures say why, and cancel and retry never erase twice.

use rackjoin::sim::bmc::{Booted, Faults};
use rackjoin::sim::host::{HostFaults, Stage};
use serde_json::json;

use crate::rig::{Rig, eventually, faulty_server, request, request_with, server};

#[tokio::test]
async fn an_unhealthy_pool_fails_with_hypershifts_own_words_before_the_bmc_is_asked() {
    let rig = Rig::new().await;
    let words = r#"releases before 4.14 are not supported. Attempting to use: "4.11.0""#;
    rig.cluster().set_pool_condition("ValidReleaseImage", "False", words);
    let server = server(0).await;
    let id = rig.enroll(&request(&server)).await;
    assert!(rig.reaches(&id, "failed").await["error"]["message"].as_str().unwrap().contains(words));
    assert_eq!(server.bmc().requests(), 0);

    rig.cluster().set_pool_condition("ValidReleaseImage", "True", "");
    assert_eq!(rig.act(&id, "retry").await.expect(200)["id"], id);
    rig.reaches(&id, "ready").await;
}

#[tokio::test]
async fn a_truncated_iso_is_named_before_the_bmc_is_asked() {
    let rig = Rig::stopped(Default::default()).await;
    let file = std::fs::File::options().write(true).open(rig.world.image()).unwrap();
    file.set_len(100_000).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    let (rig, server) = (rig.started().await, server(0).await);
    let id = rig.enroll(&request(&server)).await;
    assert!(rig.reaches(&id, "failed").await["error"]["message"].as_str().unwrap().contains("simulated-live.iso"));
    assert_eq!(server.bmc().requests(), 0);
}

#[tokio::test]
async fn a_dead_bmc_is_waited_for_until_the_deadline_and_holds_up_no_other() {
    let rig = Rig::new().await;
    let dead = server(0).await;
    dead.bmc().set_faults(Faults { dead: true, ..Default::default() });
    let id = rig.enroll(&request(&dead)).await;
    rig.until(&id, |it| it["delayed_by"]["code"] == "bmc_unreachable").await;
    rig.node(1).await;
    rig.run_out_the_clock(&id).await;
    rig.fails_with(&id, "bmc_unreachable").await;
}

#[tokio::test]
async fn a_silent_host_is_told_apart_from_an_unread_iso_and_a_retry_starts_over() {
    let rig = Rig::new().await;
    let server = faulty_server(0, HostFaults { never_reads_iso: true, ..Default::default() }).await;
    let id = rig.enroll(&request_with(&server, json!({"serial": null}))).await;
    rig.until(&id, |it| it["step"] == "awaiting_host").await;
    rig.run_out_the_clock(&id).await;
    rig.fails_with(&id, "iso_not_fetched").await;
    assert_eq!((&rig.tidied(&id).await["iso_url"], server.bmc().inserted()), (&json!(null), None));

    server.set_faults(HostFaults { never_calls: true, ..Default::default() });
    rig.act(&id, "retry").await.expect(200);
    rig.until(&id, |it| it["step"] == "awaiting_host" && it["iso_bytes_read"] != 0).await;
    rig.run_out_the_clock(&id).await;
    assert!(rig.fails_with(&id, "host_never_called").await.contains("last sign of life"));

    server.set_faults(HostFaults::default());
    rig.act(&id, "retry").await.expect(200);
    assert_eq!(rig.reaches(&id, "ready").await["attempt"], 3);
    assert_eq!((server.installs().len(), rig.cluster().accounts()), (1, vec![]));
}

#[tokio::test]
async fn a_users_own_timeout_is_kept() {
    let rig = Rig::new().await;
    let request = json!({"cluster": "hosted0", "hostname": "by-hand", "timeouts": {"booting": 1}});
    assert_eq!(rig.reaches(&rig.enroll(&request).await, "failed").await["disk_state"], "untouched");
}

#[tokio::test]
async fn a_failed_install_brings_its_log_and_only_a_new_enrollment_erases_again() {
    let rig = Rig::new().await;
    let server =
        faulty_server(0, HostFaults { installer_error: Some("No space left on device".into()), ..Default::default() })
            .await;
    let id = rig.enroll(&request(&server)).await;
    assert!(rig.fails_with(&id, "install_failed").await.contains("No space left on device"));
    let log = rig.tidied(&id).await["log"].as_str().unwrap().to_owned();
    assert!(
        log.contains("coreos-installer install") && !regex::Regex::new("[0-9a-f]{32}").unwrap().is_match(&log),
        "{log}"
    );
    assert_eq!(rig.act(&id, "retry").await.expect(409)["code"], "cannot_retry");
    assert_eq!(server.installs().len(), 1);

    server.set_faults(HostFaults::default());
    rig.reaches(&rig.enroll(&request(&server)).await, "ready").await;
}

#[tokio::test]
async fn a_stalled_first_boot_is_named_a_retry_only_waits_and_a_late_host_turns_ready() {
    let rig = Rig::new().await;
    let server = faulty_server(0, HostFaults { stalls_at_first_boot: true, ..Default::default() }).await;
    let id = rig.enroll(&request(&server)).await;
    rig.until(&id, |it| it["log"].is_string() && it["iso_url"].is_null()).await;
    let writes = server.bmc().writes();
    for _ in 0..2 {
        rig.run_out_the_clock(&id).await;
        assert!(rig.fails_with(&id, "image_pull_stuck").await.contains("machine-config-daemon"));
        assert_eq!(rig.act(&id, "retry").await.expect(200)["state"], "joining");
    }
    rig.run_out_the_clock(&id).await;
    assert_eq!(rig.reaches(&id, "failed").await["disk_state"], "installed");
    assert_eq!(rig.cluster().accounts().len(), 1);

    server.set_faults(HostFaults::default());
    assert_eq!(rig.until(&id, |it| it["state"] == "ready").await["error"], json!(null));
    assert_eq!((server.installs().len(), server.bmc().writes(), rig.cluster().accounts()), (1, writes, vec![]));
}

#[tokio::test]
async fn cancel_during_the_install_powers_off_before_it_ejects() {
    let rig = Rig::new().await;
    let server = server(0).await;
    server.hold_at(Stage::Finish);
    let id = rig.enroll(&request(&server)).await;
    server.reached(Stage::Finish).await;
    rig.until(&id, |it| it["state"] == "installing").await;
    let before = server.bmc().writes().len();
    assert_eq!(rig.act(&id, "cancel").await.expect(200)["state"], "cancelled");
    assert_eq!(rig.tidied(&id).await["disk_state"], "writing");
    let writes = &server.bmc().writes()[before..];
    assert!(writes[0].contains("Reset") && writes[1].contains("Eject"), "{writes:?}");
    assert_eq!((server.bmc().boots().borrow().1.clone(), rig.cluster().accounts()), (Booted::Off, vec![]));
    rig.act(&id, "retry").await.expect(409);
}

#[tokio::test]
async fn clean_up_that_must_wait_is_shown_and_the_next_enrollment_takes_it_over() {
    let rig = Rig::new().await;
    let server = server(0).await;
    server.hold_at(Stage::CheckIn);
    let first = rig.enroll(&request(&server)).await;
    rig.until(&first, |it| it["step"] == "awaiting_host").await;
    server.bmc().set_faults(Faults { dead: true, ..Default::default() });
    rig.act(&first, "cancel").await.expect(200);
    let waiting = rig.until(&first, |it| it["cleanup_error"]["code"] == "bmc_unreachable").await;
    assert!(waiting["cleanup"].to_string().contains("eject"));

    let second = rig.enroll(&request_with(&server, json!({"hostname": "renamed"}))).await;
    server.bmc().set_faults(Faults::default());
    rig.until(&second, |it| it["step"] == "awaiting_host").await;
    server.release();
    rig.reaches(&second, "ready").await;
    rig.tidied(&first).await;
    rig.act(&first, "retry").await.expect(409);
    rig.act(&first, "cancel").await.expect(200);
    rig.tidied(&first).await;
    eventually("the accounts are gone", async || rig.cluster().accounts().is_empty()).await;
    assert_eq!((server.installs().len(), server.stage(), server.bmc().inserted()), (1, Stage::Joined, None));
}

#[tokio::test]
async fn a_csr_that_someone_denied_is_quoted() {
    let rig = Rig::new().await;
    let server = server(0).await;
    rig.cluster().forbid("update certificatesigningrequests/approval");
    let id = rig.enroll(&request(&server)).await;
    rig.until(&id, |it| it["last_sign"]["what"] == "the kubelet asked to join").await;
    let denial = json!({"status": {"conditions": [{"type": "Denied", "status": "True", "message": "not today"}]}});
    let name = rig.cluster().csrs()[0]["metadata"]["name"].as_str().unwrap().to_owned();
    rig.cluster().patch("certificatesigningrequests", &name, &denial);
    let mirror = rig.service().cluster(&"hosted0".parse().unwrap()).await.unwrap().api.mirror();
    eventually("the denial is seen", async || {
        mirror.csrs().iter().any(|csr| csr.name == name && csr.refusal.is_some())
    })
    .await;
    rig.run_out_the_clock(&id).await;
    assert!(rig.fails_with(&id, "csr_refused").await.contains("not today"));
}

#[tokio::test]
async fn a_retry_is_not_offered_while_another_enrollment_has_the_name() {
    let rig = Rig::new().await;
    let asked = json!({"cluster": "hosted0", "hostname": "by-hand"});
    let first = rig.enroll(&asked).await;
    assert_eq!(rig.act(&first, "cancel").await.expect(200)["can_retry"], true);
    let second = rig.enroll(&asked).await;
    assert_eq!(rig.enrollment(&first).await["can_retry"], false);
    assert_eq!(rig.act(&first, "retry").await.expect(409)["code"], "cannot_retry");
    rig.act(&second, "cancel").await.expect(200);
    assert_eq!(rig.enrollment(&first).await["can_retry"], true);
}
