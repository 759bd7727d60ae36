//! Hosts: the list, adopting a node, and one host's page.

pub mod changes;

use askama::Template;

use super::enroll::request::{read_bmc, read_host_network};
use crate::access::refusal::Refusal;
use crate::edge::download;
use crate::enrollment::{self, EnrollmentFilter, view::EnrollmentView};
use crate::hosts::adopt::{self, Adopt};
use crate::hosts::bulk::HostResults;
use crate::hosts::view::{HostState, HostView};
use crate::hosts::{self, HostQuery, export};
use crate::model::held_csr::HeldCsr;
use crate::model::page::{DEFAULT_PAGE_SIZE, Page};
use crate::registry::clusters;
use crate::removal::{self, RemovalState, RemovalView};
use crate::web::choices::Choices;
use crate::web::form::{Choice, Form};
use crate::web::layout::Section;
use crate::web::parts::{self, Badge};
use crate::web::visit::{Shown, Visit};

const ENROLLMENTS_SHOWN: u32 = 20;

/// Its own state, or its Node's once it has joined.
fn standing(host: &HostView) -> Badge {
    match (host.state, &host.node) {
        (HostState::Enrolling | HostState::Removing, _) => parts::badge("busy", host.state),
        (HostState::NotJoined, _) => parts::badge("bad", host.state),
        _ if host.cluster_error.is_some() => parts::badge("warn", "Cluster unreadable"),
        (_, None) => parts::badge("warn", "No Node"),
        (_, Some(node)) if !node.ready => parts::badge("bad", "Not ready"),
        (_, Some(node)) if node.unschedulable => parts::badge("warn", "Cordoned"),
        _ => parts::badge("good", "Ready"),
    }
}

#[derive(Template)]
#[template(path = "hosts.html")]
struct List<'a> {
    visit: &'a Visit,
    clusters: Vec<Choice>,
    versions: [Choice; 2],
    page: Page<HostView>,
}

pub async fn list(mut visit: Visit) -> Shown {
    let form = &mut visit.form;
    let (cluster, cursor) = (form.optional("cluster"), form.optional("cursor"));
    let query =
        HostQuery { cluster, search: form.text("search"), lagging: form.flag("lagging"), ..HostQuery::default() };
    form.refuse_errors()?;
    let page = hosts::list(&visit.service, &visit.caller, &query, cursor.as_ref(), DEFAULT_PAGE_SIZE).await?;
    let clusters = clusters::list(&visit.service, &visit.caller).await?;
    let clusters = Choice::among(Some("All clusters"), clusters.iter().map(|cluster| &cluster.0.name));
    let versions = [Choice::new("", "Any version"), Choice::new("yes", "Lagging their pool")];
    visit.page(Section::Hosts, "Hosts", &List { visit: &visit, clusters, versions, page })
}

#[derive(Template)]
#[template(path = "adopt.html")]
struct AdoptForm<'a> {
    visit: &'a Visit,
    form: &'a Form,
    choices: Choices,
}

pub async fn adopt_form(visit: Visit) -> Shown {
    let choices = Choices::of(&visit).await?;
    visit.page(Section::Hosts, "Adopt a node", &AdoptForm { visit: &visit, form: &visit.form, choices })
}

pub async fn adopt(mut visit: Visit) -> Shown {
    if let Some(asked) = read_adoption(&mut visit.form) {
        let outcome = adopt::adopt(&visit.service, &visit.caller, asked).await;
        if let Some(host) = visit.form.absorb(outcome)? {
            return visit.go(&format!("hosts/{}", host.id));
        }
    }
    adopt_form(visit).await
}

#[derive(Template)]
#[template(path = "adopt_file.html")]
struct AdoptFile<'a> {
    visit: &'a Visit,
    form: &'a Form,
    choices: Choices,
}

pub async fn adopt_file(mut visit: Visit) -> Shown {
    if visit.place.is_post
        && let Some((upload, defaults)) = super::plans::read_file(&mut visit.form)
    {
        let outcome = adopt::adopt_file(&visit.service, &visit.caller, upload.bytes, defaults).await;
        if let Some(adopted) = visit.form.absorb(outcome)? {
            return results(&visit, "adopted", adopted);
        }
    }
    let choices = Choices::of(&visit).await?.beside_a_file();
    visit.page(Section::Hosts, "Adopt a list of nodes", &AdoptFile { visit: &visit, form: &visit.form, choices })
}

#[derive(Template)]
#[template(path = "host_results.html")]
struct Results {
    done: &'static str,
    it: HostResults,
}

/// `done` is what happened to a host that was changed, such as "adopted".
pub fn results(visit: &Visit, done: &'static str, it: HostResults) -> Shown {
    visit.page(Section::Hosts, &it.summary(done), &Results { done, it })
}

pub async fn export(mut visit: Visit) -> Shown {
    let cluster = visit.form.optional("cluster");
    visit.form.refuse_errors()?;
    let file = export::yaml(&visit.service, &visit.caller, cluster, None).await?;
    Ok(download("hosts.yaml", export::CONTENT_TYPE, file.into()))
}

fn read_adoption(form: &mut Form) -> Option<Adopt> {
    let (cluster, hostname) = (form.required("cluster"), form.required("hostname"));
    let bmc = if form.flag("bmc.address") { read_bmc(form) } else { None };
    let (addresses, node_pool) = (form.list("addresses"), form.optional("node_pool"));
    let install_disk = form.optional("install_disk");
    let (network, ignore_checks) = (read_host_network(form).unwrap_or_default(), form.list("ignore_checks"));
    form.sound(Adopt {
        bmc,
        addresses,
        node_pool,
        install_disk,
        network,
        ignore_checks,
        ..Adopt::new(cluster?, hostname?)
    })
}

#[derive(Template)]
#[template(path = "host.html")]
struct Detail<'a> {
    visit: &'a Visit,
    it: HostView,
    removal: Option<RemovalView>,
    enrollments: Vec<EnrollmentView>,
    held: Vec<HeldCsr>,
}

#[derive(Template)]
#[template(path = "removed.html")]
struct Removed {
    removal: RemovalView,
}

/// A removal outlives its host, and says what was left undone.
pub async fn show(visit: Visit) -> Shown {
    let (service, caller) = (&visit.service, &visit.caller);
    let host = hosts::show(service, caller, &visit.key).await;
    let removal = match removal::show(service, caller, &visit.key).await {
        Err(Refusal::NotFound(_)) => None,
        found => Some(found?),
    };
    let (it, removal) = match (host, removal) {
        (Err(Refusal::NotFound(_)), Some(removal)) => {
            return visit.page(Section::Hosts, &removal.hostname.to_string(), &Removed { removal });
        }
        (host, removal) => (host?, removal),
    };
    let filter = EnrollmentFilter { clusters: caller.narrow(None)?, host: Some(it.id.clone()), ..Default::default() };
    let enrollments = enrollment::list(service, caller, &filter, None, ENROLLMENTS_SHOWN).await?.items;
    let held = visit.held_csrs(&it.cluster, &it.hostname).await?;
    let detail = Detail { visit: &visit, it, removal, enrollments, held };
    visit.page(Section::Hosts, detail.it.hostname.as_str(), &detail)
}

pub async fn cancel_removal(visit: Visit) -> Shown {
    visit.go(&format!("hosts/{}", removal::cancel(&visit.service, &visit.caller, &visit.key).await?.host))
}
