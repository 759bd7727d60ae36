//! Whether the machine that booted the ISO is the one that was meant to.

use crate::model::code::Code;
use crate::model::failure::Failure;
use crate::model::host_report::CheckIn;
use crate::model::machine::{Machine, real_serial, same_serial, uuid_key};
use crate::model::text::one_line;

pub fn check(check_in: &CheckIn, requested: Option<&str>, machine: Option<&Machine>) -> Result<(), Failure> {
    let own = check_in.own_serials();
    let has = |serial: &str| own.iter().any(|own| same_serial(own, serial));
    let own_serial = check_in.serial().unwrap_or("none");

    let confirmed = match machine {
        Some(machine) => same_machine(check_in, machine, &own, requested.is_some_and(has))?,
        None => false,
    };
    match requested {
        Some(serial) if has(serial) => Ok(()),
        // Even if the BMC repeats it: so would the BMC of every other machine in that chassis.
        Some(serial) if is_of_chassis(check_in, serial) => Err(only_the_chassis(serial, own.first().copied())),
        // A BMC may know its machine by a number that the firmware does not pass on.
        Some(serial) if confirmed && machine.is_some_and(|machine| machine.has_serial(serial)) => Ok(()),
        Some(serial) => Err(wrong(format!(
            "the request names serial {}, but the serial of the machine that booted the ISO is {own_serial}",
            one_line(serial, 80)
        ))),
        None => Ok(()),
    }
}

/// Judges by the strongest fact that both sides have. `Ok(false)` means that there is none.
fn same_machine(check_in: &CheckIn, machine: &Machine, own: &[&str], named: bool) -> Result<bool, Failure> {
    let differs = |fact: &str, described: &str, found: &str| {
        let described = one_line(described, 200);
        wrong(format!(
            "the BMC describes a machine with {fact} {described}, but the one that booted the ISO has {found}"
        ))
    };
    if let (Some(described), Some(found)) = (&machine.uuid, check_in.uuid())
        && let Some(key) = uuid_key(described)
    {
        return if uuid_key(&found) == Some(key) { Ok(true) } else { Err(differs("UUID", described, &found)) };
    }

    let described: Vec<_> =
        [&machine.sku, &machine.serial].into_iter().flatten().filter_map(|s| real_serial(s)).collect();
    if let Some(found) = check_in.serial().filter(|_| !described.is_empty()) {
        if described.iter().any(|serial| own.iter().any(|own| same_serial(own, serial))) {
            return Ok(true);
        }
        // A BMC that shows the chassis's serial for want of the machine's own says nothing either way.
        let is_unset = check_in.dmi.product_serial.as_deref().and_then(real_serial).is_none();
        if !(is_unset && described.iter().any(|serial| is_of_chassis(check_in, serial))) {
            return Err(differs("serial", &described.join(" or "), found));
        }
    }

    let found: Vec<_> = (check_in.interfaces.iter().filter_map(|interface| interface.mac.as_deref()))
        .filter(|mac| *mac != "00:00:00:00:00:00")
        .collect();
    let described: Vec<_> = machine.macs.iter().map(|mac| mac.as_str()).collect();
    if described.iter().any(|mac| found.iter().any(|own| own.eq_ignore_ascii_case(mac))) {
        return Ok(true);
    }
    // A BMC may list only some adapters, so the request's serial outranks this.
    if described.is_empty() || found.is_empty() || named {
        return Ok(false);
    }
    Err(differs("MAC addresses", &described.join(", "), &one_line(&found.join(", "), 200)))
}

fn is_of_chassis(check_in: &CheckIn, serial: &str) -> bool {
    check_in.dmi.chassis_serial.as_deref().is_some_and(|chassis| same_serial(chassis, serial))
}

fn only_the_chassis(serial: &str, own: Option<&str>) -> Failure {
    let message = format!(
        "{} is the serial of the chassis, which other machines may share; the machine's own is {}",
        one_line(serial, 80),
        own.unwrap_or("not set")
    );
    let hint = "Make sure that this is the right machine, then enroll it without `serial`. With no BMC, you can give \
                the machine's own instead. No disk was written.";
    Failure::new(Code::HostIdentityMismatch, message, hint)
}

fn wrong(message: String) -> Failure {
    Failure::new(
        Code::HostIdentityMismatch,
        message,
        "Check the BMC address and `serial`, and that no other machine has this ISO attached. No disk was written.",
    )
}
