//! Batches: their progress, their limits and their results.

use askama::Template;

use super::fleet::Listing;
use crate::batches::view::{BatchState, BatchView, roughly};
use crate::batches::{self, PaceChange, results};
use crate::edge::spreadsheet_file;
use crate::enrollment::EnrollmentFilter;
use crate::model::batch::Kind;
use crate::model::page::{DEFAULT_PAGE_SIZE, Page};
use crate::model::state::State;
use crate::web::form::Form;
use crate::web::layout::Section;
use crate::web::parts::{self, Badge};
use crate::web::visit::{Shown, Visit};

fn badge(batch: &BatchView) -> Badge {
    let tone = match batch.state {
        BatchState::Running | BatchState::Cancelling => "busy",
        BatchState::Paused => "warn",
        BatchState::Cancelled => "off",
        BatchState::Finished if batch.count(State::Failed) > 0 => return parts::badge("bad", "Finished with failures"),
        BatchState::Finished => "good",
    };
    parts::badge(tone, batch.state.as_str())
}

fn ended(batch: &BatchView) -> i64 {
    batch.counts.iter().filter(|(state, _)| !state.is_active()).map(|(_, count)| count).sum()
}

#[derive(Template)]
#[template(path = "batches.html")]
struct List<'a> {
    visit: &'a Visit,
    page: Page<BatchView>,
}

pub async fn list(visit: Visit) -> Shown {
    let cursor = visit.form.value("cursor").parse().ok();
    let page = batches::list(&visit.service, &visit.caller, cursor.as_ref(), DEFAULT_PAGE_SIZE).await?;
    visit.page(Section::Batches, "Batches", &List { visit: &visit, page })
}

#[derive(Template)]
#[template(path = "batch.html")]
struct Detail<'a> {
    visit: &'a Visit,
    form: &'a Form,
    it: BatchView,
    listing: Listing<'a>,
}

impl Detail<'_> {
    fn may_steer(&self) -> bool {
        self.visit.may_operate() && matches!(self.it.state, BatchState::Running | BatchState::Paused)
    }
}

pub async fn show(mut visit: Visit) -> Shown {
    let it = batches::show(&visit.service, &visit.caller, &visit.key).await?;
    let at_once = if it.kind == Kind::Reinstall { "max_unavailable" } else { "max_in_flight" };
    visit.form.start_from([
        (at_once, it.max_in_flight.to_string()),
        ("max_failures", it.max_failures.to_string()),
        ("pause_after", parts::or_blank(&it.pause_after)),
    ]);
    let filter =
        EnrollmentFilter { clusters: visit.caller.narrow(None)?, batch: Some(it.id.clone()), ..Default::default() };
    let detail = Detail { visit: &visit, form: &visit.form, it, listing: Listing::of(&visit, filter).await? };
    visit.page(Section::Batches, &detail.it.title, &detail)
}

pub fn read_pace(form: &mut Form) -> PaceChange {
    PaceChange {
        max_in_flight: form.number("max_in_flight"),
        max_failures: form.number("max_failures"),
        max_unavailable: form.number("max_unavailable"),
        pause_after: form.number("pause_after"),
    }
}

pub async fn change(mut visit: Visit) -> Shown {
    let limits = read_pace(&mut visit.form);
    if !visit.form.has_errors() {
        let outcome = batches::change(&visit.service, &visit.caller, &visit.key, &limits).await;
        if let Some(batch) = visit.form.absorb(outcome)? {
            return back_to(&visit, &batch);
        }
    }
    show(visit).await
}

pub async fn pause(visit: Visit) -> Shown {
    back_to(&visit, &batches::pause(&visit.service, &visit.caller, &visit.key).await?)
}

pub async fn resume(visit: Visit) -> Shown {
    back_to(&visit, &batches::resume(&visit.service, &visit.caller, &visit.key).await?)
}

pub async fn cancel(visit: Visit) -> Shown {
    back_to(&visit, &batches::cancel(&visit.service, &visit.caller, &visit.key).await?)
}

fn back_to(visit: &Visit, batch: &BatchView) -> Shown {
    visit.go(&format!("batches/{}", batch.id))
}

pub async fn export(visit: Visit) -> Shown {
    Ok(spreadsheet_file("results", results::csv(&visit.service, &visit.caller, &visit.key).await?))
}
