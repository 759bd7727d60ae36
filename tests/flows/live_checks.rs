//! What the live system finds before its permit, and what the installed one is given because of it.

use rackjoin::sim::bmc::{BmcSpec, Vendor};
use rackjoin::sim::host::{HostFaults, HostSpec, SimDisk, SimServer, Stage};
use serde_json::json;

use crate::rig::{Rig, faulty_server, request, request_with, server};

fn cut_off_from(part: &str) -> HostFaults {
    HostFaults { cannot_reach: vec![part.to_owned()], ..HostFaults::default() }
}

#[tokio::test]
async fn a_certain_failure_is_named_before_any_write_unless_its_check_is_ignored() {
    let rig = Rig::new().await;
    let taken = HostFaults { address_is_taken: true, ..HostFaults::default() };
    for (index, faults, check, code, cause) in [
        (1, cut_off_from("/readyz"), "api_server", "api_server_unreachable", "the API server at https://127.0.0.1:"),
        (3, cut_off_from("registry.example.com"), "registry", "registry_unreachable", "registry.example.com"),
        (5, taken, "duplicate_address", "duplicate_address", "answers for the host's address 10.1.0."),
    ] {
        let refused = faulty_server(index, faults.clone()).await;
        let id = rig.enroll(&request(&refused)).await;
        assert!(rig.fails_with(&id, code).await.contains(cause), "{check}");
        assert_eq!(rig.tidied(&id).await["disk_state"], "untouched");
        assert!(refused.installs().is_empty() && refused.cleared().is_empty());

        let insisted = faulty_server(index + 1, faults).await;
        let id = rig.enroll(&request_with(&insisted, json!({"ignore_checks": [check]}))).await;
        assert!(rig.reaches(&id, "ready").await["warnings"].to_string().contains(cause), "{check}");
    }
}

#[tokio::test]
async fn a_small_machine_is_warned_of_and_one_that_cannot_probe_is_not_refused() {
    let rig = Rig::new().await;
    let spec = HostSpec { cores: 1, memory_bytes: 4 << 30, ..HostSpec::new(1) };
    let small = SimServer::start(BmcSpec::new(Vendor::Standard, 1), spec).await.unwrap();
    let warnings = rig.reaches(&rig.enroll(&request(&small)).await, "ready").await["warnings"].to_string();
    assert!(warnings.contains("1 core") && warnings.contains("4.0 GiB"), "{warnings}");

    let silent = faulty_server(2, HostFaults { never_probes: true, ..cut_off_from("/") }).await;
    assert_eq!(rig.reaches(&rig.enroll(&request(&silent)).await, "ready").await["warnings"], json!([]));
}

#[tokio::test]
async fn behind_a_proxy_only_the_proxy_is_tried_and_its_login_is_not_told() {
    let rig = Rig::new().await;
    let source = "data:,HTTPS_PROXY%3Dhttp%3A%2F%2Fme%3As3cret%40proxy.example.com%3A3128";
    rig.cluster().add_to_payloads("files", json!({"path": "/etc/mco/proxy.env", "contents": {"source": source}}));
    let served = faulty_server(1, cut_off_from("registry.example.com")).await;
    rig.reaches(&rig.enroll(&request(&served)).await, "ready").await;

    let cut_off = faulty_server(2, cut_off_from("proxy.example.com")).await;
    let message = rig.fails_with(&rig.enroll(&request(&cut_off)).await, "registry_unreachable").await;
    assert!(message.contains("the proxy at http://proxy.example.com:3128/ "), "{message}");
}

#[tokio::test]
async fn the_installed_system_gets_a_cleared_disk_a_hint_and_the_arguments_for_tang() {
    let rig = Rig::new().await;
    rig.cluster().add_to_payloads("luks", json!({"name": "root", "clevis": {"tang": [{"url": "http://tang"}]}}));
    rig.cluster().add_to_payloads("filesystems", json!({"path": "/var", "device": "/dev/sdb1", "format": "ext4"}));
    let used = |name, serial| SimDisk { filesystem: Some("var".to_owned()), ..SimDisk::new(name, serial) };
    let spec = HostSpec { disks: vec![used("/dev/sda", "A"), used("/dev/sdb", "B")], ..HostSpec::new(1) };
    let server = SimServer::start(BmcSpec::new(Vendor::Standard, 1), spec).await.unwrap();
    server.hold_at(Stage::Fetch);
    let network = json!({"interface": "eno1", "addresses": "192.0.2.7/24", "gateway": "192.0.2.1"});
    let id = rig.enroll(&request_with(&server, json!({"network": network}))).await;
    rig.reaches(&id, "installing").await;
    assert!(server.cleared().is_empty());

    server.release();
    let warnings = rig.reaches(&id, "ready").await["warnings"].to_string();
    assert!(warnings.contains("reuse /var from /dev/sdb1"), "{warnings}");
    assert_eq!(server.cleared(), ["/dev/sda1", "/dev/sda"]);
    assert!(server.wipes().is_empty());
    assert_eq!(server.installed_node_ip_file().unwrap(), "NODEIP_HINT=192.0.2.0\n");
    assert_eq!(server.ordered_kernel_args(), ["ip=192.0.2.7::192.0.2.1:255.255.255.0::eno1:none"]);
}

#[tokio::test]
async fn without_live_checks_what_only_a_check_in_could_mend_is_a_warning() {
    let rig = Rig::new().await;
    rig.cluster().add_to_payloads("luks", json!({"name": "root", "clevis": {"tang": [{"url": "http://tang"}]}}));
    rig.cluster().add_to_payloads("filesystems", json!({"path": "/var", "device": "/dev/sda5", "format": "xfs"}));
    let server = server(1).await;
    let mut request = request_with(&server, json!({"live_checks": false, "network": {"interface": "eno1", "vlan": 7}}));
    request["install_disk"] = json!("/dev/sda");
    let warnings = rig.reaches(&rig.enroll(&request).await, "ready").await["warnings"].to_string();
    assert!(warnings.contains("vlan=eno1.7:eno1") && warnings.contains("/var on /dev/sda5"), "{warnings}");
}
