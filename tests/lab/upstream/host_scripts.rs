//! The host's scripts under the real bash and jq. Every command that could touch a disk, the clock, the firmware or
//! the network is a fake, and nothing else is on the `PATH`.

mod after_install;
mod probes;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jiff::Timestamp;
use rackjoin::ignition::decode_contents;
use rackjoin::live::check_in::{Expected, judge};
use rackjoin::model::host_report::{CheckIn, CheckInReply, Report, ReportEvent};
use serde_json::{Value, json};

use crate::ignition::{live_config, request};

const HARMLESS: [&str; 8] = ["jq", "cat", "cut", "tail", "mkdir", "rm", "readlink", "touch"];
const FAKED: [&str; 18] = [
    "rackjoin-probe",
    "arping",
    "nproc",
    "lsmem",
    "mount",
    "umount",
    "curl",
    "lsblk",
    "udevadm",
    "ip",
    "wipefs",
    "efibootmgr",
    "hwclock",
    "date",
    "journalctl",
    "systemctl",
    "sleep",
    "uname",
];
const NOW: i64 = 1_800_000_000;
const ORDER_FILE: &str = "etc/coreos/installer.d/0020-rackjoin-order.yaml";
const IGNITION_FILE: &str = "/run/rackjoin/ignition.json";
const HOSTILE: &str = "$(touch $RACKJOIN_ROOT/ran) `touch $RACKJOIN_ROOT/ran` \"'; * %s \\";

/// As RHEL 8 prints it, with every value a string.
fn lsblk() -> Value {
    json!({"blockdevices": [
        {"name": "/dev/sda", "kname": "/dev/sda", "type": "disk", "size": "480103981056", "ro": "0", "rota": "0",
            "serial": "A", "model": HOSTILE, "wwn": null},
        {"name": "/dev/sdb", "kname": "/dev/sdb", "type": "disk", "size": "480103981056", "ro": "0", "serial": "B",
            "children": [{"name": "/dev/sdb3", "type": "part", "size": "1", "fstype": "ext4", "label": "boot"}]},
    ]})
}

struct Machine {
    root: tempfile::TempDir,
}

impl Machine {
    /// A live system as Ignition leaves it for a request with these `fields`.
    fn new(fields: Value) -> Self {
        let machine = Self { root: tempfile::tempdir().unwrap() };
        let config: Value = serde_json::from_slice(&live_config(fields)).unwrap();
        for file in config["storage"]["files"].as_array().unwrap() {
            machine.write(&file["path"].as_str().unwrap()[1..], &decode_contents(&file["contents"]).unwrap());
        }
        machine.write("proc/cmdline", "quiet rackjoin.url=https://[2001:db8::1]:8443/h/s3cret/ console=ttyS0\n");
        machine.write("proc/sys/kernel/random/boot_id", "boot-1\n");
        machine.write("sys/class/dmi/id/product_uuid", "4C4C4544-0042-3510-8052-B4C04F4E4433\n");
        machine.write("sys/class/dmi/id/product_serial", &format!("{HOSTILE}\n"));
        machine.link("dev/disk/by-id/ata-A", "../../sda");
        machine.link("dev/disk/by-path/pci-0:1", "../../sdb");
        let path = std::env::var_os("PATH").unwrap();
        for name in HARMLESS {
            let real = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.exists());
            machine.link(&format!("bin/{name}"), real.unwrap_or_else(|| panic!("{name} is not installed")));
        }
        for name in FAKED {
            machine.link(&format!("bin/{name}"), checkout("tests/lab/upstream/fake-command"));
        }
        machine.write("fakes/calls", "");
        machine.answer("lsblk", 0, lsblk());
        let addresses = json!([{"local": "192.0.2.11", "prefixlen": 24}, {}]);
        let port = json!({"ifname": "eno1", "address": "52:54:00:00:00:09", "permaddr": "52:54:00:00:00:01"});
        machine.answer("ip", 0, json!([{}, port, {"ifname": "bond0", "addr_info": addresses}]));
        machine.answer("date", 0, NOW + 5);
        machine.answer("curl", 0, "\n204");
        machine
    }

    fn path(&self, relative: &str) -> PathBuf {
        let path = self.root.path().join(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, relative: &str, text: &str) {
        fs::write(self.path(relative), text).unwrap();
    }

    fn read(&self, relative: &str) -> Option<String> {
        fs::read_to_string(self.path(relative)).ok()
    }

    fn link(&self, relative: &str, target: impl AsRef<Path>) {
        symlink(target, self.path(relative)).unwrap();
    }

    fn answer(&self, call: &str, status: u8, output: impl std::fmt::Display) {
        self.write(&format!("fakes/{call}"), &format!("{status}\n{output}"));
    }

    fn reply(&self, call: &str, body: impl serde::Serialize) {
        self.answer(call, 0, format!("{}\n200", json!(body)));
    }

    /// Whether it succeeded, and what it printed.
    fn run(&self, script: &str) -> (bool, String) {
        let scripts = checkout("src/ignition/host");
        let output = Command::new(scripts.join(script))
            .env_clear()
            .env("PATH", std::env::join_paths([self.path("bin"), scripts]).unwrap())
            .env("RACKJOIN_ROOT", self.root.path())
            .current_dir(self.root.path())
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.code().is_some(), "{script} never stopped: {printed}");
        assert!(!printed.contains("command not found"), "{printed}");
        assert_eq!(self.read("ran"), None, "{script} ran its input");
        (output.status.success(), printed)
    }

    fn calls(&self, command: &str) -> Vec<String> {
        let calls = self.read("fakes/calls").unwrap();
        calls.lines().filter_map(|line| Some(line.strip_prefix(command)?.trim().to_owned())).collect()
    }

    fn posted<T: serde::de::DeserializeOwned>(&self, number: usize) -> T {
        serde_json::from_str(&self.read(&format!("fakes/posted.{number}")).unwrap()).unwrap()
    }

    fn order(&self) -> Option<Value> {
        self.read(ORDER_FILE).map(|text| serde_json::from_str(&text).unwrap())
    }

    fn assert_untouched(&self, case: &str) {
        assert_eq!(self.order(), None, "{case}");
        for command in ["wipefs", "hwclock", "date --utc", "efibootmgr"] {
            assert_eq!(self.calls(command), [""; 0], "{case}");
        }
    }
}

