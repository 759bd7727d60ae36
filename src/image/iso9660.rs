//! Just enough ISO 9660 to turn a path into a range of bytes. It follows only the path it is given, so a directory
//! that contains itself costs nothing.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::Bytes;

use super::error::IsoError;

pub(super) const SECTOR: u64 = 2048;
/// The system area, which holds a hybrid image's partition table, ends where the volume descriptors begin.
pub(super) const SYSTEM_AREA: u64 = 16 * SECTOR;
const DESCRIPTOR_LIMIT: u64 = 16;
const DIRECTORY_LIMIT: u64 = 256 << 10;
const DEPTH_LIMIT: usize = 8;

/// Anything that can give a range of an ISO: a file, memory, or a URL.
pub trait ReadRange: Sync {
    fn size(&self) -> io::Result<u64>;

    /// Exactly `length` bytes. Never asked for an empty range, or for one that passes `size`.
    fn read_range(&self, offset: u64, length: usize) -> impl Future<Output = io::Result<Bytes>> + Send;
}

/// Blocks while it reads.
impl ReadRange for std::fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    async fn read_range(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; length];
        self.read_exact_at(&mut bytes, offset)?;
        Ok(bytes.into())
    }
}

impl ReadRange for Bytes {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    async fn read_range(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let range = self.get(offset as usize..).and_then(|rest| rest.get(..length));
        Ok(self.slice_ref(range.ok_or(io::ErrorKind::UnexpectedEof)?))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct Extent {
    pub offset: u64,
    pub length: u64,
}

impl Extent {
    pub(super) fn end(self) -> u64 {
        self.offset.saturating_add(self.length)
    }

    /// The `length` bytes at `offset` from its start, if they lie inside it.
    pub(super) fn part(self, offset: u64, length: u64) -> Option<Self> {
        (offset.checked_add(length)? <= self.length).then(|| Self { offset: self.offset + offset, length })
    }
}

struct Record {
    name: String,
    extent: Extent,
    is_directory: bool,
}

pub(super) struct Volume<'a, R> {
    source: &'a R,
    pub(super) whole: Extent,
    pub(super) id: String,
    root: Extent,
    directories: HashMap<Extent, Vec<Record>>,
}

impl<'a, R: ReadRange> Volume<'a, R> {
    pub(super) async fn open(source: &'a R) -> Result<Self, IsoError> {
        let whole = Extent { offset: 0, length: source.size()? };
        let mut volume = Self { source, whole, id: String::new(), root: whole, directories: HashMap::new() };
        let descriptor = volume.primary_descriptor().await?;
        if descriptor[128..130] != (SECTOR as u16).to_le_bytes() {
            return Err(IsoError::Damaged("its sectors are not 2048 bytes long".into()));
        }
        let expected = (number::<4>(&descriptor, 80) * SECTOR).max(volume.partitions_end().await?);
        if whole.length < expected {
            return Err(IsoError::Truncated { actual: whole.length, expected });
        }
        volume.id = crate::model::text::one_line(String::from_utf8_lossy(&descriptor[40..72]).trim_matches('\0'), 32);
        volume.root = extent_of(&descriptor[156..190]);
        Ok(volume)
    }

    async fn primary_descriptor(&self) -> Result<Bytes, IsoError> {
        for index in 0..DESCRIPTOR_LIMIT {
            let sector = self.whole.part(SYSTEM_AREA + index * SECTOR, SECTOR).ok_or(IsoError::NotIso)?;
            let descriptor = self.read(sector, SECTOR, "a volume descriptor").await?;
            match &descriptor[..6] {
                b"\x01CD001" => return Ok(descriptor),
                [0..=254, b'C', b'D', b'0', b'0', b'1'] => {}
                _ => break,
            }
        }
        Err(IsoError::NotIso)
    }

    /// A hybrid image is padded past the end of its volume, and only its partition table says how far.
    async fn partitions_end(&self) -> Result<u64, IsoError> {
        const PROTECTIVE: u8 = 0xee;
        let table = self.read(Extent { offset: 446, length: 66 }, 66, "the partition table").await?;
        if !table.ends_with(&[0x55, 0xaa]) {
            return Ok(0);
        }
        let entries = table.chunks_exact(16).filter(|entry| entry[4] != PROTECTIVE);
        Ok(entries.map(|entry| (number::<4>(entry, 8) + number::<4>(entry, 12)) * 512).max().unwrap_or(0))
    }

