//! Plans and batches as callers see them.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::batch::{Batch, Finding, Kind, Mode, Outcome, Plan, PlanRow, PlanState};
use crate::model::bmc_address::BmcAddress;
use crate::model::disk::DiskHints;
use crate::model::failure::Failure;
use crate::model::forecast::Forecast;
use crate::model::id::Id;
use crate::model::names::{Hostname, Name};
use crate::model::state::State;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PlanView {
    pub id: Id,
    pub kind: Kind,
    /// The file's name, or the pool's.
    pub title: String,
    pub clusters: Vec<Name>,
    pub state: PlanState,
    pub counts: PlanCounts,
    /// What was skipped or ignored in the file.
    pub notes: Vec<String>,
    /// The batch that it became.
    pub batch: Option<Id>,
    /// The batch that last rehearsed it.
    pub rehearsal: Option<Id>,
    pub created_at: Timestamp,
    pub created_by: String,
    pub expires_at: Timestamp,
}

impl PlanView {
    pub(super) fn new(plan: Plan, counts: PlanCounts) -> Self {
        let Plan { id, kind, title, clusters, state, notes, batch, created_at, created_by, expires_at, .. } = plan;
        let rehearsal = plan.rehearsal;
        Self { id, kind, title, clusters, state, counts, notes, batch, rehearsal, created_at, created_by, expires_at }
    }
}

/// The number of rows with each outcome.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PlanCounts {
    pub pending: u32,
    pub would_enroll: u32,
    pub would_reinstall: u32,
    pub already_enrolled: u32,
    pub up_to_date: u32,
    pub conflict: u32,
    pub failed: u32,
}

impl PlanCounts {
    pub(super) fn new(by_name: &HashMap<String, i64>) -> Self {
        let count = |outcome: Outcome| by_name.get(outcome.as_str()).map_or(0, |count| *count as u32);
        Self {
            pending: count(Outcome::Pending),
            would_enroll: count(Outcome::WouldEnroll),
            would_reinstall: count(Outcome::WouldReinstall),
            already_enrolled: count(Outcome::AlreadyEnrolled),
            up_to_date: count(Outcome::UpToDate),
            conflict: count(Outcome::Conflict),
            failed: count(Outcome::Failed),
        }
    }

    pub fn total(&self) -> u32 {
        self.pending + self.to_erase() + self.already_enrolled + self.up_to_date + self.problems()
    }

    pub fn to_erase(&self) -> u32 {
        self.would_enroll + self.would_reinstall
    }

    pub fn problems(&self) -> u32 {
        self.conflict + self.failed
    }

    /// "10 would enroll, 2 in conflict".
    pub fn summary(&self) -> String {
        tally([
            (self.would_enroll.into(), "would enroll"),
            (self.would_reinstall.into(), "would reinstall"),
            (self.already_enrolled.into(), "already enrolled"),
            (self.up_to_date.into(), "up to date"),
            (self.conflict.into(), "in conflict"),
            (self.failed.into(), "failed a check"),
            (self.pending.into(), "still to check"),
        ])
    }
}

fn tally<const N: usize>(counts: [(i64, &str); N]) -> String {
    let parts = counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    parts.collect::<Vec<_>>().join(", ")
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = PlanRowView)]
pub struct RowView {
    /// From 1, in the order in which the hosts would start.
    pub number: u32,
    /// Where the file has this host, such as `row 7`.
    pub place: String,
    pub cluster: Name,
    pub hostname: Hostname,
    pub bmc_address: Option<BmcAddress>,
    pub install_disk: Option<DiskHints>,
    pub node_pool: Option<Name>,
    pub outcome: Outcome,
    /// The machine that answered, in words.
    pub machine: Option<String>,
    /// What the enrollment will be bound to.
    pub identity: Option<String>,
    /// What its enrollment would use.
    pub forecast: Forecast,
    pub error: Option<Failure>,
    pub warnings: Vec<String>,
}

impl RowView {
    pub(super) fn new(row: PlanRow) -> Self {
        let PlanRow { number, place, request, finding, .. } = row;
        let Finding { outcome, machine, identity, node_pool, forecast, error, warnings } = finding;
        Self {
            number,
            place,
            cluster: request.cluster,
            hostname: request.hostname,
            bmc_address: request.bmc.map(|bmc| bmc.address),
            install_disk: request.install_disk,
            node_pool: node_pool.or(request.node_pool),
            outcome,
            machine,
            identity,
            forecast,
            error,
            warnings,
        }
    }

    /// Why it cannot go ahead, or else which machine it is.
    pub fn summary(&self) -> String {
        self.error.as_ref().map(|error| error.message.clone()).or_else(|| self.machine.clone()).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BatchState {
    Running,
    Paused,
    /// Cancelled, with hosts still in flight.
    Cancelling,
    Cancelled,
    /// Every host has ended, well or not.
    Finished,
}

impl BatchState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Cancelling => "cancelling",
            Self::Cancelled => "cancelled",
            Self::Finished => "finished",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct BatchView {
    pub id: Id,
    pub kind: Kind,
    pub title: String,
    pub clusters: Vec<Name>,
    pub state: BatchState,
    pub pause_reason: Option<String>,
    /// Why a running batch cannot start its next host.
    pub delayed_by: Option<Failure>,
    pub max_in_flight: u32,
    pub max_failures: u32,
    pub total: i64,
    /// The number of its enrollments in each state.
    #[schema(value_type = BTreeMap<String, i64>)]
    pub counts: BTreeMap<State, i64>,
    pub created_at: Timestamp,
    pub created_by: String,
    pub finished_at: Option<Timestamp>,
}

impl BatchView {
    pub(super) fn new(batch: &Batch, counts: BTreeMap<State, i64>) -> Self {
        let is_active = counts.iter().any(|(state, count)| state.is_active() && *count > 0);
        let (state, pause_reason) = match (&batch.mode, is_active) {
            (Mode::Running, true) => (BatchState::Running, None),
            (Mode::Paused { reason }, true) => (BatchState::Paused, Some(reason.clone())),
            (Mode::Running | Mode::Paused { .. }, false) => (BatchState::Finished, None),
            (Mode::Cancelling { .. } | Mode::Cancelled, true) => (BatchState::Cancelling, None),
            (Mode::Cancelling { .. } | Mode::Cancelled, false) => (BatchState::Cancelled, None),
        };
        Self {
            id: batch.id.clone(),
            kind: batch.kind,
            title: batch.title.clone(),
            clusters: batch.clusters.clone(),
            state,
            pause_reason,
            delayed_by: None,
            max_in_flight: batch.max_in_flight,
            max_failures: batch.max_failures,
            total: counts.values().sum(),
            counts,
            created_at: batch.created_at,
            created_by: batch.created_by.clone(),
            finished_at: batch.finished_at.filter(|_| !is_active),
        }
    }

    pub fn count(&self, state: State) -> i64 {
        self.counts.get(&state).copied().unwrap_or_default()
    }

    /// The hosts that have started and not ended.
    pub fn in_flight(&self) -> i64 {
        State::STARTED.into_iter().map(|state| self.count(state)).sum()
    }

    /// "7 ready, 1 failed, 2 in flight, 10 queued".
    pub fn summary(&self) -> String {
        tally([
            (self.count(State::Ready), if self.kind == Kind::Rehearse { "passed" } else { "ready" }),
            (self.count(State::Failed), "failed"),
            (self.count(State::Cancelled), "cancelled"),
            (self.in_flight(), "in flight"),
            (self.count(State::Queued), "queued"),
        ])
    }
}
