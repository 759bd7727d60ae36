//! Tables: one host a row, under a header that may have a title above it.

mod columns;
pub mod delimited;
mod host;
mod layout;
mod markup;
mod selection;
pub mod serials;
pub mod xlsx;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use self::columns::Column;
use self::host::Cells;
use self::layout::{Layout, UNNAMED, Unread};
use self::selection::NearMisses;
use super::draft::{Draft, Reading};
use super::{Defaults, Problem};
use crate::model::text::joined;

/// How many rows, not counting empty ones, are searched for the header.
const HEADER_SEARCH: usize = 50;
const MAX_COLUMNS: usize = 1000;
const NO_HEADER: &str = "no header row was found; a table needs a hostname column (\"Hostname\" or \"Name\") and a BMC \
    column (\"BMC\" or \"OOB IP\"), separated by commas, semicolons, tabs or pipes";
const NO_BMC_COLUMN: &str = "there is no column for the BMC's address; name it \"BMC\" or \"OOB IP\" (from NetBox, \
    export \"All Data\"), name discovered machines by \"Serial\" in a table that is alone in its file, or allow hosts \
    without a BMC (--without-bmc)";
const UNCALCULATED: &str = "is a formula with no stored value; open the workbook in a spreadsheet program, let it \
    calculate, and save it";

#[derive(Debug, Clone, PartialEq)]
enum Cell {
    Text(String),
    /// A spreadsheet turned what was typed into something else, such as "a date".
    Mangled(&'static str),
    Uncalculated,
    /// Text with a line through it.
    Struck(String),
}

impl Cell {
    fn text(&self) -> &str {
        match self {
            Self::Text(text) | Self::Struck(text) => text,
            Self::Mangled(_) | Self::Uncalculated => "",
        }
    }
}

/// A row that is not empty.
#[derive(Default)]
struct Row {
    /// As a spreadsheet counts.
    number: usize,
    /// The cells that are not empty, by position.
    cells: BTreeMap<usize, Cell>,
    /// In text, the number of cells with the empty ones, which tells whether they have slipped.
    width: Option<usize>,
    /// The positions whose cell is merged with the one above.
    merged: BTreeSet<usize>,
    is_hidden: bool,
}

impl Row {
    fn put(&mut self, position: usize, cell: Cell) -> Result<(), Problem> {
        if cell == Cell::Text(String::new()) {
            return Ok(());
        }
        if position >= MAX_COLUMNS {
            let problem = Problem::new(format!("there are more than the limit of {MAX_COLUMNS} columns"));
            return Err(problem.at(format!("row {}", self.number)));
        }
        self.cells.insert(position, cell);
        Ok(())
    }

    fn is_total(&self) -> bool {
        let first = self.cells.values().next().map_or("", Cell::text).split([' ', ':']).next().unwrap_or_default();
        ["total", "totals", "subtotal"].iter().any(|word| word.eq_ignore_ascii_case(first))
    }

    fn is_comment(&self) -> bool {
        let rest = self.cells.get(&0).and_then(|cell| cell.text().strip_prefix('#'));
        // "#7" is a row's number, and "#N/A" or "#REF!" what a formula made of it.
        let is_error = |rest: &str| {
            rest == "N/A" || rest.ends_with(['!', '?']) && !rest.contains(|c: char| c == ' ' || c.is_lowercase())
        };
        rest.is_some_and(|rest| rest.parse::<u32>().is_err() && !is_error(rest))
    }
}

/// Without the spaces, visible or not, that pasting leaves around a value.
fn trimmed(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'..='\u{200f}'))
}

/// Reads the rows under a header. `None` means that there is no header. A table that `is_alone` in its file may name
/// its machines by serial; among others, it is more likely a list of switches.
fn read(
    mut rows: impl Iterator<Item = Result<Row, Problem>>,
    (hidden_columns, is_alone): (&[RangeInclusive<usize>], bool),
    place_of: impl Fn(usize) -> String,
    defaults: &Defaults,
    reading: &mut Reading,
) -> Result<Option<()>, Problem> {
    let top = rows.by_ref().take(HEADER_SEARCH).collect::<Result<Vec<_>, _>>()?;
    let Some((header, mut layout)) = Layout::find(&top) else {
        return Ok(None);
    };
    let mut header_row = top[header].number;
    if !(layout.has(Column::Bmc) || defaults.without_bmc || is_alone && layout.has(Column::Serial)) {
        return Err(Problem::new(NO_BMC_COLUMN).at(place_of(header_row)));
    }
    let accept = |layout: &Layout, row: &Row, reading: &mut Reading| {
        let note = format!("these columns are ignored: {}", joined(layout.unread.values().map(|it| &it.header)));
        if !layout.unread.is_empty() && !reading.notes.contains(&note) {
            reading.note(note);
        }
        layout.doubt(row, hidden_columns).map_or(Ok(()), |doubt| Err(Problem::new(doubt).at(place_of(row.number))))
    };
    accept(&layout, &top[header], reading)?;
    let (mut near_misses, mut has_unnamed) = (NearMisses::default(), false);
    for row in top.into_iter().skip(header + 1).map(Ok).chain(rows) {
        let row = row?;
        let place = place_of(row.number);
        let starts_with_password = layout.columns.get(&Column::Password).is_some_and(|headers| headers[0].0 == 0);
        if row.is_hidden {
            reading.skip(&place, "it is hidden");
            continue;
        }
        if row.is_comment() && !starts_with_password {
            reading.skip(&place, "it starts with #");
            continue;
        }
        // Files that were joined end to end repeat the header, perhaps in another order.
        if let Some(next) = Layout::of(&row).filter(|next| next.has(Column::Bmc) || next.columns == layout.columns) {
            accept(&next, &row, reading)?;
            (layout, header_row) = (next, row.number);
            continue;
        }
        let cells = Cells { row: &row, layout: &layout };
        if row.number == header_row + 1 && cells.continue_the_header() {
            let message = "the header takes two rows; give each column its whole name in one cell, such as \"BMC IP\"";
            return Err(Problem::new(message).at(place));
        }
        if layout.width.is_some_and(|width| row.cells.range(width..).next().is_some()) {
            let message =
                "there are more cells than the header has; put quotes around a value that holds the separator";
            reading.add(Draft::unreadable(place, message))?;
        } else if cells.are_blank() {
            continue;
        } else if let Some(reason) = selection::reason_to_skip(cells, defaults) {
            reading.skip(&selection::place_with_name(&place, cells), &reason);
        } else {
            near_misses.look_at(cells);
            let is_unnamed =
                |(column, cell): (&Unread, &Cell)| column.header == UNNAMED && cell.text().parse::<u32>().is_err();
            if !has_unnamed && cells.unread().any(is_unnamed) {
                has_unnamed = true;
                reading.note(format!("{place} has a cell under no header; such cells are ignored"));
            }
            reading.add(cells.draft(place, defaults))?;
        }
    }
    if let Some(message) = near_misses.message() {
        reading.refuse(Problem::new(message).at(place_of(header_row)));
    }
    Ok(Some(()))
}
