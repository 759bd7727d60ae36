//! The hosted cluster's Nodes and kubelet CSRs, kept in memory by one watch each, however many hosts there are.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;

use super::call::Resource;
use super::link::Hosted;
use super::objects::NodeObject;
use super::watch::{Follower, follow};
use super::{ClusterError, POOL_KEY};
use crate::model::csr::{Csr, CsrObject};
use crate::model::machine::uuid_key;
use crate::model::node::NodeFacts;

/// A receiver that falls further behind is told that it lagged, and must look at everything again.
const CHANGE_BACKLOG: usize = 4096;
const SYNC_TIMEOUT: Duration = Duration::from_secs(45);

/// Something appeared, changed or went. The mirror already shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MirrorEvent {
    Csr { name: String, node: Option<String> },
    Node(String),
}

pub struct Mirror {
    nodes: Arc<Table<NodeFacts>>,
    csrs: Arc<Table<Csr>>,
    changes: broadcast::Sender<MirrorEvent>,
    stopped: CancellationToken,
}

impl Mirror {
    pub(super) fn start(hosted: &Arc<Hosted>, stop: &CancellationToken) -> Arc<Self> {
        let changes = broadcast::Sender::new(CHANGE_BACKLOG);
        let (nodes, csrs) = (Table::start(hosted, &changes, stop), Table::start(hosted, &changes, stop));
        Arc::new(Self { nodes, csrs, changes, stopped: stop.clone() })
    }

    /// Waits for the first lists. After that it says at once whether both watches are live.
    pub async fn synced(&self) -> Result<(), ClusterError> {
        let both =
            tokio::time::timeout(SYNC_TIMEOUT, async { self.nodes.health().await.and(self.csrs.health().await) });
        match self.stopped.run_until_cancelled(both).await {
            Some(Ok(health)) => health,
            Some(Err(_)) => Err(ClusterError::NotReady("the hosted cluster is slow to list its Nodes and CSRs".into())),
            None => Err(ClusterError::NotReady("the cluster was changed or removed".into())),
        }
    }

    pub fn node(&self, name: &str) -> Option<NodeFacts> {
        self.nodes.get(name)
    }

    /// In either byte order.
    pub fn nodes_with_uuid(&self, uuid: &str) -> Vec<NodeFacts> {
        uuid_key(uuid).map(|key| self.nodes.with_key(&key)).unwrap_or_default()
    }

    pub fn nodes_with_address(&self, address: IpAddr) -> Vec<NodeFacts> {
        self.nodes.with_key(&address.to_canonical().to_string())
    }

    /// Those with that pool's label.
    pub fn nodes_of_pool(&self, pool: &str) -> Vec<NodeFacts> {
        self.nodes.with_key(&format!("pool/{pool}"))
    }

    /// The names of those whose kubelet is from an OpenShift 4 release before that one.
    pub fn nodes_older_than(&self, minor: u16) -> Vec<String> {
        let keys = (release_key(0), String::new())..(release_key(minor), String::new());
        self.nodes.rows.lock().by_key.range(keys).map(|(_, name)| name.clone()).collect()
    }

    pub fn csr(&self, name: &str) -> Option<Csr> {
        self.csrs.get(name)
    }

    /// Oldest first.
    pub fn csrs(&self) -> Vec<Csr> {
        oldest_first(self.csrs.all())
    }

    /// Those that claim to be for this node, whoever filed them, oldest first.
    pub fn csrs_for(&self, node_name: &str) -> Vec<Csr> {
        oldest_first(self.csrs.with_key(node_name))
    }

    /// Subscribe before looking, or a change can fall between the two.
    pub fn changes(&self) -> broadcast::Receiver<MirrorEvent> {
        self.changes.subscribe()
    }
}

fn release_key(minor: u16) -> String {
    format!("release/{minor:05}")
}

fn oldest_first(mut csrs: Vec<Csr>) -> Vec<Csr> {
    csrs.sort_by(|a, b| (a.created, &a.name).cmp(&(b.created, &b.name)));
    csrs
}

pub(super) trait Row: Clone + PartialEq + Send + 'static {
    type Object: serde::de::DeserializeOwned + Send;
    const RESOURCE: Resource;

    /// The object's name, and what we keep of it, if anything.
    fn trim(object: Self::Object) -> (String, Option<Self>);
    /// What it is also looked up by.
    fn keys(&self) -> Vec<String>;
    fn change(&self) -> MirrorEvent;
}

impl Row for NodeFacts {
    type Object = NodeObject;
    const RESOURCE: Resource = Resource::NODES;

    fn trim(object: NodeObject) -> (String, Option<Self>) {
        (object.metadata.name.clone(), Some(object.into_facts()))
    }

