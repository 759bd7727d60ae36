//! From a file, spares or a pool to a plan, and from a plan to a batch.

use askama::Template;

use super::enroll::request::read_network;
use crate::access::refusal::Refusal;
use crate::batches::apply::{self, Apply};
use crate::batches::spares::{self, FromSpares};
use crate::batches::update::{self, Update};
use crate::batches::upgrade::{self, ReinstallPool};
use crate::batches::view::{PlanView, RowView, roughly};
use crate::batches::{PaceChange, plans};
use crate::edge::Upload;
use crate::hardware::view::MachineState;
use crate::hardware::{self, MachineQuery};
use crate::inventory::Defaults;
use crate::model::batch::{Kind, Outcome, PlanState};
use crate::model::page::{DEFAULT_PAGE_SIZE, Page};
use crate::model::request::EnrollmentRequest;
use crate::model::text::FieldError;
use crate::web::choices::Choices;
use crate::web::form::{Choice, Form};
use crate::web::layout::Section;
use crate::web::parts::{self, Badge};
use crate::web::visit::{Shown, Visit};

#[derive(Template)]
#[template(path = "import.html")]
struct Import<'a> {
    visit: &'a Visit,
    form: &'a Form,
    choices: Choices,
}

pub async fn import_form(visit: Visit) -> Shown {
    let choices = Choices::of(&visit).await?.beside_a_file();
    visit.page(Section::Batches, "Import a file", &Import { visit: &visit, form: &visit.form, choices })
}

pub async fn import(mut visit: Visit) -> Shown {
    if let Some((upload, defaults)) = read_file(&mut visit.form) {
        let outcome = plans::import(&visit.service, &visit.caller, &upload.name, upload.bytes, defaults).await;
        if let Some(plan) = visit.form.absorb(outcome)? {
            return visit.go(&format!("plans/{}", plan.id));
        }
    }
    import_form(visit).await
}

pub fn read_file(form: &mut Form) -> Option<(Upload, Defaults)> {
    let upload = form.upload.take();
    if upload.is_none() {
        form.reject("file", "choose a file");
    }
    let defaults = Defaults {
        cluster: form.optional("cluster"),
        node_pool: form.optional("node_pool"),
        credential: form.optional("credential"),
        domain: form.optional("domain"),
        image: form.text("image"),
        iso: form.optional("iso"),
        boot: form.optional("boot"),
        install_disk: form.optional("install_disk"),
        labels: form.labels("labels"),
        taints: form.list("taints"),
        ignore_checks: form.list("ignore_checks"),
        force_power_off: form.flag("force_power_off"),
        without_bmc: form.flag("without_bmc"),
        include_active: form.flag("include_active"),
    };
    form.sound((upload?, defaults))
}

#[derive(Template)]
#[template(path = "spares.html")]
struct Spares<'a> {
    visit: &'a Visit,
    form: &'a Form,
    choices: Choices,
    available: usize,
}

pub async fn spares(mut visit: Visit) -> Shown {
    if visit.place.is_post
        && let Some(asked) = read_spares(&mut visit.form)
    {
        let mut outcome = spares::plan(&visit.service, &visit.caller, &asked).await;
        if let Err(Refusal::Invalid(errors)) = &mut outcome {
            for FieldError { field, .. } in errors {
                *field = field.replace("settings.labels", "node_labels").replace("settings.", "");
            }
        }
        if let Some(plan) = visit.form.absorb(outcome)? {
            return visit.go(&format!("plans/{}", plan.id));
        }
    }
    let query = MachineQuery { state: Some(MachineState::Spare), ..MachineQuery::default() };
    let available = hardware::all(&visit.service, &visit.caller, &query).await?.len();
    let page = Spares { visit: &visit, form: &visit.form, choices: Choices::of(&visit).await?, available };
    visit.page(Section::Batches, "Enroll spares", &page)
}

fn read_spares(form: &mut Form) -> Option<FromSpares> {
    let (cluster, count) =
        (form.required("cluster"), form.required::<String>("count").and_then(|_| form.number("count")));
    let (labels, names, address_range) =
        (form.labels("labels"), form.optional("names"), form.optional("address_range"));
    let request = EnrollmentRequest {
        node_pool: form.optional("node_pool"),
        install_disk: form.optional("install_disk"),
        network: read_network(form),
        labels: form.labels("node_labels"),
        taints: form.list("taints"),
        image: form.text("image"),
        iso: form.optional("iso"),
        ssh_keys: form.lines("ssh_keys"),
        ignore_checks: form.list("ignore_checks"),
        ..EnrollmentRequest::new(cluster?, "unnamed".parse().ok()?)
    };
    form.sound(FromSpares { count: count?, labels, names, address_range, settings: spares::shared_settings(&request) })
}

