//! Counts the operations that failed, for the metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::error::Result;
use super::{Bmc, Bmcs};
use crate::model::code::Code;
use crate::model::failure::Explain;

/// By profile and error code.
type Counts = BTreeMap<(String, Code), u64>;

#[derive(Clone, Default)]
pub(super) struct ErrorCounts(Arc<Mutex<Counts>>);

impl ErrorCounts {
    /// An error that passes through several operations counts once.
    pub(super) fn count<T>(&self, profile: &str, mut outcome: Result<T>) -> Result<T> {
        if let Err(error) = &mut outcome
            && !std::mem::replace(&mut error.is_counted, true)
        {
            let mut counts = self.0.lock();
            *counts.entry((profile.to_owned(), error.code())).or_default() += 1;
        }
        outcome
    }
}

impl Bmcs {
    pub fn errors(&self) -> Counts {
        self.error_counts.0.lock().clone()
    }
}

impl Bmc {
    pub(super) fn counted<T>(&self, outcome: Result<T>) -> Result<T> {
        self.error_counts.count(&self.machine.profile, outcome)
    }
}
