//! Every kind of config that we generate, before the real `ignition-validate`.

use std::process::Command;

use rackjoin::ignition::{Callback, Payload, host_setup, live, personalize};
use rackjoin::model::host_setup::HostSetup;
use rackjoin::model::request::EnrollmentRequest;
use rackjoin::model::secret::Secret;
use serde_json::{Value, json};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f Zoë's \"key\"";

pub fn request(mut fields: Value) -> EnrollmentRequest {
    fields["cluster"] = json!("c");
    fields["hostname"] = json!("worker-0.example.com");
    serde_json::from_value(fields).unwrap()
}

fn generate<T>(fields: Value, make: impl FnOnce(&HostSetup, &Callback) -> T) -> T {
    let cluster = json!({"name": "c", "hypershift": {"namespace": "clusters", "name": "c"}});
    let setup = host_setup(&request(fields), &serde_json::from_value(cluster).unwrap()).unwrap();
    let ca_pem = "-----BEGIN CERTIFICATE-----\nab+/c==\n-----END CERTIFICATE-----\n";
    make(&setup, &Callback { base_url: &"https://[2001:db8::1]:8443/h/s3cret/".parse().unwrap(), ca_pem, key: None })
}

pub fn live_config(fields: Value) -> Vec<u8> {
    generate(fields, live).unwrap().config
}

/// The validator's complaints. It exits with 0 after a mere warning, such as one about an unknown key.
fn complaints(config: &[u8]) -> String {
    let program = std::env::var_os("RACKJOIN_TEST_IGNITION_VALIDATE")
        .expect("RACKJOIN_TEST_IGNITION_VALIDATE names the ignition-validate program");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    let output = Command::new(program).arg(file.path()).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success() || !printed.is_empty());
    printed
}

fn requests() -> [Value; 4] {
    [
        json!({}),
        json!({"install_disk": "/dev/sda", "live_checks": false}),
        json!({"install_disk": "/dev/disk/by-path/pci-0000:00:17.0-ata-1", "kernel_args": ["console=ttyS0,115200"]}),
        json!({"install_disk": {"wwn": "0x5"}, "ssh_keys": [KEY, KEY], "network": {
            "addresses": ["192.0.2.11/24", "2001:db8::11/64"], "gateway": "192.0.2.1", "dns": "192.0.2.53", "vlan": 7,
            "bond": {"ports": ["eno1", "52:54:00:00:00:02"]}, "ntp_servers": "ntp", "node_ip_hint": "192.0.2.1"}}),
    ]
}

#[test]
fn live_configs_are_valid() {
    for fields in requests() {
        assert_eq!(complaints(&live_config(fields.clone())), "", "{fields}");
    }
}

#[test]
fn served_configs_are_valid_even_where_the_payload_has_the_same_paths_and_keys() {
    let kubeconfig = json!({"path": "/etc/kubernetes/kubeconfig", "mode": 420, "overwrite": true,
        "contents": {"source": "data:,users%3A%20%5B%7Bname%3A%20admin%7D%5D"}});
    for (fields, version) in requests().into_iter().zip(["3.0.0", "3.1.0", "3.3.0", "3.2.0"]) {
        let payload = json!({
            "ignition": {"version": version},
            "storage": {
                "files": [kubeconfig, {"path": "/etc/hostname", "mode": 420, "contents": {"source": "data:,old"}}],
                "links": [{"path": "/etc/chrony.conf", "target": "/etc/other.conf"}],
            },
            "systemd": {"units": [{"name": "rackjoin-first-boot.service", "mask": true}]},
            "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": [KEY]}]},
        });
        let payload = Payload::parse(payload.to_string().as_bytes()).unwrap();
        for token in [None, Some(Secret::new("token"))] {
            let config =
                generate(fields.clone(), |setup, callback| personalize(&payload, setup, callback, token.as_ref()));
            assert_eq!(complaints(&serde_json::to_vec(&config.unwrap()).unwrap()), "", "{fields}");
        }
    }
}

#[test]
fn the_validator_does_complain() {
    let twice = json!({"ignition": {"version": "3.2.0"}, "storage": {"files": [{"path": "/a"}, {"path": "/a"}]}});
    assert!(complaints(twice.to_string().as_bytes()).contains("duplicate"));
}
