//! Taking a host out of its cluster for good. This accepts the request; `worker` carries it out.

pub(super) mod worker;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{being_enrolled, find, require_confirmation};
use crate::access::refusal::Refusal;
use crate::access::{Caller, lookup};
use crate::model::failure::Failure;
use crate::model::host::{Host, Removal, RemovalState, RemovalStep};
use crate::model::id::Id;
use crate::model::names::{Hostname, Name};
use crate::model::request::LONGEST_TIMEOUT_SECONDS;
use crate::model::text::FieldError;
use crate::model::token::Role;
use crate::registry::Service;
use crate::store::{Store, StoreError, Stored, retry_on_conflict};

const DEFAULT_TIMEOUT_SECONDS: u32 = 60 * 60;

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Remove {
    /// The hostname again.
    pub confirm: String,
    /// Skip what cannot be done because the BMC or cluster is gone. Disruption budgets still hold.
    pub force: bool,
    /// Only forget the host: its Node and machine run on, but its serving certificate is no longer renewed.
    pub keep_node: bool,
    /// Seconds allowed for the whole removal; an hour unless given.
    pub timeout: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RemovalView {
    pub host: Id,
    pub hostname: Hostname,
    pub cluster: Name,
    pub state: RemovalState,
    pub step: RemovalStep,
    pub force: bool,
    pub error: Option<Failure>,
    /// Why the step, or the clean-up, is being tried again.
    pub delayed_by: Option<Failure>,
    /// What was skipped, for a person to see to.
    pub undone: Vec<String>,
    /// Clean-up that is still due.
    pub cleanup: Vec<String>,
    pub can_cancel: bool,
    pub created_at: Timestamp,
    pub created_by: String,
    pub deadline: Option<Timestamp>,
}

impl RemovalView {
    fn new(removal: &Removal, caller: &Caller) -> Self {
        let Removal { host, hostname, cluster, state, step, force, error, undone, created_by, .. } = removal.clone();
        let must_uncordon = removal.uncordon && !removal.is_running();
        Self {
            host,
            hostname,
            cluster,
            state,
            step,
            force,
            error,
            delayed_by: removal.delay.as_ref().map(|delay| delay.failure.clone()),
            undone,
            cleanup: Vec::from_iter(must_uncordon.then(|| "uncordon the node".to_owned())),
            can_cancel: removal.can_cancel() && caller.is_at_least(Role::Operator),
            created_at: removal.created_at,
            created_by,
            deadline: removal.is_running().then_some(removal.deadline),
        }
    }
}

/// Stores the removal, durably, before it returns. Asking again starts it over, with the new options.
pub async fn start(service: &Service, caller: &Caller, id: &str, asked: &Remove) -> Result<RemovalView, Refusal> {
    caller.require(Role::Operator)?;
    let seconds = asked.timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    if !(1..=LONGEST_TIMEOUT_SECONDS).contains(&seconds) {
        return Err(FieldError::new("timeout", format!("give 1 to {LONGEST_TIMEOUT_SECONDS} seconds")).into());
    }
    retry_on_conflict(|| async {
        let mut host = find(service, caller, id).await?;
        require_confirmation(&host, &asked.confirm)?;
        let earlier = service.store.get::<Removal>(host.id.as_str()).await?;
        let mut fresh = draft(&host, asked, seconds, caller);
        fresh.uncordon = earlier.as_ref().is_some_and(|earlier| earlier.uncordon);
        let mut commit = service.store.begin();
        for mut enrollment in service.store.unfinished_enrollments_of(&host.id).await? {
            // One that has its certificate cannot be cancelled, so removal is the way out of it.
            if enrollment.state.is_active() && enrollment.cancel_obstacle().is_none() {
                return Err(being_enrolled(&host, &enrollment.id));
            }
            fresh.uncordon |= enrollment.owed.uncordon;
            enrollment.yield_to_removal(fresh.created_at);
            commit.put_enrollment(&mut enrollment);
        }
        if asked.keep_node && fresh.uncordon {
            fresh.undone.push("the node may still be cordoned".into());
        }
        let mut removal = earlier.unwrap_or_else(|| Stored::new(fresh.clone()));
        (removal.record, host.removing) = (fresh, true);
        commit.put(&mut host).put_removal(&mut removal).finish().await?;
        Ok(RemovalView::new(&removal, caller))
    })
    .await
}

fn draft(host: &Host, asked: &Remove, seconds: u32, caller: &Caller) -> Removal {
    let (now, actor) = (Timestamp::now(), caller.name());
    let mut removal = Removal {
        host: host.id.clone(),
        cluster: host.cluster.clone(),
        hostname: host.hostname.clone(),
        identity: host.identity.clone(),
        force: asked.force,
        state: RemovalState::Removing,
        step: if asked.keep_node { RemovalStep::Forget } else { RemovalStep::Drain },
        created_at: now,
        created_by: actor.to_owned(),
        scope: Some(caller.token().scope()),
        deadline: now + SignedDuration::from_secs(seconds.into()),
        error: None,
        delay: None,
        undone: Vec::new(),
        uncordon: false,
        drain_was_blocked: false,
        news: Vec::new(),
    };
    let keeping = if asked.keep_node { ", keeping its Node" } else { "" };
    removal.note("removal.started", format!("removing the host {}{keeping}", host.hostname), Some(actor));
    removal
}

/// The host's latest removal, also once the host is gone.
pub async fn show(service: &Service, caller: &Caller, id: &str) -> Result<RemovalView, Refusal> {
    Ok(RemovalView::new(&*find_removal(service, caller, id).await?, caller))
}

pub async fn cancel(service: &Service, caller: &Caller, id: &str) -> Result<RemovalView, Refusal> {
    caller.require(Role::Operator)?;
    retry_on_conflict(|| async {
        let mut removal = find_removal(service, caller, id).await?;
        if removal.can_cancel() {
            removal.cancel(caller.name());
            save(&service.store, &mut removal).await?;
        } else if matches!(removal.state, RemovalState::Removing | RemovalState::Removed) {
            let message = format!("the removal of {} is past powering off", removal.hostname);
            return Err(Refusal::conflict("too_late_to_cancel", message, "Enroll the host again once it is removed."));
        }
        Ok(RemovalView::new(&removal, caller))
    })
    .await
}

async fn find_removal(service: &Service, caller: &Caller, id: &str) -> Result<Stored<Removal>, Refusal> {
    lookup::by_id(&service.store, "removal of the host", id, |removal: &Removal| caller.sees(&removal.cluster)).await
}

/// A removal that has stopped lets go of its host in the same commit.
async fn save(store: &Store, removal: &mut Stored<Removal>) -> Result<(), StoreError> {
    let mut commit = store.begin();
    commit.put_removal(removal);
    if !removal.is_running()
        && let Some(mut host) = store.get::<Host>(removal.host.as_str()).await?.filter(|host| host.removing)
    {
        host.removing = false;
        commit.put(&mut host);
    }
    commit.finish().await
}
