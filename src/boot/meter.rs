//! How much of its ISO a BMC has read, and when that is worth a write to the database.

use std::sync::atomic::{AtomicU64, Ordering};

/// While reads go on, the record catches up at every so many looks.
const LOOKS_PER_RECORD: u32 = 15;

/// One mount makes thousands of requests, so they are counted, not logged.
#[derive(Debug, Default)]
pub struct Meter(AtomicU64);

impl Meter {
    /// Bytes handed to connections, which may be a little ahead of what has arrived.
    pub fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn add(&self, bytes: u64) {
        self.0.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// Follows a meter by looking at it now and then.
#[derive(Default)]
pub(super) struct Reader {
    seen: u64,
    recorded: u64,
    looks_since_record: u32,
}

#[derive(Debug, PartialEq)]
pub(super) struct Reading {
    /// Bytes since the last look.
    pub(super) fresh: u64,
    /// Bytes to add to the record now.
    pub(super) to_record: u64,
}

impl Reader {
    /// The first bytes are a sign of life and the last complete the count, so neither waits.
    pub(super) fn look(&mut self, meter: &Meter) -> Reading {
        let total = meter.bytes();
        let fresh = total - std::mem::replace(&mut self.seen, total);
        self.looks_since_record += 1;
        if fresh > 0 && self.recorded > 0 && self.looks_since_record < LOOKS_PER_RECORD {
            return Reading { fresh, to_record: 0 };
        }
        self.looks_since_record = 0;
        Reading { fresh, to_record: total - std::mem::replace(&mut self.recorded, total) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_read_is_recorded_at_its_start_at_intervals_and_at_its_end() {
        let (meter, mut reader) = (Meter::default(), Reader::default());
        let mut records = Vec::new();
        for look in 0..30 {
            let bytes = if (2..22).contains(&look) { 10 } else { 0 };
            meter.add(bytes);
            let Reading { fresh, to_record } = reader.look(&meter);
            assert_eq!(fresh, bytes);
            records.extend((to_record > 0).then_some((look, to_record)));
        }
        assert_eq!(records, [(2, 10), (17, 150), (22, 40)]);
    }
}
