//! Writes an ISO 9660 image with the shape of a CoreOS live ISO. It does not boot: its kernel and root file system
//! are filler.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde_json::json;

use super::recipe;
use crate::model::machine::Architecture;

const SECTOR: usize = 2048;
const KERNEL_AREA: usize = 1139;
const IGNITION_AREA: usize = 256 << 10;
/// After the system area, two volume descriptors and two path tables. Each directory takes one sector.
const FIRST_DIRECTORY: usize = 20;
const RECIPE: &str = "coreos/miniso.dat";
const PAYLOAD: &str = "images/pxeboot/rootfs.img";

#[derive(Debug, Clone)]
pub struct IsoSpec {
    pub architecture: Architecture,
    pub generation: Generation,
    /// Part of the volume ID, so that two images can differ.
    pub version: String,
    /// The size of the root file system, which is most of a real ISO.
    pub payload_bytes: u32,
}

impl Default for IsoSpec {
    fn default() -> Self {
        Self {
            architecture: Architecture::X86_64,
            generation: Generation::Current,
            version: "9.6.simulated".into(),
            payload_bytes: 256 << 10,
        }
    }
}

/// How an ISO says where its areas are, oldest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Generation {
    /// Only `images/ignition.img`.
    IgnitionOnly,
    /// Kernel argument areas, found through a header in the system area.
    Header,
    /// Found through `kargs.json`.
    KargsJson,
    /// Also `features.json` and `igninfo.json`.
    Features,
    /// Also the recipe for a minimal ISO.
    Current,
}

/// The same `spec` always gives the same bytes.
pub fn build(path: &Path, spec: &IsoSpec) -> io::Result<()> {
    let volume_id = format!("rhcos-{:.26}", spec.version);
    let mut files = files(spec, &volume_id);
    let payload = Some(spec.payload_bytes as usize);
    if spec.generation == Generation::Current {
        let (minimal, own_places) = lay_out(&volume_id, &files, None);
        files.insert(RECIPE, vec![0; 16 << 10]);
        let places = lay_out(&volume_id, &files, payload).1;
        let own_files = own_places.iter().filter(|(_, place)| !place.is_directory);
        let table: Vec<_> = own_files.map(|(path, own)| [own.sector, places[path].sector, own.length]).collect();
        let mut text = recipe::write(&minimal, &table)?;
        text.resize(files[RECIPE].len(), 0);
        files.insert(RECIPE, text);
    }
    let (head, places) = lay_out(&volume_id, &files, payload);
    let iso = File::create(path)?;
    iso.set_len((head.len() + places[PAYLOAD].length.next_multiple_of(SECTOR)) as u64)?;
    iso.write_all_at(&head, 0)?;
    if spec.generation == Generation::Header {
        let at = |path, offset| (places[path].sector * SECTOR + offset) as u64;
        let areas = loaders(spec.architecture).iter().map(|(path, before)| at(*path, before.len()));
        let numbers = [KERNEL_AREA as u64, at(".cmdline", 0)].into_iter().chain(areas);
        let header: Vec<u8> = b"coreKarg".iter().copied().chain(numbers.flat_map(u64::to_le_bytes)).collect();
        iso.write_all_at(&header, 32672)?;
    }
    write_payload(&iso, places[PAYLOAD])
}

type Files = BTreeMap<&'static str, Vec<u8>>;

