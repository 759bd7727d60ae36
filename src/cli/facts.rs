//! What several commands print: a machine, the results of checks, and a host's held CSRs.

use super::client::Client;
use super::output;
use crate::enrollment::checks::{CheckReport, CheckStatus};
use crate::live::check_in::{FindingOutcome, Inspection};
use crate::model::bmc::Fingerprint;
use crate::model::held_csr::HeldCsr;
use crate::model::machine::{Drive, Machine, Nic};
use crate::model::names::{Hostname, Name};
use crate::model::network::Mac;
use crate::model::text::joined;

pub fn machine(machine: &Machine, warnings: &[String]) -> anyhow::Result<()> {
    let facts = [
        ("Machine", both(&machine.vendor, &machine.model)),
        ("Serial", machine.serial.clone()),
        ("Service tag", machine.sku.clone()),
        ("UUID", machine.uuid.clone()),
        ("Power", Some(machine.power.as_str().to_owned())),
        ("Architecture", machine.architecture.map(|architecture| architecture.to_string())),
        ("Processors", machine.processors()),
        ("Memory", machine.memory()),
        ("BIOS", machine.bios.clone()),
        ("Secure Boot", machine.secure_boot.map(|on| if on { "on" } else { "off" }.to_owned())),
        ("BMC", both(&machine.bmc_model, &machine.bmc_firmware)),
        ("System", Some(machine.endpoint.clone())),
        ("Fingerprint", machine.fingerprint.as_ref().map(Fingerprint::to_string)),
        ("Profile", Some(machine.profile.clone())),
        ("Boot methods", Some(joined(&machine.boot_methods))),
        ("Slot", Some(machine.slot.clone())),
    ];
    let port = |mac: &Mac| machine.nics.iter().find(|nic| nic.mac == *mac).map_or(mac.to_string(), Nic::to_string);
    let lists = (machine.macs.iter().map(|mac| ("MAC", port(mac))))
        .chain(machine.drives.iter().map(|drive| (if drive.is_volume { "Volume" } else { "Drive" }, describe(drive))))
        .chain(warnings.iter().map(|warning| ("Warning", warning.clone())));
    let known = facts.into_iter().filter_map(|(name, value)| Some((name, value.filter(|it| !it.is_empty())?)));
    output::print_table(&[], known.chain(lists).map(|(name, value)| vec![name.to_owned(), value]))
}

/// Vendors often begin the second with the first, as in the model "iLO 5" and its firmware "iLO 5 v2.72".
fn both(first: &Option<String>, second: &Option<String>) -> Option<String> {
    match (first, second) {
        (Some(first), Some(second)) if !second.starts_with(first) => Some(format!("{first} {second}")),
        _ => second.clone().or(first.clone()),
    }
}

fn describe(drive: &Drive) -> String {
    let parts = [
        drive.size_bytes.map(|size| format!("{} GB", size / 1_000_000_000)),
        drive.model.clone().or(drive.name.clone()),
        drive.serial.as_ref().map(|serial| format!("serial={serial}")),
        drive.wwn.as_ref().map(|wwn| format!("wwn={wwn}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
}

pub fn titled(facts: impl IntoIterator<Item = (&'static str, String)>) -> anyhow::Result<()> {
    output::print_table(&[], facts.into_iter().map(|(title, value)| vec![title.to_owned(), value]))
}

/// Under a heading, unless there are none.
pub fn settings(heading: &str, facts: Vec<(&'static str, String)>) -> anyhow::Result<()> {
    if facts.is_empty() {
        return Ok(());
    }
    output::print(format!("\n{heading}:"))?;
    titled(facts)
}

/// Fails if a check did.
pub fn checks(report: &CheckReport, json: bool) -> anyhow::Result<()> {
    if json {
        output::print_json(report)?;
    } else {
        if let Some(found) = &report.machine {
            machine(found, &[])?;
            output::print("")?;
        }
        let rows = report.checks.iter().map(|check| {
            let status = match check.status {
                CheckStatus::Passed => "ok",
                CheckStatus::Warning => "warning",
                CheckStatus::Failed => "FAILED",
            };
            vec![check.name.clone(), status.to_owned(), check.message.clone()]
        });
        output::print_table(&["CHECK", "RESULT", "DETAIL"], rows)?;
        if report.ok {
            output::print("\nIt would use:")?;
            titled(report.forecast.facts())?;
        }
    }
    report.error.clone().map_or(Ok(()), |failure| Err(failure.into()))
}

pub fn inspection(it: &Inspection) -> anyhow::Result<()> {
    let disks = it.disks.iter().map(|seen| {
        let (disk, notes) = (&seen.disk, seen.notes.join("; "));
        vec![disk.name.clone(), disk.size(), joined(&disk.model), joined(&disk.serial), joined(&disk.wwn), notes]
    });
    output::print("")?;
    output::print_table(&["DISK", "SIZE", "MODEL", "SERIAL", "WWN", "NOTES"], disks)?;
    let interfaces =
        it.interfaces.iter().map(|it| vec![it.name.clone(), joined(&it.mac), it.link(), joined(&it.addresses)]);
    output::print("")?;
    output::print_table(&["INTERFACE", "MAC", "LINK", "ADDRESSES"], interfaces)?;
    let checks = it.checks.iter().map(|check| {
        let result = match check.outcome {
            FindingOutcome::Passed => "ok",
            FindingOutcome::Warning => "warning",
            FindingOutcome::Failed => "FAILED",
            FindingOutcome::NotChecked => "not checked",
        };
        vec![check.name.clone(), result.to_owned(), check.message.clone()]
    });
    output::print("")?;
    output::print_table(&["CHECK", "RESULT", "DETAIL"], checks)
}

pub async fn held_csrs(client: &Client, cluster: &Name, hostname: &Hostname) -> anyhow::Result<()> {
    let filter = [("cluster", cluster.to_string()), ("hostname", hostname.to_string())];
    let held: Vec<HeldCsr> = client.list(&["csrs"], &filter).await?;
    held.iter().try_for_each(|csr| output::print(format!("\nheld {} CSR {}: {}", csr.kind, csr.name, csr.reason)))
}
