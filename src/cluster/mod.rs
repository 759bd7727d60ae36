//! One hosted cluster, reached through its management cluster. `docs/reference/clusters.md` lists every call.

mod accounts;
mod api;
mod approve;
mod call;
mod drain;
mod error;
mod hypershift;
pub mod kubeconfig;
mod link;
mod mirror;
mod nodes;
mod objects;
mod payload;
mod repeat;
mod shared;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::api::{Endpoint, found};
use self::call::Resource;
pub use self::error::{ClusterError, Side};
use self::hypershift::NodePool;
pub use self::hypershift::POOL_KEY;
use self::link::{Hosted, Management};
pub use self::mirror::{Mirror, MirrorEvent};
use self::objects::{DataObject, NodeObject};
pub use self::payload::PoolPayload;
use self::payload::PoolSource;
pub use self::shared::BRIEFLY;
use self::shared::SharedRead;
use crate::model::cluster::HyperShiftAccess;
use crate::model::cluster_facts::ClusterFacts;
use crate::model::machine::uuid_key;
use crate::model::names::Name;
use crate::net::outbound::Outbound;

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);
const RESOLVE_INTERVAL: Duration = Duration::from_secs(60);

pub struct Cluster {
    management: Arc<Management>,
    hosted: Arc<Hosted>,
    facts: SharedRead<ClusterFacts>,
    was_agent: AtomicBool,
    resolved: tokio::sync::Mutex<Resolved>,
    pools: Mutex<HashMap<Name, Arc<PoolSource>>>,
    boot_images: SharedRead<BTreeMap<String, String>>,
    /// Names by `uuid_key`.
    management_nodes: SharedRead<Arc<HashMap<String, String>>>,
    bootstrap_namespace: SharedRead<()>,
    mirror: OnceLock<Arc<Mirror>>,
    dropped: CancellationToken,
}

impl Cluster {
    /// Connects to nothing until it is asked something.
    pub fn new(access: HyperShiftAccess, outbound: Outbound) -> Arc<Self> {
        let management = Arc::new(Management::new(access, outbound));
        Arc::new(Self {
            hosted: Arc::new(Hosted::new(management.clone())),
            management,
            facts: SharedRead::default(),
            was_agent: AtomicBool::new(false),
            resolved: tokio::sync::Mutex::default(),
            pools: Mutex::default(),
            boot_images: SharedRead::default(),
            management_nodes: SharedRead::default(),
            bootstrap_namespace: SharedRead::default(),
            mirror: OnceLock::new(),
            dropped: CancellationToken::new(),
        })
    }

    /// An unhealthy cluster or pool is an answer, not an error.
    pub async fn describe(&self) -> Result<ClusterFacts, ClusterError> {
        let lifetime = |facts: &ClusterFacts| {
            let healthy = facts.problem.is_none() && facts.open_pools().all(|pool| pool.problem.is_none());
            if healthy && !facts.pools.is_empty() { BRIEFLY } else { Duration::ZERO }
        };
        let facts = self.facts.get(lifetime, self.read_facts().boxed()).await?;
        self.was_agent.store(facts.is_agent, Ordering::Relaxed);
        Ok(facts)
    }

    /// A platform never changes, so the one last read will do while the management cluster is away.
    pub async fn is_agent(&self) -> bool {
        self.describe().await.map_or_else(|_| self.was_agent.load(Ordering::Relaxed), |facts| facts.is_agent)
    }

    /// The pool's Ignition config, which holds the cluster's secrets.
    pub async fn payload(&self, pool: &Name) -> Result<Arc<PoolPayload>, ClusterError> {
        let payload = self.pool(pool).payload(&self.management).await;
        if matches!(payload, Err(ClusterError::NoPool { .. })) {
            self.pools.lock().remove(pool);
        }
        payload
    }

    /// Such as `rhel-9`. Older releases of HyperShift name none.
    pub async fn os_stream(&self, pool: &Name) -> Result<Option<String>, ClusterError> {
        self.pool(pool).os_stream(&self.management).await
    }

