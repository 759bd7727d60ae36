use serde_json::{Value, json};

use super::*;

const UUID: &str = "4c4c4544-0042-3510-8052-b4c04f4e4433";
const SWAPPED_UUID: &str = "44454C4C-4200-1035-8052-B4C04F4E4433";
const OTHER_UUID: &str = "4c4c4544-0042-3510-8052-b4c04f4e4434";
const GIB: u64 = 1 << 30;

fn merged(mut base: Value, changes: Value) -> Value {
    json_patch::merge(&mut base, &changes);
    base
}

fn disk(name: &str, facts: Value) -> Value {
    merged(json!({"name": format!("/dev/{name}"), "type": "disk", "size": 100 * GIB}), facts)
}

fn partitioned(name: &str, label: &str, facts: Value) -> Value {
    let partition = disk(&format!("{name}3"), json!({"type": "part", "fstype": "ext4", "label": label}));
    merged(disk(name, json!({"children": [partition]})), facts)
}

fn decide(host: Value, request: Value, machine: Value, previous: Option<&Disk>) -> Result<InstallOrder, Failure> {
    let interfaces = json!([{"name": "eno1", "mac": "52:54:00:00:00:01", "addresses": ["192.0.2.11"]}]);
    let usual = json!({"boot_id": "b", "block_devices": [disk("sda", json!({}))], "interfaces": interfaces});
    let request = serde_json::from_value(merged(json!({"cluster": "c", "hostname": "w"}), request)).unwrap();
    let machine: Option<Machine> = serde_json::from_value(machine).unwrap();
    let expected = Expected {
        request: &request,
        machine: machine.as_ref(),
        acceptable_address: &|address| address != IpAddr::from([10, 0, 0, 5]),
        previous_disk: previous,
    };
    judge(&serde_json::from_value(merged(usual, host)).unwrap(), &expected)
}

fn order(disks: &[Value], request: Value) -> Result<InstallOrder, Failure> {
    decide(json!({"block_devices": disks}), request, Value::Null, None)
}

/// The chosen disk's name, or the refusal's code.
fn outcome(result: Result<InstallOrder, Failure>) -> String {
    result.map_or_else(|failure| failure.code.to_string(), |order| order.disk.name)
}

fn server() -> Value {
    let volume = |name, extension: &str, hctl| {
        let wwn = format!("0x6d09466012345600{extension}");
        disk(name, json!({"wwn": wwn, "vendor": "DELL    ", "model": "PERC_H755_Front", "rota": "1", "hctl": hctl}))
    };
    json!({
        "block_devices": [
            volume("sda", "2a00000000000001", "0:2:0:0"),
            volume("sdb", "2a00000000000002", "0:2:1:0"),
            disk("sdc", json!({"wwn": "0x5002538e00000001", "serial": "S6KLNE0T", "vendor": "ATA", "model": "SAMSUNG MZ7L3480"})),
            disk("nvme0n1", json!({"wwn": "eui.0025388b91b00001", "size": 1000 * GIB, "model": "PM9A3", "tran": "nvme"})),
            disk("sdd", json!({"tran": "usb", "serial": "STICK", "model": "Ultra Fit", "size": 2000 * GIB})),
            disk("sde", json!({"tran": "usb", "serial": "BMC", "vendor": "iDRAC", "model": "Virtual Floppy"})),
            disk("sr0", json!({"type": "rom", "model": "Virtual CD", "fstype": "iso9660", "mountpoint": "/run/media/iso"})),
            disk("loop0", json!({"type": "loop"})),
            disk("vda", json!({"size": GIB})),
        ],
        "links": {
            "/dev/disk/by-id/wwn-0x5002538e00000001": "/dev/sdc",
            "/dev/disk/by-path/pci-0000:00:17.0-ata-1": "/dev/sdc",
            "/dev/disk/by-id/virtio-T1": "/dev/vda",
        },
    })
}