/// All that lies before the payload, which has that length and comes last, and the place of each path.
fn lay_out(volume_id: &str, files: &Files, payload: Option<usize>) -> (Vec<u8>, BTreeMap<&'static str, Place>) {
    let paths = || files.keys().copied();
    let parents = paths().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
    // A path table lists directories level by level.
    let mut directories: Vec<&str> = parents.chain([""]).collect::<BTreeSet<_>>().into_iter().collect();
    directories.sort_by_key(|path| (path.split_terminator('/').count(), path.to_ascii_uppercase()));

    let mut places = BTreeMap::new();
    let mut next = FIRST_DIRECTORY;
    let sizes =
        files.iter().map(|(path, content)| (*path, content.len())).chain(payload.map(|length| (PAYLOAD, length)));
    for (path, length) in directories.iter().map(|path| (*path, SECTOR)).chain(sizes) {
        places.insert(path, Place { sector: next, length, is_directory: directories.contains(&path) });
        next += length.div_ceil(SECTOR);
    }

    let mut head = vec![0; places.get(PAYLOAD).map_or(next, |payload| payload.sector) * SECTOR];
    let mut put = |sector: usize, bytes: &[u8]| head[sector * SECTOR..][..bytes.len()].copy_from_slice(bytes);
    let table = path_table(&directories, &places, u32::to_le_bytes, u16::to_le_bytes);
    put(16, &primary_descriptor(volume_id, next, table.len(), places[""]));
    put(17, b"\xffCD001\x01");
    put(18, &table);
    put(19, &path_table(&directories, &places, u32::to_be_bytes, u16::to_be_bytes));
    for path in &directories {
        put(places[path].sector, &directory(path, &places));
    }
    for (path, content) in files {
        put(places[path].sector, content);
    }
    (head, places)
}

/// Each boot loader's file, and the text ahead of its kernel argument area.
fn loaders(architecture: Architecture) -> &'static [(&'static str, &'static str)] {
    const GRUB: &str = "menuentry 'CoreOS (Live)' {\n\tlinux /images/pxeboot/vmlinuz ";
    const ISOLINUX: &str = "label linux\n  append initrd=/images/pxeboot/initrd.img,/images/ignition.img ";
    match architecture {
        // CoreOS's builder leaves ISOLINUX's config in aarch64 ISOs, where nothing reads it.
        Architecture::X86_64 | Architecture::Aarch64 => {
            &[("EFI/redhat/grub.cfg", GRUB), ("isolinux/isolinux.cfg", ISOLINUX)]
        }
        Architecture::Ppc64le => &[("boot/grub/grub.cfg", GRUB)],
        Architecture::S390x => &[("images/cdboot.img", "kernel ")],
    }
}

fn files(spec: &IsoSpec, volume_id: &str) -> Files {
    let line = format!("coreos.liveiso={volume_id} ignition.firstboot ignition.platform.id=metal");
    let area = format!("{:#<KERNEL_AREA$}", format!("{line}\n"));
    let loaders = loaders(spec.architecture);
    let mut files: BTreeMap<_, Vec<u8>> =
        loaders.iter().map(|(path, before)| (*path, format!("{before}{area}\n").into())).collect();
    files.insert("images/ignition.img", vec![0; IGNITION_AREA]);
    files.insert("images/pxeboot/vmlinuz", kernel(spec.architecture));
    files.insert("images/pxeboot/initrd.img", b"initrd".into());
    if matches!(spec.architecture, Architecture::X86_64 | Architecture::Aarch64) {
        files.insert("images/efiboot.img", b"efiboot".into());
    }
    if spec.generation == Generation::Header {
        files.insert(".cmdline", area.into());
    }
    if spec.generation >= Generation::KargsJson {
        let areas: Vec<_> =
            loaders.iter().map(|(path, before)| json!({"path": path, "offset": before.len()})).collect();
        files.insert(
            "coreos/kargs.json",
            format!("{:#}\n", json!({"default": line, "files": areas, "size": KERNEL_AREA})).into(),
        );
    }
    if spec.generation >= Generation::Features {
        let features = json!({"installer-config": true, "live-initrd-network": true});
        files.insert("coreos/features.json", features.to_string().into());
        files.insert("coreos/igninfo.json", json!({"file": "images/ignition.img"}).to_string().into());
    }
    files
}

/// On aarch64, RHEL's kernel is a plain gzip file, so its header does not show.
fn kernel(architecture: Architecture) -> Vec<u8> {
    let mut packed = Vec::new();
    match architecture {
        Architecture::Aarch64 => {
            let mut encoder = flate2::read::GzEncoder::new(&b"kernel"[..], flate2::Compression::fast());
            encoder.read_to_end(&mut packed).expect("reading from memory cannot fail");
        }
        _ => packed.extend(b"kernel"),
    }
    packed
}

