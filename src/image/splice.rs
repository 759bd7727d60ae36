//! A file that is put together from ranges of a base image and a few bytes of its own.

use bytes::Bytes;

use super::iso9660::Extent;

#[derive(Debug, Clone)]
pub(super) enum Span {
    Base(Extent),
    Own(Bytes),
}

#[derive(Debug, Clone, Default)]
pub(super) struct Splice {
    /// Each with the offset at which it starts. None is empty.
    spans: Vec<(u64, Span)>,
    len: u64,
}

impl Span {
    fn len(&self) -> u64 {
        match self {
            Self::Base(extent) => extent.length,
            Self::Own(bytes) => bytes.len() as u64,
        }
    }
}

impl Splice {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn push(&mut self, span: Span) {
        let length = span.len();
        if length > 0 {
            self.spans.push((self.len, span));
            self.len += length;
        }
    }

    /// What of `start..end` lies in one span. `None` if no byte of it is in the file.
    pub(super) fn first_of(&self, start: u64, end: u64) -> Option<Span> {
        let (from, span) = self.spans.get(self.spans.partition_point(|(from, _)| *from <= start).checked_sub(1)?)?;
        let (skipped, length) = (start - from, end.min(from + span.len()).checked_sub(start).filter(|it| *it > 0)?);
        Some(match span {
            Span::Base(extent) => Span::Base(extent.part(skipped, length)?),
            Span::Own(bytes) => Span::Own(bytes.slice(skipped as usize..(skipped + length) as usize)),
        })
    }

    /// The same file with `bytes` written over a part of it.
    pub(super) fn patched(&self, offset: u64, bytes: Bytes) -> Self {
        let (mut patched, end) = (Self::default(), offset + bytes.len() as u64);
        for (own, limit) in [(None, offset), (Some(bytes), self.len)] {
            own.into_iter().for_each(|bytes| patched.push(Span::Own(bytes)));
            while let Some(span) = self.first_of(patched.len, limit) {
                patched.push(span);
            }
        }
        debug_assert_eq!(patched.len, self.len.max(end));
        patched
    }
}

impl FromIterator<Span> for Splice {
    fn from_iter<T: IntoIterator<Item = Span>>(spans: T) -> Self {
        let mut splice = Self::default();
        spans.into_iter().for_each(|span| splice.push(span));
        splice
    }
}
