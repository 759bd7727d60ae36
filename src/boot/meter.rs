//! How much of its ISO a BMC has read, and when that is worth a write to the database.

use std::mem::replace;
use std::sync::atomic::{AtomicU64, Ordering};

/// While reads go on, the record catches up at every so many looks.
const LOOKS_PER_RECORD: u32 = 15;
/// A shorter pause is not taken for the end, or a slow reader would cost a write for each range.
const QUIET_LOOKS: u32 = 5;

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
    looks_since_read: u32,
}

#[derive(Debug, PartialEq)]
pub(super) struct Reading {
    /// Bytes since the last look.
    pub(super) fresh: u64,
    /// Bytes to add to the record now.
    pub(super) to_record: u64,
}

impl Reader {
    /// The first bytes are a sign of life, so they do not wait.
    pub(super) fn look(&mut self, meter: &Meter) -> Reading {
        let total = meter.bytes();
        self.looks_since_record += 1;
        self.looks_since_read = if total > self.seen { 0 } else { self.looks_since_read + 1 };
        if self.recorded == 0 || self.is_quiet() || self.looks_since_record >= LOOKS_PER_RECORD {
            return self.last_look(meter);
        }
        Reading { fresh: total - replace(&mut self.seen, total), to_record: 0 }
    }

    /// Leaves nothing unrecorded.
    pub(super) fn last_look(&mut self, meter: &Meter) -> Reading {
        let total = meter.bytes();
        self.looks_since_record = 0;
        Reading { fresh: total - replace(&mut self.seen, total), to_record: total - replace(&mut self.recorded, total) }
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.looks_since_read >= QUIET_LOOKS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The looks at which bytes are recorded, and how many.
    fn records(is_reading: impl Fn(u32) -> bool) -> Vec<(u32, u64)> {
        let (meter, mut reader) = (Meter::default(), Reader::default());
        let mut records = Vec::new();
        for look in 0..30 {
            let bytes = if is_reading(look) { 10 } else { 0 };
            meter.add(bytes);
            let Reading { fresh, to_record } = reader.look(&meter);
            assert_eq!(fresh, bytes);
            records.extend((to_record > 0).then_some((look, to_record)));
        }
        records
    }

    #[test]
    fn a_long_read_is_recorded_at_its_start_at_intervals_and_at_its_end() {
        assert_eq!(records(|look| (2..22).contains(&look)), [(2, 10), (17, 150), (26, 40)]);
    }

    #[test]
    fn a_slow_reader_costs_no_more_writes_than_a_fast_one() {
        assert_eq!(records(|look| look % 3 == 0), [(0, 10), (15, 50)]);
    }
}