    fn keys(&self) -> Vec<String> {
        let addresses = self.addresses.iter().map(|address| address.to_canonical().to_string());
        let pool = self.labels.get(POOL_KEY).map(|pool| format!("pool/{pool}"));
        let release = self.openshift_minor().map(release_key);
        addresses.chain(self.system_uuid.as_deref().and_then(uuid_key)).chain(pool).chain(release).collect()
    }

    fn change(&self) -> MirrorEvent {
        MirrorEvent::Node(self.name.clone())
    }
}

impl Row for Csr {
    type Object = CsrObject;
    const RESOURCE: Resource = Resource::CSRS;

    fn trim(object: CsrObject) -> (String, Option<Self>) {
        (object.metadata.name.clone(), Self::read(object))
    }

    fn keys(&self) -> Vec<String> {
        Vec::from_iter(self.node_name().map(str::to_owned))
    }

    fn change(&self) -> MirrorEvent {
        MirrorEvent::Csr { name: self.name.clone(), node: self.node_name().map(str::to_owned) }
    }
}

struct Table<T> {
    rows: Mutex<Rows<T>>,
    /// `None` until the first list succeeds or fails.
    health: watch::Sender<Option<Result<(), ClusterError>>>,
    changes: broadcast::Sender<MirrorEvent>,
}

struct Rows<T> {
    by_name: HashMap<String, T>,
    by_key: BTreeSet<(String, String)>,
}

impl<T: Row> Rows<T> {
    /// Returns what to announce: nothing if nothing that we keep has changed.
    fn set(&mut self, name: &str, new: Option<T>) -> Vec<MirrorEvent> {
        if self.by_name.get(name) == new.as_ref() {
            return Vec::new();
        }
        let old = self.by_name.remove(name);
        let mut changes: Vec<_> = old.iter().chain(&new).map(Row::change).collect();
        changes.dedup();
        for key in old.iter().flat_map(Row::keys) {
            self.by_key.remove(&(key, name.to_owned()));
        }
        if let Some(row) = new {
            self.by_key.extend(row.keys().into_iter().map(|key| (key, name.to_owned())));
            self.by_name.insert(name.to_owned(), row);
        }
        changes
    }
}

impl<T: Row> Table<T> {
    fn start(hosted: &Arc<Hosted>, changes: &broadcast::Sender<MirrorEvent>, stop: &CancellationToken) -> Arc<Self> {
        let rows = Mutex::new(Rows { by_name: HashMap::new(), by_key: BTreeSet::new() });
        let table = Arc::new(Self { rows, health: watch::Sender::new(None), changes: changes.clone() });
        let (hosted, follower) = (hosted.clone(), table.clone());
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move { follow(&hosted, &*follower).await }));
        table
    }

    async fn health(&self) -> Result<(), ClusterError> {
        let mut health = self.health.subscribe();
        let known = health.wait_for(Option::is_some).await.ok().and_then(|known| known.clone());
        known.unwrap_or_else(|| Err(ClusterError::NotReady("the watch has stopped".into())))
    }

    fn get(&self, name: &str) -> Option<T> {
        self.rows.lock().by_name.get(name).cloned()
    }

    fn all(&self) -> Vec<T> {
        self.rows.lock().by_name.values().cloned().collect()
    }

    fn with_key(&self, key: &str) -> Vec<T> {
        let rows = self.rows.lock();
        let entries = rows.by_key.range((key.to_owned(), String::new())..).take_while(|(found, _)| found == key);
        entries.filter_map(|(_, name)| rows.by_name.get(name).cloned()).collect()
    }

    fn announce(&self, changes: Vec<MirrorEvent>) {
        for change in changes {
            // It is no fault if nobody is listening.
            let _ = self.changes.send(change);
        }
    }
}

impl<T: Row> Follower for Table<T> {
    type Object = T::Object;
    const RESOURCE: Resource = T::RESOURCE;

    fn replace(&self, objects: Vec<T::Object>) {
        let listed: Vec<_> = objects.into_iter().map(T::trim).collect();
        let mut rows = self.rows.lock();
        let names: HashSet<_> = listed.iter().map(|(name, _)| name).collect();
        let gone: Vec<_> =
            rows.by_name.keys().filter(|name| !names.contains(name)).map(|name| (name.clone(), None)).collect();
        let changes = gone.into_iter().chain(listed).flat_map(|(name, row)| rows.set(&name, row)).collect();
        drop(rows);
        self.health.send_replace(Some(Ok(())));
        self.announce(changes);
    }

    fn put(&self, object: T::Object) {
        let (name, row) = T::trim(object);
        let changes = self.rows.lock().set(&name, row);
        self.announce(changes);
    }

    fn remove(&self, name: &str) {
        let changes = self.rows.lock().set(name, None);
        self.announce(changes);
    }

    fn fail(&self, error: ClusterError) {
        if !matches!(self.health.send_replace(Some(Err(error.clone()))), Some(Err(_))) {
            tracing::warn!(%error, "cannot {}; trying again", T::RESOURCE.watch().action());
        }
    }
}
