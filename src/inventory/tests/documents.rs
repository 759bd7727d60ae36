use super::*;

#[test]
fn requests_may_be_a_list_a_wrapped_list_or_documents() {
    let items = shown(JSON);
    let documents = format!("---\n{}\n---\n---\n{}\n...\n", items[0], items[1]);
    let wrapped = [json!({"items": items}).to_string(), json!({"hosts": items}).to_string()];
    for variant in wrapped.into_iter().chain([documents, JSON.replace("  ", "\t"), format!("# name, bmc\n{YAML}")]) {
        assert_eq!(shown(&variant), items, "{variant}");
    }
}

#[test]
fn values_that_look_like_numbers_keep_their_spelling() {
    for text in ["0123", "1e5", "1.10", "0x1F", "1_000", "no", "true", "12:30", "123456789012345678901234567890"] {
        let file =
            format!("- hostname: a\n  serial: {text}\n  bmc:\n    address: b\n    username: u\n    password: {text}");
        let entry = parsed(file).entries.remove(0);
        assert_eq!((entry.request.serial.as_deref(), password(&entry)), (Some(text), text));
    }
    let file = r#"{"hostname": "a", "bmc": {"address": "b", "username": "u", "password": "\ud83d\ude00\/"}}"#;
    assert_eq!(password(&parsed(file).entries[0]), "😀/");
}

#[test]
fn anchors_and_merge_keys_work() {
    let file =
        "- &first {hostname: a, node_pool: gpu, force_power_off: yes, labels: {rack: 1}}\n- {<<: *first, hostname: b}";
    assert_eq!(
        shown(file)[1],
        json!({"hostname": "b", "node_pool": "gpu", "force_power_off": true, "labels": {"rack": "1"}})
    );
}

#[test]
fn every_error_comes_at_once_with_its_item_and_field() {
    let file = "- {hostname: a_, network: {vlan: many}, instal_disk: /dev/sda}\n- just text\n- {hostname: b, bmc: {}}\n\
                - hostname: b\n  install_disk:\n    model: PM893\n    serial:\n";
    assert_errors(
        file,
        &[
            ("item 1, hostname", "'_'"),
            ("item 1, network.vlan", "whole number"),
            ("item 1, instal_disk", "unknown field"),
            ("item 2:", "expected a request"),
            ("item 3, bmc", "address"),
            ("item 4, install_disk", "serial is empty"),
            ("item 4, hostname", "item 3 also has b"),
        ],
    );
    assert_errors("- hostname: a\n  hostname: b\n", &[("line", "\"hostname\" twice")]);
    assert_errors("[{\"hostname\": \"a\"}\n", &[("line", "not valid YAML or JSON")]);
}

#[test]
fn errors_never_quote_a_password() {
    for bmc in [
        "root:hunter2",
        "[b, root, hunter2]",
        "{address: 'https://root:hunter2@b'}",
        "{address: b, password:hunter2}",
        "{address: b, username: u, password: [hunter2]}",
        "{address: b, username: u, password: {hunter2}}",
        "{address: b, username: u, password: !hunter2 }",
        "{address: b, username: u, password: *hunter2 }",
        "{address: b, username: u, password: &hunter2 }",
        "{address: b, username: u, password: @hunter2 }",
        "{address: b, username: u, password: abc,hunter2 }",
        "{address: b, username: u, password: \"hunter2\\q\"}",
        "{address: b, username: u, password: 'hunter2}",
    ] {
        let file = format!("- cluster: c\n  hostname: a\n  bmc: {bmc}");
        let problems = parse(file.as_bytes(), &Defaults::default()).unwrap_err().to_string();
        assert!(!problems.contains("hunter"), "{problems}");
    }
}

#[test]
fn bombs_and_deep_nesting_are_refused() {
    let mut bomb = format!("a0: &a0 [{}]\n", "x,".repeat(10));
    for level in 1..20 {
        bomb += &format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(10));
    }
    assert_errors(bomb, &[("line 7", "aliases spelled out")]);
    assert_errors(format!("- &a {}\n{}", "x".repeat(100_000), "- *a\n".repeat(2000)), &[("line", "128 MiB")]);
    assert_errors("[".repeat(100_000), &[("line 1", "32 levels")]);
    assert_errors("- ".repeat(100_000), &[("line 1", "32 levels")]);
    let chain: String = (1..40).map(|level| format!("a{level}: &a{level} [*a{}]\n", level - 1)).collect();
    assert_errors(format!("a0: &a0 x\n{chain}"), &[("line", "32 levels")]);
    assert_errors("- &a [*a]", &[("line 1", "alias")]);
}

