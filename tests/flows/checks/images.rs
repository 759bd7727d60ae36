//! Which image a pool gets.

use std::time::{Duration, SystemTime};

use rackjoin::crypto::sha256_hex;
use rackjoin::sim::iso::{self, IsoSpec};
use serde_json::{Value, json};

use super::{passed, warnings};
use crate::rig::{Rig, eventually};

fn supply(rig: &Rig, name: &str, version: &str) {
    let path = rig.world.path(name);
    iso::build(&path, &IsoSpec { version: version.into(), ..IsoSpec::default() }).unwrap();
    std::fs::File::open(&path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    std::fs::rename(path, rig.world.iso_dir().join(name)).unwrap();
}

/// The cluster lists an image that this service answers with 404.
fn list(rig: &Rig, file: &str) {
    let disk = json!({"location": format!("{}/api/v1/{file}", rig.url()), "sha256": sha256_hex(file)});
    let stream = json!({"architectures": {"x86_64": {"artifacts": {"metal": {"formats": {"iso": {"disk": disk}}}}}}});
    rig.cluster().set_boot_images([("stream".to_owned(), stream.to_string())].into());
}

fn request(image: Option<&str>) -> Value {
    json!({"cluster": "hosted0", "hostname": "w0", "image": image})
}

/// The image's name, and the warnings.
async fn choice(rig: &Rig, image: Option<&str>) -> (String, String) {
    let report = passed(rig, &request(image)).await;
    (report["forecast"]["image"].as_str().unwrap().to_owned(), warnings(&report))
}

#[tokio::test]
async fn the_supplied_image_that_fits_the_pool_is_chosen_and_a_named_one_is_warned_of() {
    let rig = Rig::new().await;
    rig.cluster().patch_pool("workers", &json!({"status": {"version": "4.18.9"}}));
    supply(&rig, "ten.iso", "10.2.20260101-0");
    supply(&rig, "own.iso", "418.94.202501221327-0");
    assert_eq!(choice(&rig, None).await, ("own.iso".into(), String::new()));
    let (name, warning) = choice(&rig, Some("ten.iso")).await;
    assert!(name == "ten.iso" && warning.contains("RHEL 10") && warning.contains("4.18 on RHEL 9"), "{warning}");
}

#[tokio::test]
async fn the_image_that_a_newer_control_plane_lists_is_warned_of() {
    let rig = Rig::stopped(Default::default()).await;
    std::fs::remove_file(rig.world.image()).unwrap();
    let rig = rig.started().await;
    list(&rig, "rhcos-9.6.20260101-0-live-iso.x86_64.iso");
    assert_eq!(choice(&rig, None).await.1, "");
    rig.cluster().patch_pool("workers", &json!({"status": {"version": "4.19.2"}}));
    let is_warned = async || choice(&rig, None).await.1.contains("is for OpenShift 4.21 on RHEL 9, but the pool");
    eventually("it warns", is_warned).await;
}

#[tokio::test]
async fn an_image_of_another_os_stream_is_used_only_if_the_right_one_cannot_be_had() {
    let rig = Rig::new().await;
    rig.cluster().edit_secrets("token-", "os-stream", |_| "rhel-10".into());
    let listed = "rhcos-10.2.20260101-0-live-iso.x86_64.iso";
    list(&rig, listed);
    assert_eq!(choice(&rig, None).await, (listed.into(), String::new()));

    rig.fails_with(&rig.enroll(&request(None)).await, "image_download_failed").await;
    let (name, warning) = choice(&rig, None).await;
    assert!(name == "simulated-live.iso" && warning.contains("RHEL 10"), "{name}: {warning}");
}
