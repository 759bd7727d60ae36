//! Tables, JSON and errors on the terminal.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use comfy_table::{Table, presets};

use crate::model::failure::Failure;
use crate::model::text::one_line;

const CELL_LIMIT: usize = 400;

/// A mistake in the command line that clap cannot see, which exits with status 2 as clap's own do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Unlike `println!`, does not panic when the reader has gone, and passes no escape sequence to the terminal.
pub fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", printable(&text.to_string()))?)
}

/// Like [`print`], on standard error: for what is not the command's result.
pub fn remark(text: impl std::fmt::Display) {
    drop(writeln!(std::io::stderr(), "{}", printable(&text.to_string())));
}

/// As it is: the service has made it safe.
pub fn print_file(bytes: &[u8]) -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(bytes)?)
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// With no `header`, the rows are printed alone, which suits a list of names and values.
pub fn print_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> anyhow::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header);
    }
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| one_line(cell, CELL_LIMIT)).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    print(table.trim_fmt())
}

pub fn row<const N: usize>(cells: [&dyn ToString; N]) -> Vec<String> {
    cells.map(ToString::to_string).to_vec()
}

/// A row for each name that has a value.
pub fn print_facts<const N: usize>(facts: [(&str, Option<String>); N]) -> anyhow::Result<()> {
    let given = facts
        .into_iter()
        .filter_map(|(name, value)| Some(vec![name.to_owned(), value.filter(|value| !value.is_empty())?]));
    print_table(&[], given)
}

/// In the local time zone.
pub fn local_time(time: jiff::Timestamp) -> String {
    time.to_zoned(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let code = error.downcast_ref::<Failure>().map(|failure| format!("\ncode: {}", failure.code));
    remark(format!("error: {error:#}{}", code.unwrap_or_default()));
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), " ")
}
