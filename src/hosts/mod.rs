//! A host's life after its enrollment. `docs/hosts.md` is the manual.

pub mod adopt;
pub mod edit;
pub mod reinstall;
pub mod removal;
pub mod view;

pub use self::removal::worker::{after_restore, run};
use self::view::{ClusterReadings, HostView};
use crate::access::refusal::Refusal;
use crate::access::{Caller, lookup};
use crate::model::event::Event;
use crate::model::host::Host;
use crate::model::id::Id;
use crate::model::names::{Hostname, Name};
use crate::model::page::Page;
use crate::model::text::FieldError;
use crate::registry::Service;
use crate::store::{HostFilter, Stored};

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
            return Err(Refusal::conflict(&failure.code, message, failure.hint));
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

fn require_confirmation(host: &Host, given: &str) -> Result<(), FieldError> {
    if given.parse::<Hostname>().is_ok_and(|given| given == host.hostname) {
        return Ok(());
    }
    Err(FieldError::new("confirm", format!("repeat the hostname, {}, to confirm", host.hostname)))
}

/// Nothing else is being done to the host.
async fn require_idle(service: &Service, host: &Host) -> Result<(), Refusal> {
    if host.removing {
        let message = format!("{} is being removed", host.hostname);
        return Err(Refusal::conflict("host_busy", message, "Wait for that to end, or cancel it."));
    }
    let unfinished = service.store.unfinished_enrollments_of(&host.id).await?;
    unfinished.iter().find(|it| it.state.is_active()).map_or(Ok(()), |running| Err(being_enrolled(host, &running.id)))
}

fn being_enrolled(host: &Host, enrollment: &Id) -> Refusal {
    let message = format!("{} is being installed (enrollment {enrollment})", host.hostname);
    Refusal::conflict("host_busy", message, "Wait for that enrollment to end, or cancel it.")
}

fn event(kind: &str, message: String, host: &Host, caller: &Caller) -> Event {
    Event {
        hostname: Some(host.hostname.clone()),
        ..Event::new(kind, message).by(caller.name()).in_cluster(&host.cluster)
    }
}
