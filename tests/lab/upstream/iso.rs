//! coreos-installer's ISO fixtures, the digests of what coreos-installer 0.27 makes of them, and published stream
//! metadata.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use rackjoin::crypto::sha256_hex;
use rackjoin::image::inspect::{Layout, ReadRange};
use rackjoin::image::stream::boot_image;
use rackjoin::image::{Customization, ImageFile, IsoError, Library};
use rackjoin::model::kernel_arg::KernelArg;
use rackjoin::model::machine::Architecture::{self, Aarch64, S390x, X86_64};
use rackjoin::net::outbound::Outbound;

const ARGUMENTS: &str = "coreos.inst.install_dev=/dev/sda coreos.inst.ignition_url=http://192.0.2.1/w.ign";
const CONFIG: &str = "{\"ignition\":{\"version\":\"3.2.0\"}}\n";

/// Each fixture, its architecture, whether it has `features.json`, and how the SHA-256 starts once coreos-installer has
/// appended `ARGUMENTS`, where it can.
const FIXTURES: [(&str, Architecture, bool, Option<&str>); 8] = [
    ("2020-09", X86_64, false, None),
    ("2021-01", X86_64, false, Some("b269ca2a97ed56ce")),
    ("2021-09", X86_64, false, Some("60fb2ee162455233")),
    ("2022-02", X86_64, true, Some("653d258b688132c2")),
    ("2022-09", X86_64, true, Some("2e1b035903e4c583")),
    ("2023-03.s390x", S390x, true, None),
    ("2023-07.s390x", S390x, true, Some("8e33e20173acbb06")),
    ("2023-07.x86_64", X86_64, true, Some("d3d982b837aadd5e")),
];

fn unpack(name: &str, folder: &Path) -> PathBuf {
    let stem = if name == "synthetic" { name.to_owned() } else { format!("embed-areas-{name}") };
    let packed = File::open(crate::data(&format!("coreos/iso/{stem}.iso.xz"))).unwrap();
    let path = folder.join(format!("{name}.iso"));
    fs::write(&path, liblzma::decode_all(packed).unwrap()).unwrap();
    path
}

fn customize(iso: &Path, options: &[&str], out: &Path) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rackjoin"));
    command.args(["iso", "customize"]).arg(iso).args(options).arg("-o").arg(out).output().unwrap()
}

fn layout(path: &Path) -> Result<Layout, IsoError> {
    Layout::of_file(&File::open(path).unwrap())
}

#[test]
fn kernel_arguments_give_the_same_bytes_as_coreos_installer() {
    for (name, architecture, has_features, digest) in FIXTURES {
        let folder = tempfile::tempdir().unwrap();
        let (iso, out) = (unpack(name, folder.path()), folder.path().join("out.iso"));
        let base = layout(&iso).unwrap();
        assert_eq!((base.architecture, base.features.installer_config), (Some(architecture), has_features), "{name}");
        assert_eq!(base.warnings, [""; 0], "{name}");
        let result = customize(&iso, &["--karg", ARGUMENTS], &out);
        let stderr = String::from_utf8_lossy(&result.stderr);
        match digest {
            Some(digest) => {
                assert!(result.status.success(), "{name}: {stderr}");
                assert_eq!(&sha256_hex(fs::read(&out).unwrap())[..16], digest, "{name}");
            }
            None => {
                assert_eq!(result.status.code(), Some(1), "{name}");
                assert!(stderr.contains(name) && stderr.contains("too old for kernel arguments"), "{stderr}");
                assert!(!out.exists());
            }
        }
    }
}

#[tokio::test]
async fn served_isos_have_those_bytes_too() {
    let (isos, data) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    for name in FIXTURES.map(|fixture| fixture.0).into_iter().chain(["synthetic"]) {
        unpack(name, isos.path());
    }
    let library = Library::open(data.path(), Some(isos.path()), Outbound::default(), None).unwrap();
    let rejected: Vec<_> =
        library.scan().await.into_iter().map(|file| format!("{} {}", file.file, file.error.code)).collect();
    assert_eq!(
        rejected,
        ["2020-09.iso image_too_old", "2023-03.s390x.iso image_too_old", "synthetic.iso image_not_coreos"]
    );
    for (name, architecture, _, digest) in FIXTURES {
        let Some(digest) = digest else { continue };
        let image = library.choose(Some(&format!("{name}.iso")), architecture).await.unwrap().unwrap();
        let customization = Customization { kernel_args: KernelArg::split(ARGUMENTS).unwrap(), ..Default::default() };
        let iso = ImageFile::full_iso(&image, image.overlay(&customization).unwrap()).unwrap();
        assert_eq!(&sha256_hex(iso.read_range(0, iso.len() as usize).await.unwrap())[..16], digest, "{name}");
    }
}

