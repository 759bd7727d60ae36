//! Turns a missed deadline into its likeliest cause.

use super::decide::ClusterSnapshot;
use super::record::Enrollment;
use crate::model::boot_method::BootMethod;
use crate::model::code::Code;
use crate::model::csr::CsrStatus;
use crate::model::failure::Failure;
use crate::model::held_csr::HeldCsr;
use crate::model::machine::Machine;
use crate::model::state::{State, Step};
use crate::model::text::one_line;

const LOG_LINES_SHOWN: usize = 3;

pub fn diagnose(enrollment: &Enrollment, seen: &ClusterSnapshot, held: &[HeldCsr]) -> Failure {
    let mut failure = cause(enrollment, seen, held);
    if let Some(sign) = &enrollment.progress.last_sign {
        failure.message += &format!(" (last sign of life, {:.0}: {})", sign.at, sign.what);
    }
    failure
}

fn cause(enrollment: &Enrollment, seen: &ClusterSnapshot, held: &[HeldCsr]) -> Failure {
    if let Some(failure) = enrollment.delay.as_ref().map(|delay| &delay.failure).or(seen.problem.as_ref()) {
        return failure.clone();
    }
    let progress = &enrollment.progress;
    match (enrollment.state, enrollment.step) {
        (State::Booting, Step::AwaitingHost) => {
            let mut failure = never_called(enrollment);
            let others = enrollment.hardware().and_then(Machine::other_boot_targets);
            failure.hint.extend(
                others
                    .filter(|_| progress.trouble.is_none() && !progress.rootfs_asked)
                    .map(|others| format!(" {others}")),
            );
            failure
        }
        (State::Booting, Step::AwaitingMount) => Failure::new(
            Code::IsoNotFetched,
            "nobody mounted the ISO or started the machine",
            "Retry, and mount the new iso_url.",
        ),
        (
            State::Booting,
            step
            @ (Step::ConfirmMachine | Step::PowerOff | Step::Eject | Step::Insert | Step::BootOnce | Step::PowerOn),
        ) => Failure::new(
            Code::BmcUnreachable,
            format!("time ran out while the BMC was {}", step.describe()),
            "Retry. If the BMC is just slow, raise the `booting` timeout.",
        ),
        (State::Checking | State::Booting, step) => Failure::new(
            Code::TimedOut,
            format!("time ran out while {}", step.describe()),
            "Retry. If the step is just slow here, raise the timeout.",
        ),
        _ if enrollment.is_erasing() => Failure::new(
            Code::DiskNotErased,
            "the machine fell silent, or a disk stopped making progress, before its disks were erased",
            "Look at its console and its BMC's log, then erase it again.",
        ),
        _ if progress.client_csr_at.is_some() => not_joined(enrollment, seen, held),
        _ if progress.booted_from_disk => first_boot_stalled(enrollment),
        _ => not_seen_since_install(enrollment),
    }
}