#[derive(Clone, Copy)]
struct Place {
    sector: usize,
    length: usize,
    is_directory: bool,
}

fn parent_and_name(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn directory(path: &str, places: &BTreeMap<&str, Place>) -> Vec<u8> {
    let mut records =
        BTreeMap::from([("\0".to_owned(), places[path]), ("\x01".to_owned(), places[parent_and_name(path).0])]);
    for (child, place) in places.iter().filter(|(child, _)| !child.is_empty() && parent_and_name(child).0 == path) {
        let name = parent_and_name(child).1.to_ascii_uppercase();
        let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
        records.insert(if place.is_directory { name.clone() } else { format!("{stem:.8}.{extension:.3};1") }, *place);
    }
    records.iter().flat_map(|(name, place)| record(name, *place)).collect()
}

fn record(name: &str, place: Place) -> Vec<u8> {
    const NEW_YEAR_2025: [u8; 7] = [125, 1, 1, 0, 0, 0, 0];
    let flags = if place.is_directory { 2 } else { 0 };
    let tail = [flags, 0, 0, 1, 0, 0, 1, name.len() as u8];
    let mut record =
        [&[0, 0][..], &both_orders(place.sector), &both_orders(place.length), &NEW_YEAR_2025, &tail, name.as_bytes()]
            .concat();
    record.resize(record.len().next_multiple_of(2), 0);
    record[0] = record.len() as u8;
    record
}

fn both_orders(number: usize) -> Vec<u8> {
    [(number as u32).to_le_bytes(), (number as u32).to_be_bytes()].concat()
}

fn path_table(
    directories: &[&str],
    places: &BTreeMap<&str, Place>,
    long: fn(u32) -> [u8; 4],
    short: fn(u16) -> [u8; 2],
) -> Vec<u8> {
    let mut table = Vec::new();
    for path in directories {
        let (parent, name) = parent_and_name(path);
        let name = if name.is_empty() { "\0".to_owned() } else { name.to_ascii_uppercase() };
        let parent_number = directories.iter().take_while(|other| **other != parent).count() + 1;
        let place = long(places[path].sector as u32);
        table.extend([&[name.len() as u8, 0][..], &place, &short(parent_number as u16), name.as_bytes()].concat());
        table.resize(table.len().next_multiple_of(2), 0);
    }
    table
}

fn primary_descriptor(volume_id: &str, sectors: usize, table_length: usize, root: Place) -> Vec<u8> {
    let mut descriptor = vec![0; SECTOR];
    let mut put = |offset: usize, bytes: &[u8]| descriptor[offset..offset + bytes.len()].copy_from_slice(bytes);
    put(0, b"\x01CD001\x01");
    put(8, format!("{:32}{volume_id:32}", "LINUX").as_bytes());
    put(80, &both_orders(sectors));
    // One volume in the set, this being the first, and the sector size.
    put(120, &[1, 0, 0, 1, 1, 0, 0, 1, 0, 8, 8, 0]);
    put(132, &both_orders(table_length));
    put(140, &18_u32.to_le_bytes());
    put(148, &19_u32.to_be_bytes());
    put(156, &record("\0", root));
    put(190, &[b' '; 623]);
    put(881, &[1]);
    descriptor
}

/// One block of noise over and over, with every sector stamped with its number so that no two ranges are alike.
fn write_payload(iso: &File, place: Place) -> io::Result<()> {
    const BLOCK: usize = 64 << 10;
    let noise =
        std::iter::successors(Some(1_u64), |state| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1)));
    let mut block: Vec<u8> = noise.flat_map(|state| ((state >> 32) as u32).to_le_bytes()).take(BLOCK).collect();
    for start in (0..place.length).step_by(BLOCK) {
        for (sector, number) in block.chunks_mut(SECTOR).zip((start / SECTOR) as u64..) {
            sector[..8].copy_from_slice(&number.to_le_bytes());
        }
        iso.write_all_at(&block[..BLOCK.min(place.length - start)], (place.sector * SECTOR + start) as u64)?;
    }
    Ok(())
}
