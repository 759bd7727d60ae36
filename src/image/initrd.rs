//! The Ignition area's content: a compressed cpio archive, which the boot loader passes on as a second initrd.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use cpio::newc::{Builder, Reader, trailer};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use liblzma::bufread::XzDecoder;
use liblzma::stream::Stream;

pub const LIVE_CONFIG: &str = "config.ign";
pub const KEYFILE_FOLDER: &str = "etc/coreos-firstboot-network";

pub(super) const UNPACKED_LIMIT: usize = 16 << 20;
/// coreos-installer's xz preset takes 65 MiB to decode.
pub(super) const XZ_MEMORY_LIMIT: u64 = 80 << 20;

const FILE_TYPE: u32 = 0o170_000;
const REGULAR: u32 = 0o100_000;
const DIRECTORY: u32 = 0o040_000;

/// Nothing in the result depends on the time or the machine. It is gzip, which every CoreOS kernel unpacks, because
/// setting up an xz encoder costs more than all else that is done for a host.
pub(super) fn pack(files: &BTreeMap<String, &[u8]>) -> io::Result<Vec<u8>> {
    // The kernel makes no missing parents, and sorting puts each one ahead of its children.
    let mut entries = BTreeMap::new();
    for (path, content) in files {
        entries.extend(path.match_indices('/').map(|(end, _)| (&path[..end], (DIRECTORY | 0o755, &[][..]))));
        entries.insert(path, (REGULAR | 0o600, *content));
    }
    let mut archive = Vec::new();
    for (inode, (path, (mode, content))) in (0..).zip(entries) {
        let length = u32::try_from(content.len()).map_err(io::Error::other)?;
        let mut member = Builder::new(path).ino(inode).mode(mode).write(&mut archive, length);
        member.write_all(content)?;
        member.finish()?;
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&trailer(archive)?)?;
    encoder.finish()
}

/// The regular files of a gzip, xz or plain archive.
pub fn unpack(area: &[u8]) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let decoder: Box<dyn Read + '_> = match area {
        [0x1f, 0x8b, ..] => Box::new(GzDecoder::new(area)),
        [0xfd, b'7', b'z', ..] => {
            Box::new(XzDecoder::new_stream(area, Stream::new_stream_decoder(XZ_MEMORY_LIMIT, 0)?))
        }
        _ => Box::new(area),
    };
    let mut archive = decoder.take(UNPACKED_LIMIT as u64);
    let mut files = BTreeMap::new();
    read_members(&mut archive, &mut files).map_err(|error| match archive.limit() {
        0 => io::Error::other(format!("it holds more than {UNPACKED_LIMIT} bytes")),
        _ => error,
    })?;
    Ok(files)
}

fn read_members(archive: &mut impl Read, files: &mut BTreeMap<String, Vec<u8>>) -> io::Result<()> {
    loop {
        let member = Reader::new(&mut *archive)?;
        if member.entry().is_trailer() {
            return Ok(());
        }
        let (path, mode) = (member.entry().name().to_owned(), member.entry().mode());
        let mut content = Vec::new();
        member.to_writer(&mut content)?;
        if mode & FILE_TYPE == REGULAR {
            files.insert(path, content);
        }
    }
}
