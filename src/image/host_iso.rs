//! One host's ISO, which exists only as an overlay on a base.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::base::Image;
use super::inspect::ReadRange;
use super::overlay::Overlay;
use super::reader::Reader;

pub struct HostIso {
    base: Arc<Reader>,
    overlay: Overlay,
}

impl HostIso {
    pub fn new(image: &Image, overlay: Overlay) -> io::Result<Self> {
        // Better no mount than one that fails part of the way through.
        if image.stored.file().metadata()?.len() < image.size() {
            image.stored.suspect();
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Self { base: image.reader(), overlay })
    }

    #[expect(clippy::len_without_is_empty, reason = "no ISO is empty")]
    pub fn len(&self) -> u64 {
        self.base.size()
    }

    /// The first piece of `range`. It is empty only if no byte of the range is in the ISO.
    pub async fn piece(&self, range: Range<u64>) -> io::Result<Bytes> {
        let (start, end) = (range.start, range.end.min(self.len()));
        if start >= end {
            return Ok(Bytes::new());
        }
        match self.overlay.patches.iter().find(|patch| patch.end() > start) {
            Some(patch) if patch.offset <= start => {
                Ok(patch.bytes.slice((start - patch.offset) as usize..(end.min(patch.end()) - patch.offset) as usize))
            }
            Some(patch) => self.base.read(start, end.min(patch.offset)).await,
            None => self.base.read(start, end).await,
        }
    }
}

impl ReadRange for HostIso {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len())
    }

    async fn read_range(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let piece = self.piece(offset + bytes.len() as u64..offset + length as u64).await?;
            if piece.is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes.into())
    }
}
