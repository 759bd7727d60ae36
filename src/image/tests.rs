use std::fs::{self, File};
use std::io::Write;
use std::sync::LazyLock;

use bytes::Bytes;
use futures::executor::block_on;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::inspect::{Layout, ReadRange};
use super::recipe::Recipe;
use super::*;
use crate::crypto::sha256_hex;
use crate::model::failure::Explain;
use crate::model::kernel_arg::KernelArg;
use crate::model::machine::Architecture;
use crate::sim::iso::{self, Generation, IsoSpec};

pub(crate) fn iso_bytes(spec: &IsoSpec) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    iso::build(file.path(), spec).unwrap();
    fs::read(file.path()).unwrap()
}

/// A host's ISO, and the same thing made the other way: as a patched copy of the file.
pub(crate) fn served_and_written(spec: &IsoSpec, customization: &Customization) -> (ImageFile, Vec<u8>) {
    let folder = tempfile::tempdir().unwrap();
    let (base, copy) = (folder.path().join("base"), folder.path().join("copy"));
    iso::build(&base, spec).unwrap();
    fs::copy(&base, &copy).unwrap();
    let image = Image::open(&base, &sha256_hex(fs::read(&base).unwrap())).unwrap();
    let overlay = image.overlay(customization).unwrap();
    overlay.write_into(&File::options().write(true).open(&copy).unwrap()).unwrap();
    let stored = serde_json::to_string(&overlay).unwrap();
    (ImageFile::full_iso(&image, serde_json::from_str(&stored).unwrap()).unwrap(), fs::read(copy).unwrap())
}