    /// The data of the hosted cluster's ConfigMap of CoreOS stream metadata.
    pub async fn boot_images(&self) -> Result<BTreeMap<String, String>, ClusterError> {
        let read = async {
            let call = Resource::CONFIG_MAPS.get("coreos-bootimages").within("openshift-machine-config-operator");
            Ok(found(self.hosted.call(&call).await)?.ok_or(ClusterError::NoBootImages)?.json::<DataObject>()?.data)
        };
        self.boot_images.get(|_| BRIEFLY, read.boxed()).await
    }

    /// Why the hosted cluster's kubeconfig is wrong, if the server shows that it is. Silence shows nothing.
    pub async fn hosted_login_error(&self) -> Option<ClusterError> {
        let error = tokio::time::timeout(LOGIN_TIMEOUT, self.boot_images()).await.ok()?.err()?;
        matches!(error, ClusterError::Unauthorized { .. } | ClusterError::Untrusted { .. }).then_some(error)
    }

    /// The name of the management cluster's Node that has this System UUID, in either byte order.
    pub async fn management_node_with_uuid(&self, uuid: &str) -> Result<Option<String>, ClusterError> {
        let nodes = self.management_nodes().await?;
        Ok(uuid_key(uuid).and_then(|key| nodes.get(&key).cloned()))
    }

    /// Their names, by UUID.
    pub async fn management_nodes(&self) -> Result<Arc<HashMap<String, String>>, ClusterError> {
        let read = async {
            let listing = api::list::<NodeObject>(&*self.management, Resource::NODES.list()).await?;
            let nodes = listing.items.into_iter().map(NodeObject::into_facts);
            Ok(Arc::new(nodes.filter_map(|node| Some((uuid_key(&node.system_uuid?)?, node.name))).collect()))
        };
        self.management_nodes.get(|_| BRIEFLY, read.boxed()).await
    }

    /// The first call starts the watches, which run until the cluster is dropped.
    pub fn mirror(self: &Arc<Self>) -> Arc<Mirror> {
        self.mirror.get_or_init(|| Mirror::start(&self.hosted, &self.dropped)).clone()
    }

    fn pool(&self, name: &Name) -> Arc<PoolSource> {
        self.pools.lock().entry(name.clone()).or_insert_with(|| Arc::new(PoolSource::new(name.clone()))).clone()
    }

    async fn read_facts(&self) -> Result<ClusterFacts, ClusterError> {
        let management = &*self.management;
        let cluster = management.hosted_cluster().await?;
        let pools =
            api::list::<NodePool>(management, Resource::NODE_POOLS.list().within(management.namespace())).await?;
        let own = pools.items.into_iter().filter(|pool| pool.belongs_to(management.access.name.as_str()));
        let mut api_addresses = self.resolve(cluster.api_host()).await;
        api_addresses.extend(cluster.inner_api_addresses());
        api_addresses.sort();
        api_addresses.dedup();
        Ok(ClusterFacts {
            version: cluster.version(),
            is_agent: cluster.is_agent(),
            machine_networks: cluster.machine_networks(),
            api_addresses,
            problem: cluster.problem(),
            settling: cluster.is_settling(),
            pools: own.filter_map(NodePool::into_facts).collect(),
        })
    }

    /// A lapse in DNS must not lift the ban on these addresses, so the last answer stands until there is a new one.
    async fn resolve(&self, host: &str) -> Vec<IpAddr> {
        let mut resolved = self.resolved.lock().await;
        if resolved.host != host || resolved.asked.is_none_or(|asked| asked.elapsed() > RESOLVE_INTERVAL) {
            if let Ok(Ok(found)) = tokio::time::timeout(RESOLVE_TIMEOUT, tokio::net::lookup_host((host, 0))).await {
                resolved.addresses = found.map(|address| address.ip()).collect();
            }
            (resolved.host, resolved.asked) = (host.to_owned(), Some(Instant::now()));
        }
        resolved.addresses.clone()
    }
}

/// What the API server's name last resolved to.
#[derive(Default)]
struct Resolved {
    host: String,
    asked: Option<Instant>,
    addresses: Vec<IpAddr>,
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}