    /// `what` names the bytes in an error.
    pub(super) async fn read(&self, extent: Extent, limit: u64, what: &str) -> Result<Bytes, IsoError> {
        if extent.end() > self.whole.length {
            return Err(IsoError::Damaged(format!("{what} lies outside the file")));
        }
        if extent.length > limit {
            return Err(IsoError::Damaged(format!("{what} has {} bytes; the limit is {limit}", extent.length)));
        }
        if extent.length == 0 {
            return Ok(Bytes::new());
        }
        let bytes = self.source.read_range(extent.offset, extent.length as usize).await?;
        if bytes.len() as u64 != extent.length {
            return Err(IsoError::Unreadable(format!("asked for {} bytes and got {}", extent.length, bytes.len())));
        }
        Ok(bytes)
    }

    pub(super) async fn file(&mut self, path: &str) -> Result<Option<Extent>, IsoError> {
        self.find(path, false).await
    }

    /// The names of the directories in `path`.
    pub(super) async fn subdirectories(&mut self, path: &str) -> Result<Vec<String>, IsoError> {
        let Some(directory) = self.find(path, true).await? else { return Ok(Vec::new()) };
        let records = self.records(directory).await?;
        Ok(records.iter().filter(|record| record.is_directory).map(|record| record.name.clone()).collect())
    }

    async fn find(&mut self, path: &str, is_directory: bool) -> Result<Option<Extent>, IsoError> {
        let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
        if names.is_empty() || names.len() > DEPTH_LIMIT {
            return Ok(None);
        }
        let mut extent = self.root;
        for (depth, name) in names.iter().enumerate() {
            let wants_directory = is_directory || depth + 1 < names.len();
            let records = self.records(extent).await?;
            let named = |name: &str| {
                records
                    .iter()
                    .find(|record| record.is_directory == wants_directory && record.name.eq_ignore_ascii_case(name))
            };
            let Some(record) = named(name).or_else(|| named(&short_name(name))) else { return Ok(None) };
            extent = record.extent;
        }
        if extent.end() > self.whole.length {
            return Err(IsoError::Damaged(format!("{} lies outside the file", crate::model::text::one_line(path, 80))));
        }
        Ok(Some(extent))
    }

    async fn records(&mut self, directory: Extent) -> Result<&[Record], IsoError> {
        if !self.directories.contains_key(&directory) {
            let records = parse_directory(&self.read(directory, DIRECTORY_LIMIT, "a directory").await?)
                .ok_or_else(|| IsoError::Damaged("a directory record is malformed".into()))?;
            self.directories.insert(directory, records);
        }
        Ok(&self.directories[&directory])
    }
}

fn parse_directory(bytes: &[u8]) -> Option<Vec<Record>> {
    let mut records = Vec::new();
    for mut sector in bytes.chunks(SECTOR as usize) {
        // No record crosses a sector's end; a length of zero pads up to it.
        while let Some(&length @ 1..) = sector.first() {
            let (record, rest) = sector.split_at_checked(length.into())?;
            sector = rest;
            let name = record.get(33..33 + usize::from(*record.get(32)?))?;
            // The names 0 and 1 are the directory itself and its parent.
            if !matches!(name, [0] | [1]) {
                let name = String::from_utf8_lossy(name);
                let name = name.split(';').next()?.trim_end_matches('.').to_owned();
                records.push(Record { name, extent: extent_of(record), is_directory: record[25] & 2 != 0 });
            }
        }
    }
    Some(records)
}

fn extent_of(record: &[u8]) -> Extent {
    Extent { offset: number::<4>(record, 2) * SECTOR, length: number::<4>(record, 10) }
}

/// `kargs.json` is stored as `KARGS.JSO`.
fn short_name(name: &str) -> String {
    match name.rsplit_once('.') {
        Some((stem, extension)) => format!("{stem:.8}.{extension:.3}"),
        None => format!("{name:.8}"),
    }
}

/// The little-endian number of `WIDTH` bytes at `offset`. Bytes past the end count as zero.
pub(super) fn number<const WIDTH: usize>(bytes: &[u8], offset: usize) -> u64 {
    bytes.iter().skip(offset).take(WIDTH).rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}
