//! The first page: every enrollment, and which need attention.

use std::collections::BTreeMap;

use askama::Template;
use clap::ValueEnum;

use crate::access::refusal::Refusal;
use crate::enrollment::{self, EnrollmentFilter, view::EnrollmentView};
use crate::model::id::Id;
use crate::model::page::{DEFAULT_PAGE_SIZE, Page};
use crate::model::state::State;
use crate::registry::clusters;
use crate::web::form::Choice;
use crate::web::layout::Section;
use crate::web::parts;
use crate::web::visit::{Shown, Visit};

const FAILURES_SHOWN: u32 = 10;

/// Enrollments by state: the counts, each of which filters the list, and one page of the list.
#[derive(Template)]
#[template(path = "parts/listing.html")]
pub struct Listing<'a> {
    visit: &'a Visit,
    rehearsals: bool,
    state: Option<State>,
    counts: BTreeMap<State, i64>,
    /// Shown above the list.
    failures: Vec<EnrollmentView>,
    page: Page<EnrollmentView>,
}

impl askama::filters::HtmlSafe for Listing<'_> {}

impl<'a> Listing<'a> {
    /// `filter`, narrowed by the visit's `state` and `cursor`.
    pub async fn of(visit: &'a Visit, filter: EnrollmentFilter) -> Result<Self, Refusal> {
        let state = State::from_str(visit.form.value("state"), true).ok();
        let cursor = visit.form.value("cursor").parse::<Id>().ok();
        let rehearsals = filter.rehearsals;
        let counts = visit.service.store.count_by_state(&filter).await?;
        let listed = EnrollmentFilter { states: Vec::from_iter(state), ..filter.clone() };
        let page = enrollment::list(&visit.service, &visit.caller, &listed, cursor.as_ref(), DEFAULT_PAGE_SIZE).await?;
        // A short list shows its own failures well enough.
        let may_hide_failures = state.is_none() && cursor.is_none() && page.items.len() > 2 * FAILURES_SHOWN as usize;
        let failures = if may_hide_failures { open_failures(visit, filter).await? } else { Vec::new() };
        Ok(Self { visit, rehearsals, state, counts, failures, page })
    }

    fn total(&self) -> i64 {
        self.counts.values().sum()
    }

    fn is_chosen(&self, state: &State) -> bool {
        self.state == Some(*state)
    }
}

/// The latest failures, less those whose host has been enrolled again since.
async fn open_failures(visit: &Visit, filter: EnrollmentFilter) -> Result<Vec<EnrollmentView>, Refusal> {
    let failed = EnrollmentFilter { states: vec![State::Failed], ..filter };
    let mut open = Vec::new();
    for failure in enrollment::list(&visit.service, &visit.caller, &failed, None, FAILURES_SHOWN).await?.items {
        let (clusters, hostname) = (vec![failure.cluster.clone()], Some(failure.hostname.clone()));
        let namesakes =
            EnrollmentFilter { clusters, hostname, rehearsals: failure.rehearsal, ..EnrollmentFilter::default() };
        let latest = visit.service.store.enrollments(&namesakes, None, 1).await?;
        if latest.items.iter().all(|latest| latest.id == failure.id) {
            open.push(failure);
        }
    }
    Ok(open)
}

#[derive(Template)]
#[template(path = "fleet.html")]
struct Fleet<'a> {
    visit: &'a Visit,
    clusters: Vec<Choice>,
    listing: Listing<'a>,
}

pub async fn show(visit: Visit) -> Shown {
    list(visit, false).await
}

pub async fn rehearsals(visit: Visit) -> Shown {
    list(visit, true).await
}

async fn list(mut visit: Visit, rehearsals: bool) -> Shown {
    let clusters = clusters::list(&visit.service, &visit.caller).await?;
    if clusters.is_empty() {
        return visit.go("setup");
    }
    let cluster = visit.form.optional("cluster");
    visit.form.refuse_errors()?;
    let (seen, search) = (visit.caller.narrow(cluster)?, visit.form.text("search"));
    let listing =
        Listing::of(&visit, EnrollmentFilter { clusters: seen, search, rehearsals, ..Default::default() }).await?;
    let clusters = Choice::among(Some("All clusters"), clusters.iter().map(|cluster| &cluster.0.name));
    visit.page(
        Section::Fleet,
        if rehearsals { "Rehearsals" } else { "Fleet" },
        &Fleet { visit: &visit, clusters, listing },
    )
}
