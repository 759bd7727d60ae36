//! What can go wrong with an image, in words for a person.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::model::code::Code;
use crate::model::failure::Explain;
use crate::model::machine::Architecture;

/// Why some bytes are not a usable ISO. Each message completes a sentence that starts with the file's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum IsoError {
    #[error("is not an ISO 9660 image")]
    NotIso,
    #[error("is not a CoreOS live ISO: it has no Ignition area")]
    NotCoreOs,
    #[error("is cut short: it has {actual} of its {expected} bytes")]
    Truncated { actual: u64, expected: u64 },
    #[error("is unfinished: its rootfs.img ends in zeros, as in a copy that has not got that far")]
    Unfinished,
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("is already customized: {0}")]
    Customized(&'static str),
    #[error("is too old: it has no area for kernel arguments")]
    NoKernelArgArea,
    #[error("has no kernel and initramfs in images/pxeboot")]
    NoPxeFiles,
    #[error("changed while it was being read")]
    Changing,
    #[error("cannot be read: {0}")]
    Unreadable(String),
}

impl IsoError {
    pub fn in_file(self, file: impl std::fmt::Display) -> ImageError {
        ImageError::Refused { file: file.to_string(), cause: self }
    }
}

impl From<io::Error> for IsoError {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    #[error("{file} {cause}")]
    Refused { file: String, cause: IsoError },
    #[error("the stored copy of {name} {cause}")]
    Spoiled { name: String, cause: IsoError },
    #[error("the image {volume_id} is too old for {feature}")]
    TooOld { volume_id: String, feature: &'static str },
    #[error("there is no room for {what}: {needed} bytes are needed and the image's area holds {room}")]
    DoesNotFit { what: &'static str, needed: usize, room: usize },
    #[error("\"{0}\" cannot be the name of a network keyfile, or is used twice")]
    KeyfileName(String),
    #[error("no image has the name or SHA-256 \"{reference}\"; {available}")]
    NotFound { reference: String, available: String },
    #[error("several images fit: {0}")]
    Ambiguous(String),
    #[error("the image {name} is for {found}, but {wanted} is needed")]
    WrongArchitecture { name: String, found: Architecture, wanted: Architecture },
    #[error("the image {0} is still downloading")]
    Downloading(String),
    #[error("the image's file is still there as {0}, and would be imported again")]
    StillInFolder(String),
    #[error("cannot download {url}: {reason}")]
    Download { url: String, reason: String, transient: bool },
    #[error("{url} has the SHA-256 {actual}, not {expected}")]
    Checksum { url: String, expected: String, actual: String },
    #[error("the cluster's coreos-bootimages {0}")]
    NoBootImage(String),
    #[error("there is no space left for {0}")]
    DiskFull(String),
    #[error("cannot use {path}: {reason}")]
    Storage { path: String, reason: String },
}

impl ImageError {
    /// For `map_err` on an operation on `path`.
    pub fn storage(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::DiskFull(path.display().to_string()),
            _ => Self::Storage { path: path.display().to_string(), reason: error.to_string() },
        }
    }
}

impl Explain for ImageError {
    fn code(&self) -> Code {
        match self {
            Self::Refused { cause, .. } => match cause {
                IsoError::NotIso | IsoError::NotCoreOs | IsoError::NoPxeFiles => Code::ImageNotCoreos,
                IsoError::Truncated { .. } | IsoError::Unfinished | IsoError::Changing => Code::ImageIncomplete,
                IsoError::Damaged(_) => Code::ImageDamaged,
                IsoError::Customized(_) => Code::ImageCustomized,
                IsoError::NoKernelArgArea => Code::ImageTooOld,
                IsoError::Unreadable(_) => Code::ImageUnreadable,
            },
            Self::Spoiled { .. } => Code::ImageDamaged,
            Self::TooOld { .. } => Code::ImageTooOld,
            Self::DoesNotFit { .. } => Code::OverlayTooLarge,
            Self::KeyfileName(_) => Code::KeyfileNameInvalid,
            Self::NotFound { .. } => Code::ImageNotFound,
            Self::Ambiguous(_) => Code::ImageAmbiguous,
            Self::WrongArchitecture { .. } => Code::ImageWrongArchitecture,
            Self::Downloading(_) => Code::ImageDownloading,
            Self::StillInFolder(_) => Code::ImageStillInFolder,
            Self::Download { .. } => Code::ImageDownloadFailed,
            Self::Checksum { .. } => Code::ImageChecksumMismatch,
            Self::NoBootImage(_) => Code::BootImageUnknown,
            Self::DiskFull(_) => Code::ImageDiskFull,
            Self::Storage { .. } => Code::ImageStorageFailed,
        }
    }

    fn hint(&self) -> String {
        const NEWER: &str = "Use the live ISO of the cluster's own release.";
        match self {
            Self::Refused { cause, .. } => match cause {
                IsoError::NotIso | IsoError::NotCoreOs | IsoError::NoPxeFiles => {
                    "Use an uncompressed RHCOS, SCOS or Fedora CoreOS live ISO; its name contains \"live\"."
                }
                IsoError::Truncated { .. } | IsoError::Unfinished | IsoError::Changing => {
                    "Wait for the copy to end, or copy the file again."
                }
                IsoError::Damaged(_) => "Download it again and compare its SHA-256.",
                IsoError::Customized(_) => {
                    "Use the ISO as it was published, or undo it with `coreos-installer iso reset`."
                }
                IsoError::NoKernelArgArea => NEWER,
                IsoError::Unreadable(_) => "Check the path, and that rackjoin's user may read the file.",
            },
            Self::Spoiled { .. } => {
                "Check the data directory's disk. Then put the file in the ISO folder again, add it again by URL, or \
                 drop it with `rackjoin image remove`."
            }
            Self::TooOld { .. } => NEWER,
            Self::DoesNotFit { .. } => "Give fewer or shorter live kernel arguments, SSH keys or network settings.",
            Self::KeyfileName(_) => "Give each connection a short name of its own, without '/'.",
            Self::NotFound { .. } => "See `rackjoin image list`; put the ISO in the ISO folder or add it by URL.",
            Self::Ambiguous(_) => "Set `image` in the request or on the cluster, by file name or SHA-256.",
            Self::WrongArchitecture { .. } => "Choose an image of the node pool's architecture.",
            Self::Downloading(_) => "Wait; `rackjoin image list` shows the progress.",
            Self::StillInFolder(_) => "Delete that file first.",
            Self::Download { .. } => {
                "Check the URL, the proxy and the trusted CAs. Without internet access, set a mirror or put the ISO in \
                 the ISO folder."
            }
            Self::Checksum { .. } => "Check the SHA-256, and that no mirror or proxy serves another file.",
            Self::NoBootImage(_) => "Put the release's live ISO in the ISO folder, or add it by URL.",
            Self::DiskFull(_) => "Free some space or remove unused images; each takes about 1.3 GB.",
            Self::Storage { .. } => "Check that the folder exists and that rackjoin's user may use it.",
        }
        .to_owned()
    }

    fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Refused { cause: IsoError::Changing, .. }
                | Self::Downloading(_)
                | Self::Download { transient: true, .. }
        )
    }
}
