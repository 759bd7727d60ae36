//! Reads `coreos/miniso.dat`, the recipe for a live ISO without its root file system.
//!
//! It holds, in bincode's variable-length integers: a magic word, a format version, its writer's version, a table of
//! where each file lies in both ISOs, the result's SHA-256, and an xz stream of everything between the files.

use std::io::Read;

use bytes::Bytes;
use liblzma::bufread::XzDecoder;
use liblzma::stream::Stream;

use super::error::IsoError;
use super::initrd::XZ_MEMORY_LIMIT;
use super::iso9660::{Extent, SECTOR, number};
use super::splice::{Span, Splice};

/// CoreOS leaves 16 KiB for it.
pub const RECIPE_LIMIT: u64 = 1 << 20;
/// A live ISO has about 25.
const FILES_LIMIT: u64 = 4096;
/// What lies between the files is kept in memory. In a live ISO it is under 2 MiB, nearly all of it padding.
const BETWEEN_LIMIT: u64 = 16 << 20;

#[derive(Debug)]
pub struct Recipe {
    pub(super) splice: Splice,
    pub(super) sha256: [u8; 32],
}

impl Recipe {
    /// `base_size` is that of the ISO that it came from. The result is at most that and [`BETWEEN_LIMIT`].
    pub fn read(bytes: &[u8], base_size: u64) -> Result<Self, IsoError> {
        let mut fields = Fields(bytes);
        if bytes.len() as u64 > RECIPE_LIMIT || fields.bytes(8)? != b"MINISO\0\0" {
            return Err(bad("is not a recipe"));
        }
        if let version @ (0 | 2..) = fields.number()? {
            return Err(bad(format!("has the unknown format {version}")));
        }
        let _writer = fields.counted_bytes()?;
        let count = fields.number()?;
        if count > FILES_LIMIT {
            return Err(bad(format!("lists more than {FILES_LIMIT} files")));
        }
        let files = (0..count).map(|_| fields.file()).collect::<Result<Vec<_>, _>>()?;
        let sha256 = fields.bytes(32)?.try_into().map_err(|_| bad("is cut short"))?;
        let mut between = unpack(fields.counted_bytes()?)?;

        let (mut splice, mut taken) = (Splice::default(), 0_u64);
        for (offset, extent) in files {
            taken = taken.saturating_add(extent.length);
            if extent.end() > base_size || taken > base_size {
                return Err(bad("takes more than the image has"));
            }
            let gap = offset.checked_sub(splice.len()).ok_or_else(|| bad("lists files that overlap"))?;
            if gap > between.len() as u64 {
                return Err(bad("leaves a gap between its files"));
            }
            splice.push(Span::Own(between.split_to(gap as usize)));
            splice.push(Span::Base(extent));
        }
        splice.push(Span::Own(between));
        Ok(Self { splice, sha256 })
    }

    pub fn size(&self) -> u64 {
        self.splice.len()
    }
}

fn bad(how: impl std::fmt::Display) -> IsoError {
    IsoError::Damaged(format!("coreos/miniso.dat {how}"))
}

fn unpack(packed: &[u8]) -> Result<Bytes, IsoError> {
    let cannot = |error: &dyn std::fmt::Display| bad(format!("cannot be unpacked: {error}"));
    let stream = Stream::new_stream_decoder(XZ_MEMORY_LIMIT, 0).map_err(|error| cannot(&error))?;
    let mut bytes = Vec::new();
    let mut decoder = XzDecoder::new_stream(packed, stream).take(BETWEEN_LIMIT + 1);
    if decoder.read_to_end(&mut bytes).map_err(|error| cannot(&error))? as u64 > BETWEEN_LIMIT {
        return Err(bad(format!("unpacks to more than {} MiB", BETWEEN_LIMIT >> 20)));
    }
    bytes.shrink_to_fit();
    Ok(bytes.into())
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, length: u64) -> Result<&'a [u8], IsoError> {
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        self.0.split_off(..length).ok_or_else(|| bad("is cut short"))
    }

    fn counted_bytes(&mut self) -> Result<&'a [u8], IsoError> {
        let length = self.number()?;
        self.bytes(length)
    }

    fn number(&mut self) -> Result<u64, IsoError> {
        match self.bytes(1)?[0] {
            small @ ..=250 => Ok(small.into()),
            mark @ 251..=253 => Ok(number::<8>(self.bytes(2 << (mark - 251))?, 0)),
            _ => Err(bad("holds a number that is too large")),
        }
    }

    /// Its offset in the minimal ISO, and its place in the full one.
    fn file(&mut self) -> Result<(u64, Extent), IsoError> {
        let (minimal, full) = (self.number()?.saturating_mul(SECTOR), self.number()?.saturating_mul(SECTOR));
        Ok((minimal, Extent { offset: full, length: self.number()? }))
    }
}
