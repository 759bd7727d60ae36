//! Files that were written for other tools, or by people who have not read our manual.

use super::*;

macro_rules! case {
    ($name:literal) => {
        include_bytes!(concat!("cases/", $name)).as_slice()
    };
}

const NMSTATE_CONFIG: &str = include_str!("cases/bmh-with-nmstateconfig.yaml");

#[track_caller]
fn assert_selects(file: impl AsRef<[u8]>, hostnames: &[&str], note: &str) {
    let Parsed { entries, notes } = parsed(file);
    assert_eq!(entries.iter().map(|entry| entry.request.hostname.as_str()).collect::<Vec<_>>(), hostnames);
    assert!(notes.iter().any(|own| own.contains(note)), "{notes:?}");
}

fn without_bmc(file: impl AsRef<[u8]>) -> Result<Value, String> {
    let outcome = preview(file.as_ref(), &options(json!({"without_bmc": true})));
    outcome.map(|preview| preview.requests.into()).map_err(|problems| problems.to_string())
}

#[test]
fn machines_that_the_file_sets_apart_are_skipped_with_a_note() {
    assert_selects(case!("merged-role.xlsx"), &["w-0"], "row 4 (cp-2) is skipped: its role");
    assert_selects(case!("hidden-row.xlsx"), &["w-0", "w-1"], "row 3 is skipped: it is hidden");
    assert_selects(case!("active-device.csv"), &["w-0"], "(db-0) is skipped: it is in service");
    assert_selects(case!("bmh-control-plane-label.yaml"), &["edge-w"], "(edge-c) is skipped: its role");
    for (header, cell) in [
        ("Node type", "Master"),
        ("Tags", "\"gpu,control-plane\""),
        ("Labels", "node-role.kubernetes.io/control-plane"),
        ("Role", "CP"),
        ("State", "In use"),
        ("Role,OCP role", "Server,master"),
        ("Role,cf_node_type", "Server,Control plane"),
        ("Role,Master", "Server,x"),
        ("Tags", "role:master"),
        ("", "master"),
        ("Status", "Active - prod"),
        ("Operational Status", "Active/Production"),
        ("status.value", "active"),
    ] {
        assert_selects(format!("name,bmc,{header}\na,192.0.2.1,{cell}\nb,192.0.2.2,"), &["b"], "row 2 (a) is skipped");
    }
    for (header, cell) in [("Warranty status", "Active"), ("Status", "Not active"), ("Role,Branch", "worker,master")] {
        assert_eq!(parsed(format!("name,bmc,{header}\na,192.0.2.1,{cell}")).entries.len(), 1, "{header}");
    }
    assert_errors("Host,,BMC,\nName,Role,IP,User\nm-0,master,192.0.2.1,a", &[("row 2", "the header takes two rows")]);
    let asked = parse(case!("active-device.csv"), &Defaults { include_active: true, ..usual() }).unwrap();
    assert_eq!((asked.entries.len(), asked.notes), (2, vec![]));
}

#[test]
fn a_serial_or_a_disk_that_would_be_dropped_is_an_error() {
    assert_errors(case!("formula-without-value.xlsx"), &[("row 2, column \"Serial\"", "no stored value")]);
    let [error] = errors(case!("near-miss-columns.csv")).try_into().unwrap();
    assert!(["\"Chassis Serial\"", "\"Target Drive\"", "\"Serial\"", "\"Disk\""].iter().all(|it| error.contains(it)));
    for header in ["System S/N", "OS SSD", "Boot device", "Serial,Service tag"] {
        let file = format!("name,bmc,{header}\na,b,{}X1", if header.contains(',') { "," } else { "" });
        assert_errors(file, &[("row 1", "is not read but looks like")]);
    }
    for (header, cell) in [("Device path", "/dev/sdb"), ("", "/dev/sdb"), ("Boot drive", "1"), ("Ser. No.", "X1")] {
        assert_errors(format!("name,bmc,{header}\na,b,{cell}"), &[("row 1", "is not read but looks like")]);
    }
    assert_eq!(parsed("name,bmc,Disks,NVMe,Diskless,Console\na,b,2,4,no,/dev/ttyS0").entries.len(), 1);
    for header in ["Serial console", "Disk size (GB)", "Drive bays", "Serial,Chassis serial", "Disk model,Data disk"] {
        assert_eq!(parsed(format!("name,bmc,{header}\na,b,{}", header.replace(' ', ""))).entries.len(), 1);
    }
}