#[test]
fn hints_pick_exactly_one_disk() {
    for (hints, expected) in [
        ("/dev/sdb", "/dev/sdb"),
        ("/dev/disk/by-id/wwn-0x5002538e00000001", "/dev/sdc"),
        ("by_path=pci-0000:00:17.0-ata-1", "/dev/sdc"),
        ("wwn=50:02:53:8E:00:00:00:01", "/dev/sdc"),
        ("wwn=naa.5002538E00000001", "/dev/sdc"),
        ("wwn=0025388b91b00001", "/dev/nvme0n1"),
        ("wwn=0x6d094660123456002a00000000000002", "/dev/sdb"),
        ("wwn=0x6d09466012345600", "disk_ambiguous"),
        ("wwn=0x6d09466012345600,wwnVendorExtension=0x2a00000000000001", "/dev/sda"),
        ("wwn_with_extension=0x6d094660123456002a00000000000001", "/dev/sda"),
        ("wwn_with_extension=0x6d09466012345600", "disk_not_found"),
        ("wwn=0x5002538e", "disk_not_found"),
        ("serial=s6klne0t", "/dev/sdc"),
        ("serial=S6KL", "disk_not_found"),
        ("serial=T1", "/dev/vda"),
        ("model=samsung", "/dev/sdc"),
        ("model=PERC H755", "disk_ambiguous"),
        ("vendor=dell,hctl=0:2:1:0", "/dev/sdb"),
        ("min_size_gigabytes=1000", "/dev/nvme0n1"),
        ("min_size_gigabytes=1001", "disk_not_found"),
        ("rotational=true", "disk_ambiguous"),
        ("rotational=false,vendor=ATA", "/dev/sdc"),
        ("path=/dev/sda,serial=S6KLNE0T", "disk_not_found"),
        ("serial=STICK", "/dev/sdd"),
        ("/dev/sdd", "/dev/sdd"),
        ("model=Ultra", "disk_not_found"),
        ("serial=BMC", "disk_not_found"),
        ("/dev/sr0", "disk_not_found"),
        ("/dev/loop0", "disk_not_found"),
    ] {
        assert_eq!(outcome(decide(server(), json!({"install_disk": hints}), Value::Null, None)), expected, "{hints}");
    }
}

#[test]
fn a_refusal_shows_the_disks() {
    insta::assert_snapshot!(decide(server(), json!({}), Value::Null, None).unwrap_err());
}

#[test]
fn with_no_hint_only_real_writable_internal_disks_count() {
    let ignored = [
        disk("sr0", json!({"type": "rom"})),
        disk("sdb", json!({"ro": true})),
        disk("sdb", json!({"size": 0})),
        disk("sdb", json!({"model": "IDSDM"})),
        disk("sdb", json!({"model": "LRWPL"})),
        disk("sdb", json!({"model": "Virtual_CD"})),
        disk("sdb", json!({"tran": "usb"})),
        disk("sdb", json!({"children": [disk("sdb1", json!({"type": "part", "mountpoint": "/run/media/iso"}))]})),
        disk("mmcblk0", json!({})),
        disk("zram0", json!({})),
    ];
    for other in ignored {
        assert_eq!(outcome(order(std::slice::from_ref(&other), json!({}))), "disk_not_found", "{other}");
        assert_eq!(outcome(order(&[other.clone(), disk("sda", json!({}))], json!({}))), "/dev/sda", "{other}");
    }
    for real in [json!({"model": "Virtual disk"}), json!({"rm": true}), json!({"fstype": "iso9660"})] {
        assert_eq!(outcome(order(&[disk("sda", real.clone())], json!({}))), "/dev/sda", "{real}");
    }
    assert_eq!(outcome(order(&[partitioned("sda", "boot", json!({}))], json!({}))), "/dev/sda");
    assert_eq!(outcome(order(&[], json!({}))), "disk_not_found");
}

#[test]
fn a_multipath_target_counts_once_and_needs_its_map() {
    let map = disk("mapper/mpatha", json!({"type": "mpath", "kname": "/dev/dm-0"}));
    let paths = |facts: Value| {
        ["sda", "sdb"].map(|name| merged(disk(name, json!({"wwn": "0x600a", "serial": "LUN"})), facts.clone()))
    };
    let mapped = paths(json!({"children": [map]}));
    for request in [json!({}), json!({"install_disk": {"wwn": "600a"}}), json!({"install_disk": "/dev/dm-0"})] {
        let order = order(&mapped, request).unwrap();
        assert_eq!(order.disk.name, "/dev/mapper/mpatha");
        assert_eq!(order.kernel_args, ["rd.multipath=default", "root=/dev/disk/by-label/dm-mpath-root", "rw"]);
    }
    assert_eq!(outcome(order(&mapped, json!({"install_disk": "/dev/sda"}))), "disk_not_found");
    for request in [json!({}), json!({"install_disk": "/dev/sdb"})] {
        assert_eq!(outcome(order(&paths(json!({})), request)), "disk_multipath_inactive");
    }
    assert_eq!(outcome(order(&paths(json!({"wwn": "0x0000"})), json!({}))), "disk_ambiguous");
}

