//! A rehearsal is an enrollment up to the check-in. There it ends, and its machine is powered off.

use jiff::Timestamp;

use super::{Enrollment, Transition, require};
use crate::live::check_in::Inspection;

impl Enrollment {
    /// For a first enrollment that is not stored yet.
    pub fn into_rehearsal(mut self) -> Self {
        self.status.is_rehearsal = true;
        self.request.live_checks = true;
        self
    }

    pub fn inspected(&mut self, inspection: Inspection) -> Transition {
        require(self.is_rehearsal && self.is_armed(), "it is no rehearsal that waits for a live system")?;
        self.status.inspection = Some(Box::new(inspection));
        Ok(())
    }

    pub fn pass_rehearsal(&mut self, now: Timestamp) -> Transition {
        require(self.is_rehearsal && self.is_armed(), "it is no rehearsal that waits for a live system")?;
        self.conclude("every check passed, and nothing was written", now);
        Ok(())
    }
}
