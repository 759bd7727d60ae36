//! Where an enrollment stands.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The set is closed: no release will add a state.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Queued,
    Checking,
    Booting,
    Installing,
    Joining,
    Ready,
    Failed,
    Cancelled,
}

impl State {
    pub const ALL: [Self; 8] = [
        Self::Queued,
        Self::Checking,
        Self::Booting,
        Self::Installing,
        Self::Joining,
        Self::Ready,
        Self::Failed,
        Self::Cancelled,
    ];

    /// Those of an enrollment that has left the queue and not ended.
    pub const STARTED: [Self; 4] = [Self::Checking, Self::Booting, Self::Installing, Self::Joining];

    pub fn is_active(self) -> bool {
        !matches!(self, Self::Ready | Self::Failed | Self::Cancelled)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Checking => "checking",
            Self::Booting => "booting",
            Self::Installing => "installing",
            Self::Joining => "joining",
            Self::Ready => "ready",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(self.as_str())
    }
}

/// What is being done within a state, or was when the enrollment stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Waiting,
    Checks,
    DownloadingImage,
    CreateAccount,
    ConfirmMachine,
    Drain,
    PowerOff,
    Eject,
    AwaitingMount,
    Insert,
    BootOnce,
    PowerOn,
    AwaitingHost,
    DeleteNode,
    Writing,
    FirstBoot,
    AwaitingNode,
    Done,
}

impl Step {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Waiting => "waiting for its turn",
            Self::Checks => "checking the cluster, image and machine",
            Self::DownloadingImage => "downloading the image",
            Self::CreateAccount => "creating the host's bootstrap account",
            Self::ConfirmMachine => "confirming the machine",
            Self::Drain => "draining the node",
            Self::PowerOff => "powering off",
            Self::DeleteNode => "deleting the old Node",
            Self::Eject => "emptying the virtual drive",
            Self::AwaitingMount => "waiting for someone to mount the ISO",
            Self::Insert => "inserting the ISO",
            Self::BootOnce => "setting a one-time boot",
            Self::PowerOn => "powering on",
            Self::AwaitingHost => "waiting for the host to boot the ISO",
            Self::Writing => "writing the disk",
            Self::FirstBoot => "waiting for the first boot to start the kubelet",
            Self::AwaitingNode => "waiting for the Node to be Ready with its serving certificate",
            Self::Done => "done",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DiskState {
    Untouched,
    /// The write permit was granted: take the disk as erased.
    Writing,
    Installed,
}

impl DiskState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Untouched => "untouched",
            Self::Writing => "writing",
            Self::Installed => "installed",
        }
    }
}
