//! Looks for a machine among the Nodes of every registered cluster and management cluster.

use std::time::Duration;

use futures::future::join_all;

use crate::model::bmc::BmcRequest;
use crate::model::cluster::ClusterSpec;
use crate::model::code::Code;
use crate::model::failure::Failure;
use crate::registry::Service;
use crate::registry::clusters::Registered;
use crate::runtime::error::WorkError;
use crate::safety::{JobKind, MachineRecord, NodeSearch, Order, Sighting, belongs_elsewhere};
use crate::store::StoreError;

/// A dead cluster must not keep a cancel from stopping an install.
const PATIENCE: Duration = Duration::from_secs(5);

/// A Node tells its machine only by UUID. Where none is known, those of the machines that `bmc` may be are looked for.
pub async fn search_nodes(
    service: &Service,
    order: &Order,
    (known, seen): (&MachineRecord, &Sighting),
    bmc: Option<&BmcRequest>,
) -> Result<NodeSearch, StoreError> {
    let mut uuids = Vec::from_iter(seen.uuid.as_deref().or(known.uuid()).map(str::to_owned));
    if let Some(bmc) = bmc.filter(|_| uuids.is_empty()) {
        let (there, alike) =
            tokio::try_join!(service.store.machines_at(&bmc.address), service.store.machines_like(seen))?;
        let possible = there.iter().chain(&alike).filter(|other| other.may_be_behind(&bmc.address, seen));
        uuids.extend(possible.filter_map(|other| other.uuid()).map(str::to_owned));
    }
    let clusters = if uuids.is_empty() { Vec::new() } else { service.all_clusters().await? };
    if !uuids.is_empty() {
        service.store.require_sound::<ClusterSpec>()?;
    }
    let places = clusters.iter().flat_map(|cluster| [(cluster, false), (cluster, true)]);
    let searches =
        places.flat_map(|(cluster, is_management)| uuids.iter().map(move |uuid| (cluster, is_management, uuid)));
    let searches: Vec<_> =
        searches.map(|(cluster, is_management, uuid)| search(order, cluster, is_management, uuid)).collect();
    Ok(NodeSearch::of_all(join_all(searches).await))
}

async fn search(order: &Order, cluster: &Registered, is_management: bool, uuid: &str) -> NodeSearch {
    let name = &cluster.spec.name;
    let host = order.host.as_ref().filter(|host| host.cluster == *name);
    let has_machine = |node: &str| cluster.api.mirror().node(node).is_some_and(|node| node.has_machine);
    let is_own =
        |node: &str| !is_management && host.is_some_and(|host| host.hostname.as_str() == node) && !has_machine(node);
    let lookup = async {
        if is_management {
            return Ok(cluster.api.management_node_with_uuid(uuid).await?);
        }
        let mirror = cluster.api.mirror();
        let synced = mirror.synced().await;
        // Its own Node may be a stale one, beside a live one of another name.
        match mirror.nodes_with_uuid(uuid).into_iter().map(|node| node.name).min_by_key(|node| is_own(node)) {
            Some(node) if !is_own(&node) => Ok(Some(node)),
            own => Ok::<_, WorkError>(synced.map(|()| own)?),
        }
    };
    let slow =
        |_| Err(WorkError::transient(Code::ClusterUnreachable, "it did not answer in time", "Check the cluster."));
    let place = if is_management { format!("the management cluster of {name}") } else { format!("the cluster {name}") };
    match (tokio::time::timeout(PATIENCE, lookup).await.unwrap_or_else(slow), order.scope.includes(name)) {
        (Ok(None), _) => NodeSearch::NoNode,
        (Ok(Some(node)), _) if is_own(&node) => {
            let is_in_service = cluster.api.mirror().node(&node).is_some_and(|node| node.ready && !node.unschedulable);
            NodeSearch::OwnNode { is_in_service }
        }
        (Ok(Some(_)), false) => NodeSearch::Found(belongs_elsewhere()),
        (Ok(Some(node)), true) => {
            let hint = match order.kind {
                JobKind::Removal => "To remove the host and leave that machine running, use `force` (--force).",
                JobKind::PowerAction => "To control that node on purpose, adopt it first.",
                _ => "Check the BMC address. To erase that node on purpose, reinstall it or remove it first.",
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
            NodeSearch::Incomplete {
                cause: Failure::new(failure.code, message, hint),
                transient,
                is_hosts_own: host.is_some(),
            }
        }
    }
}
