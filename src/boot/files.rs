//! What is served for one attempt: its ISO or the same as iPXE's files, and its root file system.

use std::sync::Arc;

use tokio_util::task::TaskTracker;

use super::meter::Meter;
use super::range::Served;
use crate::enrollment::Enrollment;
use crate::image::{Image, ImageError, ImageFile, Overlay, PxeFiles};
use crate::live::Media;
use crate::model::boot_method::BootMethod;
use crate::model::iso_kind::IsoKind;

pub(super) struct Files {
    pub boot: Boot,
    pub boot_meter: Arc<Meter>,
    pub rootfs: Option<Arc<Served>>,
    pub rootfs_meter: Arc<Meter>,
}

pub(super) enum Boot {
    Iso(Arc<Served>),
    Pxe(Arc<ServedPxe>),
}

pub(super) struct ServedPxe {
    pub kernel: Arc<Served>,
    pub initrd: Arc<Served>,
    pub kernel_line: String,
}

impl Files {
    pub async fn of(
        enrollment: &Enrollment,
        media: &Media,
        image: &Image,
        overlay: Overlay,
        downloads: &TaskTracker,
    ) -> Result<Self, ImageError> {
        let unreadable = |error: std::io::Error| crate::image::IsoError::from(error).in_file(image.volume_id());
        let (iso, rootfs) = match enrollment.iso().map(|iso| iso.kind) {
            Some(IsoKind::Minimal) => {
                let minimal = image.minimal().await?;
                let rootfs = ImageFile::rootfs(image, &minimal).map_err(unreadable)?;
                (ImageFile::minimal_iso(image, &minimal, overlay), Some(rootfs))
            }
            Some(IsoKind::Full) | None => (ImageFile::full_iso(image, overlay), None),
        };
        let (iso, method) = (iso.map_err(unreadable)?, enrollment.boot_method());
        let [boot_meter, rootfs_meter] = [(); 2].map(|()| Arc::new(Meter::default()));
        // A BMC asks again for a range that broke off. Firmware and an initramfs do not.
        let served = |file, meter: &Arc<Meter>, can_resume: bool| {
            let unresumable = (!can_resume).then(|| downloads.clone());
            Arc::new(Served { meter: meter.clone(), unresumable, ..Served::new(file, media.created_at.into()) })
        };
        let boot = if method == Some(BootMethod::Ipxe) {
            let PxeFiles { kernel, initrd, kernel_line } =
                PxeFiles::of(image, &iso).await.map_err(|cause| cause.in_file(image.volume_id()))?;
            let [kernel, initrd] = [kernel, initrd].map(|file| served(file, &boot_meter, false));
            Boot::Pxe(Arc::new(ServedPxe { kernel, initrd, kernel_line }))
        } else {
            Boot::Iso(served(iso, &boot_meter, method != Some(BootMethod::Http)))
        };
        Ok(Self { boot, rootfs: rootfs.map(|file| served(file, &rootfs_meter, false)), boot_meter, rootfs_meter })
    }
}
