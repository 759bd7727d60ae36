//! Showing a person what is about to be erased.

use std::io::IsTerminal;

use anyhow::bail;

use crate::cli::client::Client;
use crate::cli::{facts, input, output};
use crate::enrollment::checks::CheckReport;
use crate::model::request::EnrollmentRequest;

/// A script that reads the output is not asked, even if it was started from a terminal.
pub fn is_at_a_terminal() -> bool {
    input::can_ask() && std::io::stdout().is_terminal()
}

/// Returns the identity of the machine that was shown, so that no other is erased.
pub async fn ask(client: &Client, request: &EnrollmentRequest) -> anyhow::Result<Option<String>> {
    let report: CheckReport = client.post(&["checks"], request).await?;
    if !report.ok {
        let failure = facts::checks(&report, false);
        output::remark(
            "Nothing was changed. With --yes the enrollment is stored at once, and waits out passing faults.",
        );
        return failure.map(|()| None);
    }
    let machine = match (&report.machine, &request.serial) {
        (Some(machine), _) => machine.describe(),
        (None, Some(serial)) => format!("the one with serial {serial}, once you boot its ISO"),
        (None, None) => "whichever boots the ISO first".to_owned(),
    };
    let others = request.wipe_disks.iter().map(|hints| ("Also wipes", hints.to_string()));
    let warnings = report.warnings().map(|warning| ("Warning", warning));
    facts::titled([("Machine", machine)].into_iter().chain(report.forecast.facts()).chain(others).chain(warnings))?;
    let EnrollmentRequest { hostname, cluster, .. } = request;
    let answer = input::ask(&format!("\nERASE that disk, and make the machine {hostname} in {cluster}? [y/N]"))?;
    if !matches!(answer.to_ascii_lowercase().as_str(), "y" | "yes") {
        bail!("not confirmed, so nothing was changed");
    }
    Ok(report.identity)
}