#[test]
fn a_boot_filesystem_elsewhere_must_be_listed_for_wiping() {
    let disks = [
        partitioned("sda", "boot", json!({"serial": "A", "model": "M"})),
        partitioned("sdb", "boot", json!({"serial": "B", "model": "M", "tran": "usb"})),
        partitioned("sdc", "data", json!({"serial": "C", "model": "M"})),
    ];
    let wiping = |wipe: Value| order(&disks, json!({"install_disk": "serial=A", "wipe_disks": wipe}));
    let failure = wiping(json!([])).unwrap_err();
    assert_eq!(failure.code.as_str(), "disk_boot_conflict");
    assert!(failure.message.contains("boot on /dev/sdb (107 GB, M, serial B)"), "{failure}");

    assert_eq!(wiping(json!(["serial=B", "/dev/sdb"])).unwrap().wipe_devices, ["/dev/sdb3", "/dev/sdb"]);
    assert_eq!(outcome(wiping(json!(["serial=C"]))), "disk_boot_conflict");
    assert_eq!(outcome(wiping(json!(["serial=B", "serial=Z"]))), "disk_not_found");
    assert_eq!(outcome(wiping(json!(["model=M"]))), "disk_ambiguous");
    assert_eq!(outcome(wiping(json!(["serial=B", "/dev/sda"]))), "disk_wipe_conflict");

    let mirror =
        disk("sdb", json!({"children": [{"type": "part", "fstype": "linux_raid_member", "label": "any:md-boot"}]}));
    assert_eq!(outcome(order(&[disks[0].clone(), mirror], json!({"install_disk": "/dev/sda"}))), "disk_boot_conflict");
}

#[test]
fn a_reinstall_does_not_follow_a_path_to_another_disk_with_data() {
    let previous = Disk { name: "/dev/sda".into(), serial: Some("OLD".into()), ..Disk::default() };
    for (now, hints, expected) in [
        (partitioned("sda", "data", json!({"serial": "NEW"})), "/dev/sda", "disk_changed"),
        (partitioned("sda", "data", json!({})), "/dev/sda", "disk_changed"),
        (partitioned("sda", "data", json!({"serial": "NEW"})), "serial=NEW", "/dev/sda"),
        (disk("sda", json!({"serial": "NEW"})), "/dev/sda", "/dev/sda"),
        (partitioned("sdb", "boot", json!({"serial": "old"})), "/dev/sdb", "/dev/sdb"),
    ] {
        let result =
            decide(json!({"block_devices": [now]}), json!({"install_disk": hints}), Value::Null, Some(&previous));
        assert_eq!(outcome(result), expected, "{now} {hints}");
    }
}

#[test]
fn only_the_expected_machine_is_accepted() {
    let dell = json!({"serial": "CNFCP0012300AB", "sku": "7XYZ123"});
    let unset =
        json!({"product_uuid": "03000200-0400-0500-0006-000700080009", "product_serial": "To Be Filled By O.E.M."});
    let none = Value::Null;
    for (dmi, machine, serial, accepted) in [
        (json!({"product_uuid": UUID}), json!({"uuid": UUID}), None, true),
        (json!({"product_uuid": SWAPPED_UUID}), json!({"uuid": UUID}), None, true),
        (json!({"product_uuid": OTHER_UUID}), json!({"uuid": UUID}), None, false),
        (
            json!({"product_uuid": OTHER_UUID, "product_serial": "A1"}),
            json!({"uuid": UUID, "serial": "A1"}),
            None,
            false,
        ),
        (json!({"product_serial": "7xyz123 "}), dell.clone(), None, true),
        (json!({"product_serial": "7XYZ123"}), dell.clone(), Some("CNFCP0012300AB"), true),
        (json!({"board_serial": ".7XYZ123.CNFCP0012300AB."}), dell.clone(), Some("7XYZ123"), true),
        (json!({"product_serial": "8XYZ123"}), dell.clone(), None, false),
        (json!({"product_serial": "BLADE2", "chassis_serial": "7XYZ123"}), dell.clone(), None, false),
        (json!({"product_serial": "0123456789", "chassis_serial": "7XYZ123"}), dell.clone(), None, true),
        (unset.clone(), json!({"uuid": UUID, "serial": "A1"}), None, true),
        (unset.clone(), json!({"uuid": UUID, "serial": "A1"}), Some("A1"), false),
        (unset.clone(), json!({"serial": "A1", "macs": ["52:54:00:00:00:01"]}), Some("A1"), true),
        (unset.clone(), json!({"macs": ["52:54:00:00:00:02"]}), None, false),
        (json!({"product_serial": "A1"}), json!({"macs": ["52:54:00:00:00:02"]}), Some("A1"), true),
        (json!({"product_serial": "A1"}), json!({"serial": "Not Specified"}), None, true),
        (json!({"product_serial": "A1"}), none.clone(), Some(" a1"), true),
        (json!({"product_serial": "A1"}), none.clone(), Some("A2"), false),
        (unset, none.clone(), Some("To Be Filled By O.E.M."), false),
        (json!({}), none.clone(), Some("A1"), false),
        (json!({}), none, None, true),
    ] {
        let expected = if accepted { "/dev/sda" } else { "host_identity_mismatch" };
        let result = decide(json!({"dmi": dmi}), json!({"serial": serial}), machine.clone(), None);
        assert_eq!(outcome(result), expected, "{dmi} {machine} {serial:?}");
    }
}

