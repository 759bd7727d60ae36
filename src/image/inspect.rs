//! Finds the places in a CoreOS live ISO that are meant to be overwritten, and reads what they hold.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::IsoError;
use super::initrd;
pub use super::initrd::{KEYFILE_FOLDER, LIVE_CONFIG, unpack as unpack_archive};
pub use super::iso9660::{Extent, ReadRange};
use super::iso9660::{SYSTEM_AREA, Volume, number};
use crate::model::machine::Architecture;
use crate::model::text::one_line;

const KERNEL: &str = "images/pxeboot/vmlinuz";
const KARG_INDEX: &str = "coreos/kargs.json";
const ROOTFS: &str = "images/pxeboot/rootfs.img";
pub(super) const GZIP: &[u8] = b"\x1f\x8b";
const JSON_LIMIT: u64 = 64 << 10;
/// The kernel's command line holds no more.
const KERNEL_AREA_LIMIT: u64 = 2048;
const KERNEL_AREAS_LIMIT: usize = 16;
const IGNITION_AREA_LIMIT: u64 = 4 << 20;
/// Before `kargs.json` there was a header near the end of the system area.
const KARG_HEADER: Extent = Extent { offset: SYSTEM_AREA - 96, length: 72 };

/// What the live system in an ISO understands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all(deserialize = "kebab-case"))]
pub struct Features {
    /// The installer reads `/etc/coreos/installer.d`.
    pub installer_config: bool,
    /// Network keyfiles in the Ignition area are applied.
    pub live_initrd_network: bool,
}

/// Everything about an ISO that customizing it depends on.
#[derive(Debug, Clone)]
pub struct Layout {
    pub size: u64,
    pub volume_id: String,
    pub architecture: Option<Architecture>,
    pub features: Features,
    /// Absent in the oldest ISOs.
    pub kernel_args: Option<KernelArgs>,
    pub ignition_area: Extent,
    pub warnings: Vec<String>,
    pub files: BootFiles,
    /// The whole Ignition area, unless it is blank.
    pub(super) embedded: Option<Bytes>,
}

/// Where the parts of the live system lie.
#[derive(Debug, Clone, Copy)]
pub struct BootFiles {
    pub kernel: Option<Extent>,
    pub initramfs: Option<Extent>,
    pub rootfs: Option<Extent>,
    /// For the minimal ISO.
    pub recipe: Option<Extent>,
}

#[derive(Debug, Clone)]
pub struct KernelArgs {
    /// The line that the ISO boots with.
    pub current: String,
    /// The line that it was published with.
    pub default: String,
    /// The longest line that fits.
    pub room: usize,
    /// One for each boot loader.
    pub(super) areas: Vec<KernelArea>,
    /// `kargs.json`, and where it lies.
    index: Option<(KargIndex, Extent)>,
}

/// Holds the line, then `end`, then `pad` to fill it.
#[derive(Debug, Clone)]
pub(super) struct KernelArea {
    pub(super) extent: Extent,
    pub(super) content: Bytes,
    pub(super) end: u8,
    pub(super) pad: u8,
}

impl Layout {
    pub async fn read(source: &impl ReadRange) -> Result<Self, IsoError> {
        let mut volume = Volume::open(source).await?;
        let ignition_area = find_ignition_area(&mut volume).await?;
        check_finished(&mut volume).await?;
        let content = volume.read(ignition_area, IGNITION_AREA_LIMIT, "the Ignition area").await?;
        let kernel_args = match read_json(&mut volume, KARG_INDEX).await? {
            Some(index) => Some(kernel_args_by_index(&mut volume, index).await?),
            None => kernel_args_by_header(&volume).await?,
        };
        let mut areas: Vec<Extent> = kernel_args.iter().flat_map(|line| &line.areas).map(|area| area.extent).collect();
        let warnings = warnings(&mut volume, &areas).await?;
        areas.push(ignition_area);
        areas.sort();
        if areas.windows(2).any(|pair| pair[0].end() > pair[1].offset) {
            return Err(damaged("its areas overlap"));
        }
        Ok(Self {
            size: volume.whole.length,
            architecture: architecture(&mut volume).await?,
            features: read_json(&mut volume, "coreos/features.json").await?.unwrap_or_default(),
            files: BootFiles {
                kernel: volume.file(KERNEL).await?,
                initramfs: volume.file("images/pxeboot/initrd.img").await?,
                rootfs: volume.file(ROOTFS).await?,
                recipe: volume.file("coreos/miniso.dat").await?,
            },
            volume_id: volume.id,
            kernel_args,
            ignition_area,
            warnings,
            embedded: (!is_blank(&content)).then_some(content),
        })
    }

    /// Blocks while it reads.
    pub fn of_file(file: &std::fs::File) -> Result<Self, IsoError> {
        futures::executor::block_on(Self::read(file))
    }