#[test]
fn bare_metal_hosts_take_their_login_from_a_secret_anywhere_in_the_file() {
    let (secret, hosts) = BARE_METAL_HOSTS.split_once("---\n").unwrap();
    let plain = "kind: Secret\nmetadata: {name: rack-1-bmc}\nstringData: {username: root, password: example-password}";
    for file in [BARE_METAL_HOSTS.to_owned(), format!("{hosts}---\n{secret}"), format!("{hosts}---\n{plain}")] {
        let Parsed { entries, notes } = parsed(file);
        let [entry] = entries.as_slice() else { panic!("{entries:?}") };
        assert_eq!((entry.request.hostname.as_str(), password(entry)), ("worker-0", "example-password"));
        assert_eq!(json!(entry.request.install_disk), json!({"serial": "12345678", "min_size_gigabytes": 400}));
        assert!(notes[0].contains("(storage-0) is skipped: it is in use"), "{notes:?}");
    }
    let elsewhere = parsed(BARE_METAL_HOSTS.replacen("namespace: rack-1", "namespace: other", 1));
    assert_eq!(elsewhere.entries[0].request.bmc.as_ref().unwrap().password, None);
    assert!(elsewhere.notes[0].contains("\"rack-1-bmc\" is not in the file"));
}

#[test]
fn a_bare_metal_hosts_mistakes_are_named_by_its_own_fields() {
    let with = |from: &str, to: &str| BARE_METAL_HOSTS.replace(from, to);
    assert_errors(with("cm9vdA==", "root!"), &[("document 2, spec.bmc.credentialsName", "base64")]);
    assert_errors(with("serialNumber", "serailNumber"), &[("document 2, spec.rootDeviceHints", "serailNumber")]);
    assert_errors(with("12345678", ""), &[("document 2, spec.rootDeviceHints", "empty")]);
    assert_errors(
        with("  rootDeviceHints", "  preprovisioningNetworkDataName: net\n  rootDeviceHints"),
        &[("document 2, network", "spec.preprovisioningNetworkDataName is not in the file")],
    );
}

#[test]
fn a_list_from_kubectl_is_read_and_hosts_in_use_are_skipped() {
    let host = |name: &str, spec: Value, status: Value| {
        let mut host = json!({"kind": "BareMetalHost", "metadata": {"name": name}, "spec": spec, "status": status});
        host["spec"]["bmc"] = json!({"address": format!("redfish://{name}.bmc")});
        host
    };
    let state = "interfaces: [{name: eno1, type: ethernet, state: up, ipv4: {enabled: true, dhcp: true}}]";
    let items = [
        host("a", json!({"preprovisioningNetworkDataName": "net", "externallyProvisioned": false}), json!(null)),
        host("b", json!({"consumerRef": {"name": "machine-0"}}), json!(null)),
        host("c", json!({}), json!({"provisioning": {"state": "provisioned"}})),
        json!({"kind": "Secret", "metadata": {"name": "net"}, "stringData": {"nmstate": state}}),
        json!({"kind": "InfraEnv"}),
    ];
    let Parsed { entries, notes } = parsed(json!({"kind": "List", "items": items}).to_string());
    assert_eq!((entries.len(), notes.len()), (1, 3), "{notes:?}");
    assert_eq!(entries[0].request.network.nmstate.as_ref().unwrap()["interfaces"][0]["ipv4"]["dhcp"], true);
}

#[test]
fn install_config_gives_its_workers() {
    let Parsed { entries, notes } = parsed(INSTALL_CONFIG);
    let [worker] = entries.as_slice() else { panic!("{entries:?}") };
    assert_eq!((worker.place.as_str(), password(worker)), ("host 2", "example-password"));
    let state = worker.request.network.nmstate.as_ref().unwrap();
    assert_eq!(state["interfaces"][0]["ipv4"]["address"], json!([{"ip": "192.0.2.10", "prefix-length": 24}]));
    assert!(notes[0].starts_with("host 1 (master-0) is skipped"), "{notes:?}");

    let without_roles = parsed(INSTALL_CONFIG.replace("role: master", "").replace("role: worker", ""));
    assert_eq!(without_roles.entries, entries);
    assert_errors(
        INSTALL_CONFIG.replace("role: master", "role: mater").replace("replicas: 1", "replicas: 0"),
        &[("host 1, role", "")],
    );
    assert_errors("platform: {aws: {}}", &[("document 1", "platform.baremetal.hosts")]);
}
