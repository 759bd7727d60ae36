use serde_json::{Value, json};

use super::*;
use crate::model::cluster::ClusterSpec;
use crate::model::host_setup::HostSetup;
use crate::model::request::EnrollmentRequest;
use crate::model::secret::Secret;
use crate::model::text::FieldError;

mod needs;
mod networks;

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f ops";
const KUBECONFIG: &str = "apiVersion: v1
kind: Config
clusters:
- name: default
  cluster: {server: 'https://api.example.com:6443', certificate-authority-data: Q0EK}
contexts:
- name: default
  context: {cluster: default, user: admin}
current-context: default
users:
- name: admin
  user: {client-certificate-data: SHAREDCERT, client-key-data: SHAREDKEY}
- name: spare
  user: {client-key-data: SHAREDKEY}
";

fn request(mut fields: Value) -> EnrollmentRequest {
    fields["cluster"] = json!("c");
    fields["hostname"] = json!("worker-0");
    serde_json::from_value(fields).unwrap()
}

fn cluster(mut fields: Value) -> ClusterSpec {
    fields["name"] = json!("c");
    fields["hypershift"] = json!({"namespace": "clusters", "name": "c"});
    serde_json::from_value(fields).unwrap()
}

fn setup(fields: Value) -> Result<HostSetup, FieldError> {
    host_setup(&request(fields), &cluster(json!({})))
}

fn with_callback<T>(run: impl FnOnce(&Callback) -> T) -> T {
    run(&Callback { base_url: &"https://[2001:db8::1]:8443/h/s3cret/".parse().unwrap(), ca_pem: "OUR CA", key: None })
}

fn live_of(fields: Value) -> (Live, Value) {
    let live = with_callback(|callback| live(&setup(fields).unwrap(), callback)).unwrap();
    let config = serde_json::from_slice(&live.config).unwrap();
    (live, config)
}

fn personalized(payload: &Value, fields: Value, token: Option<&str>) -> Value {
    let (setup, token) = (setup(fields).unwrap(), token.map(Secret::new));
    let payload = Payload::parse(payload.to_string().as_bytes()).unwrap();
    json!(with_callback(|callback| personalize(&payload, &setup, callback, token.as_ref())).unwrap())
}

fn payload(kubeconfig: Value) -> Value {
    json!({"ignition": {"version": "3.2.0"}, "storage": {"files": [{"path": kubeconfig::PATH, "contents": kubeconfig}]}})
}

fn text_of(config: &Value, path: &str) -> Option<String> {
    let mut entries = config["storage"]["files"].as_array().unwrap().iter().filter(|file| file["path"] == path);
    let text = decode_contents(&entries.next()?["contents"]);
    assert!(entries.next().is_none(), "{path} is listed twice");
    text
}

const INSTALLER_CONFIG: &str = "/etc/coreos/installer.d/0010-rackjoin.yaml";

#[test]
fn without_live_checks_the_kernel_line_says_everything() {
    let fields = json!({"live_checks": false, "install_disk": "/dev/sda", "live_kernel_args": ["console=ttyS0"]});
    let (live, config) = live_of(fields);
    assert_eq!(
        live.kernel_args.iter().map(|argument| argument.as_str()).collect::<Vec<_>>(),
        [
            "rackjoin.url=https://[2001:db8::1]:8443/h/s3cret/",
            "coreos.inst.install_dev=/dev/sda",
            "coreos.inst.ignition_url=https://[2001:db8::1]:8443/h/s3cret/ignition",
            "console=ttyS0"
        ]
    );
    assert!(!live.needs_installer_config);
    assert_eq!(text_of(&config, INSTALLER_CONFIG), None);
    assert_eq!(text_of(&config, "/etc/rackjoin/ca.pem").unwrap(), "OUR CA");
}

