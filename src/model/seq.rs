//! Places in the order of commits, which no clock can disturb.

use serde::{Deserialize, Serialize};

/// A commit's number is above every number that could be read before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Seq(pub i64);

impl Seq {
    /// Stands for the commit that stores it, and until that is read back counts as later than all others.
    pub const PENDING: Self = Self(i64::MAX);
}
