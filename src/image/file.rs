//! A file for one host, which exists only as ranges of a base image with a few bytes laid over them.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::base::Image;
use super::inspect::{Extent, ReadRange};
use super::minimal::Minimal;
use super::overlay::Overlay;
use super::reader::Reader;
use super::splice::{Span, Splice};

pub struct ImageFile {
    pub(super) base: Arc<Reader>,
    splice: Arc<Splice>,
    overlay: Overlay,
}

impl ImageFile {
    pub fn full_iso(image: &Image, overlay: Overlay) -> io::Result<Self> {
        let whole = Splice::from_iter([Span::Base(Extent { offset: 0, length: image.size() })]);
        Ok(Self { overlay, ..Self::spliced(image, whole)? })
    }

    pub fn minimal_iso(image: &Image, minimal: &Minimal, overlay: Overlay) -> io::Result<Self> {
        Ok(Self { overlay, ..Self::spliced(image, minimal.splice.clone())? })
    }

    pub fn rootfs(image: &Image, minimal: &Minimal) -> io::Result<Self> {
        Self::spliced(image, Splice::from_iter([Span::Base(minimal.rootfs)]))
    }

    pub(super) fn spliced(image: &Image, splice: impl Into<Arc<Splice>>) -> io::Result<Self> {
        // Better no mount than one that fails part of the way through.
        if image.stored.file().metadata()?.len() < image.size() {
            image.stored.suspect();
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Self { base: image.reader(), splice: splice.into(), overlay: Overlay::default() })
    }

    #[expect(clippy::len_without_is_empty, reason = "none is empty")]
    pub fn len(&self) -> u64 {
        self.splice.len()
    }

    /// The first piece of `range`. It is empty only if no byte of the range is in the file.
    pub async fn piece(&self, range: Range<u64>) -> io::Result<Bytes> {
        let (start, end) = (range.start, range.end.min(self.len()));
        let span = match self.overlay.patches.iter().find(|patch| patch.end() > start) {
            _ if start >= end => None,
            Some(patch) if patch.offset <= start => {
                let part = (start - patch.offset) as usize..(end.min(patch.end()) - patch.offset) as usize;
                Some(Span::Own(patch.bytes.slice(part)))
            }
            next => self.splice.first_of(start, next.map_or(end, |patch| end.min(patch.offset))),
        };
        match span {
            Some(Span::Base(extent)) => self.base.read(extent.offset, extent.end()).await,
            Some(Span::Own(bytes)) => Ok(bytes),
            None => Ok(Bytes::new()),
        }
    }
}

impl ReadRange for ImageFile {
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