#[test]
fn hints_leave_the_installer_without_a_disk_until_the_check_in() {
    let (live, config) = live_of(json!({"install_disk": {"serial": "S1"}}));
    assert!(live.needs_installer_config && live.kernel_args.len() == 1);
    assert_eq!(text_of(&config, INSTALLER_CONFIG).unwrap(), r#"{"append-karg":[]}"#);
    assert!(config["systemd"].to_string().contains("Requires=rackjoin-check-in.service"));
}

#[test]
fn without_live_checks_kernel_args_and_the_network_still_reach_the_installed_system() {
    let (live, config) = live_of(json!({"live_checks": false, "install_disk": "/dev/sda", "kernel_args": ["nosmt"],
        "network": {"interface": "eno1", "addresses": "192.0.2.11/24"}}));
    assert!(live.needs_installer_config && live.keyfiles.len() == 1);
    assert_eq!(text_of(&config, INSTALLER_CONFIG).unwrap(), r#"{"append-karg":["nosmt"],"copy-network":true}"#);
    assert!(!config["systemd"].to_string().contains("check-in"));
    assert_eq!(text_of(&config, "/usr/local/bin/rackjoin-check-in"), None);
}

#[test]
fn ssh_keys_are_tidied_and_start_sshd_in_the_live_system() {
    let (_, config) = live_of(json!({"ssh_keys": [format!("\u{feff}{KEY}\r\n"), KEY]}));
    assert_eq!(config["passwd"]["users"], json!([{"name": "core", "sshAuthorizedKeys": [KEY]}]));
    assert!(config["systemd"].to_string().contains("Wants=sshd.service"));
    assert!(!live_of(json!({})).1["systemd"].to_string().contains("Wants=sshd.service"));
}

#[test]
fn bad_requests_are_refused_by_field() {
    for (fields, field, cause) in [
        (json!({"live_checks": false}), "install_disk", "path alone"),
        (json!({"live_checks": false, "install_disk": {"path": "/dev/sda", "serial": "S"}}), "install_disk", "path"),
        (json!({"live_checks": false, "install_disk": "/dev/sda", "wipe_disks": ["/dev/sdb"]}), "wipe_disks", "wiped"),
        (json!({"live_checks": false, "install_disk": "/dev/sda", "serial": "S"}), "serial", "only a BMC"),
        (json!({"wipe_disks": [{}]}), "wipe_disks[0]", "at least one hint"),
        (json!({"install_disk": "/dev/sda", "wipe_disks": ["/dev/sda"]}), "wipe_disks[0]", "install disk"),
        (json!({"live_kernel_args": ["ip=dhcp"], "network": {"interface": "eno1"}}), "live_kernel_args", "ignored"),
        (json!({"ssh_keys": ["-----BEGIN OPENSSH PRIVATE KEY-----\nb3Bl"]}), "ssh_keys[0]", "private key"),
        (json!({"ssh_keys": [&KEY[..60]]}), "ssh_keys[0]", "whole"),
        (json!({"ssh_keys": [format!("{KEY}\n{KEY}")]}), "ssh_keys[0]", "one line"),
        (json!({"ssh_keys": vec![KEY; 65]}), "ssh_keys", "limit is 64"),
        (json!({"addresses": ["224.0.0.1"]}), "addresses[0]", "cannot be"),
    ] {
        let problem = setup(fields.clone()).unwrap_err();
        assert!(problem.field == field && problem.message.contains(cause), "{fields}: {problem}");
    }
}

#[test]
fn the_token_replaces_the_shared_certificate_in_every_encoding() {
    use std::io::Write;

    use base64::Engine;
    let base64 = |bytes: &[u8]| base64::engine::general_purpose::STANDARD.encode(bytes);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(KUBECONFIG.as_bytes()).unwrap();
    let token = "eyJ.a-b_c".repeat(100);
    for contents in [
        config::contents(KUBECONFIG),
        json!({"source": format!("data:text/plain;charset=utf-8;base64,{}", base64(KUBECONFIG.as_bytes())), "compression": ""}),
        json!({"source": format!("data:;base64,{}", base64(&gzip.finish().unwrap())), "compression": "gzip",
            "verification": {"hash": "sha512-00"}}),
    ] {
        let mut payload = payload(contents.clone());
        payload["storage"]["files"].as_array_mut().unwrap().push(json!({"path": "/etc/copy", "contents": contents}));
        let config = personalized(&payload, json!({}), Some(&token));

        let text = text_of(&config, kubeconfig::PATH).unwrap();
        let mut expected: Value = serde_saphyr::from_str(KUBECONFIG).unwrap();
        expected["users"] =
            json!([{"name": "admin", "user": {"token": token}}, {"name": "spare", "user": {"token": token}}]);
        assert_eq!(serde_saphyr::from_str::<Value>(&text).unwrap(), expected);
        assert_eq!(text_of(&config, "/etc/copy").unwrap(), text);
        assert!(!config.to_string().contains("SHARED") && !config.to_string().contains("sha512"));
    }
}

#[test]
fn without_a_token_the_kubeconfig_is_untouched() {
    let payload = payload(config::contents(KUBECONFIG));
    assert_eq!(personalized(&payload, json!({}), None)["storage"]["files"][0], payload["storage"]["files"][0]);
}

#[test]
fn our_files_replace_the_payloads_and_all_else_passes_through() {
    let theirs = json!({"path": "/etc/theirs", "contents": {"source": "https://example.com/x"}, "later": [1]});
    let payload = json!({
        "ignition": {"version": "3.9.0", "proxy": {"httpProxy": "http://proxy"}},
        "future": {"key": 1.5},
        "storage": {
            "luks": [{"name": "root"}],
            "files": [theirs, {"path": "/etc/hostname", "contents": {"source": "data:,old"}},
                {"path": kubeconfig::PATH, "contents": config::contents(KUBECONFIG), "user": {"name": "root"}}],
            "links": [{"path": "/etc/chrony.conf", "target": "x"}, {"path": "/etc/link", "target": "y"}],
        },
        "systemd": {"units": [{"name": "kubelet.service", "enabled": true}]},
        "passwd": {"groups": [{"name": "g"}], "users": [{"name": "core", "shell": "/bin/sh", "sshAuthorizedKeys": ["theirs", KEY]}]},
    });
    let second_key = KEY.replace("ops", "second");
    let fields = json!({"ssh_keys": [KEY, second_key], "network": {"interface": "eno1", "addresses": "192.0.2.11/24",
        "ntp_servers": ["ntp.example.com"], "node_ip_hint": "192.0.2.1"}});
    let config = personalized(&payload, fields, Some("t"));

    for pointer in ["/ignition", "/future", "/storage/luks", "/storage/files/0", "/systemd/units/0", "/passwd/groups"] {
        assert_eq!(config.pointer(pointer), payload.pointer(pointer), "{pointer}");
    }
    assert_eq!(config["storage"]["files"][1]["user"], json!({"name": "root"}));
    assert_eq!(config["storage"]["links"], json!([{"path": "/etc/link", "target": "y"}]));
    assert_eq!(
        config["passwd"]["users"],
        json!([{"name": "core", "shell": "/bin/sh", "sshAuthorizedKeys": ["theirs", KEY, second_key]}])
    );
    assert_eq!(config["systemd"]["units"][1]["enabled"], true);
    assert_eq!(text_of(&config, "/etc/hostname").unwrap(), "worker-0\n");
    assert_eq!(text_of(&config, "/etc/default/nodeip-configuration").unwrap(), "NODEIP_HINT=192.0.2.1\n");
    assert!(text_of(&config, "/etc/chrony.conf").unwrap().starts_with("server ntp.example.com iburst\n"));
    assert!(
        text_of(&config, "/etc/NetworkManager/system-connections/eno1.nmconnection").unwrap().contains("192.0.2.11/24")
    );
}

#[test]
fn an_unusable_payload_is_refused_without_quoting_it() {
    let version = json!({"version": "3.2.0"});
    for (payload, cause) in [
        ("<html>SHARED".to_owned(), "not a JSON object"),
        ("[".repeat(100_000), "not a JSON object"),
        ("{}".to_owned(), "version is missing"),
        (json!({"ignition": {"version": "2.2.0"}}).to_string(), "2.2.0"),
        (json!({"ignition": {"version": "3.2.0", "config": {"replace": {"source": "SHARED"}}}}).to_string(), "points"),
        (json!({"ignition": version, "storage": {"files": "SHARED"}}).to_string(), "files has the wrong shape"),
        (json!({"ignition": version, "storage": null}).to_string(), "is missing"),
        (payload(json!({"source": "https://example.com/SHARED"})).to_string(), "not inline"),
        (payload(config::contents("SHARED: [")).to_string(), "not YAML"),
        (payload(config::contents("SHARED")).to_string(), "no user"),
    ] {
        let error = Payload::parse(payload.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("SHARED"), "{cause}: {error}");
    }
}
