//! The minimal ISO of one image, which all hosts share: ranges of the base, and the little that its recipe adds.

use std::fs::File;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::executor::block_on;
use sha2::Digest;

use super::error::{ImageError, IsoError};
use super::inspect::{Layout, ReadRange};
use super::iso9660::{Extent, Volume};
use super::overlay::{Customization, Overlay};
use super::recipe::{RECIPE_LIMIT, Recipe};
use super::splice::{Span, Splice};

/// With this argument the initramfs looks for its CD, and ignores any other root file system.
const LIVE_ISO: &str = "coreos.liveiso=";
const CHUNK: u64 = 256 << 10;

pub struct Minimal {
    pub(super) splice: Arc<Splice>,
    layout: Layout,
    pub(super) rootfs: Extent,
}

impl Minimal {
    /// Reads all that it takes from `base`, to compare it with the recipe's digest. Blocks.
    pub(super) fn build(base: &File, recipe: Extent, rootfs: Extent) -> Result<Self, IsoError> {
        let text = block_on(async { Volume::open(base).await?.read(recipe, RECIPE_LIMIT, "coreos/miniso.dat").await })?;
        let Recipe { splice, sha256 } = Recipe::read(&text, base.size()?)?;
        let mut iso = Unchecked { base, splice };
        if iso.sha256()? != sha256 {
            return Err(IsoError::Damaged("coreos/miniso.dat does not give the SHA-256 that it names".into()));
        }
        let unusable = || IsoError::Damaged("the kernel arguments of its minimal ISO cannot be changed".into());
        let published = block_on(Layout::read(&iso))?.kernel_args.ok_or_else(unusable)?;
        let line = without_live_iso(&published.default);
        let (index, text) = published.index_with(&line).ok_or_else(unusable)?;
        iso.splice = iso.splice.patched(index, text);
        for patch in published.patches(&line).map_err(|_| unusable())? {
            iso.splice = iso.splice.patched(patch.offset, patch.bytes);
        }
        Ok(Self { layout: block_on(Layout::read(&iso))?, splice: Arc::new(iso.splice), rootfs })
    }

    pub fn size(&self) -> u64 {
        self.splice.len()
    }

    pub fn rootfs_size(&self) -> u64 {
        self.rootfs.length
    }

    pub fn overlay(&self, customization: &Customization) -> Result<Overlay, ImageError> {
        self.layout.overlay(customization)
    }
}

pub(super) fn without_live_iso(line: &str) -> String {
    line.split(' ').filter(|word| !word.starts_with(LIVE_ISO)).collect::<Vec<_>>().join(" ")
}

/// Reads straight from the file, and blocks while it does.
struct Unchecked<'a> {
    base: &'a File,
    splice: Splice,
}

impl Unchecked<'_> {
    fn sha256(&self) -> io::Result<[u8; 32]> {
        let (mut hasher, size) = (sha2::Sha256::new(), self.splice.len());
        for offset in (0..size).step_by(CHUNK as usize) {
            hasher.update(block_on(self.read_range(offset, CHUNK.min(size - offset) as usize))?);
        }
        Ok(hasher.finalize().into())
    }
}

impl ReadRange for Unchecked<'_> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.splice.len())
    }

    async fn read_range(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let mut bytes = Vec::with_capacity(length);
        while let Some(span) = self.splice.first_of(offset + bytes.len() as u64, offset + length as u64) {
            bytes.extend_from_slice(&match span {
                Span::Base(extent) => self.base.read_range(extent.offset, extent.length as usize).await?,
                Span::Own(own) => own,
            });
        }
        Ok(bytes.into())
    }
}
