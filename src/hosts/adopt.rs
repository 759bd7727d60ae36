//! Taking charge of a node that joined without us. Neither the Node nor the machine is touched.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::edit::{declare_addresses, require_free_addresses, require_valid};
use super::view::HostView;
use super::{Host, event, show, validation};
use crate::access::Caller;
use crate::access::refusal::Refusal;
use crate::cluster::POOL_KEY;
use crate::machines::identify;
use crate::model::bmc::BmcRequest;
use crate::model::check_name::IgnorableCheck;
use crate::model::cluster_facts::PoolFacts;
use crate::model::code::Code;
use crate::model::disk::DiskHints;
use crate::model::marks::Marks;
use crate::model::names::{Hostname, Name};
use crate::model::network::{HostAddress, Network};
use crate::model::node::NodeFacts;
use crate::model::text::FieldError;
use crate::model::token::Role;
use crate::registry::Service;
use crate::runtime::error::WorkError;
use crate::safety::{MachineRecord, Sighting};
use crate::store::{Stored, retry_on_conflict};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Adopt {
    pub cluster: Name,
    /// The Node's name.
    pub hostname: Hostname,
    /// For a later reinstall or removal. It is not contacted now.
    pub bmc: Option<BmcRequest>,
    /// Its serving certificate may name no others of the same family.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    pub addresses: Vec<HostAddress>,
    /// Optional when the Node's label names one, or the cluster has only one.
    pub node_pool: Option<Name>,
    /// For a later reinstall.
    pub install_disk: Option<DiskHints>,
    /// For a later reinstall, which is refused until this sets the network up or says `dhcp`.
    #[serde(default)]
    pub network: Network,
    /// For a later reinstall.
    #[serde(default)]
    pub ignore_checks: Vec<IgnorableCheck>,
}

impl Adopt {
    pub fn new(cluster: Name, hostname: Hostname) -> Self {
        let (addresses, network, ignore_checks) = Default::default();
        Self { cluster, hostname, bmc: None, addresses, node_pool: None, install_disk: None, network, ignore_checks }
    }
}

pub async fn adopt(service: &Service, caller: &Caller, asked: Adopt) -> Result<HostView, Refusal> {
    caller.require(Role::Operator)?;
    caller.require_cluster(&asked.cluster)?;
    let blank = Stored::new(MachineRecord::blank());
    let mut host = Host::adopted(asked.cluster, asked.hostname, blank.id(), service.clock.now());
    let settings = &mut host.settings;
    (settings.addresses, settings.install_disk, settings.network) =
        (asked.addresses, asked.install_disk, asked.network);
    settings.ignore_checks = asked.ignore_checks;
    require_valid(service, &host, asked.bmc.as_ref()).await?;
    declare_addresses(service, &mut host).await?;

    let (node, pools) = look(service, &host).await.map_err(|error| Refusal::Conflict(error.failure))?;
    let node = node.ok_or_else(|| {
        let message = format!("the cluster {} has no Node named {}", host.cluster, host.hostname);
        Refusal::conflict(Code::NodeNotFound, message, "Compare with `oc get nodes`. To install a machine, enroll it.")
    })?;
    let pool = pool_of(&node, &pools, asked.node_pool.as_ref())?;
    let seen = Sighting::as_node(&node);
    host.node_uuid = seen.uuid.clone();
    host.node_pool = pool.map(|pool| pool.name.clone());
    host.pool_marks = pool.map(Marks::of_pool).unwrap_or_default();
    host.marks = Marks::of_node(&node).without(&host.pool_marks);

    retry_on_conflict(|| async {
        let mut machine = match seen.uuid {
            Some(_) => identify(None, service.store.machines_like(&seen).await?, seen.clone(), false).machine,
            None => blank.clone(),
        };
        let mut host = Stored::new(Host { machine: machine.id().clone(), ..host.clone() });
        require_unknown(service, caller, &host).await?;
        require_free_addresses(service, &host).await?;
        machine.set_bmc(asked.bmc.clone());
        machine.note_adoption(&host.id, &host.cluster, &host.hostname);
        let event = event("host.adopted", format!("adopted the node {}", host.hostname), &host, caller);
        Ok::<_, Refusal>(service.store.begin().put_host(&mut host).put(&mut machine).event(event).finish().await?)
    })
    .await?;
    show(service, caller, host.id.as_str()).await
}

async fn look(service: &Service, host: &Host) -> Result<(Option<NodeFacts>, Vec<PoolFacts>), WorkError> {
    let api = service.cluster(&host.cluster).await?.api;
    Ok((api.node(host.hostname.as_str()).await?, api.describe().await?.pools))
}

fn pool_of<'a>(
    node: &NodeFacts,
    pools: &'a [PoolFacts],
    named: Option<&Name>,
) -> Result<Option<&'a PoolFacts>, FieldError> {
    let find = |name: &str| pools.iter().find(|pool| pool.name.as_str() == name);
    if let Some(name) = named {
        let missing = || FieldError::new("node_pool", format!("the cluster has no NodePool {name}"));
        return find(name.as_str()).map(Some).ok_or_else(missing);
    }
    Ok(node.labels.get(POOL_KEY).and_then(|name| find(name)).or(pools.first().filter(|_| pools.len() == 1)))
}

async fn require_unknown(service: &Service, caller: &Caller, host: &Host) -> Result<(), Refusal> {
    let mut known = service.store.host_named(&host.cluster, &host.hostname).await?;
    if known.is_none() {
        known = service.store.host_of(&host.machine).await?;
    }
    let Some(known) = known else {
        return validation::name_clash(service, &host.settings).await?.map_or(Ok(()), Err);
    };
    let message = match caller.sees(&known.cluster) {
        true => format!("it is already known, as the host {} of {}", known.hostname, known.cluster),
        false => "it is already known, as a host of another cluster".to_owned(),
    };
    let hint = "If that record is stale, drop it with `rackjoin host remove --keep-node`, which touches nothing.";
    Err(Refusal::conflict(Code::AlreadyExists, message, hint))
}