#[test]
fn a_misspelt_kind_does_not_leave_its_host_on_dhcp() {
    for kind in ["NMSTATECONFIG", "NMStateConfigs", "NMStateConifg"] {
        let file = NMSTATE_CONFIG.replace("kind: NMStateConfig", &format!("kind: {kind}"));
        assert_errors(file, &[("document", "is NMStateConfig meant?")]);
    }
}

#[test]
fn a_value_of_the_wrong_shape_is_an_error() {
    for (metadata, spec) in [
        ("", "networkData: net"),
        ("", "networkData: , name: net"),
        ("", "preprovisioningNetworkDataName: {name: net}"),
        ("", "image: {url: x, deviceName: /dev/sdb}"),
        ("", "devicename: /dev/sdb"),
        ("labels: [node-role.kubernetes.io/master]", ""),
        ("annotations: {labels: {node-role.kubernetes.io/master: ''}}", ""),
    ] {
        let host =
            format!("kind: BareMetalHost\nmetadata: {{name: a, {metadata}}}\nspec: {{bmc: {{address: b}}, {spec}}}");
        assert_errors(host, &[("document 1", "check its indentation")]);
    }
}

#[test]
fn a_key_in_the_wrong_place_is_an_error() {
    assert_errors(
        [b"controlPlane: {replicas: 0}\n", case!("install-config-misindented.yaml")].concat(),
        &[("host 1, routes", "inside the nmstate"), ("host 1, bmc.rootDeviceHints", "indentation")],
    );
    let hints = "  rootDeviceHints:\n    serialNumber: 12345678\n    minSizeGigabytes: 400\n";
    for (wrong, named) in [
        ("rootDeviceHints: {deviceName: /dev/sdb}\n", "rootDeviceHints"),
        ("  rootDeviceHints:\n  deviceName: /dev/sdb\n", "spec.deviceName"),
        ("  rootDeviceHint: {deviceName: /dev/sdb}\n", "spec.rootDeviceHint"),
        ("  image: {url: x, rootDeviceHints: {deviceName: /dev/sdb}}\n", "spec.image.rootDeviceHints"),
        ("    externallyProvisioned: true\n", "spec.bmc.externallyProvisioned"),
        ("  hardwareProfile: dell-raid\n", "spec.rootDeviceHints"),
    ] {
        assert_errors(BARE_METAL_HOSTS.replace(hints, wrong), &[(&format!("document 2, {named}:"), "")]);
    }
    assert_selects(BARE_METAL_HOSTS.replace(hints, "  newInNextRelease: 1\n"), &["worker-0"], "spec.newInNextRelease");
    let escaped = INSTALL_CONFIG.replace("        rootDeviceHints: {deviceName: /dev/sda}\n", "");
    assert_errors(escaped + "    rootDeviceHints: {deviceName: /dev/sda}\n", &[("document 1", "belongs to one host")]);
    assert_errors(
        INSTALL_CONFIG.replace("          routes:\n", "              routes:\n    "),
        &[("host 2", "routes")],
    );
    assert_errors("install_disk: /dev/sdb\nhosts: [{hostname: a}]", &[("\"install_disk\" beside the list", "")]);
}

#[test]
fn addresses_are_read_as_lab_guides_write_them() {
    let address = |file| shown(file)[0]["bmc"]["address"].clone();
    assert_eq!(address(case!("bmh-bracketed-ipv4.yaml")), "https://198.51.100.7:9000/redfish/v1/Systems/1");
    assert_eq!(address(case!("bmh-two-part-system-id.yaml")), "https://198.51.100.7:9000/redfish/v1/Systems/lab/vm-1");
}

#[test]
fn nmstate_is_found_under_network_data_and_openstacks_format_is_named() {
    let file = str::from_utf8(case!("bmh-nmstate-under-networkdata.yaml")).unwrap();
    assert_eq!(shown(file)[0]["network"]["nmstate"]["interfaces"][0]["ipv4"]["address"][0]["ip"], "192.0.2.21");
    assert_eq!(
        shown(file.replace("preprovisioningNetworkDataName: edge-1-net", "networkData: {name: edge-1-net}")),
        shown(file)
    );
    assert_errors(file.replace("    interfaces:", "    links:"), &[("document 2, network", "OpenStack")]);
}

