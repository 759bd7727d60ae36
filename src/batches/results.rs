//! A batch's results as CSV.

use crate::access::Caller;
use crate::access::refusal::Refusal;
use crate::enrollment::Enrollment;
use crate::model::spreadsheet::{self, text};
use crate::registry::Service;

const HEADER: [&str; 14] = [
    "hostname",
    "cluster",
    "node_pool",
    "bmc_address",
    "serial",
    "state",
    "disk_state",
    "disk_written",
    "error_code",
    "error",
    "hint",
    "warnings",
    "state_since",
    "enrollment",
];

/// A line for each host, in the plan's order.
pub async fn csv(service: &Service, caller: &Caller, id: &str) -> Result<Vec<u8>, Refusal> {
    let batch = super::find(service, caller, id).await?;
    let members = service.store.batch_members(&batch.id).await?;
    Ok(spreadsheet::csv(HEADER, members.iter().map(|member| line(member))))
}

fn line(it: &Enrollment) -> [String; HEADER.len()] {
    let (request, error) = (&it.request, it.error.as_ref());
    [
        request.hostname.to_string(),
        request.cluster.to_string(),
        text(request.node_pool.as_ref()),
        text(request.bmc.as_ref().map(|bmc| &bmc.address)),
        text(request.serial.as_ref().or_else(|| it.hardware()?.serial.as_ref())),
        it.state.to_string(),
        it.disk_state().as_str().to_owned(),
        text(it.disk()),
        text(error.map(|error| &error.code)),
        text(error.map(|error| &error.message)),
        text(error.map(|error| &error.hint)),
        it.warnings.join(". "),
        it.state_since.strftime("%FT%TZ").to_string(),
        it.id.to_string(),
    ]
}