fn checkout(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

fn install(device: &str, wipe: &[&str]) -> Value {
    json!({"action": "install", "device": device, "wipe": wipe, "kernel_args": [], "key": "k3y", "time": NOW})
}

#[test]
fn the_check_in_is_understood_and_its_order_carried_out() {
    let fields = json!({"install_disk": "path=/dev/disk/by-id/ata-A,serial=A", "wipe_disks": ["by_path=pci-0:1"]});
    let first = Machine::new(fields.clone());
    first.answer("curl", 0, "\n404");
    first.run("rackjoin-check-in");
    let check_in: CheckIn = first.posted(1);
    assert_eq!(check_in.boot_id, "boot-1");
    assert_eq!(check_in.uuid().unwrap(), "4c4c4544-0042-3510-8052-b4c04f4e4433");
    assert_eq!(check_in.serial(), Some(HOSTILE));
    assert_eq!(check_in.interfaces[0].mac.as_deref(), Some("52:54:00:00:00:01"));
    let request = request(fields.clone());
    let expected = Expected { request: &request, machine: None, acceptable_address: &|_| true, previous_disk: None };
    let order = judge(&check_in, &expected).unwrap();

    let machine = Machine::new(fields);
    machine.answer("curl.1", 7, "\n000");
    machine.answer("curl.2", 0, "not yet\n503");
    machine.answer("curl.3", 18, "{\"action\": \"ins\n200");
    let key = Some("k3y".parse().unwrap());
    machine.reply("curl.4", CheckInReply::install(&order, key, Timestamp::from_second(NOW).unwrap()));
    machine.answer("curl.5", 18, "{\"ignit\n200");
    machine.reply("curl.6", json!({"ignition": HOSTILE}));
    assert!(machine.run("rackjoin-check-in").0);
    let order = json!({"dest-device": "/dev/sda", "append-karg": [], "ignition-file": IGNITION_FILE});
    assert_eq!(machine.order(), Some(order));
    assert_eq!(machine.read(&IGNITION_FILE[1..]).unwrap(), json!({"ignition": HOSTILE}).to_string());
    assert_eq!(machine.read("etc/rackjoin/permit").unwrap(), "Authorization: Bearer k3y\n");
    assert_eq!(machine.calls("wipefs"), ["--all /dev/sdb3", "--all /dev/sdb", "--all /dev/sda"]);
    assert_eq!(machine.calls("hwclock"), [""; 0]);
    let curl = machine.calls("curl");
    assert_eq!(curl.len(), 6);
    assert!(curl[5].ends_with("/h/s3cret/ignition") && curl[5].contains("rackjoin/permit") && !curl[5].contains("k3y"));
    assert!(curl[3].ends_with("https://[2001:db8::1]:8443/h/s3cret/check-in") && curl[3].contains("rackjoin/ca.pem"));
}

#[test]
fn nothing_but_an_order_for_one_of_its_disks_leads_to_a_write() {
    let mut late = install("/dev/sda", &["/dev/sdb"]);
    late["time"] = json!(format!("x[{HOSTILE}]"));
    let mut unknown = install("/dev/sda", &["/dev/sdb"]);
    unknown["action"] = json!("pause");
    let bodies = [
        json!(CheckInReply::refuse(HOSTILE, Timestamp::UNIX_EPOCH)),
        install("/dev/sdz", &["/dev/sdb"]),
        install(HOSTILE, &[]),
        install("/dev/sda", &["/dev/sdb", "--force"]),
        json!({"action": "install", "wipe": ["/dev/sdb"], "time": NOW}),
        json!({"action": "install", "device": "/dev/sda", "wipe": [], "clear": ["/dev/sdz1"], "time": NOW}),
        late,
        unknown,
    ];
    let others = ["\n404", "\n410", "\n400", "\n302", "\n200", "<html>\n200"].map(str::to_owned);
    for answer in bodies.iter().map(|body| format!("{body}\n200")).chain(others) {
        let machine = Machine::new(json!({}));
        machine.answer("curl", 0, &answer);
        assert!(!machine.run("rackjoin-check-in").0, "{answer}");
        machine.assert_untouched(&answer);
    }
}

#[test]
fn nothing_is_wiped_if_the_ignition_is_refused() {
    let machine = Machine::new(json!({}));
    let mut order = install("/dev/sda", &["/dev/sdb"]);
    order["clear"] = json!(["/dev/sda"]);
    machine.reply("curl.1", order);
    machine.answer("curl", 0, "\n404");
    assert!(!machine.run("rackjoin-check-in").0);
    machine.assert_untouched("no ignition");
}

#[test]
fn only_a_multipath_device_is_wiped_by_force() {
    let machine = Machine::new(json!({}));
    let map = json!({"name": "/dev/mapper/mpatha", "children": [{"name": "/dev/mapper/mpatha1"}]});
    machine.answer(
        "lsblk",
        0,
        json!({"blockdevices": [{"name": "/dev/sda", "children": [map]}, {"name": "/dev/sdb"}]}),
    );
    let mut order = install("/dev/mapper/mpatha", &["/dev/sdb"]);
    order["clear"] = json!(["/dev/mapper/mpatha1", "/dev/mapper/mpatha"]);
    machine.reply("curl", order);
    assert!(machine.run("rackjoin-check-in").0);
    let expected = ["--all /dev/sdb", "--all --force /dev/mapper/mpatha1", "--all --force /dev/mapper/mpatha"];
    assert_eq!(machine.calls("wipefs"), expected);
}

#[test]
fn a_refusal_is_shown_on_the_console_and_not_reported_back() {
    let machine = Machine::new(json!({}));
    machine.reply("curl", CheckInReply::refuse(HOSTILE, Timestamp::UNIX_EPOCH));
    assert!(machine.run("rackjoin-check-in").1.contains(HOSTILE));
    machine.run("rackjoin-failed");
    assert_eq!(machine.calls("curl").len(), 1);
}

#[test]
fn only_a_refusal_that_says_so_powers_the_machine_off() {
    for (power_off, expected) in [(true, &["--no-block poweroff"][..]), (false, &[])] {
        let machine = Machine::new(json!({}));
        machine.reply("curl", CheckInReply::rehearsal_over(power_off, Timestamp::UNIX_EPOCH));
        assert!(!machine.run("rackjoin-check-in").0);
        assert_eq!(machine.calls("systemctl"), expected);
        assert!(machine.calls("wipefs").is_empty() && machine.order().is_none());
    }
}

#[test]
fn a_broken_listing_or_wipe_stops_the_install() {
    for command in ["lsblk", "ip", "wipefs"] {
        let machine = Machine::new(json!({}));
        machine.reply("curl", install("/dev/sda", &["/dev/sdb"]));
        machine.answer(command, 1, "");
        assert!(!machine.run("rackjoin-check-in").0, "{command}");
        assert_eq!(machine.order(), None);
    }
}

#[test]
fn a_path_must_lead_to_the_ordered_disk_and_is_not_given_to_the_installer_twice() {
    let ordered = |order: Value| {
        let machine = Machine::new(json!({"install_disk": "/dev/disk/by-id/ata-A"}));
        machine.reply("curl", order);
        (machine.run("rackjoin-check-in").0, machine.order())
    };
    let order = |arguments: &[&str]| Some(json!({"append-karg": arguments, "ignition-file": IGNITION_FILE}));
    assert_eq!(ordered(install("/dev/sda", &[])), (true, order(&[])));
    assert_eq!(ordered(install("/dev/sdb", &[])), (false, None));
    let mut multipath = install("/dev/sda", &[]);
    multipath["kernel_args"] = json!(["rw"]);
    assert_eq!(ordered(multipath), (true, order(&["rw"])));
}

#[test]
fn a_clock_that_is_years_off_is_set_and_failing_at_that_is_a_warning() {
    for (own_time, hwclock_status) in [(0, 0), (NOW + 400_000_000, 0), (0, 1)] {
        let machine = Machine::new(json!({}));
        machine.reply("curl.1", install("/dev/sda", &[]));
        machine.answer("date.1", 0, own_time);
        machine.answer("hwclock", hwclock_status, "no RTC");
        assert!(machine.run("rackjoin-check-in").0);
        assert_eq!(machine.calls("date")[1], format!("--utc --set @{NOW}"));
        assert_eq!(machine.calls("hwclock"), ["--systohc --utc"]);
        assert_eq!(machine.calls("curl").len(), 2 + usize::from(hwclock_status));
    }
}
