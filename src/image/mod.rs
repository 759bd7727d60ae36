//! CoreOS live ISOs: reading them, keeping them, and laying one host's few kilobytes over a shared base.

mod base;
mod copy;
mod error;
mod file;
mod initrd;
pub mod inspect;
mod iso9660;
mod library;
mod minimal;
mod overlay;
mod pxe;
mod reader;
pub mod recipe;
mod splice;
mod stored;
pub mod stream;
#[cfg(test)]
pub(crate) mod tests;

pub use base::Image;
pub use copy::Original;
pub use error::{ImageError, IsoError};
pub use file::ImageFile;
pub use inspect::Features;
pub use library::{Library, Rejected};
pub use minimal::Minimal;
pub use overlay::{Customization, Overlay};
pub use pxe::PxeFiles;
