//! The stored records of a plan for many hosts, and of the batch that carries it out.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::event::Event;
use super::failure::Failure;
use super::forecast::Forecast;
use super::id::Id;
use super::names::Name;
use super::request::EnrollmentRequest;
use super::seq::Seq;
use super::token::Scope;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = BatchKind)]
pub enum Kind {
    Enroll,
    Reinstall,
    /// Only a batch has this kind; its plan is one to enroll.
    Rehearse,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Enroll => "enroll",
            Self::Reinstall => "reinstall",
            Self::Rehearse => "rehearse",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub id: Id,
    pub kind: Kind,
    pub title: String,
    pub clusters: Vec<Name>,
    pub state: PlanState,
    pub notes: Vec<String>,
    /// Whether a reinstall takes nodes that already run their pool's version too.
    pub includes_current: bool,
    /// Its machines were chosen as spares, and have to be so still when it is applied.
    #[serde(default)]
    pub is_of_spares: bool,
    pub batch: Option<Id>,
    /// The batch that last rehearsed it.
    pub rehearsal: Option<Id>,
    pub created_at: Timestamp,
    pub created_by: String,
    pub scope: Scope,
    /// Its enrollments count as asked for then, so none erases what was written after the plan was made.
    pub asked: Seq,
    pub expires_at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PlanState {
    Checking,
    Ready,
    Applied,
}

impl PlanState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Checking => "checking",
            Self::Ready => "ready",
            Self::Applied => "applied",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PlanRow {
    pub plan: Id,
    /// From 1, in the order of the file.
    pub number: u32,
    pub place: String,
    pub request: EnrollmentRequest,
    /// The host to reinstall.
    pub host: Option<Id>,
    pub finding: Finding,
}

/// What the checks made of one row.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Finding {
    pub outcome: Outcome,
    /// The machine that answered, in words.
    pub machine: Option<String>,
    pub identity: Option<String>,
    pub node_pool: Option<Name>,
    #[serde(default)]
    pub forecast: Forecast,
    pub error: Option<Failure>,
    pub warnings: Vec<String>,
}

impl Finding {
    pub fn of(outcome: Outcome) -> Self {
        Self { outcome, ..Self::default() }
    }

    pub fn conflict(failure: Failure) -> Self {
        Self { error: Some(failure), ..Self::of(Outcome::Conflict) }
    }

    pub fn failed(failure: Failure) -> Self {
        Self { error: Some(failure), ..Self::of(Outcome::Failed) }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = PlanOutcome)]
pub enum Outcome {
    #[default]
    Pending,
    WouldEnroll,
    WouldReinstall,
    AlreadyEnrolled,
    UpToDate,
    Conflict,
    Failed,
}

impl Outcome {
    pub const ALL: [Self; 7] = [
        Self::Pending,
        Self::WouldEnroll,
        Self::WouldReinstall,
        Self::AlreadyEnrolled,
        Self::UpToDate,
        Self::Conflict,
        Self::Failed,
    ];

    /// The outcome of the rows that applying a plan of that kind acts on.
    pub fn erasing(kind: Kind) -> Self {
        match kind {
            Kind::Enroll | Kind::Rehearse => Self::WouldEnroll,
            Kind::Reinstall => Self::WouldReinstall,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::WouldEnroll => "would_enroll",
            Self::WouldReinstall => "would_reinstall",
            Self::AlreadyEnrolled => "already_enrolled",
            Self::UpToDate => "up_to_date",
            Self::Conflict => "conflict",
            Self::Failed => "failed",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Batch {
    pub id: Id,
    pub kind: Kind,
    pub title: String,
    pub clusters: Vec<Name>,
    pub mode: Mode,
    pub max_in_flight: u32,
    pub max_failures: u32,
    /// Failures up to this time, in Unix milliseconds, were known to whoever resumed it.
    pub excused_until: i64,
    pub created_at: Timestamp,
    pub created_by: String,
    pub finished_at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Running,
    Paused {
        reason: String,
    },
    /// Its queued enrollments are being cancelled.
    Cancelling {
        by: String,
    },
    Cancelled,
}

impl Batch {
    /// Tokens limited to some clusters see the event only if the batch lies within one.
    pub fn event(&self, kind: &str, what: &str) -> Event {
        let event = Event::new(kind, format!("batch {} ({}): {what}", self.id, self.title));
        match self.clusters.as_slice() {
            [only] => event.in_cluster(only),
            _ => event,
        }
    }
}

/// Where a queued enrollment waits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Queue {
    Single,
    Batch(Id),
    /// The members of a batch that someone has retried, which a pause does not hold.
    Retried(Id),
}
