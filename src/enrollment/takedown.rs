//! Taking a node out of service, which a reinstall and a removal share.

use std::sync::Arc;

use crate::cluster::Cluster;
use crate::model::names::{Hostname, Name};
use crate::model::node::NodeFacts;
use crate::model::retry::Retry;
use crate::model::text::one_line;
use crate::registry::Service;
use crate::runtime::error::WorkError;
use crate::store::MayConflict;

const NOT_DRAINED: &str = "the node was not drained";
pub const NOT_DELETED: &str = "the Node was not deleted";
const DRAIN_BLOCKED: &str = "drain_blocked";
/// One lost packet must not cost a step.
const TRIES_BEFORE_SKIPPING: u32 = 3;
/// The waits between these add up to 61 times the first, about a minute, which outlasts an API server's restart.
const TRIES_BEFORE_SKIPPING_DRAIN: u32 = 7;

/// The Node of that name as it is now, unless it is a stranger's.
pub async fn own_node(
    service: &Service,
    cluster: &Name,
    hostname: &Hostname,
    is_own: impl Fn(&NodeFacts) -> bool,
) -> Result<Option<(Arc<Cluster>, NodeFacts)>, WorkError> {
    let api = service.cluster(cluster).await?.api;
    Ok(api.node(hostname.as_str()).await?.filter(is_own).map(|node| (api, node)))
}

/// One pass: a passing error until the node is empty.
pub async fn drain(api: &Cluster, node: &NodeFacts) -> Result<(), WorkError> {
    if !node.unschedulable {
        api.set_unschedulable(&node.name, true).await?;
    }
    let remaining = api.evict_pods(&node.name).await?;
    let count = match remaining.len() {
        0 => return Ok(()),
        1 => "1 pod is".to_owned(),
        count => format!("{count} pods are"),
    };
    Err(WorkError::transient(
        DRAIN_BLOCKED,
        format!("{count} still on the node: {}", one_line(&remaining.join("; "), 600)),
        "Make room for them elsewhere, relax their disruption budgets or delete them yourself; then try again.",
    ))
}

pub async fn delete_node(
    service: &Service,
    cluster: &Name,
    hostname: &Hostname,
    is_own: impl Fn(&NodeFacts) -> bool,
) -> Result<(), WorkError> {
    match own_node(service, cluster, hostname, is_own).await? {
        Some((api, node)) => Ok(api.delete_node(&node.name).await?),
        None => Ok(()),
    }
}

pub fn is_blocked(pass: &Result<(), WorkError>) -> bool {
    pass.as_ref().is_err_and(|error| error.failure.code == DRAIN_BLOCKED)
}

pub trait Skippable {
    /// With `force`, a step that cannot be done is passed over, and this says what was left `undone`.
    fn or_skip(self, undone: &str, force: bool, earlier: Option<&Retry>) -> Result<Option<String>, WorkError>;

    /// The same for the drain, which takes more tries. Once pods have blocked it, `may_skip` must be false.
    fn or_skip_drain(self, may_skip: bool, earlier: Option<&Retry>) -> Result<Option<String>, WorkError>;
}

impl Skippable for Result<(), WorkError> {
    fn or_skip(self, undone: &str, force: bool, earlier: Option<&Retry>) -> Result<Option<String>, WorkError> {
        let Err(error) = self else { return Ok(None) };
        let is_hopeless = !error.transient || tries(&error, earlier) >= TRIES_BEFORE_SKIPPING;
        if force && is_hopeless && !error.is_conflict() {
            return Ok(Some(format!("{undone}: {}", error.failure.message)));
        }
        Err(error)
    }

    fn or_skip_drain(self, may_skip: bool, earlier: Option<&Retry>) -> Result<Option<String>, WorkError> {
        match self {
            // An API server that is starting may also refuse what it will soon allow.
            Err(error) if may_skip && tries(&error, earlier) < TRIES_BEFORE_SKIPPING_DRAIN => {
                Err(WorkError { transient: true, ..error })
            }
            outcome => outcome.or_skip(NOT_DRAINED, may_skip, earlier),
        }
    }
}

fn tries(error: &WorkError, earlier: Option<&Retry>) -> u32 {
    let same = earlier.filter(|earlier| earlier.failure.code == error.failure.code);
    same.map_or(1, |earlier| earlier.count.saturating_add(1))
}
