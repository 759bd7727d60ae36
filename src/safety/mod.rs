//! The one rule for cutting power and erasing disks, and the facts that it judges. Nothing here does I/O.

mod denial;
mod order;
mod record;
mod rule;
mod sighting;
#[cfg(test)]
mod tests;

pub use self::denial::{Denial, belongs_elsewhere};
pub use self::order::{Act, JobKind, NamedHost, Order, Source, Standing};
pub use self::record::{Deed, Entry, MachineRecord};
pub use self::rule::{Approval, NodeSearch, authorize, check_named};
pub use self::sighting::{Likeness, Sighting, Witness};
