//! The stored record of taking a host out of its cluster.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::id::Id;
use crate::model::names::{Hostname, Name};
use crate::model::retry::Retry;
use crate::model::token::Scope;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Removal {
    pub host: Id,
    pub cluster: Name,
    pub hostname: Hostname,
    /// The host's, by which a source knows the machine under another name.
    #[serde(default)]
    pub identity: Option<String>,
    /// Skip a step whose BMC or cluster cannot be used.
    pub force: bool,
    pub state: RemovalState,
    pub step: RemovalStep,
    pub created_at: Timestamp,
    pub created_by: String,
    #[serde(default)]
    pub scope: Option<Scope>,
    pub deadline: Timestamp,
    pub error: Option<Failure>,
    /// Why the step, or the uncordoning, has not worked yet.
    pub delay: Option<Retry>,
    /// What a person must still see to.
    pub undone: Vec<String>,
    /// The cordon is ours, to be lifted if the removal stops. Recorded before it is set.
    pub uncordon: bool,
    /// Pods have held the drain up, so `force` may no longer skip it.
    #[serde(default)]
    pub drain_was_blocked: bool,
    /// Events that the next commit appends.
    #[serde(skip)]
    pub news: Vec<Event>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RemovalState {
    Removing,
    Removed,
    Failed,
    Cancelled,
}

/// What is being done, or was when the removal stopped. New steps may appear.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RemovalStep {
    Drain,
    PowerOff,
    DeleteNode,
    Forget,
}

impl std::fmt::Display for RemovalState {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(match self {
            Self::Removing => "removing",
            Self::Removed => "removed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        })
    }
}

impl RemovalStep {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Drain => "draining the node",
            Self::PowerOff => "powering off",
            Self::DeleteNode => "deleting the Node",
            Self::Forget => "forgetting the host",
        }
    }
}

impl Removal {
    pub fn is_running(&self) -> bool {
        self.state == RemovalState::Removing
    }

    /// Whether a source must leave the host alone, given when it was last told to forget the device.
    pub fn bars_a_source(&self, device_forgotten_at: Option<Timestamp>) -> bool {
        device_forgotten_at.is_none_or(|forgotten| forgotten < self.created_at)
    }

    pub fn has_work(&self) -> bool {
        self.is_running() || self.uncordon
    }

    pub fn can_cancel(&self) -> bool {
        self.is_running() && self.step <= RemovalStep::PowerOff
    }

    pub fn note(&mut self, kind: &str, message: impl Into<String>, actor: Option<&str>) {
        let (hostname, actor) = (Some(self.hostname.clone()), actor.map(str::to_owned));
        self.news.push(Event { hostname, actor, ..Event::new(kind, message).in_cluster(&self.cluster) });
    }

    pub fn take_step(&mut self, step: RemovalStep) {
        (self.step, self.delay) = (step, None);
        self.note("removal.step", step.describe(), None);
    }

    pub fn finish(&mut self) {
        (self.state, self.delay, self.uncordon) = (RemovalState::Removed, None, false);
        let undone: String = self.undone.iter().map(|undone| format!("; {undone}")).collect();
        self.note("host.removed", format!("removed the host {}{undone}", self.hostname), None);
    }

    pub fn fail(&mut self, failure: Failure) {
        (self.state, self.delay) = (RemovalState::Failed, None);
        self.note("removal.failed", failure.message.as_str(), None);
        self.error = Some(failure);
    }

    pub fn cancel(&mut self, actor: &str) {
        (self.state, self.delay) = (RemovalState::Cancelled, None);
        self.note("removal.cancelled", format!("cancelled the removal of {}", self.hostname), Some(actor));
    }
}
