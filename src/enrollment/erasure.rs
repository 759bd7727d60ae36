//! Asking for an erasure, and reading its lasting record.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::intake;
use super::record::{Enrollment, Erasure, Illegal, Origin};
use super::view::EnrollmentView;
use crate::access::refusal::Refusal;
use crate::access::{Caller, lookup};
use crate::hosts::machine_lookup::{find_machine, locate};
use crate::ignition;
use crate::machines::{Job, search_nodes};
use crate::model::check_name::IgnorableCheck;
use crate::model::code::Code;
use crate::model::erasure::{DiskResult, DiskSelection, EraseMethod, ErasedDisk};
use crate::model::failure::Failure;
use crate::model::id::Id;
use crate::model::iso_kind::IsoKind;
use crate::model::network::Network;
use crate::model::page::Page;
use crate::model::request::EnrollmentRequest;
use crate::model::state::{State, Step};
use crate::model::text::FieldError;
use crate::model::token::Role;
use crate::registry::Service;
use crate::safety::{MachineRecord, NodeSearch, Sighting};
use crate::store::{Stored, retry_on_conflict};

const MAX_NAMED_DISKS: usize = 256;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Erase {
    /// The machine's serial, or its id if no serial is its alone. A serial also allows powering it off.
    pub confirm: String,
    pub disks: DiskSelection,
    #[serde(default)]
    pub method: EraseMethod,
    /// For the live system, where there is no DHCP.
    #[serde(default)]
    pub network: Network,
    /// By file name or SHA-256. Any that fits the machine, unless given.
    pub image: Option<String>,
    pub iso: Option<IsoKind>,
    /// Only `staged_changes` applies.
    #[serde(default)]
    pub ignore_checks: Vec<IgnorableCheck>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErasureState {
    Running,
    /// Every disk that was asked for has passed its check.
    Done,
    Failed,
    Cancelled,
}

impl ErasureState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ErasureView {
    pub id: Id,
    pub state: ErasureState,
    /// What it is doing or waiting for, in words. Empty once it has ended.
    pub doing: String,
    pub machine: Id,
    pub serial: Option<String>,
    /// The machine, in words.
    pub description: String,
    pub method: EraseMethod,
    /// What the method does and does not promise.
    pub notice: String,
    pub requested: DiskSelection,
    /// Every disk that the live system found. Until there are some, nothing has been written.
    pub disks: Vec<ErasedDisk>,
    pub error: Option<Failure>,
    /// Why the machine is not yet off, or its ISO not yet ejected.
    pub cleanup_error: Option<Failure>,
    pub warnings: Vec<String>,
    /// For a person to mount, if the machine's boot method is `manual`. A secret, shown only to callers who may erase.
    pub iso_url: Option<Url>,
    pub can_cancel: bool,
    pub created_at: Timestamp,
    pub created_by: String,
    pub finished_at: Option<Timestamp>,
}

impl ErasureView {
    fn new(enrollment: &Enrollment, caller: &Caller) -> Option<Self> {
        let (erasure, it) = (enrollment.erasure.clone()?, EnrollmentView::new(enrollment, caller));
        let is_tidying = !it.cleanup.is_empty() && it.cleanup_error.is_none();
        let (state, doing) = match it.state {
            State::Installing => {
                let erasing = erasure.disks.iter().filter(|disk| disk.result == DiskResult::Erasing);
                let progress = Vec::from_iter(erasing.map(|it| format!("{} {}", it.disk.name, it.detail())));
                (ErasureState::Running, format!("erasing {}", progress.join("; ")))
            }
            State::Checking if it.delayed_by.is_none() => (ErasureState::Running, "checking the machine".to_owned()),
            state if state.is_active() => (ErasureState::Running, it.summary()),
            _ if is_tidying => (ErasureState::Running, Step::PowerOff.describe().to_owned()),
            State::Ready => (ErasureState::Done, String::new()),
            State::Cancelled => (ErasureState::Cancelled, String::new()),
            _ => (ErasureState::Failed, String::new()),
        };
        Some(Self {
            state,
            doing,
            machine: enrollment.machine.clone()?,
            serial: erasure.serial,
            description: erasure.description,
            method: erasure.method,
            notice: erasure.method.notice().to_owned(),
            requested: erasure.selection,
            disks: erasure.disks,
            iso_url: it.iso_to_boot().filter(|_| it.state == State::Booting).cloned(),
            can_cancel: caller.require(Role::Operator).is_ok() && is_own(caller, enrollment) && it.state.is_active(),
            finished_at: (!it.state.is_active()).then_some(it.state_since),
            id: it.id,
            error: it.error,
            cleanup_error: it.cleanup_error,
            warnings: it.warnings,
            created_at: it.created_at,
            created_by: it.created_by,
        })
    }
}

pub fn check_selection(selection: &DiskSelection) -> Result<(), FieldError> {
    let DiskSelection::Named(all) = selection else { return Ok(()) };
    if !(1..=MAX_NAMED_DISKS).contains(&all.len()) {
        return Err(FieldError::new("disks", format!("give \"all\", or name 1 to {MAX_NAMED_DISKS} disks")));
    }
    let blank = all.iter().position(|hints| hints.is_empty());
    blank.map_or(Ok(()), |at| Err(FieldError::new(format!("disks[{at}]"), "give a path or at least one hint")))
}

/// Stores the erasure, durably, before it returns.
pub async fn start(service: &Service, caller: &Caller, name: &str, asked: &Erase) -> Result<ErasureView, Refusal> {
    caller.require(Role::Operator)?;
    check_selection(&asked.disks)?;
    let (store, origin) = (&service.store, intake::origin(service, caller).await?);
    retry_on_conflict(|| async {
        let found = find_machine(store, caller, name).await?;
        if let Some(host) = &found.host {
            return Err(Refusal::Conflict(host.keeps_from_erasure()));
        }
        let (machine, Erase { network, image, iso, ignore_checks, .. }) = (&found.machine, asked.clone());
        let serial = found.confirmed_serial(store, &origin.scope, &asked.confirm).await?;
        found.require_present()?;
        found.require_idle(store).await?;
        if machine.bmc().is_none() {
            let hint = "Give it one with `rackjoin machine change`, or discover it.";
            return Err(Refusal::conflict(Code::NoBmc, "no BMC is on record for the machine", hint));
        }
        let request = EnrollmentRequest { serial, network, image, iso, ignore_checks, ..Erasure::request_for(machine) };
        let erasure = Erasure::new(asked.method, asked.disks.clone(), ignition::erasure_setup(&request, &[])?);
        let mut enrollment = Stored::new(draft(service, (machine, request), erasure, origin.clone()));
        // The rule would say the same a moment later.
        let order = enrollment.order(service.clock.now());
        if let NodeSearch::Found(node) = search_nodes(service, &order, (machine, &Sighting::nobody()), None).await? {
            return Err(Refusal::Conflict(node));
        }
        store.begin().require_unchanged(machine).put_enrollment(&mut enrollment).finish().await?;
        view(&enrollment, caller)
    })
    .await
}

/// An erasure that is not stored yet. `request` is from [`Erasure::request_for`].
pub fn draft(
    service: &Service,
    (machine, request): (&MachineRecord, EnrollmentRequest),
    erasure: Erasure,
    origin: Origin,
) -> Enrollment {
    let limits = intake::limits(service, &request);
    Enrollment::to_erase((machine, request), erasure, (origin, limits), service.clock.now())
}

pub async fn show(service: &Service, caller: &Caller, id: &str) -> Result<ErasureView, Refusal> {
    view(&*find(service, caller, id).await?, caller)
}

/// Newest first. For a token limited to some clusters, a page can be short although another follows.
pub async fn list(
    service: &Service,
    caller: &Caller,
    machine: Option<&str>,
    cursor: Option<&Id>,
    size: u32,
) -> Result<Page<ErasureView>, Refusal> {
    let machine = match machine {
        Some(name) => Some(find_machine(&service.store, caller, name).await?.machine.id().clone()),
        None => None,
    };
    let page = service.store.erasures(machine.as_ref(), cursor.map(Id::as_str), size).await?;
    let mut items = Vec::new();
    for erasure in &page.items {
        if is_visible(service, caller, erasure).await? {
            items.extend(ErasureView::new(erasure, caller));
        }
    }
    Ok(Page { items, next: page.next })
}

/// A disk that it has begun is left neither whole nor erased.
pub async fn cancel(service: &Service, caller: &Caller, id: &str) -> Result<ErasureView, Refusal> {
    caller.require(Role::Operator)?;
    retry_on_conflict(|| async {
        let mut erasure = find(service, caller, id).await?;
        if !is_own(caller, &erasure) {
            caller.require_every_cluster()?;
        }
        if erasure.state != State::Cancelled {
            erasure.cancel(caller, service.clock.now()).map_err(|Illegal(obstacle)| {
                Refusal::conflict(Code::TooLateToCancel, obstacle, "There is nothing left to stop.")
            })?;
            service.store.begin().put_enrollment(&mut erasure).finish().await?;
        }
        view(&erasure, caller)
    })
    .await
}

async fn find(service: &Service, caller: &Caller, id: &str) -> Result<Stored<Enrollment>, Refusal> {
    let erasure = lookup::by_id(&service.store, "erasure", id, |it: &Enrollment| it.erasure.is_some()).await?;
    is_visible(service, caller, &erasure).await?.then_some(erasure).ok_or_else(|| Refusal::not_found("erasure", id))
}

/// A token that is limited to some clusters has a say only over what it asked for.
fn is_own(caller: &Caller, erasure: &Enrollment) -> bool {
    caller.scope().is_every_cluster() || erasure.origin.actor.name == caller.name()
}

/// Whoever asked for it sees it, and whoever sees its machine.
async fn is_visible(service: &Service, caller: &Caller, erasure: &Enrollment) -> Result<bool, Refusal> {
    if is_own(caller, erasure) {
        return Ok(true);
    }
    let scope = caller.scope();
    match locate(&service.store, &scope, erasure.machine.as_ref().map_or("", Id::as_str)).await {
        Err(Refusal::NotFound(_)) => Ok(false),
        found => found.map(|_| true),
    }
}

fn view(erasure: &Enrollment, caller: &Caller) -> Result<ErasureView, Refusal> {
    ErasureView::new(erasure, caller).ok_or_else(|| Refusal::not_found("erasure", erasure.id.as_str()))
}
