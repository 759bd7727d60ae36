//! The few bytes in which one host's ISO differs from its base.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::error::ImageError;
use super::initrd::{self, KEYFILE_FOLDER, LIVE_CONFIG, UNPACKED_LIMIT};
use super::inspect::{KernelArgs, Layout};
use crate::model::kernel_arg::KernelArg;
use crate::model::text::one_line;

#[derive(Clone, Default)]
pub struct Customization {
    /// Appended to the published line.
    pub kernel_args: Vec<KernelArg>,
    /// An Ignition config for the live system.
    pub live_config: Option<Vec<u8>>,
    /// NetworkManager keyfiles, as name and text.
    pub keyfiles: Vec<(String, String)>,
}

/// Patches in ascending order, none of which overlap. They hold the host's secret URLs.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Overlay {
    pub(super) patches: Vec<Patch>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Patch {
    pub(super) offset: u64,
    pub(super) bytes: Bytes,
}

impl Patch {
    pub(super) fn end(&self) -> u64 {
        self.offset.saturating_add(self.bytes.len() as u64)
    }
}

impl Overlay {
    /// Turns a copy of the base into the host's ISO.
    pub fn write_into(&self, copy: &File) -> io::Result<()> {
        self.patches.iter().try_for_each(|patch| copy.write_all_at(&patch.bytes, patch.offset))
    }
}

impl std::fmt::Debug for Overlay {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.patches.iter().map(|patch| patch.offset..patch.end())).finish()
    }
}

impl Layout {
    pub fn overlay(&self, customization: &Customization) -> Result<Overlay, ImageError> {
        // Blank space in the base is what lets the patches leave their padding out.
        self.check_pristine().map_err(|cause| cause.in_file(&self.volume_id))?;
        let mut patches = self.kernel_patches(&customization.kernel_args)?;
        patches.extend(self.ignition_patch(customization)?);
        patches.sort_by_key(|patch| patch.offset);
        Ok(Overlay { patches })
    }

    fn kernel_patches(&self, arguments: &[KernelArg]) -> Result<Vec<Patch>, ImageError> {
        if arguments.is_empty() {
            return Ok(Vec::new());
        }
        let base = self.kernel_args.as_ref().ok_or_else(|| self.too_old("kernel arguments"))?;
        let words: Vec<&str> =
            [base.default.as_str()].into_iter().chain(arguments.iter().map(KernelArg::as_str)).collect();
        base.patches(words.join(" ").trim_start())
    }

    fn ignition_patch(&self, customization: &Customization) -> Result<Option<Patch>, ImageError> {
        if !customization.keyfiles.is_empty() && !self.features.live_initrd_network {
            return Err(self.too_old("network keyfiles (live-initrd-network)"));
        }
        let mut files: BTreeMap<_, _> =
            customization.live_config.iter().map(|config| (LIVE_CONFIG.to_owned(), &config[..])).collect();
        for (name, text) in &customization.keyfiles {
            let is_plain = (1..=255).contains(&name.len()) && !name.starts_with('.') && !name.contains(['/', '\0']);
            if !is_plain || files.insert(format!("{KEYFILE_FOLDER}/{name}"), text.as_bytes()).is_some() {
                return Err(ImageError::KeyfileName(one_line(name, 80)));
            }
        }
        if files.is_empty() {
            return Ok(None);
        }
        let room = self.ignition_area.length as usize;
        let too_large = |needed| ImageError::DoesNotFit { what: "the live config and keyfiles", needed, room };
        let unpacked = files.values().map(|content| content.len()).sum();
        if unpacked > UNPACKED_LIMIT / 2 {
            return Err(too_large(unpacked));
        }
        // Packing writes to memory, so size is all that it can fail on.
        let archive = initrd::pack(&files).map_err(|_| too_large(unpacked))?;
        if archive.len() > room {
            return Err(too_large(archive.len()));
        }
        Ok(Some(Patch { offset: self.ignition_area.offset, bytes: archive.into() }))
    }

    /// The refusal for a `feature` that this ISO lacks.
    pub fn too_old(&self, feature: &'static str) -> ImageError {
        ImageError::TooOld { volume_id: self.volume_id.clone(), feature }
    }
}

impl KernelArgs {
    /// What makes every boot loader use `line`.
    pub(super) fn patches(&self, line: &str) -> Result<Vec<Patch>, ImageError> {
        if line.len() > self.room {
            return Err(ImageError::DoesNotFit { what: "the kernel arguments", needed: line.len(), room: self.room });
        }
        let patches = self.areas.iter().map(|area| {
            let mut bytes = [line.as_bytes(), &[area.end]].concat();
            bytes.resize(area.content.len(), area.pad);
            bytes.truncate(
                bytes.iter().zip(&area.content[..]).rposition(|(new, old)| new != old).map_or(0, |last| last + 1),
            );
            Patch { offset: area.extent.offset, bytes: bytes.into() }
        });
        Ok(patches.collect())
    }
}

/// The stored form, which every later version must go on reading: offsets with their bytes in base64.
#[derive(Serialize, Deserialize)]
struct Stored {
    patches: Vec<(u64, String)>,
}

impl From<Overlay> for Stored {
    fn from(overlay: Overlay) -> Self {
        Self { patches: overlay.patches.iter().map(|patch| (patch.offset, STANDARD.encode(&patch.bytes))).collect() }
    }
}

impl TryFrom<Stored> for Overlay {
    type Error = &'static str;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        let mut patches: Vec<Patch> = Vec::new();
        for (offset, text) in stored.patches {
            if patches.last().is_some_and(|last| last.end() > offset) {
                return Err("the overlay's patches overlap or are out of order");
            }
            patches.push(Patch { offset, bytes: STANDARD.decode(text).map_err(|_| "a patch is not base64")?.into() });
        }
        Ok(Self { patches })
    }
}
