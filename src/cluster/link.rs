//! The ways into the two clusters: the management cluster by the kubeconfig we were given, and the hosted cluster by
//! the kubeconfig that HyperShift keeps there, unless we were given one for it too.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::api::{Api, Endpoint, Reply, found};
use super::call::{Call, Resource};
use super::error::{ClusterError, Side};
use super::hypershift::HostedCluster;
use super::kubeconfig;
use super::objects::DataObject;
use super::shared::SharedRead;
use crate::model::cluster::HyperShiftAccess;
use crate::model::secret::Secret;
use crate::net::outbound::Outbound;

/// HyperShift reissues the kubeconfig weeks before it expires, so this is ample.
const REREAD_INTERVAL: Duration = Duration::from_secs(600);

pub(super) struct Management {
    pub access: HyperShiftAccess,
    outbound: Outbound,
    api: OnceCell<Api>,
}

impl Management {
    pub fn new(access: HyperShiftAccess, outbound: Outbound) -> Self {
        Self { access, outbound, api: OnceCell::new() }
    }

    pub fn namespace(&self) -> &str {
        self.access.namespace.as_str()
    }

    pub fn control_plane_namespace(&self) -> String {
        format!("{}-{}", self.namespace(), self.access.name.as_str().replace('.', "-"))
    }

    pub async fn hosted_cluster(&self) -> Result<HostedCluster, ClusterError> {
        let (namespace, name) = (self.namespace(), self.access.name.as_str());
        let missing = || ClusterError::NoHostedCluster { namespace: namespace.into(), name: name.into() };
        found(self.call(&Resource::HOSTED_CLUSTERS.get(name).within(namespace)).await)?.ok_or_else(missing)?.json()
    }

    pub async fn secret(&self, namespace: &str, name: &str) -> Result<Option<DataObject>, ClusterError> {
        found(self.call(&Resource::SECRETS.get(name).within(namespace)).await)?.map(|reply| reply.json()).transpose()
    }

    async fn hosted_kubeconfig(&self) -> Result<Secret, ClusterError> {
        if let Some(given) = &self.access.hosted_kubeconfig {
            return Ok(given.clone());
        }
        let cluster = self.hosted_cluster().await?;
        let secret = match cluster.kubeconfig_secret() {
            Some(name) => self.secret(self.namespace(), name).await?,
            None => None,
        };
        secret.and_then(|secret| secret.secret("kubeconfig")).ok_or_else(|| {
            let why = cluster.problem().map(|problem| format!(". {}", problem.message)).unwrap_or_default();
            ClusterError::NotReady(format!("HyperShift has not published the hosted cluster's kubeconfig{why}"))
        })
    }

    fn connect(&self, side: Side, kubeconfig: Option<&Secret>) -> Result<Api, ClusterError> {
        let config = match kubeconfig {
            Some(text) => kubeconfig::load(text).map_err(|why| ClusterError::Kubeconfig { side, reason: why.0 })?,
            None => kube::Config::incluster().map_err(|_| ClusterError::NotInCluster)?,
        };
        Api::new(side, config, &self.outbound)
    }
}

impl Endpoint for Management {
    fn call<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<Reply, ClusterError>> {
        let connect = async || self.connect(Side::Management, self.access.kubeconfig.as_ref());
        async move { self.api.get_or_try_init(connect).await?.send(call).await }.boxed()
    }
}

pub(super) struct Hosted {
    management: Arc<Management>,
    current: Mutex<Option<Connection>>,
    reread: SharedRead<Arc<Api>>,
}

struct Connection {
    kubeconfig: Secret,
    api: Arc<Api>,
    reread_at: Instant,
}

impl Hosted {
    pub fn new(management: Arc<Management>) -> Self {
        Self { management, current: Mutex::new(None), reread: SharedRead::default() }
    }

    pub async fn stream(&self, call: &Call) -> Result<Body, ClusterError> {
        let api = self.api().await?;
        match api.stream(call).await {
            Err(error) => self.replacement(&api, error).await?.stream(call).await,
            opened => opened,
        }
    }

    async fn api(&self) -> Result<Arc<Api>, ClusterError> {
        let known = self.current.lock().as_mut().map(|connection| {
            let due = connection.reread_at <= Instant::now();
            if due {
                connection.reread_at = Instant::now() + REREAD_INTERVAL;
            }
            (connection.api.clone(), due)
        });
        match known {
            Some((api, false)) => Ok(api),
            // The hosted cluster stays in reach while its management cluster is not.
            Some((api, true)) => Ok(self.reread().await.unwrap_or(api)),
            None => self.reread().await,
        }
    }

    /// A newer connection than the one that failed with `error`, or else that error.
    async fn replacement(&self, failed: &Arc<Api>, error: ClusterError) -> Result<Arc<Api>, ClusterError> {
        if !error.suggests_stale_kubeconfig() {
            return Err(error);
        }
        self.reread().await.ok().filter(|api| !Arc::ptr_eq(api, failed)).ok_or(error)
    }

    async fn reread(&self) -> Result<Arc<Api>, ClusterError> {
        let read = async {
            let kubeconfig = self.management.hosted_kubeconfig().await?;
            let mut current = self.current.lock();
            let api = match &*current {
                Some(connection) if connection.kubeconfig == kubeconfig => connection.api.clone(),
                _ => Arc::new(self.management.connect(Side::Hosted, Some(&kubeconfig))?),
            };
            *current = Some(Connection { kubeconfig, api: api.clone(), reread_at: Instant::now() + REREAD_INTERVAL });
            Ok(api)
        };
        self.reread.get(|_| Duration::ZERO, read.boxed()).await
    }
}

impl Endpoint for Hosted {
    fn call<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<Reply, ClusterError>> {
        async move {
            let api = self.api().await?;
            match api.send(call).await {
                Err(error) => self.replacement(&api, error).await?.send(call).await,
                reply => reply,
            }
        }
        .boxed()
    }
}
