//! Clusters: their health, pools, held CSRs and settings.

use askama::Template;
use serde_json::{Value, json};

use super::setup;
use crate::access::refusal::Refusal;
use crate::access::visible;
use crate::model::cluster::{ClusterSpec, CsrBinding, HyperShiftAccess};
use crate::model::cluster_facts::ClusterFacts;
use crate::model::held_csr::HeldCsr;
use crate::model::iso_kind::IsoKind;
use crate::model::names::Name;
use crate::model::network::{Subnet, parse_network};
use crate::model::page::{DEFAULT_PAGE_SIZE, Page};
use crate::registry::clusters;
use crate::web::choices::{self, Surveyed};
use crate::web::form::{Choice, Form};
use crate::web::layout::Section;
use crate::web::parts;
use crate::web::visit::{Shown, Visit};

#[derive(Template)]
#[template(path = "parts/clusters.html")]
pub struct ClusterTable {
    pub rows: Vec<Surveyed>,
}

impl askama::filters::HtmlSafe for ClusterTable {}

#[derive(Template)]
#[template(path = "clusters.html")]
struct List<'a> {
    visit: &'a Visit,
    form: &'a Form,
    clusters: ClusterTable,
}

pub async fn list(visit: Visit) -> Shown {
    let clusters = ClusterTable { rows: choices::survey(&visit).await? };
    visit.page(Section::Clusters, "Clusters", &List { visit: &visit, form: &visit.form, clusters })
}

pub async fn add(mut visit: Visit) -> Shown {
    if let Some(spec) = read_new(&mut visit.form) {
        let outcome = clusters::add(&visit.service, &visit.caller, spec).await;
        if let Some(added) = visit.form.absorb(outcome)? {
            return setup::or_back(&visit, &format!("clusters/{}", added.0.name));
        }
    }
    if setup::is_its_form(&visit) { setup::show(visit).await } else { list(visit).await }
}

fn read_new(form: &mut Form) -> Option<ClusterSpec> {
    let (hosted, namespace) = (form.required::<Name>("hypershift.name"), form.required("hypershift.namespace"));
    let name = form.optional("name").or(hosted.clone());
    let kubeconfig = form.text("hypershift.kubeconfig").and(form.secret("hypershift.kubeconfig"));
    form.sound(ClusterSpec {
        name: name?,
        hypershift: HyperShiftAccess { kubeconfig, hosted_kubeconfig: None, namespace: namespace?, name: hosted? },
        node_networks: Vec::new(),
        default_pool: None,
        image: None,
        iso: None,
        pool_images: Default::default(),
        csr_binding: CsrBinding::default(),
        subnets: Vec::new(),
        ssh_keys: Vec::new(),
    })
}

#[derive(Template)]
#[template(path = "cluster.html")]
struct Detail<'a> {
    visit: &'a Visit,
    form: &'a Form,
    spec: ClusterSpec,
    facts: ClusterFacts,
    held: Page<HeldCsr>,
    pools: Vec<Choice>,
    images: Vec<Choice>,
    isos: Vec<Choice>,
}

pub async fn show(mut visit: Visit) -> Shown {
    let spec = clusters::show(&visit.service, &visit.caller, &visit.key).await?.0;
    let facts = clusters::status(&visit.service, &visit.caller, &visit.key).await?;
    let (store, cursor) = (&visit.service.store, visit.form.text("cursor"));
    let held =
        visible::held_csrs(store, &visit.caller, Some(&spec.name), None, cursor.as_deref(), DEFAULT_PAGE_SIZE).await?;
    let subnets: Vec<_> = spec.subnets.iter().map(|subnet| format!("- {}", json!(subnet))).collect();
    visit.form.start_from([
        ("default_pool", parts::or_blank(&spec.default_pool)),
        ("image", parts::or_blank(&spec.image)),
        ("iso", parts::or_blank(&spec.iso)),
        ("node_networks", parts::joined(&spec.node_networks, "")),
        ("ssh_keys", spec.ssh_keys.join("\n")),
        ("subnets", subnets.join("\n")),
    ]);
    let (images, pools) =
        (choices::images(&visit), Choice::among(Some("None"), facts.open_pools().map(|pool| &pool.name)));
    let detail = Detail { visit: &visit, form: &visit.form, spec, facts, held, pools, images, isos: choices::isos() };
    visit.page(Section::Clusters, detail.spec.name.as_str(), &detail)
}

pub async fn change(mut visit: Visit) -> Shown {
    if let Some(patch) = read_patch(&mut visit.form) {
        let outcome = clusters::change(&visit.service, &visit.caller, &visit.key, &patch).await;
        if let Some(changed) = visit.form.absorb(outcome)? {
            return visit.go(&format!("clusters/{}", changed.0.name));
        }
    }
    show(visit).await
}

fn read_patch(form: &mut Form) -> Option<Value> {
    let mut patch = json!({
        "default_pool": form.optional::<Name>("default_pool"),
        "image": form.text("image"),
        "iso": form.optional::<IsoKind>("iso"),
        "node_networks": form.list_with("node_networks", parse_network),
        "ssh_keys": form.lines("ssh_keys"),
        "subnets": form.document::<Vec<Subnet>>("subnets").unwrap_or_default(),
    });
    if form.flag("hypershift.kubeconfig") {
        patch["hypershift"] = json!({"kubeconfig": form.value("hypershift.kubeconfig")});
    }
    form.sound(patch)
}

/// Only the demo has a pool that can be changed from here.
pub async fn raise_version(visit: Visit) -> Shown {
    let demo = visit.site.demo.as_ref().ok_or_else(|| Refusal::not_found("simulated pool", &visit.key))?;
    demo.raise_version.raise(&visit.key).await?;
    visit.go("hosts")
}

pub async fn remove(visit: Visit) -> Shown {
    clusters::remove(&visit.service, &visit.caller, &visit.key).await?;
    visit.go("clusters")
}