#[test]
fn a_serial_that_a_whole_chassis_shares_confirms_no_machine() {
    let sled = json!({"product_serial": "0123456789", "board_serial": "BOARD2", "chassis_serial": "CASE1"});
    let with_uuid = merged(sled.clone(), json!({"product_uuid": UUID}));
    let bare = json!({"product_serial": "Default string", "chassis_serial": "CASE1"});
    let single = json!({"product_serial": "CASE1", "chassis_serial": "CASE1"});
    let (bmc, none) = (json!({"uuid": UUID, "serial": "CASE1"}), Value::Null);
    for (dmi, machine, serial, accepted) in [
        (&sled, &none, Some("CASE1"), false),
        (&bare, &none, Some("case1"), false),
        (&with_uuid, &bmc, Some("CASE1"), false),
        (&merged(with_uuid.clone(), json!({"product_serial": "SLED2"})), &bmc, Some("CASE1"), false),
        (&sled, &json!({"serial": "CASE1", "macs": ["52:54:00:00:00:02"]}), None, false),
        // A machine whose system serial was never set can still be enrolled.
        (&sled, &json!({"serial": "CASE1", "macs": ["52:54:00:00:00:01"]}), None, true),
        (&sled, &none, Some("BOARD2"), true),
        (&bare, &none, None, true),
        (&with_uuid, &bmc, None, true),
        (&with_uuid, &json!({"uuid": UUID, "serial": "BOARD2"}), Some("BOARD2"), true),
        (&single, &none, Some("CASE1"), true),
    ] {
        let expected = if accepted { "/dev/sda" } else { "host_identity_mismatch" };
        let result = decide(json!({"dmi": dmi}), json!({"serial": serial}), machine.clone(), None);
        assert_eq!(outcome(result), expected, "{dmi} {machine} {serial:?}");
    }
    let failure = decide(json!({"dmi": sled}), json!({"serial": "CASE1"}), none, None).unwrap_err();
    assert!(failure.message.contains("of the chassis") && failure.message.ends_with("BOARD2"), "{failure}");
}

#[test]
fn a_machine_needs_an_address_that_its_node_may_use() {
    let with = |addresses: Value| {
        let interfaces =
            json!([{"name": "lo", "addresses": ["127.0.0.1", "::1"]}, {"name": "eno1", "addresses": addresses}]);
        decide(json!({"interfaces": interfaces}), json!({}), Value::Null, None)
    };
    let failure = with(json!(["10.0.0.5", "fe80::1", "169.254.1.2"])).unwrap_err();
    assert_eq!(failure.code.as_str(), "host_address_not_allowed");
    assert!(failure.message.ends_with("(it has 10.0.0.5 on eno1)"), "{failure}");
    assert!(with(json!(["10.0.0.5", "2001:db8::5"])).is_ok());
}

#[test]
fn all_disks_are_the_built_in_ones_and_that_of_the_removed_host() {
    let disks = [
        disk("sda", json!({"serial": "INSIDE"})),
        disk("sdb", json!({"serial": "STICK", "tran": "usb"})),
        disk("sdc", json!({"serial": "LUN", "tran": "fc"})),
        disk("sdd", json!({"serial": "LOCKED", "tran": "usb", "ro": true})),
        disk("sde", json!({"serial": "BRIDGE", "tran": "usb"})),
        disk("sdf", json!({"serial": "BRIDGE", "tran": "usb"})),
    ];
    let check_in = serde_json::from_value(json!({"boot_id": "b", "block_devices": disks})).unwrap();
    for (installed_on, results) in [
        (None, ["erasing", "kept", "kept", "kept", "kept", "kept"]),
        (Some("STICK"), ["erasing", "erasing", "kept", "kept", "kept", "kept"]),
        (Some("LUN"), ["erasing", "kept", "erasing", "kept", "kept", "kept"]),
        (Some("LOCKED"), ["erasing", "kept", "kept", "not_erased", "kept", "kept"]),
        (Some("BRIDGE"), ["erasing", "kept", "kept", "kept", "kept", "kept"]),
    ] {
        let own = installed_on.map(|serial: &str| Disk { serial: Some(serial.into()), ..Disk::unrecorded() });
        let found = disks_to_erase(&check_in, &crate::model::erasure::DiskSelection::All, own.as_ref()).unwrap();
        assert_eq!(json!(Vec::from_iter(found.iter().map(|it| it.result))), json!(results), "{installed_on:?}");
    }
}
