//! A base image: what it is, and the way to its bytes.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::error::{ImageError, IsoError};
use super::inspect::Layout;
use super::minimal::Minimal;
use super::overlay::{Customization, Overlay};
use super::reader::Reader;
use super::stored::StoredFile;
use crate::model::machine::Architecture;

pub struct Image {
    layout: Layout,
    pub(super) stored: Arc<StoredFile>,
    reader: Mutex<Weak<Reader>>,
    minimal: OnceCell<Arc<Minimal>>,
}

impl Image {
    /// `path` must be a file of the library's own. Its digest is not checked yet.
    pub(super) fn open(path: &Path, sha256: &str) -> Result<Self, IsoError> {
        let file = File::open(path)?;
        let layout = usable_layout(&file)?;
        Ok(Self {
            layout,
            stored: Arc::new(StoredFile::new(file, path, sha256)?),
            reader: Mutex::default(),
            minimal: OnceCell::new(),
        })
    }

    pub fn sha256(&self) -> &str {
        &self.stored.sha256
    }

    pub fn size(&self) -> u64 {
        self.stored.size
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

    /// Made when it is first asked for, which takes a reading of all of it.
    pub async fn minimal(&self) -> Result<Arc<Minimal>, ImageError> {
        let places = self.layout.files.recipe.zip(self.layout.files.rootfs);
        let (recipe, rootfs) = places.ok_or_else(|| self.layout.too_old("a minimal ISO (it has no recipe for one)"))?;
        let build = || async {
            let file = self.stored.file();
            let built = tokio::task::spawn_blocking(move || Minimal::build(&file, recipe, rootfs)).await;
            built.map_err(std::io::Error::from)?.map(Arc::new)
        };
        self.minimal.get_or_try_init(build).await.cloned().map_err(|cause: IsoError| cause.in_file(self.volume_id()))
    }

    pub fn require_pxe_files(&self) -> Result<(), ImageError> {
        let files = self.layout.files;
        files.kernel.and(files.initramfs).map(drop).ok_or_else(|| IsoError::NoPxeFiles.in_file(self.volume_id()))
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.layout
    }

    /// One for all who hold it. It ends with the last of them, so that an idle service keeps no image's sums in memory.
    pub(super) fn reader(&self) -> Arc<Reader> {
        let mut shared = self.reader.lock();
        let reader = shared.upgrade().unwrap_or_else(|| Arc::new(Reader::new(self.stored.clone())));
        *shared = Arc::downgrade(&reader);
        reader
    }
}

impl std::fmt::Debug for Image {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} ({})", self.volume_id(), self.sha256())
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
