//! A base image: what it is, and the way to its bytes.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::error::{ImageError, IsoError};
use super::inspect::Layout;
use super::mapping::Mapping;
use super::overlay::{Customization, Overlay};
use crate::model::machine::Architecture;

pub struct Image {
    sha256: String,
    layout: Layout,
    file: File,
    size: u64,
    mapping: Mutex<Weak<Mapping>>,
}

impl Image {
    /// `path` must be a file of the library's own, which nothing writes to again.
    pub(super) fn open(path: &Path, sha256: &str) -> Result<Self, IsoError> {
        let file = File::open(path)?;
        let layout = usable_layout(&file)?;
        Ok(Self { sha256: sha256.to_owned(), layout, size: file.metadata()?.len(), file, mapping: Mutex::default() })
    }

    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn architecture(&self) -> Option<Architecture> {
        self.layout.architecture
    }

    pub fn volume_id(&self) -> &str {
        &self.layout.volume_id
    }

    pub fn warnings(&self) -> &[String] {
        &self.layout.warnings
    }

    /// Refuses an image whose installer would ignore `/etc/coreos/installer.d`.
    pub fn require_installer_config(&self) -> Result<(), ImageError> {
        match self.layout.features.installer_config {
            true => Ok(()),
            false => Err(self.layout.too_old("installer config files (installer-config)")),
        }
    }

    pub fn overlay(&self, customization: &Customization) -> Result<Overlay, ImageError> {
        self.layout.overlay(customization)
    }

    /// One for all who hold it. It ends with the last of them, so that an idle service counts no image as its memory.
    pub(super) fn mapping(&self) -> io::Result<Arc<Mapping>> {
        let mut shared = self.mapping.lock();
        if let Some(mapping) = shared.upgrade() {
            return Ok(mapping);
        }
        let mapping = Arc::new(Mapping::of(&self.file)?);
        *shared = Arc::downgrade(&mapping);
        Ok(mapping)
    }
}

impl std::fmt::Debug for Image {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} ({})", self.volume_id(), self.sha256)
    }
}

/// The layout of a file that hosts can be enrolled from.
pub(super) fn usable_layout(file: &File) -> Result<Layout, IsoError> {
    let layout = Layout::of_file(file)?;
    layout.check_pristine()?;
    if layout.kernel_args.is_none() {
        return Err(IsoError::NoKernelArgArea);
    }
    Ok(layout)
}
