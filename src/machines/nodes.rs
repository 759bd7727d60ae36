//! Looks for a machine among the Nodes of every registered cluster and management cluster.

use std::time::Duration;

use futures::future::join_all;

use crate::model::code::Code;
use crate::model::failure::Failure;
use crate::registry::Service;
use crate::registry::clusters::Registered;
use crate::runtime::error::WorkError;
use crate::safety::{MachineRecord, NodeSearch, Order, Sighting, belongs_elsewhere};
use crate::store::StoreError;

/// A dead cluster must not keep a cancel from stopping an install.
const PATIENCE: Duration = Duration::from_secs(5);

/// A Node tells its machine only by UUID, so one that has never shown a UUID is looked for at its check-in.
pub async fn search_nodes(
    service: &Service,
    order: &Order,
    known: &MachineRecord,
    seen: &Sighting,
) -> Result<NodeSearch, StoreError> {
    let Some(uuid) = seen.uuid.as_deref().or(known.uuid()) else { return Ok(NodeSearch::NoNode) };
    let clusters = service.all_clusters().await?;
    let places = clusters.iter().flat_map(|cluster| [(cluster, false), (cluster, true)]);
    let outcomes = join_all(places.map(|(cluster, is_management)| search(order, cluster, is_management, uuid))).await;
    // A Node that was found settles it, whichever other cluster could not be read.
    let rank = |outcome: &NodeSearch| match outcome {
        NodeSearch::Found(_) => 0,
        NodeSearch::Incomplete { .. } => 1,
        NodeSearch::NoNode => 2,
    };
    Ok(outcomes.into_iter().min_by_key(rank).unwrap_or(NodeSearch::NoNode))
}

async fn search(order: &Order, cluster: &Registered, is_management: bool, uuid: &str) -> NodeSearch {
    let name = &cluster.spec.name;
    let lookup = async {
        if is_management {
            return Ok(cluster.api.management_node_with_uuid(uuid).await?);
        }
        let mirror = cluster.api.mirror();
        let synced = mirror.synced().await;
        // Its own Node may be a stale one, beside a live one of another name.
        let is_own =
            |node: &str| order.host.as_ref().is_some_and(|it| it.cluster == *name && it.hostname.as_str() == node);
        match mirror.nodes_with_uuid(uuid).into_iter().find(|node| !is_own(&node.name)) {
            Some(node) => Ok(Some(node.name)),
            None => Ok::<_, WorkError>(synced.map(|()| None)?),
        }
    };
    let slow =
        |_| Err(WorkError::transient(Code::ClusterUnreachable, "it did not answer in time", "Check the cluster."));
    let place = if is_management { format!("the management cluster of {name}") } else { format!("the cluster {name}") };
    match (tokio::time::timeout(PATIENCE, lookup).await.unwrap_or_else(slow), order.scope.includes(name)) {
        (Ok(None), _) => NodeSearch::NoNode,
        (Ok(Some(_)), false) => NodeSearch::Found(belongs_elsewhere()),
        (Ok(Some(node)), true) => {
            let hint = match order.erases {
                true => "Check the BMC address. To erase that node on purpose, reinstall it or remove it first.",
                false => "To remove the host and leave that machine running, use `force` (--force).",
            };
            NodeSearch::Found(Failure::new(
                Code::AlreadyANode,
                format!("this machine is the Node {node} of {place}"),
                hint,
            ))
        }
        (Err(WorkError { failure, transient }), is_visible) => {
            let (place, hint) = match is_visible {
                true => {
                    (format!("{place}: {}", failure.message), format!("{} If it is gone, remove it.", failure.hint))
                }
                false => ("a cluster that the token may not use".to_owned(), "Ask an admin.".to_owned()),
            };
            let message = format!("cannot tell whether the machine is a node of {place}");
            NodeSearch::Incomplete { cause: Failure::new(failure.code, message, hint), transient }
        }
    }
}
