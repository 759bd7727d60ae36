//! A command asks a person, and no script.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::server_with_two_drives;
use crate::rig::{Rig, TOKEN, run};

/// Runs the binary on a terminal, which util-linux's `script` provides. Returns its status and all that it showed.
async fn on_a_terminal(rig: &Rig, words: &str, typed: &str) -> (Option<i32>, String) {
    let mut script = tokio::process::Command::new("script");
    script.args(["-qec", &format!("\"$RACKJOIN\" {words}"), "/dev/null"]).env_clear().kill_on_drop(true);
    script.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", rig.world.path("home"));
    script.env("RACKJOIN", env!("CARGO_BIN_EXE_rackjoin"));
    script.env("RACKJOIN_SERVER", rig.url()).env("RACKJOIN_TOKEN", TOKEN);
    let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut keyboard = child.stdin.take().unwrap();
    keyboard.write_all(typed.as_bytes()).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stdout).into_owned())
}

async fn enrollments(rig: &Rig) -> Vec<Value> {
    rig.get("/enrollments").await.expect(200)["items"].as_array().unwrap().clone()
}

#[tokio::test]
async fn a_person_is_shown_the_machine_and_the_disk_and_is_asked() {
    let (rig, server) = (Rig::new().await, server_with_two_drives(0).await);
    let bmc = server.bmc().spec();
    let login =
        json!({"name": "rack", "username": bmc.username, "password": bmc.password, "networks": ["127.0.0.0/8"]});
    rig.post("/credentials", &login).await.expect(201);
    let enroll = format!("enroll w0 --bmc {} --credential rack", server.bmc().address());

    let (status, shown) = on_a_terminal(&rig, &enroll, "y\n").await;
    assert!(status == Some(1) && shown.contains("disk_ambiguous") && !shown.contains("[y/N]"), "{shown}");
    let enroll = format!("{enroll} --disk serial=SECOND0");
    let (status, shown) = on_a_terminal(&rig, &enroll, "\n").await;
    assert_eq!(status, Some(1), "{shown}");
    assert!(
        [&bmc.serial, "serial=SECOND0 (480 GB", "DHCP", "[y/N]"].iter().all(|part| shown.contains(part)),
        "{shown}"
    );
    assert_eq!(enrollments(&rig).await, Vec::<Value>::new());

    assert_eq!(on_a_terminal(&rig, &enroll, "y\n").await.0, Some(0));
    let started = enrollments(&rig).await.remove(0);
    assert!(started["request"]["identity"].is_string(), "{started:#}");
    rig.reaches(started["id"].as_str().unwrap(), "ready").await;
    assert_eq!(server.installs(), ["SECOND0"]);
}

#[tokio::test]
async fn nobody_is_asked_with_yes_or_in_a_script() {
    let rig = Rig::new().await;
    for words in ["enroll a --yes", "enroll b --json", "enroll c | cat"] {
        let (status, shown) = on_a_terminal(&rig, words, "n\n").await;
        assert!(status == Some(0) && !shown.contains("[y/N]"), "{shown}");
    }
    run(&mut rig.command(), "enroll d --dhcp --address 10.1.0.9 --ignore-check drive_count,registry", 0).await;
    let all = enrollments(&rig).await;
    let request = &all[0]["request"];
    assert_eq!((all.len(), &request["ignore_checks"]), (4, &json!(["drive_count", "registry"])));
    assert_eq!((&request["network"], &request["addresses"]), (&json!({"dhcp": true}), &json!(["10.1.0.9"])));
    assert!(run(&mut rig.command(), "enroll e --ignore-check nodes", 2).await.1.contains("drive_count"));
}

#[tokio::test]
async fn a_wrong_answer_about_a_machine_changes_nothing() {
    let rig = Rig::new().await;
    let (node, _) = rig.node(0).await;
    let (name, writes) = (node.spec().hostname.as_str(), node.bmc().writes().len());
    let (status, shown) = on_a_terminal(&rig, &format!("machine power {name} off"), "y\n").await;
    assert!(status == Some(2) && shown.contains(&format!("is not \"{name}\"; nothing was changed")), "{shown}");
    assert_eq!(node.bmc().writes().len(), writes);

    let (status, shown) = on_a_terminal(&rig, &format!("machine power {name} on"), &format!("{name}\n")).await;
    assert_eq!(status, Some(0), "{shown}");
}
