//! One host's ISO taken apart for a network boot loader.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::bufread::GzDecoder;

use super::base::Image;
use super::error::IsoError;
use super::file::ImageFile;
use super::inspect::{GZIP, Layout, ReadRange};
use super::iso9660::Extent;
use super::minimal::without_live_iso;
use super::splice::{Span, Splice};

/// An aarch64 kernel unpacks to about 45 MiB.
const KERNEL_LIMIT: u64 = 256 << 20;

pub struct PxeFiles {
    pub kernel: ImageFile,
    /// The initramfs, the root file system if the ISO has one, and the host's own archive.
    pub initrd: ImageFile,
    pub kernel_line: String,
}

impl PxeFiles {
    /// `iso` is one of `image`.
    pub async fn of(image: &Image, iso: &ImageFile) -> Result<Self, IsoError> {
        let (own, base) = (Layout::read(iso).await?, image.layout().files);
        let (kernel, initramfs) = base.kernel.zip(base.initramfs).ok_or(IsoError::NoPxeFiles)?;
        let rootfs = base.rootfs.filter(|_| own.files.rootfs.is_some());
        let mut initrd = Splice::default();
        for archive in [initramfs].into_iter().chain(rootfs).map(Span::Base).chain(own.embedded.map(Span::Own)) {
            // The kernel finds an uncompressed archive only at a multiple of four.
            initrd.push(Span::Own(vec![0; (initrd.len().next_multiple_of(4) - initrd.len()) as usize].into()));
            initrd.push(archive);
        }
        Ok(Self {
            kernel: ImageFile::spliced(image, Splice::from_iter([bootable_kernel(image, kernel).await?]))?,
            initrd: ImageFile::spliced(image, initrd)?,
            kernel_line: without_live_iso(&own.kernel_args.map(|line| line.current).unwrap_or_default()),
        })
    }
}

/// GRUB unpacks a kernel that is plain gzip, but iPXE does not.
async fn bootable_kernel(image: &Image, kernel: Extent) -> Result<Span, IsoError> {
    let file = ImageFile::spliced(image, Splice::from_iter([Span::Base(kernel)]))?;
    if !(2..=KERNEL_LIMIT).contains(&kernel.length) || file.read_range(0, 2).await? != GZIP {
        return Ok(Span::Base(kernel));
    }
    let unpack = || async {
        let packed = file.read_range(0, kernel.length as usize).await?;
        tokio::task::spawn_blocking(move || gunzip(&packed)).await?
    };
    Ok(Span::Own(file.base.unpacked_kernel.get_or_try_init(unpack).await?.clone()))
}

fn gunzip(packed: &[u8]) -> io::Result<Bytes> {
    let mut kernel = Vec::new();
    if GzDecoder::new(packed).take(KERNEL_LIMIT + 1).read_to_end(&mut kernel)? as u64 > KERNEL_LIMIT {
        return Err(io::Error::other(format!("its kernel unpacks to more than {} MiB", KERNEL_LIMIT >> 20)));
    }
    Ok(kernel.into())
}