/// How the SHA-256 of what `coreos-installer iso extract minimal-iso` writes starts. It refuses the other fixtures.
const MINIMAL: [(&str, &str); 4] = [
    ("2022-02", "1adee65e28f57ea2"),
    ("2022-09", "75ab369efe0198ff"),
    ("2023-07.s390x", "53413c1ecec58c97"),
    ("2023-07.x86_64", "544c32c296a618d6"),
];

#[tokio::test]
async fn a_minimal_iso_has_the_same_bytes_as_coreos_installers() {
    let (isos, data) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let library = Library::open(data.path(), Some(isos.path()), Outbound::default(), None).unwrap();
    for (name, architecture, ..) in FIXTURES.into_iter().filter(|(.., digest)| digest.is_some()) {
        unpack(name, isos.path());
        let image = library.choose(Some(&format!("{name}.iso")), architecture).await.unwrap().unwrap();
        match (image.minimal().await, MINIMAL.iter().find(|(own, _)| *own == name)) {
            (Ok(minimal), Some((_, digest))) => {
                let iso = ImageFile::minimal_iso(&image, &minimal, Default::default()).unwrap();
                assert_eq!(&sha256_hex(iso.read_range(0, iso.len() as usize).await.unwrap())[..16], *digest, "{name}");
            }
            (Err(error), None) => assert!(error.to_string().contains("no recipe"), "{name}: {error}"),
            (ours, theirs) => panic!("{name}: {:?}, but {theirs:?}", ours.err()),
        }
    }
}

#[test]
fn a_live_config_changes_only_the_ignition_area() {
    for (name, ..) in FIXTURES {
        let folder = tempfile::tempdir().unwrap();
        let (iso, out, config) =
            (unpack(name, folder.path()), folder.path().join("out.iso"), folder.path().join("live.ign"));
        fs::write(&config, CONFIG).unwrap();
        assert!(customize(&iso, &["--live-config", config.to_str().unwrap()], &out).status.success(), "{name}");
        let written = layout(&out).unwrap();
        assert_eq!(written.members().unwrap(), [("config.ign".to_owned(), CONFIG.into())].into(), "{name}");
        let (mut bytes, area) = (fs::read(&out).unwrap(), written.ignition_area);
        assert_eq!(area.length, 262_144);
        bytes[area.offset as usize..][..area.length as usize].fill(0);
        assert!(bytes == fs::read(&iso).unwrap(), "{name}");
    }
}

#[test]
fn the_last_byte_of_an_area_is_usable_and_the_last_of_a_hybrid_image_is_needed() {
    let folder = tempfile::tempdir().unwrap();
    let iso = unpack("2023-07.x86_64", folder.path());
    let append = |length: usize| {
        let kernel_args = KernelArg::split(&format!("{} {}", "a".repeat(511), "b".repeat(length - 512))).unwrap();
        layout(&iso).unwrap().overlay(&Customization { kernel_args, ..Default::default() })
    };
    assert!(append(1022).is_ok() && append(1023).is_err());
    File::options().write(true).open(&iso).unwrap().set_len((1 << 20) - 1).unwrap();
    assert_eq!(layout(&iso).unwrap_err(), IsoError::Truncated { actual: (1 << 20) - 1, expected: 1 << 20 });
}

#[test]
fn published_streams_name_their_isos() {
    let text = |name: &str| fs::read_to_string(crate::data(&format!("coreos/streams/{name}"))).unwrap();
    let find = |name: &str, architecture| {
        boot_image(&[("stream".to_owned(), text(name))].into(), architecture, Some("rhel-9"))
    };
    for (name, architecture, start, end) in [
        ("fcos-stable.json", Aarch64, "fedora-coreos-44.", "-live-iso.aarch64.iso"),
        ("rhcos-4.10.json", X86_64, "rhcos-410.", "-live.x86_64.iso"),
        ("rhcos-4.10.json", S390x, "rhcos-410.", "-live.s390x.iso"),
        ("scos-10.excerpt.json", X86_64, "scos-10.", "-live-iso.x86_64.iso"),
    ] {
        let file = find(name, architecture).unwrap().file_name();
        assert!(file.starts_with(start) && file.ends_with(end), "{name}: {file}");
    }
    let source = find("rhcos-10.2.excerpt.json", X86_64).unwrap();
    assert_eq!(source.sha256.as_str(), "0e5a5de2824e6853381191a13997aa059e3728f365da1737d072280a9ab1f1c5");

    #[derive(serde::Deserialize)]
    struct ConfigMap {
        data: BTreeMap<String, String>,
    }
    let without_isos: ConfigMap = serde_saphyr::from_str(&text("coreos-bootimages-5.0.yaml")).unwrap();
    for (os_stream, cause) in
        [(None, "no live ISO"), (Some("rhel-10"), "no live ISO"), (Some("rhel-8"), "only rhel-10, rhel-9")]
    {
        let error = boot_image(&without_isos.data, X86_64, os_stream).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
