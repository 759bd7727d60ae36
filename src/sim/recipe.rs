//! Writes the recipe for a minimal ISO, as CoreOS's builder leaves it in `coreos/miniso.dat`.

use std::io;

use crate::crypto::sha256;

const SECTOR: usize = 2048;

/// A file's sector in the minimal ISO and in the full one, and its length. They must be in the minimal ISO's order.
pub type Placed = [usize; 3];

pub fn write(minimal: &[u8], files: &[Placed]) -> io::Result<Vec<u8>> {
    let (mut between, mut end) = (Vec::new(), 0);
    for [sector, _, length] in files {
        between.extend(&minimal[end..sector * SECTOR]);
        end = sector * SECTOR + length;
    }
    between.extend(&minimal[end..]);
    let (writer, packed) = (b"rackjoin's simulator", liblzma::encode_all(&between[..], 0)?);
    let table = files.iter().flatten().flat_map(|number| integer(*number)).collect();
    let head = [b"MINISO\0\0".into(), integer(1), integer(writer.len()), writer.into(), integer(files.len())];
    Ok([head.concat(), table, sha256(minimal).into(), integer(packed.len()), packed].concat())
}

fn integer(number: usize) -> Vec<u8> {
    let (mark, width) = match number {
        ..=250 => return vec![number as u8],
        251..=0xffff => (251, 2),
        0x1_0000..=0xffff_ffff => (252, 4),
        _ => (253, 8),
    };
    [&[mark], &(number as u64).to_le_bytes()[..width]].concat()
}
