//! Which nodes of a pool are down, for whatever reason, so that an upgrade takes no more down than it may.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use super::record::{Enrollment, Replaced};
use crate::hosts::view::in_time;
use crate::model::code::Code;
use crate::model::failure::Failure;
use crate::model::id::Id;
use crate::model::names::Name;
use crate::model::node::NodeFacts;
use crate::model::text::listed;
use crate::registry::Service;
use crate::store::StoreError;

#[derive(Debug, Clone, PartialEq)]
pub enum Down {
    /// Its pods may still be running.
    Cordoned,
    NotReady,
    /// It has no Node, or a removal or power action has it.
    OutOfService,
    Reinstalling {
        enrollment: Id,
        batch: Option<Id>,
    },
}

impl Down {
    fn of(node: Option<&NodeFacts>) -> Option<Self> {
        match node {
            None => Some(Self::OutOfService),
            Some(node) if !node.ready => Some(Self::NotReady),
            Some(node) => node.unschedulable.then_some(Self::Cordoned),
        }
    }

    pub fn describe(&self, node: &str) -> String {
        match self {
            Self::Cordoned => format!("{node} is cordoned"),
            Self::NotReady => format!("{node} is not Ready"),
            Self::OutOfService => format!("{node} is out of service"),
            Self::Reinstalling { enrollment, .. } => format!("{node} is being reinstalled (enrollment {enrollment})"),
        }
    }
}

/// By name. The inner error says why that cannot be told.
type NodesDown = Result<BTreeMap<String, Down>, Failure>;

/// The pool's hosts, and any other Nodes that have its label. Without a pool, those of the whole cluster.
pub async fn nodes_down(service: &Service, cluster: &Name, pool: Option<&Name>) -> Result<NodesDown, StoreError> {
    let members = service.store.pool_members(cluster, pool).await?;
    let mirror = in_time(cluster, async {
        let mirror = service.cluster(cluster).await?.api.mirror();
        Ok(mirror.synced().await.map(|()| mirror.clone())?)
    });
    let mirror = match mirror.await {
        Ok(mirror) => mirror,
        Err(error) => {
            let message = format!("cannot tell which nodes are down: {}", error.failure.message);
            return Ok(Err(Failure { message, ..error.failure }));
        }
    };
    let labelled = pool.into_iter().flat_map(|pool| mirror.nodes_of_pool(pool.as_str()));
    let labelled = labelled.filter_map(|node| Some((node.name.clone(), Down::of(Some(&node))?)));
    let hosts = members.into_iter().filter_map(|(name, is_out)| {
        let down = Down::of(mirror.node(&name).as_ref()).or(is_out.then_some(Down::OutOfService))?;
        Some((name, down))
    });
    Ok(Ok(labelled.chain(hosts).collect()))
}

/// Why the next host of an upgrade cannot start.
pub enum Wait {
    /// The batch's own hosts take up the limit, as they should.
    ForItsTurn,
    For(Failure),
}

/// For one round of admission.
pub struct Availability<'a> {
    service: &'a Service,
    /// The reinstalls that are running, and those that this round has let go.
    reinstalls: Vec<(Replaced, Down)>,
    pools: HashMap<(Name, Option<Name>), NodesDown>,
}

impl<'a> Availability<'a> {
    /// Reinstalls are read before hosts and Nodes, so one that ends in between is counted one way or the other.
    pub async fn read(service: &'a Service) -> Result<Self, StoreError> {
        let running = service.store.running_reinstalls().await?;
        Ok(Self {
            service,
            reinstalls: running.iter().filter_map(|it| reinstalling(it)).collect(),
            pools: HashMap::new(),
        })
    }

    /// Counts the node of `next` as down from now on, unless that would make more than `limit`.
    pub async fn take_down(&mut self, next: &Enrollment, limit: u32) -> Result<Option<Wait>, StoreError> {
        let Some(old) = &next.replaces else { return Ok(None) };
        let known = match self.pools.entry((old.host.cluster.clone(), old.node_pool.clone())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(gap) => {
                gap.insert(nodes_down(self.service, &old.host.cluster, old.node_pool.as_ref()).await?)
            }
        };
        let mut down = match known.clone() {
            Ok(down) => down,
            Err(failure) => return Ok(Some(Wait::For(failure))),
        };
        let in_pool = self.reinstalls.iter().filter(|(other, _)| other.may_share_pool_with(old));
        down.extend(in_pool.map(|(other, why)| (other.host.hostname.to_string(), why.clone())));
        // Mending a node that is down takes nothing from the pool.
        let is_down_already = down.remove(old.host.hostname.as_str()).is_some_and(|own| own != Down::Cordoned);
        if is_down_already || down.len() < limit as usize {
            self.reinstalls.extend(reinstalling(next));
            return Ok(None);
        }
        down.retain(|_, why| !matches!(why, Down::Reinstalling { batch, .. } if *batch == next.batch));
        if down.is_empty() {
            return Ok(Some(Wait::ForItsTurn));
        }
        let causes = listed(&Vec::from_iter(down.iter().map(|(node, why)| why.describe(node))));
        Ok(Some(Wait::For(Failure::new(
            Code::PoolBusy,
            format!("waiting, since at most {limit} of the pool's nodes may be down: {causes}"),
            "Wait for those nodes, or mend or remove them; or raise the batch's `max_unavailable`.",
        ))))
    }
}

fn reinstalling(enrollment: &Enrollment) -> Option<(Replaced, Down)> {
    let why = Down::Reinstalling { enrollment: enrollment.id.clone(), batch: enrollment.batch.clone() };
    Some((enrollment.replaces.clone()?, why))
}
