//! The boot entry, and the reports of the installer and the first boot.

use super::*;

fn installed_under_uefi(order_afterwards: &str) -> Machine {
    let machine = Machine::new(json!({}));
    machine.write("sys/firmware/efi/fw_platform_size", "64");
    machine.write("run/rackjoin/device", "/dev/nvme0n1\n");
    let esp = json!({"name": "/dev/nvme0n1p2", "parttype": "c12a7328-f81f-11d2-ba4b-00a0c93ec93b"});
    machine.answer("lsblk", 0, json!({"blockdevices": [{"name": "/dev/nvme0n1", "parttype": null}, esp]}));
    let theirs = format!("Boot0001* {HOSTILE}\nBoot0002* Not CoreOS (rackjoin)\n");
    machine.answer(
        "efibootmgr.1",
        0,
        format!("BootOrder: 0001,000A\n{theirs}Boot000A* CoreOS (rackjoin)\tHD(2,GPT)\n"),
    );
    machine.answer("efibootmgr.4", 0, format!("BootOrder: {order_afterwards}\n{theirs}Boot0003* CoreOS (rackjoin)\n"));
    machine
}

#[test]
fn the_new_disk_goes_first_in_the_uefi_boot_order() {
    let machine = installed_under_uefi("0003,0001");
    machine.answer("uname", 0, "aarch64");
    for loader in ["BOOT/BOOTAA64.EFI", "boot/shimaa64.efi", "centos/shimaa64.efi", "other/shimx64.efi"] {
        machine.write(&format!("run/rackjoin/esp/EFI/{loader}"), "");
    }
    assert!(machine.run("rackjoin-finish").0);
    assert_eq!(
        machine.calls("efibootmgr --quiet"),
        [
            "--delete-bootnum --bootnum 000A",
            r"--create --disk /dev/nvme0n1 --part 2 --label CoreOS (rackjoin) --loader \EFI\centos\shimaa64.efi"
        ]
    );
    assert_eq!(machine.posted::<Report>(1).event, ReportEvent::InstallFinished);
}

#[test]
fn without_a_vendors_shim_the_entry_starts_the_default_loader() {
    for mount_status in [0, 32] {
        let machine = installed_under_uefi("0003,0001");
        machine.answer("mount", mount_status, "");
        assert!(machine.run("rackjoin-finish").0);
        assert!(machine.calls("mount")[0].starts_with("--read-only /dev/nvme0n1p2 "));
        assert_eq!(machine.calls("umount").len(), usize::from(mount_status == 0));
        assert!(machine.calls("efibootmgr --quiet")[1].ends_with(r"--loader \EFI\BOOT\BOOTX64.EFI"));
    }
}

#[test]
fn firmware_that_keeps_its_own_order_is_a_warning() {
    let machine = installed_under_uefi("0001,0003");
    assert!(machine.run("rackjoin-finish").0);
    let warning: Report = machine.posted(1);
    assert!(warning.event == ReportEvent::Warning && warning.log.contains("did not keep"), "{warning:?}");
    assert_eq!(machine.posted::<Report>(2).event, ReportEvent::InstallFinished);
}

#[test]
fn a_lost_report_does_not_stop_the_reboot_and_bios_needs_no_entry() {
    let machine = Machine::new(json!({}));
    machine.answer("curl", 7, "\n000");
    assert!(machine.run("rackjoin-finish").0);
    assert_eq!(machine.calls("curl").len(), 10);
    machine.assert_untouched("BIOS");
}

#[test]
fn a_failure_is_reported_with_the_end_of_the_journal_within_the_size_limit() {
    let machine = Machine::new(json!({}));
    let noise = format!("{}\n", "\u{1}".repeat(5000)).repeat(200);
    let journal = [b"0\n", noise.as_bytes(), b"\xff\xfe\nError: ", HOSTILE.as_bytes()].concat();
    fs::write(machine.path("fakes/journalctl.2"), journal).unwrap();
    machine.answer("curl.1", 0, "\n503");
    assert!(machine.run("rackjoin-failed").0);
    assert!(machine.read("fakes/posted.2").unwrap().len() < 256 * 1024);
    let report: Report = machine.posted(2);
    assert_eq!((report.event, report.boot_id.as_str()), (ReportEvent::InstallFailed, "boot-1"));
    assert!(report.clean_log(&[]).ends_with(&format!("Error: {HOSTILE}")));
}

#[test]
fn the_first_boot_reporter_names_what_holds_up_the_kubelet() {
    let listing =
        |units: &[&str]| units.iter().map(|unit| format!("{unit}.service loaded x y A job\n")).collect::<String>();
    for (starting, kubelet_status, failed, expected) in [
        (&["kdump", "machine-config-daemon-pull"][..], 3, "", "machine-config-daemon-pull.service"),
        (&["kubelet", "nodeip-configuration"], 3, "", "nodeip-configuration.service"),
        (&["kubelet"], 3, "", "kubelet.service"),
        (&[], 3, "● crio.service loaded failed failed CRI-O", "crio.service"),
        (&[], 0, "kdump.service loaded failed failed Kdump", "kubelet.service"),
    ] {
        let machine = Machine::new(json!({}));
        machine.answer("systemctl.1", 0, listing(starting));
        machine.answer("systemctl.2", kubelet_status, "");
        machine.answer("systemctl.3", 0, failed);
        machine.answer("journalctl", 0, "pulling");
        machine.answer("curl", 0, "\n410");
        machine.run("rackjoin-first-boot");
        let report: Report = machine.posted(1);
        assert_eq!((report.event, report.unit.as_deref()), (ReportEvent::FirstBoot, Some(expected)));
        assert_eq!(report.log, "pulling\n");
    }
}

#[test]
fn the_first_boot_reporter_disables_itself_when_told_to_or_when_the_kubelet_is_in() {
    let told = Machine::new(json!({}));
    told.answer("curl.3", 0, "\n410");
    let joined = Machine::new(json!({}));
    joined.write("var/lib/kubelet/pki/kubelet-client-current.pem", "");
    for (machine, reports) in [(told, 3), (joined, 1)] {
        machine.write("proc/cmdline", "quiet\n");
        machine.write("etc/rackjoin/url", "https://[2001:db8::1]:8443/h/s3cret/");
        assert!(machine.run("rackjoin-first-boot").0);
        assert_eq!(machine.calls("curl").len(), reports);
        assert_eq!(machine.calls("sleep"), vec!["60"; reports - 1]);
        assert_eq!(machine.calls("systemctl disable"), ["--no-reload rackjoin-first-boot.service"]);
        assert_eq!(machine.read("etc/rackjoin/url"), None);
    }
}
