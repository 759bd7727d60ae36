//! A batch's results as CSV that is safe to open in a spreadsheet.

use crate::access::Caller;
use crate::access::refusal::Refusal;
use crate::enrollment::Enrollment;
use crate::model::text::one_line;
use crate::registry::Service;

pub const CONTENT_TYPE: &str = "text/csv; charset=utf-8";
/// Without it, Excel does not read the file as UTF-8.
const BYTE_ORDER_MARK: &str = "\u{feff}";
const CELL_LIMIT: usize = 2000;
/// Spreadsheets in East Asian locales take the full-width signs for formulas too.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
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
    Ok(table(members.iter().map(|member| line(member))).expect("memory takes any record of the header's length"))
}

fn table(lines: impl Iterator<Item = [String; HEADER.len()]>) -> csv::Result<Vec<u8>> {
    let mut bytes = Vec::from(BYTE_ORDER_MARK);
    let mut writer = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(&mut bytes);
    writer.write_record(HEADER)?;
    for line in lines {
        writer.write_record(line.map(|cell| inert(&cell)))?;
    }
    writer.flush()?;
    drop(writer);
    Ok(bytes)
}

fn line(it: &Enrollment) -> [String; HEADER.len()] {
    fn text(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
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

/// Many spreadsheets split at semicolons, and the piece after one could then be a formula, so none is left.
fn inert(cell: &str) -> String {
    let cell = one_line(cell, CELL_LIMIT).trim_start().replace(';', ",");
    if cell.starts_with(FORMULA_STARTS) { format!("'{cell}") } else { cell }
}