pub(crate) fn customization() -> Customization {
    Customization {
        kernel_args: KernelArg::split("coreos.inst.ignition_url=https://[2001:db8::1]:8443/h/0123/ignition").unwrap(),
        live_config: Some(br#"{"ignition":{"version":"3.2.0"}}"#.into()),
        keyfiles: vec![("bond0.nmconnection".into(), "[connection]\n".into())],
    }
}

fn layout(bytes: &[u8]) -> Result<Layout, IsoError> {
    block_on(Layout::read(&Bytes::copy_from_slice(bytes)))
}

fn of_generation(generation: Generation) -> Vec<u8> {
    iso_bytes(&IsoSpec { generation, payload_bytes: 100, ..Default::default() })
}

fn position(bytes: &[u8], text: &[u8]) -> usize {
    bytes.windows(text.len()).position(|window| window == text).unwrap()
}

fn noise(length: usize) -> Vec<u8> {
    let bytes = iso_bytes(&IsoSpec { payload_bytes: 64 << 10, ..Default::default() });
    // Each copy is further from the last than gzip looks back.
    bytes[bytes.len() - (64 << 10)..].iter().copied().cycle().take(length).collect()
}

#[test]
fn every_architecture_reads_back_what_was_written() {
    for architecture in [Architecture::X86_64, Architecture::Aarch64, Architecture::Ppc64le, Architecture::S390x] {
        let (_, written) = served_and_written(&IsoSpec { architecture, ..Default::default() }, &customization());
        let layout = layout(&written).unwrap();
        let line = layout.kernel_args.as_ref().unwrap();
        assert_eq!((layout.architecture, layout.warnings.len()), (Some(architecture), 0));
        assert_eq!(line.current, format!("{} {}", line.default, customization().kernel_args[0]));
        let members = layout.members().unwrap();
        assert_eq!(Some(&members["config.ign"]), customization().live_config.as_ref());
        assert_eq!(members["etc/coreos-firstboot-network/bond0.nmconnection"], b"[connection]\n");
        assert_eq!(layout.overlay(&customization()).unwrap_err().code().as_str(), "image_customized");
    }
}

#[test]
fn an_old_iso_is_refused_by_the_name_of_what_it_lacks() {
    let no_keyfiles = Customization { keyfiles: Vec::new(), ..customization() };
    let refusal =
        |generation, wanted: &Customization| layout(&of_generation(generation)).unwrap().overlay(wanted).err();
    assert!(
        refusal(Generation::IgnitionOnly, &no_keyfiles).unwrap().to_string().ends_with("too old for kernel arguments")
    );
    for generation in [Generation::Header, Generation::KargsJson] {
        assert_eq!(refusal(generation, &no_keyfiles), None);
        assert!(refusal(generation, &customization()).unwrap().to_string().contains("live-initrd-network"));
    }
}

#[test]
fn what_does_not_fit_is_refused() {
    let base = layout(&of_generation(Generation::Current)).unwrap();
    let refusal = |wanted| base.overlay(&wanted).unwrap_err().to_string();
    let long_line = KernelArg::split(&"quiet ".repeat(200)).unwrap();
    assert!(refusal(Customization { kernel_args: long_line, ..Default::default() }).contains("area holds 1138"));
    assert!(
        refusal(Customization { live_config: Some(noise(270_000)), ..Default::default() }).contains("holds 262144")
    );
    for names in [&["../../bin/sh"][..], &[".."], &[""], &["a", "a"]] {
        let keyfiles = names.iter().map(|name| (name.to_string(), String::new())).collect();
        assert!(refusal(Customization { keyfiles, ..Default::default() }).contains("name of a network keyfile"));
    }
}

#[test]
fn an_overlay_is_small_repeatable_and_keeps_its_stored_form() {
    let base = layout(&of_generation(Generation::Current)).unwrap();
    let overlay = base.overlay(&customization()).unwrap();
    assert_eq!(overlay, base.overlay(&customization()).unwrap());
    assert!(serde_json::to_string(&overlay).unwrap().len() < 1000);
    let archive = &overlay.patches.iter().find(|patch| patch.offset == base.ignition_area.offset).unwrap().bytes;
    assert_eq!(archive[4..8], [0; 4], "gzip's time field");

    let stored = r#"{"patches":[[7,"YWI="],[9,"Yw=="]]}"#;
    let read: Overlay = serde_json::from_str(stored).unwrap();
    assert_eq!((format!("{read:?}"), serde_json::to_string(&read).unwrap()), ("[7..9, 9..10]".into(), stored.into()));
    assert!(serde_json::from_str::<Overlay>(&stored.replace('9', "8")).is_err());
}

#[test]
fn the_archive_lists_parents_before_their_files() {
    let packed = initrd::pack(&[("a/b/c".to_owned(), &b"x"[..])].into()).unwrap();
    let (mut archive, mut entries) = (flate2::read::GzDecoder::new(&packed[..]), Vec::new());
    while let Some(member) = Some(cpio::NewcReader::new(&mut archive).unwrap()).filter(|m| !m.entry().is_trailer()) {
        entries.push(format!("{} {:o}", member.entry().name(), member.entry().mode()));
        member.finish().unwrap();
    }
    assert_eq!(entries, ["a 40755", "a/b 40755", "a/b/c 100600"]);
}

fn plain_archive(content: &[u8]) -> Vec<u8> {
    let mut member = cpio::NewcBuilder::new("config.ign").mode(0o100_600).write(Vec::new(), content.len() as u32);
    member.write_all(content).unwrap();
    cpio::newc::trailer(member.finish().unwrap()).unwrap()
}

/// The three forms that an Ignition area is found in, each with zeros after it.
static ARCHIVES: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    let gzip = initrd::pack(&[("config.ign".to_owned(), &b"{}"[..])].into()).unwrap();
    let xz = liblzma::encode_all(&plain_archive(b"{}")[..], 0).unwrap();
    [gzip, xz, plain_archive(b"{}")].map(|archive| [archive, vec![0; 64]].concat())
});

#[test]
fn archives_are_read_in_every_form_up_to_a_limit() {
    for archive in &*ARCHIVES {
        assert_eq!(initrd::unpack(archive).unwrap()["config.ign"], b"{}");
    }
    let error = initrd::unpack(&plain_archive(&vec![0; initrd::UNPACKED_LIMIT])).unwrap_err();
    assert!(error.to_string().contains("more than"), "{error}");
}

