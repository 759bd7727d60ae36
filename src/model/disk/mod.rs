//! A disk as its host saw it.

mod hints;

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::hints::DiskHints;

/// A whole disk as its host reported it. The paths of a multipath target are one disk.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Disk {
    /// Its device in the live system. The name may differ at the next boot.
    pub name: String,
    pub size_bytes: u64,
    pub model: Option<String>,
    pub vendor: Option<String>,
    pub serial: Option<String>,
    pub wwn: Option<String>,
    pub hctl: Option<String>,
    /// Such as `sata`, `sas`, `nvme` or `usb`.
    pub transport: Option<String>,
    pub rotational: bool,
    /// Its names in `/dev/disk/by-id` and `/dev/disk/by-path`.
    pub links: Vec<String>,
}

impl Disk {
    /// Stands for the disk of an install that we did not see.
    pub fn unrecorded() -> Self {
        Self::default()
    }

    pub fn is_recorded(&self) -> bool {
        !self.name.is_empty()
    }

    /// The size as the label on a disk gives it, in powers of 1000.
    pub fn size(&self) -> String {
        match self.size_bytes {
            bytes @ 1_000_000_000_000.. => format!("{:.2} TB", bytes as f64 / 1e12),
            bytes @ 1_000_000_000.. => format!("{:.0} GB", bytes as f64 / 1e9),
            bytes => format!("{:.0} MB", bytes as f64 / 1e6),
        }
    }
}

impl fmt::Display for Disk {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let identifier = (self.serial.as_ref().map(|serial| format!("serial {serial}")))
            .or_else(|| self.wwn.as_ref().map(|wwn| format!("WWN {wwn}")));
        let facts: Vec<_> = [Some(self.size()), self.model.clone(), identifier].into_iter().flatten().collect();
        write!(formatter, "{} ({})", self.name, facts.join(", "))
    }
}
