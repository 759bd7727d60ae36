//! CoreOS live ISOs: reading them, keeping them, and laying one host's few kilobytes over a shared base.

mod base;
mod copy;
mod error;
mod host_iso;
mod initrd;
pub mod inspect;
mod iso9660;
mod library;
mod overlay;
mod reader;
mod stored;
pub mod stream;
#[cfg(test)]
pub(crate) mod tests;

pub use base::Image;
pub use copy::Original;
pub use error::{ImageError, IsoError};
pub use host_iso::HostIso;
pub use inspect::Features;
pub use library::{Library, Rejected};
pub use overlay::{Customization, Overlay};
