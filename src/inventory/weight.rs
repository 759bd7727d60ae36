//! About how much memory a host's settings take. A short cell, an alias or an option can stand for many values, so the
//! file's size says little.

use std::io;

use serde::Serialize;

use crate::model::text::FieldError;

/// What the hosts of one import may weigh together. Storing them as a plan takes a few times as much.
pub(super) const MAX_WEIGHT: usize = 64 << 20;
/// What a value takes beside its text.
const VALUE_COST: usize = 32;
const MAP_COST: usize = 160;

pub(super) fn of(value: &impl Serialize) -> usize {
    let mut scale = Scale(0);
    // The scale takes everything, and no type here fails to serialize.
    let _ = serde_json::to_writer(&mut scale, value);
    scale.0
}

pub(super) fn of_faults(faults: &[FieldError]) -> usize {
    faults.iter().map(|fault| 2 * VALUE_COST + fault.field.len() + fault.message.len()).sum()
}

struct Scale(usize);

impl io::Write for Scale {
    fn write(&mut self, json: &[u8]) -> io::Result<usize> {
        self.0 += match json {
            b"," | b"[" => VALUE_COST,
            b"{" => MAP_COST,
            text => text.len(),
        };
        Ok(json.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
