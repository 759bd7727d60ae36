//! Which ISO a host boots: the minimal one, unless the full one is more likely to work.

use url::Url;

use super::record::Enrollment;
use crate::ignition::{IgnitionError, beyond_an_initramfs};
use crate::image::{Customization, Image, Overlay};
use crate::model::boot_method::BootMethod;
use crate::model::host_setup::HostSetup;
use crate::model::iso_kind::{IsoChoice, IsoKind};
use crate::runtime::error::WorkError;

const ROOTFS_URL: &str = "coreos.live.rootfs_url=";

/// What speaks against the minimal ISO, whatever the image.
pub fn objection(enrollment: &Enrollment, boot: BootMethod, setup: &HostSetup) -> Option<String> {
    if enrollment.needs_full_iso {
        Some("the host did not get its root file system with the minimal one".to_owned())
    } else if !enrollment.uses_bmc() {
        Some("with no BMC the boot cannot be started over".to_owned())
    } else if boot == BootMethod::Manual {
        Some("a boot by hand cannot be started over".to_owned())
    } else if setup.live_kernel_args.iter().any(|argument| argument.as_str().starts_with(ROOTFS_URL)) {
        Some("live_kernel_args name a root file system".to_owned())
    } else {
        beyond_an_initramfs(setup).map(|what| format!("an initramfs cannot bring up a network with {what}"))
    }
}

pub async fn choose(
    image: &Image,
    (asked, objection): (Option<IsoKind>, Option<String>),
    customization: &Customization,
    rootfs_url: &Url,
) -> Result<(IsoChoice, Overlay), WorkError> {
    let reason = match (asked, objection) {
        (Some(IsoKind::Minimal), _) => return minimal(image, customization, rootfs_url).await,
        (Some(IsoKind::Full), _) => None,
        (None, Some(objection)) => Some(objection),
        (None, None) => match minimal(image, customization, rootfs_url).await {
            Ok(chosen) => return Ok(chosen),
            Err(error) => Some(error.failure.message),
        },
    };
    Ok((IsoChoice { kind: IsoKind::Full, reason, size: image.size(), rootfs_size: 0 }, image.overlay(customization)?))
}

async fn minimal(image: &Image, full: &Customization, rootfs_url: &Url) -> Result<(IsoChoice, Overlay), WorkError> {
    let (minimal, mut customization) = (image.minimal().await?, full.clone());
    let argument = format!("{ROOTFS_URL}{rootfs_url}").parse().map_err(IgnitionError::KernelArg)?;
    customization.kernel_args.insert(0, argument);
    let (size, rootfs_size) = (minimal.size(), minimal.rootfs_size());
    Ok((IsoChoice { kind: IsoKind::Minimal, reason: None, size, rootfs_size }, minimal.overlay(&customization)?))
}