#[derive(Template)]
#[template(path = "upgrade.html")]
struct Upgrade<'a> {
    visit: &'a Visit,
    form: &'a Form,
    choices: Choices,
}

pub async fn upgrade_form(visit: Visit) -> Shown {
    let mut choices = Choices::of(&visit).await?;
    choices.pools.iter_mut().filter(|pool| pool.value.is_empty()).for_each(|any| *any = Choice::new("", "Every pool"));
    visit.page(Section::Batches, "Upgrade a pool", &Upgrade { visit: &visit, form: &visit.form, choices })
}

pub async fn upgrade(mut visit: Visit) -> Shown {
    let (cluster, node_pool) = (visit.form.required("cluster"), visit.form.optional("node_pool"));
    let hosts = visit.form.list("hosts");
    if let Some(cluster) = cluster.and_then(|cluster| visit.form.sound(cluster)) {
        let asked = ReinstallPool { cluster, node_pool, hosts, all: visit.form.flag("all") };
        let outcome = upgrade::plan(&visit.service, &visit.caller, asked).await;
        if let Some(plan) = visit.form.absorb(outcome)? {
            return visit.go(&format!("plans/{}", plan.id));
        }
    }
    upgrade_form(visit).await
}

#[derive(Template)]
#[template(path = "plan.html")]
struct Detail<'a> {
    visit: &'a Visit,
    form: &'a Form,
    it: PlanView,
    rows: Page<RowView>,
}

impl Detail<'_> {
    fn would_erase(&self, row: &RowView) -> bool {
        row.outcome == Outcome::erasing(self.it.kind)
    }

    /// The outcomes that occur, and how often.
    fn outcomes(&self) -> Vec<(Outcome, u32)> {
        let counts = &self.it.counts;
        let all = [
            (Outcome::Pending, counts.pending),
            (Outcome::WouldEnroll, counts.would_enroll),
            (Outcome::WouldReinstall, counts.would_reinstall),
            (Outcome::AlreadyEnrolled, counts.already_enrolled),
            (Outcome::UpToDate, counts.up_to_date),
            (Outcome::Conflict, counts.conflict),
            (Outcome::Failed, counts.failed),
        ];
        all.into_iter().filter(|(_, count)| *count > 0).collect()
    }
}

fn badge(outcome: &Outcome) -> Badge {
    let tone = match outcome {
        Outcome::Pending => "busy",
        Outcome::WouldEnroll | Outcome::WouldReinstall => "good",
        Outcome::AlreadyEnrolled | Outcome::UpToDate => "off",
        Outcome::Conflict | Outcome::Failed => "bad",
    };
    parts::badge(tone, outcome.as_str().replace('_', " "))
}

pub async fn show(visit: Visit) -> Shown {
    let it = plans::show(&visit.service, &visit.caller, &visit.key).await?;
    let outcome = Outcome::ALL.into_iter().find(|outcome| outcome.as_str() == visit.form.value("outcome"));
    let cursor = visit.form.value("cursor").parse().ok();
    let rows = plans::rows(&visit.service, &visit.caller, &visit.key, outcome, cursor, DEFAULT_PAGE_SIZE).await?;
    let detail = Detail { visit: &visit, form: &visit.form, it, rows };
    visit.page(Section::Batches, &format!("Plan for {}", detail.it.title), &detail)
}

pub async fn apply(mut visit: Visit) -> Shown {
    if let Some(order) = read_order(&mut visit.form) {
        let outcome = apply::apply(&visit.service, &visit.caller, &visit.key, &order).await;
        if let Some(batch) = visit.form.absorb(outcome)? {
            return visit.go(&format!("batches/{}", batch.id));
        }
    }
    show(visit).await
}

fn read_order(form: &mut Form) -> Option<Apply> {
    let confirm = form.required::<String>("confirm").and_then(|_| form.number("confirm"));
    let (skip_problems, rehearse) = (form.flag("skip_problems"), form.flag("rehearse"));
    let PaceChange { max_in_flight, max_failures, max_unavailable, pause_after } = super::batches::read_pace(form);
    form.sound(Apply {
        confirm: confirm?,
        skip_problems,
        max_in_flight,
        max_failures,
        max_unavailable,
        pause_after,
        rehearse,
    })
}

pub async fn update(mut visit: Visit) -> Shown {
    let asked = Update { skip_problems: true };
    let outcome = update::update(&visit.service, &visit.caller, &visit.key, &asked).await;
    match visit.form.absorb(outcome)? {
        Some(results) => super::hosts::results(&visit, "updated", results),
        None => show(visit).await,
    }
}

pub async fn discard(visit: Visit) -> Shown {
    plans::discard(&visit.service, &visit.caller, &visit.key).await?;
    visit.go("batches")
}