#[test]
fn bad_isos_are_refused_with_the_cause() {
    let (current, header) = (of_generation(Generation::Current), of_generation(Generation::Header));
    let edited =
        |base: &[u8], offset: usize, bytes: &[u8]| [&base[..offset], bytes, &base[offset + bytes.len()..]].concat();
    let replaced = |from: &str, to: &str| edited(&current, position(&current, from.as_bytes()), to.as_bytes());
    // A record's sector is 31 bytes ahead of its name, and its length 23.
    let record =
        |name: &str, back: usize, bytes: &[u8]| edited(&current, position(&current, name.as_bytes()) - back, bytes);
    let mut unfilled = iso_bytes(&IsoSpec::default());
    let length = unfilled.len();
    unfilled[length - 100_000..].fill(0);
    let padded_further = edited(&edited(&current, 510, &[0x55, 0xaa]), 446 + 12, &[0, 8]);
    let (root, first_area) = (16 * 2048 + 156, &header[32696..32704]);
    for (bytes, cause) in [
        (Vec::new(), "not an ISO 9660"),
        (vec![b'x'; 100_000], "not an ISO 9660"),
        (current[..current.len() - 1].to_vec(), "cut short"),
        (padded_further, "of its 1048576 bytes"),
        (unfilled, "unfinished"),
        (edited(&header, position(&header, b"IGNITION.IMG"), b"X"), "not a CoreOS"),
        (edited(&current, 16 * 2048 + 128, &[0, 2]), "sectors"),
        (edited(&current, root + 2, &[0xff; 4]), "a directory lies outside"),
        (edited(&current, root + 10, &[0, 0x10, 4, 0]), "the limit is 262144"),
        (record("KARGS.JSO", 33, &[20]), "record is malformed"),
        (record("KARGS.JSO", 23, &[0xff; 4]), "kargs.json lies outside"),
        (record("KARGS.JSO", 23, &[1, 0, 1, 0]), "the limit is 65536"),
        (record("IGNITION.IMG", 31, &[0xff; 4]), "ignition.img lies outside"),
        (record("ISOLINUX.CFG", 0, b"X"), "isolinux.cfg is missing"),
        (replaced("\"size\": 1139", "\"size\": 9139"), "area lies outside EFI"),
        (replaced("\"size\": 1139", "\"size\": -139"), "kargs.json is not valid"),
        (replaced("metal\n#", "METAL"), "different kernel arguments"),
        (edited(&header, 32680, &[0, 9]), "the limit is 2048"),
        (edited(&header, 32696, &[0xff; 8]), "area lies outside the file"),
        (edited(&header, 32696, &[0; 8]), "is empty"),
        (edited(&header, 32704, first_area), "overlap"),
    ] {
        let error = layout(&bytes).map(drop).expect_err(cause).to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn a_directory_that_contains_itself_is_harmless() {
    let mut bytes = of_generation(Generation::Current);
    let (root, efi) = (20 * 2048, position(&bytes[20 * 2048..], b"\x03EFI") - 32);
    bytes[root + efi + 2] = 20;
    assert_eq!(layout(&bytes).unwrap_err().to_string(), "is damaged: EFI/redhat/grub.cfg is missing");
}

#[test]
fn a_uefi_menu_without_an_area_gives_a_warning() {
    let mut bytes = of_generation(Generation::Header);
    bytes.copy_within(32704..32720, 32696);
    assert!(layout(&bytes).unwrap().warnings[0].contains("UEFI"));
}

#[test]
fn the_kernels_header_outranks_the_boot_loader() {
    let mut bytes = of_generation(Generation::Current);
    let record = position(&bytes, b"VMLINUZ.") - 33;
    let kernel = usize::from(u16::from_le_bytes([bytes[record + 2], bytes[record + 3]])) * 2048;
    bytes[record + 11] = 8;
    bytes[kernel + 0x3c] = 0x40;
    bytes[kernel + 0x40..][..6].copy_from_slice(b"PE\0\0\x64\xaa");
    assert_eq!(layout(&bytes).unwrap().architecture, Some(Architecture::Aarch64));
}

/// An ISO of each generation, with the offsets in it that a parser looks at.
static SEEDS: LazyLock<[(Vec<u8>, Vec<usize>); 3]> = LazyLock::new(|| {
    [Generation::Header, Generation::KargsJson, Generation::Current].map(of_generation).map(|bytes| {
        let near_data = |at: &usize| bytes[at.saturating_sub(3)..=*at].iter().any(|byte| !b"\0# ".contains(byte));
        let offsets = (446..512).chain((0..bytes.len()).filter(near_data)).collect();
        (bytes, offsets)
    })
});

fn edits() -> impl Strategy<Value = Vec<(Index, Vec<u8>)>> {
    let bytes = prop_oneof![
        prop::collection::vec(any::<u8>(), 1..3),
        (prop::sample::select(&[0, 0xff, b'9', 20][..]), 1..9_usize).prop_map(|(byte, count)| vec![byte; count]),
    ];
    prop::collection::vec((any::<Index>(), bytes), 1..6)
}

fn overwrite(bytes: &mut [u8], offset: usize, new: &[u8]) {
    bytes[offset..].iter_mut().zip(new).for_each(|(old, new)| *old = *new);
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn a_mutated_iso_is_refused_or_takes_an_overlay_inside_itself(seed in 0..3_usize, edits in edits()) {
        let (mut bytes, offsets) = (SEEDS[seed].0.clone(), &SEEDS[seed].1);
        edits.iter().for_each(|(at, new)| overwrite(&mut bytes, *at.get(offsets), new));
        let Ok(layout) = layout(&bytes) else { return Ok(()) };
        let _ = layout.members();
        if let Ok(overlay) = layout.overlay(&Customization { keyfiles: Vec::new(), ..customization() }) {
            prop_assert!(overlay.patches.iter().all(|patch| patch.end() <= bytes.len() as u64));
            prop_assert!(overlay.patches.windows(2).all(|pair| pair[0].end() <= pair[1].offset));
        }
    }

    #[test]
    fn a_mutated_archive_is_refused_or_stays_within_the_limit(form in 0..3_usize, edits in edits()) {
        let mut bytes = ARCHIVES[form].clone();
        edits.iter().for_each(|(at, new)| overwrite(&mut bytes, at.index(ARCHIVES[form].len()), new));
        let unpacked = initrd::unpack(&bytes).unwrap_or_default();
        prop_assert!(unpacked.values().map(Vec::len).sum::<usize>() <= initrd::UNPACKED_LIMIT);
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn any_range_of_an_overlay_equals_that_range_of_the_written_file(
        line in "([a-z]{1,9}(=[a-z0-9]{1,40})? ){0,12}",
        live_config in prop::option::of(prop::collection::vec(any::<u8>(), 0..3000)),
        generation in prop::sample::select(&[Generation::Header, Generation::Current][..]),
        ranges in prop::collection::vec((any::<(Index, Index)>(), -3..3_i64, -3..3_i64, any::<Option<Index>>()), 40),
    ) {
        let wanted = Customization { kernel_args: KernelArg::split(&line).unwrap(), live_config, keyfiles: Vec::new() };
        let spec = IsoSpec { generation, payload_bytes: 2 << 20, ..Default::default() };
        let (served, written) = served_and_written(&spec, &wanted);
        let overlay = layout(&iso_bytes(&spec)).unwrap().overlay(&wanted).unwrap();
        // Mistakes hide where one source of bytes meets the next.
        let seams: Vec<u64> =
            overlay.patches.iter().flat_map(|patch| [patch.offset, patch.end()]).chain([0, 1 << 20, 2 << 20, served.len()]).collect();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        for ((first, second), first_shift, second_shift, anywhere) in ranges {
            let near = |seam: Index, shift| seam.get(&seams).saturating_add_signed(shift).min(served.len()) as usize;
            let ends = (near(first, first_shift), anywhere.map_or(near(second, second_shift), |at| at.index(written.len())));
            let range = ends.0.min(ends.1)..ends.0.max(ends.1);
            let read = runtime.block_on(served.read_range(range.start as u64, range.len())).unwrap();
            prop_assert!(read == written[range.clone()], "{range:?}");
        }
    }
}

fn image_of(bytes: &[u8]) -> (Image, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("base"), bytes).unwrap();
    (Image::open(&folder.path().join("base"), &sha256_hex(bytes)).unwrap(), folder)
}

async fn whole(file: &ImageFile) -> Bytes {
    file.read_range(0, file.len() as usize).await.unwrap()
}

#[tokio::test]
async fn a_minimal_iso_lacks_the_rootfs_and_the_argument_that_would_look_for_it() {
    let bytes = iso_bytes(&IsoSpec::default());
    let (image, _folder) = image_of(&bytes);
    let minimal = image.minimal().await.unwrap();
    let iso = ImageFile::minimal_iso(&image, &minimal, minimal.overlay(&customization()).unwrap()).unwrap();
    let own = layout(&whole(&iso).await).unwrap();
    assert_eq!(own.members().unwrap().get("config.ign"), customization().live_config.as_ref());
    assert_eq!(own.kernel_args.unwrap().default, "ignition.firstboot ignition.platform.id=metal");
    assert!(own.files.rootfs.is_none() && own.files.recipe.is_none());
    assert!(whole(&ImageFile::rootfs(&image, &minimal).unwrap()).await == bytes[bytes.len() - (256 << 10)..]);
}

#[tokio::test]
async fn a_recipe_that_does_not_give_its_digest_is_not_used() {
    let mut bytes = iso_bytes(&IsoSpec::default());
    let kernel = layout(&bytes).unwrap().files.kernel.unwrap();
    bytes[kernel.offset as usize] ^= 1;
    let error = image_of(&bytes).0.minimal().await.err().unwrap();
    assert!(error.to_string().contains("does not give the SHA-256"), "{error}");
}

#[test]
fn a_recipe_past_a_limit_is_refused() {
    let write = |minimal: &[u8], files: &[_]| crate::sim::recipe::write(minimal, files).unwrap();
    let sound = write(&[7; 8192], &[[1, 9, 300], [2, 3, 2048]]);
    assert_eq!(Recipe::read(&sound, 1 << 20).unwrap().size(), 8192);
    let table = 11 + "rackjoin's simulator".len();
    let with = |at: usize, byte: u8| [&sound[..at], &[byte], &sound[at + 1..]].concat();
    for (recipe, base_size, cause) in [
        (with(0, b'X'), 1 << 20, "is not a recipe"),
        (with(8, 2), 1 << 20, "unknown format 2"),
        (with(9, 254), 1 << 20, "too large"),
        (with(table, 2), 1 << 20, "overlap"),
        (with(table, 200), 1 << 20, "leaves a gap"),
        (sound[..sound.len() - 1].to_vec(), 1 << 20, "cut short"),
        (sound.clone(), 9 * 2048, "more than the image has"),
        (write(&[0; 8192], &[[0, 0, 2048], [1, 0, 2048], [2, 0, 2048]]), 4096, "more than the image has"),
        (write(&[], &[[0; 3]; 4097]), 0, "more than 4096 files"),
        (write(&vec![0; (16 << 20) + 1], &[]), 0, "more than 16 MiB"),
    ] {
        let error = Recipe::read(&recipe, base_size).unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[tokio::test]
async fn ipxe_gets_a_kernel_that_it_can_start_and_archives_that_the_kernel_finds() {
    let spec = IsoSpec { architecture: Architecture::Aarch64, payload_bytes: 101, ..Default::default() };
    let (image, _folder) = image_of(&iso_bytes(&spec));
    let iso = ImageFile::full_iso(&image, image.overlay(&customization()).unwrap()).unwrap();
    let files = PxeFiles::of(&image, &iso).await.unwrap();
    assert_eq!(whole(&files.kernel).await, "kernel");
    assert!(files.kernel_line.starts_with("ignition.firstboot") && files.kernel_line.ends_with("/ignition"));
    let initrd = whole(&files.initrd).await;
    assert!(
        initrd.starts_with(b"initrd\0\0") && initrd::unpack(&initrd[8 + 104..]).unwrap().contains_key("config.ign")
    );
}