    /// The files in the Ignition area, by path: [`LIVE_CONFIG`] and those in [`KEYFILE_FOLDER`].
    pub fn members(&self) -> Result<BTreeMap<String, Vec<u8>>, IsoError> {
        let Some(content) = &self.embedded else { return Ok(BTreeMap::new()) };
        initrd::unpack(content).map_err(|error| damaged(format!("its Ignition area cannot be unpacked: {error}")))
    }

    /// An ISO with someone's settings in it could install to a disk that nobody asked us for.
    pub fn check_pristine(&self) -> Result<(), IsoError> {
        if self.embedded.is_some() {
            return Err(IsoError::Customized("its Ignition area is in use"));
        }
        if self.kernel_args.as_ref().is_some_and(|line| line.current != line.default) {
            return Err(IsoError::Customized("its kernel arguments are not the published ones"));
        }
        Ok(())
    }
}

fn damaged(reason: impl Into<String>) -> IsoError {
    IsoError::Damaged(reason.into())
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.chunks(4096).all(|page| page == &[0; 4096][..page.len()])
}

/// Some programs give a file its full size before they fill it. The root file system is nine tenths of an ISO, and it
/// is an archive, which ends in a trailer.
async fn check_finished(volume: &mut Volume<'_, impl ReadRange>) -> Result<(), IsoError> {
    const TAIL: u64 = 64 << 10;
    match volume.file(ROOTFS).await?.and_then(|rootfs| rootfs.part(rootfs.length.checked_sub(TAIL)?, TAIL)) {
        Some(tail) if is_blank(&volume.read(tail, TAIL, ROOTFS).await?) => Err(IsoError::Unfinished),
        _ => Ok(()),
    }
}

async fn read_json<T: DeserializeOwned>(
    volume: &mut Volume<'_, impl ReadRange>,
    path: &str,
) -> Result<Option<T>, IsoError> {
    let Some(file) = volume.file(path).await? else { return Ok(None) };
    serde_json::from_slice(&volume.read(file, JSON_LIMIT, path).await?)
        .map(Some)
        .map_err(|error| damaged(format!("{path} is not valid: {}", one_line(&error.to_string(), 200))))
}

/// The part of the file at `path` that an index names. Without a `length` it runs to the file's end.
async fn area_in(
    volume: &mut Volume<'_, impl ReadRange>,
    path: &str,
    offset: u64,
    length: Option<u64>,
) -> Result<Extent, IsoError> {
    let shown = one_line(path, 80);
    let file = volume.file(path).await?.ok_or_else(|| damaged(format!("{shown} is missing")))?;
    file.part(offset, length.unwrap_or(file.length.saturating_sub(offset)))
        .ok_or_else(|| damaged(format!("an area lies outside {shown}")))
}

async fn find_ignition_area(volume: &mut Volume<'_, impl ReadRange>) -> Result<Extent, IsoError> {
    #[derive(Deserialize)]
    struct Index {
        file: String,
        offset: Option<u64>,
        length: Option<u64>,
    }
    match read_json::<Index>(volume, "coreos/igninfo.json").await? {
        Some(index) => area_in(volume, &index.file, index.offset.unwrap_or(0), index.length).await,
        None => volume.file("images/ignition.img").await?.ok_or(IsoError::NotCoreOs),
    }
}

/// The fields are in the order in which coreos-installer writes them.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct KargIndex {
    default: String,
    files: Vec<KargFile>,
    size: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct KargFile {
    path: String,
    offset: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pad: Option<char>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<char>,
}

async fn kernel_args_by_index(
    volume: &mut Volume<'_, impl ReadRange>,
    index: KargIndex,
) -> Result<KernelArgs, IsoError> {
    if index.files.len() > KERNEL_AREAS_LIMIT {
        return Err(damaged(format!("it lists more than {KERNEL_AREAS_LIMIT} kernel argument areas")));
    }
    let mut areas = Vec::new();
    for file in &index.files {
        let extent = area_in(volume, &file.path, file.offset, Some(index.size)).await?;
        areas.push(KernelArea::read(volume, extent, file.end, file.pad).await?);
    }
    let line = KernelArgs::new(index.default.trim(), areas)?;
    Ok(KernelArgs { index: volume.file(KARG_INDEX).await?.map(|place| (index, place)), ..line })
}

/// The header holds a magic word, the areas' length, the offset of the default line, and a list of offsets.
async fn kernel_args_by_header(volume: &Volume<'_, impl ReadRange>) -> Result<Option<KernelArgs>, IsoError> {
    let header = volume.read(KARG_HEADER, KARG_HEADER.length, "the kernel argument header").await?;
    if !header.starts_with(b"coreKarg") {
        return Ok(None);
    }
    let extent = |at| Extent { offset: number::<8>(&header, at), length: number::<8>(&header, 8) };
    let default = KernelArea::read(volume, extent(16), None, None).await?;
    let mut areas = Vec::new();
    for at in (24..header.len()).step_by(8) {
        if extent(at).offset == 0 {
            break;
        }
        areas.push(KernelArea::read(volume, extent(at), None, None).await?);
    }
    KernelArgs::new(default.line()?, areas).map(Some)
}