fn never_called(enrollment: &Enrollment) -> Failure {
    if let Some(trouble) = &enrollment.progress.trouble {
        return Failure::new(
            Code::HostNeverCalled,
            format!("the host never got as far as its write permit; a live system reported: {trouble}"),
            "Read the host's log with `rackjoin show`. Nothing was written; retry when it is mended.",
        );
    }
    let read = enrollment.progress.iso_bytes_read;
    if read == 0 {
        return never_read(enrollment);
    }
    let secure_boot = enrollment.hardware().is_some_and(|machine| machine.secure_boot == Some(true));
    let (note, first) = match secure_boot {
        true => ("; Secure Boot is on", "Secure Boot may have refused the image. Otherwise look"),
        false => ("", "Look"),
    };
    if enrollment.lacks_rootfs() {
        let what = match enrollment.progress.rootfs_asked {
            true => format!("got only {} of its root file system", mebibytes(enrollment.progress.rootfs_bytes_read)),
            false => format!("never asked for its root file system{note}"),
        };
        return Failure::new(
            Code::RootfsNotFetched,
            format!("{} of the minimal ISO were read, but the host {what}", mebibytes(read)),
            format!(
                "{first} at the host's console: its initramfs needs an address and a route to the HTTPS boot listener \
                 (--advertise or --host-url). Or enroll it with `iso: full`. Nothing was written."
            ),
        );
    }
    if enrollment.progress.rootfs_bytes_read > 0 {
        return Failure::new(
            Code::HostNeverCalled,
            "the host got its minimal ISO and its root file system, but never called",
            "Look at the host's console: it needs memory for that file, and its live system has to bring the network up \
             again. `iso: full` needs less memory. Nothing was written; retry when it is mended.",
        );
    }
    Failure::new(
        Code::HostNeverCalled,
        format!("{} of the ISO were read, but the host never called{note}", mebibytes(read)),
        format!(
            "{first} at the host's console: it needs an address (DHCP, or `network` in the request) and a route to \
             the HTTPS boot listener (--advertise or --host-url). Nothing was written; retry when it is mended."
        ),
    )
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

fn never_read(enrollment: &Enrollment) -> Failure {
    let (message, hint) = match enrollment.boot_method() {
        Some(BootMethod::VirtualMedia) => (
            "the BMC accepted the ISO but never fetched it",
            "Check that the BMC's network reaches the boot listeners (--advertise or --media-url), then retry.",
        ),
        Some(BootMethod::Http) => (
            "the firmware never fetched the ISO",
            "Check that HTTP boot over plain HTTP is switched on for a port that gets an address by DHCP and reaches \
             the boot listener, and that the machine has memory for the ISO. Then retry.",
        ),
        Some(BootMethod::Ipxe) => (
            "iPXE never fetched the host's kernel",
            "Check that the site's DHCP loads iPXE and gives it rackjoin's /boot.ipxe, and that the firmware shows the \
             UUID or a MAC address that `rackjoin bmc inspect` lists, or that `network` names. Then retry.",
        ),
        Some(BootMethod::Manual) | None => ("nothing fetched the ISO", "Retry, and boot the new iso_url."),
    };
    Failure::new(Code::IsoNotFetched, message, hint)
}

fn not_seen_since_install(enrollment: &Enrollment) -> Failure {
    let late = "It still turns ready if it joins late.";
    let (code, message, hint) = if let Some(delay) = &enrollment.cleanup.bmc_delay {
        return delay.failure.clone();
    } else if enrollment.permit.as_ref().is_some_and(|permit| permit.ignition_served_at.is_none()) {
        return Failure::new(
            Code::IgnitionNotFetched,
            "the host was told to install, but has not fetched its ignition",
            "If the service was away, the installer is still asking: retry to let it go on. Otherwise look at the \
             host's console.",
        );
    } else if enrollment.progress.installed {
        (
            Code::InstalledSystemSilent,
            "the disk was installed, but the installed system never called",
            "Look at the host's console: check that it boots that disk and that its network comes up.",
        )
    } else if !enrollment.progress.stray_boots.is_empty() {
        (
            Code::InstallInterrupted,
            "the host restarted before it reported the install finished, and did not come up from its disk",
            "Look at the host's console. If the disk does not boot, enroll the host again.",
        )
    } else if enrollment.request.live_checks {
        (Code::InstallStalled, "the install began but never finished", "Look at the host's console and its BMC's log.")
    } else {
        (
            Code::NoCsr,
            "the host fetched its ignition but never asked to join",
            "Look at the host's console: the install may have failed, or its first boot cannot reach the registry \
             or the API server.",
        )
    };
    Failure::new(code, message, format!("{hint} {late}"))
}

fn first_boot_stalled(enrollment: &Enrollment) -> Failure {
    let log = enrollment.progress.log.as_deref().unwrap_or_default();
    let mut lines: Vec<_> = log.lines().rev().take(LOG_LINES_SHOWN).map(|line| one_line(line, 300)).collect();
    lines.reverse();
    let tail = if lines.is_empty() { String::new() } else { format!(": {}", lines.join(" | ")) };
    match enrollment.progress.unit.as_deref() {
        Some(unit) if unit.starts_with("machine-config-daemon") => Failure::new(
            Code::ImagePullStuck,
            format!("the first boot is stuck in {unit}, which pulls the OS image{tail}"),
            "Check that the host reaches the registry (DNS, proxy, pull secret). It keeps trying, and turns ready \
             if it gets through.",
        ),
        unit => Failure::new(
            Code::FirstBootStalled,
            format!("the first boot is stuck in {}{tail}", unit.unwrap_or("an unknown unit")),
            "Read the host's log, and check that it reaches the cluster's API server. It still turns ready if it \
             joins late.",
        ),
    }
}

fn not_joined(enrollment: &Enrollment, seen: &ClusterSnapshot, held: &[HeldCsr]) -> Failure {
    let progress = &enrollment.progress;
    let awaited = if progress.client_issued { "serving" } else { "client" };
    let held =
        held.iter().filter(|csr| csr.kind == awaited && !progress.serving_issued).max_by_key(|csr| csr.created_at);
    let refused = seen.csrs.iter().rev().filter(|csr| progress.client_csr_at.is_some_and(|since| csr.created >= since));
    let refused = refused.filter(|_| !progress.serving_issued).find_map(|csr| Some((csr, csr.refusal.as_ref()?)));
    if let Some((csr, why)) = refused.filter(|_| held.is_none()) {
        let by = if csr.status == CsrStatus::Denied { "was denied by someone else" } else { "failed at its signer" };
        let hint = "Mend that in the hosted cluster. The kubelet asks again, and the enrollment then turns ready.";
        return Failure::new(Code::CsrRefused, format!("its CSR {} {by}: {why}", csr.name), hint);
    }
    let (code, message, hint) = match (held, &seen.node) {
        (Some(csr), _) => (
            Code::CsrHeld,
            format!("its {awaited} CSR {} is not approved: {}", csr.name, csr.reason),
            "If the request is right, correct the host's addresses or the cluster's node networks; it is judged again.",
        ),
        _ if !progress.client_issued || progress.serving_approved && !progress.serving_issued => (
            Code::CertificateNotIssued,
            format!("the cluster has not issued its {awaited} certificate"),
            "Check the hosted cluster's kube-controller-manager, which signs approved CSRs.",
        ),
        (None, None) => (
            Code::NodeNotRegistered,
            "the kubelet has its certificate but never registered a Node".to_owned(),
            "Read `journalctl -u kubelet` on the host.",
        ),
        (None, Some(node)) if !node.ready => (
            Code::NodeNotReady,
            format!("the Node is not Ready: {}", node.problem.as_deref().unwrap_or("it reports no conditions")),
            "Mend what its conditions name. The enrollment turns ready when the Node does.",
        ),
        (None, Some(_)) => (
            Code::NoServingCsr,
            "the Node is Ready, but its kubelet has asked for no serving certificate".to_owned(),
            "Read `journalctl -u kubelet` on the host: it needs an IP address and serverTLSBootstrap.",
        ),
    };
    Failure::new(code, message, hint)
}
