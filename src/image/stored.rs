//! An image's file, which a disk or a person may have changed since it was stored.
//!
//! Its SHA-256 is the judge. Beside it lies a CRC-32 of each block, made whenever the digest is found right, so that a
//! range can be checked without reading the rest.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use sha2::Digest;

use super::copy::Stamp;
use super::error::IsoError;

pub(super) const BLOCK: u64 = 4096;
const CHUNK: u64 = 64 * BLOCK;

/// Four bytes for each block, as in the file that keeps them.
pub(super) struct Sums(Vec<u8>);

impl Sums {
    /// Whether `bytes`, which start a block and end one or the image, are what was stored at `offset`.
    pub(super) fn fit(&self, offset: u64, bytes: &[u8]) -> bool {
        let mut stored = self.0.as_chunks::<4>().0.iter().skip((offset / BLOCK) as usize);
        sums_of(bytes).all(|sum| stored.next() == Some(&sum))
    }
}

fn sums_of(bytes: &[u8]) -> impl Iterator<Item = [u8; 4]> {
    bytes.chunks(BLOCK as usize).map(|block| crc32fast::hash(block).to_le_bytes())
}

pub(super) fn sums_path(image: &Path) -> PathBuf {
    image.with_extension("sums")
}

pub(super) struct StoredFile {
    pub(super) sha256: String,
    pub(super) size: u64,
    sums_path: PathBuf,
    file: Mutex<Arc<File>>,
    /// What is wrong, once that is known. Locked while the file is hashed.
    damage: Mutex<Option<IsoError>>,
    is_suspect: AtomicBool,
}

impl StoredFile {
    pub(super) fn new(file: File, path: &Path, sha256: &str) -> io::Result<Self> {
        Ok(Self {
            sha256: sha256.to_owned(),
            size: file.metadata()?.len(),
            sums_path: sums_path(path),
            file: Mutex::new(Arc::new(file)),
            damage: Mutex::default(),
            is_suspect: false.into(),
        })
    }

    pub(super) fn file(&self) -> Arc<File> {
        self.file.lock().clone()
    }

    pub(super) fn stamp(&self) -> io::Result<Stamp> {
        Ok(Stamp::of(&self.file().metadata()?))
    }

    /// Hosts that were reading the damaged file go on with this one.
    pub(super) fn replace_with(&self, sound: &Self) {
        let mut damage = self.damage.lock();
        (*self.file.lock(), *damage) = (sound.file(), None);
        self.is_suspect.store(false, Ordering::Relaxed);
    }

    /// A read has failed, so the library should verify it.
    pub(super) fn suspect(&self) {
        self.is_suspect.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.is_suspect.load(Ordering::Relaxed)
    }

    /// Hashes the whole file, and returns the state in which it was sound. Blocks.
    pub(super) fn verify(&self) -> Result<Stamp, IsoError> {
        let (mut damage, stamp) = (self.damage.lock(), self.stamp()?);
        self.hash(&mut damage)?;
        self.is_suspect.store(false, Ordering::Relaxed);
        Ok(stamp)
    }

    /// Makes them anew if their file is gone. Blocks.
    pub(super) fn sums(&self) -> Result<Sums, IsoError> {
        let saved = || fs::read(&self.sums_path).ok().filter(|sums| sums.len() as u64 == self.size.div_ceil(BLOCK) * 4);
        if let Some(sums) = saved() {
            return Ok(Sums(sums));
        }
        let mut damage = self.damage.lock();
        saved().map_or_else(|| self.hash(&mut damage), |sums| Ok(Sums(sums)))
    }

    fn hash(&self, damage: &mut Option<IsoError>) -> Result<Sums, IsoError> {
        if let Some(known) = damage {
            return Err(known.clone());
        }
        let sums = self.read_whole().inspect_err(|found| *damage = Some(found.clone()))?;
        let is_removed = self.file().metadata().is_ok_and(|file| file.nlink() == 0);
        // A write that is cut short leaves a wrong length or wrong sums, and either leads back here.
        if !is_removed
            && fs::read(&self.sums_path).ok().as_ref() != Some(&sums.0)
            && let Err(error) = fs::write(&self.sums_path, &sums.0)
        {
            tracing::warn!(%error, "cannot save {}", self.sums_path.display());
        }
        Ok(sums)
    }

    fn read_whole(&self) -> Result<Sums, IsoError> {
        let (file, mut hasher, mut sums) = (self.file(), sha2::Sha256::new(), Vec::new());
        let actual = file.metadata()?.len();
        if actual < self.size {
            return Err(IsoError::Truncated { actual, expected: self.size });
        }
        let mut buffer = vec![0; CHUNK as usize];
        for offset in (0..self.size).step_by(CHUNK as usize) {
            let chunk = &mut buffer[..CHUNK.min(self.size - offset) as usize];
            file.read_exact_at(chunk, offset)?;
            hasher.update(&*chunk);
            sums.extend(sums_of(chunk).flatten());
        }
        if hex::encode(hasher.finalize()) != self.sha256 {
            return Err(IsoError::Damaged("it no longer has its SHA-256".into()));
        }
        Ok(Sums(sums))
    }
}
