//! Hosts: their records, their settings, and taking their nodes down. `docs/hosts.md` is the manual.

pub mod adopt;
pub mod edit;
pub mod machine_lookup;
mod record;
mod store;
pub mod takedown;
pub mod validation;
pub mod view;

pub use self::record::{Certificate, Generation, Host};
pub use self::store::HostFilter;
use self::view::{ClusterReadings, HostView};
use crate::access::refusal::Refusal;
use crate::access::{Caller, lookup};
use crate::model::code::Code;
use crate::model::event::Event;
use crate::model::id::Id;
use crate::model::names::{Hostname, Name};
use crate::model::node::NodeFacts;
use crate::model::page::Page;
use crate::model::text::FieldError;
use crate::registry::Service;
use crate::runtime::error::WorkError;
use crate::store::{Store, Stored};

/// Hosts read at a time, when most of them may be filtered out.
const SCAN_SIZE: u32 = 200;

#[derive(Debug, Clone, Default)]
pub struct HostQuery {
    pub cluster: Option<Name>,
    pub hostname: Option<Hostname>,
    /// Part of the hostname.
    pub search: Option<String>,
    pub node_pool: Option<Name>,
    /// Only those known to lag their pool's version.
    pub lagging: bool,
}

/// Oldest first.
pub async fn list(
    service: &Service,
    caller: &Caller,
    query: &HostQuery,
    cursor: Option<&Id>,
    size: u32,
) -> Result<Page<HostView>, Refusal> {
    let HostQuery { cluster, hostname, search, node_pool, lagging } = query.clone();
    let filter = HostFilter { clusters: caller.narrow(cluster)?, hostname, search };
    let scan = if lagging || node_pool.is_some() { SCAN_SIZE } else { size + 1 };
    let (mut views, mut readings, mut cursor) = (Vec::new(), ClusterReadings::default(), cursor.map(Id::to_string));
    loop {
        let mut page = service.store.hosts(&filter, cursor.as_deref(), scan).await?;
        page.items.retain(|host| node_pool.is_none() || host.node_pool == node_pool);
        let found = readings.views(service, &page.items).await?;
        // Leaving out what cannot be judged would pass for "nothing lags".
        if let Some(failure) = found.iter().find_map(|view| view.cluster_error.clone()).filter(|_| lagging) {
            let message = format!("cannot tell which hosts lag: {}", failure.message);
            return Err(Refusal::conflict(failure.code, message, failure.hint));
        }
        views.extend(found.into_iter().filter(|view| !lagging || view.lags == Some(true)));
        cursor = page.next;
        if cursor.is_none() || views.len() > size as usize {
            return Ok(Page::cut(views, size, |view| view.id.to_string()));
        }
    }
}

pub async fn show(service: &Service, caller: &Caller, id: &str) -> Result<HostView, Refusal> {
    let host = find(service, caller, id).await?;
    let views = ClusterReadings::default().views(service, &[host]).await?;
    views.into_iter().next().ok_or_else(|| Refusal::not_found("host", id))
}

/// One in a cluster that the caller may not see is as good as absent.
pub async fn find(service: &Service, caller: &Caller, id: &str) -> Result<Stored<Host>, Refusal> {
    lookup::by_id(&service.store, "host", id, |host: &Host| caller.sees(&host.cluster)).await
}

pub fn require_confirmation(host: &Host, given: &str) -> Result<(), FieldError> {
    if given.parse::<Hostname>().is_ok_and(|given| given == host.hostname) {
        return Ok(());
    }
    Err(FieldError::new("confirm", format!("repeat the hostname, {}, to confirm", host.hostname)))
}

/// Nothing else is being done to the host.
pub async fn require_idle(store: &Store, host: &Host) -> Result<(), Refusal> {
    if host.removing {
        let message = format!("{} is being removed", host.hostname);
        return Err(Refusal::conflict(Code::HostBusy, message, "Wait for that to end, or cancel it."));
    }
    let running = store.enrollment_of(&host.id, &[]).await?;
    running.map_or(Ok(()), |running| Err(being_enrolled(host, &running)))
}

pub fn being_enrolled(host: &Host, enrollment: &Id) -> Refusal {
    let message = format!("{} is being installed (enrollment {enrollment})", host.hostname);
    Refusal::conflict(Code::HostBusy, message, "Wait for that enrollment to end, or cancel it.")
}

/// The Node of that name, from a mirror that is known to be current.
pub async fn node_named(service: &Service, cluster: &Name, name: &Hostname) -> Result<Option<NodeFacts>, WorkError> {
    let mirror = service.cluster(cluster).await?.api.mirror();
    mirror.synced().await?;
    Ok(mirror.node(name.as_str()))
}

fn event(kind: &str, message: String, host: &Host, caller: &Caller) -> Event {
    Event { hostname: Some(host.hostname.clone()), ..Event::new(kind, message).by(caller).in_cluster(&host.cluster) }
}