#[test]
fn an_nmstate_config_goes_to_the_host_with_its_mac_and_finds_its_ports_by_mac() {
    let interfaces = &shown(NMSTATE_CONFIG)[0]["network"]["nmstate"]["interfaces"];
    assert_eq!(
        (&interfaces[0]["identifier"], &interfaces[0]["mac-address"]),
        (&json!("mac-address"), &json!("52:54:00:aa:00:31"))
    );
    assert_eq!(
        (&interfaces[1]["vlan"]["id"], &interfaces[1]["ipv4"]["address"][0]["ip"]),
        (&json!(30), &json!("192.0.2.31"))
    );
    let port_left_out = NMSTATE_CONFIG.replace("    - {name: nic0, type: ethernet, state: up}\n", "");
    assert_eq!(shown(port_left_out)[0]["network"]["nmstate"]["interfaces"][1]["identifier"], "mac-address");
    let with_mac =
        |mac: &str| NMSTATE_CONFIG.replace("bootMACAddress: \"52:54:00:aa:00:31\"", &format!("bootMACAddress: {mac}"));
    assert_eq!(shown(with_mac("52-54-00-AA-00-31")), shown(NMSTATE_CONFIG));
    assert_errors(with_mac("52:54:00:aa:00:99"), &[("document 1", "lists no BareMetalHost's bootMACAddress")]);
}

#[test]
fn the_agent_installers_lists_are_read_without_their_control_plane() {
    let host = &without_bmc(case!("nodes-config.yaml")).unwrap()[0];
    assert_eq!((&host["hostname"], &host["install_disk"]), (&json!("rack-7"), &json!({"path": "/dev/sda"})));
    assert_eq!(host["network"]["nmstate"]["interfaces"][0]["mac-address"], "52:54:00:aa:00:71");
    assert_errors(case!("nodes-config.yaml"), &[("host 1, bmc.address", "--without-bmc")]);

    let config = |hosts: &str| {
        without_bmc(format!("kind: AgentConfig\nadditionalNTPSources: [ntp.example.com]\nhosts: [{hosts}]"))
    };
    let worker = json!([{"hostname": "w", "network": {"ntp_servers": ["ntp.example.com"]}}]);
    assert_eq!(config("{hostname: a, role: master}, {hostname: b}, {hostname: w, role: worker}"), Ok(worker.clone()));
    assert_eq!(config("{role: master}, {role: master}, {role: master}, {hostname: w}"), Ok(worker));
    assert!(
        config("{hostname: a}, {hostname: b}, {hostname: c}, {hostname: d}")
            .unwrap_err()
            .contains("no hosts to enroll")
    );
}

#[test]
fn a_format_that_is_not_read_is_named_in_one_line() {
    let ansible = str::from_utf8(case!("ansible-inventory.ini")).unwrap();
    for (file, name) in [
        (ansible, "Ansible inventories"),
        ("w1 ansible_host=192.0.2.1\n", "Ansible inventories"),
        ("all:\n  hosts:\n    w1: {bmc: 192.0.2.1}\n", "Ansible inventories"),
        ("workers:\n  hosts:\n    w1:\n", "Ansible inventories"),
        ("[[host]]\nhostname = \"a\"\n", "TOML files"),
        ("resource \"ironic_node_v1\" \"a\" {\n  name = \"a\"\n}\n", "Terraform files"),
        ("<?xml version=\"1.0\"?>\n<hosts/>", "XML files"),
        ("// our rack\n[{\"hostname\": \"a\"}]", "JSON files with comments"),
        ("{\"hostname\": \"a\"}\n{\"hostname\": \"b\"}\n", "JSON Lines"),
        ("{% for host in hosts %}\n- hostname: {{ host }}\n{% endfor %}\n", "unfilled Jinja"),
        ("{\"nodes\": [{\"name\": \"a\", \"pm_addr\": \"192.0.2.1\"}]}", "TripleO"),
        ("{\"count\": 1, \"results\": [{\"name\": \"a\"}]}", "replies of NetBox's API"),
        ("NAME   BMC\nw1     192.0.2.1\n", "tables whose columns"),
        ("%PDF-1.7\n", "PDF documents"),
        (
            "kind: SiteConfig\nspec: {}\n",
            "the file has no hosts that can be read: it has only objects of the kind SiteConfig",
        ),
    ] {
        assert_errors(file, &[(name, "the formats that are read are CSV")]);
    }
}