impl KernelArgs {
    fn new(default: &str, areas: Vec<KernelArea>) -> Result<Self, IsoError> {
        let first = areas.first().ok_or_else(|| damaged("its list of kernel argument areas is empty"))?;
        let current = first.line()?.to_owned();
        for area in &areas {
            if area.line()? != current {
                return Err(damaged("its boot loaders have different kernel arguments"));
            }
        }
        Ok(Self {
            current,
            default: default.to_owned(),
            room: first.content.len().saturating_sub(1),
            areas,
            index: None,
        })
    }

    /// The offset of `kargs.json`, and that file with another default line. `None` if there is none, or no room.
    pub(super) fn index_with(&self, default: &str) -> Option<(u64, Bytes)> {
        let (index, place) = self.index.clone()?;
        let mut text = serde_json::to_vec_pretty(&KargIndex { default: default.to_owned(), ..index }).ok()?;
        text.extend(std::iter::repeat_n(b' ', (place.length as usize).checked_sub(text.len())?));
        Some((place.offset, text.into()))
    }
}

impl KernelArea {
    async fn read(
        volume: &Volume<'_, impl ReadRange>,
        extent: Extent,
        end: Option<char>,
        pad: Option<char>,
    ) -> Result<Self, IsoError> {
        let (end, pad) = (end.unwrap_or('\n'), pad.unwrap_or('#'));
        if !end.is_ascii() || !pad.is_ascii() {
            return Err(damaged("a kernel argument area is not padded with ASCII"));
        }
        let content = volume.read(extent, KERNEL_AREA_LIMIT, "a kernel argument area").await?;
        Ok(Self { extent, content, end: end as u8, pad: pad as u8 })
    }

    fn line(&self) -> Result<&str, IsoError> {
        let text = std::str::from_utf8(&self.content).map_err(|_| damaged("its kernel arguments are not text"))?;
        Ok(text.trim_end_matches(char::from(self.pad)).trim_end_matches(char::from(self.end)).trim())
    }
}

/// An ISO does not state its architecture. Its kernel gives it away, and the boot loaders do for a kernel that UEFI
/// cannot start. They come second because aarch64 ISOs carry an `isolinux.cfg` too.
async fn architecture(volume: &mut Volume<'_, impl ReadRange>) -> Result<Option<Architecture>, IsoError> {
    let kernel = volume.file(KERNEL).await?;
    if let Some(start) = kernel.and_then(|kernel| kernel.part(0, kernel.length.min(1024))) {
        let header = volume.read(start, start.length, "the kernel").await?;
        let pe = header.get(0x3c..0x40).and_then(|at| header.get(number::<4>(at, 0) as usize..)?.get(..6));
        match pe {
            Some(b"PE\0\0\x64\x86") => return Ok(Some(Architecture::X86_64)),
            Some(b"PE\0\0\x64\xaa") => return Ok(Some(Architecture::Aarch64)),
            // An x86 kernel unpacks itself. Only on aarch64 is gzip left to the boot loader.
            _ if header.starts_with(GZIP) && volume.file("images/efiboot.img").await?.is_some() => {
                return Ok(Some(Architecture::Aarch64));
            }
            _ => {}
        }
    }
    for (loader, architecture) in [
        ("isolinux/isolinux.cfg", Architecture::X86_64),
        ("images/cdboot.img", Architecture::S390x),
        ("boot/grub/grub.cfg", Architecture::Ppc64le),
        ("images/efiboot.img", Architecture::Aarch64),
    ] {
        if volume.file(loader).await?.is_some() {
            return Ok(Some(architecture));
        }
    }
    Ok(None)
}

async fn warnings(volume: &mut Volume<'_, impl ReadRange>, kernel_areas: &[Extent]) -> Result<Vec<String>, IsoError> {
    let mut menus = Vec::new();
    for vendor in volume.subdirectories("EFI").await?.iter().take(KERNEL_AREAS_LIMIT) {
        menus.extend(volume.file(&format!("EFI/{vendor}/grub.cfg")).await?);
    }
    let has_area = |menu: &Extent| kernel_areas.iter().any(|area| (menu.offset..menu.end()).contains(&area.offset));
    let mut warnings = Vec::new();
    if !kernel_areas.is_empty() && !menus.is_empty() && !menus.iter().any(has_area) {
        warnings.push("its UEFI grub.cfg has no kernel argument area, so a UEFI boot will not install".to_owned());
    }
    if volume.file(ROOTFS).await?.is_none() {
        warnings.push("it has no rootfs.img, so it boots only with a coreos.live.rootfs_url argument".to_owned());
    }
    Ok(warnings)
}
