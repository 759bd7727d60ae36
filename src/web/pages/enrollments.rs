//! One enrollment: where it stands, why, and how it got there.

use askama::Template;
use jiff::{SignedDuration, Timestamp};

use crate::access::visible;
use crate::enrollment::{self, view::EnrollmentView};
use crate::live::check_in::FindingOutcome;
use crate::model::event::Event;
use crate::model::held_csr::HeldCsr;
use crate::model::page::MAX_PAGE_SIZE;
use crate::model::state::{DiskState, State};
use crate::web::layout::Section;
use crate::web::parts;
use crate::web::visit::{Shown, Visit};

#[derive(Template)]
#[template(path = "enrollment.html")]
struct Detail<'a> {
    visit: &'a Visit,
    it: EnrollmentView,
    timeline: Vec<Entry>,
    /// The cursor of further events.
    next: Option<String>,
    held: Vec<HeldCsr>,
}

struct Entry {
    event: Event,
    /// Whether it begins a step. Other events happen within one.
    is_step: bool,
    /// Until the next step, or until now for the step that is running.
    took: Option<SignedDuration>,
    tone: &'static str,
}

fn timeline(events: Vec<Event>, now: Timestamp) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    let mut following: Option<(Timestamp, Option<State>)> = None;
    for event in events.into_iter().rev() {
        let name = event.kind.strip_prefix("enrollment.").or(event.kind.strip_prefix("rehearsal.")).unwrap_or_default();
        let is_step = name == "step" || State::ALL.iter().any(|state| state.as_str() == name);
        let is_timed = is_step && event.state.is_some_and(State::is_active);
        let took = is_timed.then(|| following.map_or(now, |(at, _)| at).duration_since(event.at));
        let tone = match (event.state, following) {
            _ if !is_step && ["warning", "delayed", "held", "failed"].iter().any(|end| event.kind.ends_with(end)) => {
                "warn"
            }
            _ if !is_step => "note",
            (Some(State::Failed), _) => "bad",
            (Some(State::Cancelled), _) => "off",
            (_, None) if is_timed => "busy",
            (_, Some((_, Some(State::Failed | State::Cancelled)))) => "idle",
            _ => "good",
        };
        if is_step {
            following = Some((event.at, event.state));
        }
        entries.push(Entry { event, is_step, took, tone });
    }
    entries.reverse();
    entries
}

impl Detail<'_> {
    fn cancel_label(&self) -> &'static str {
        if self.it.rehearsal { "Cancel rehearsal" } else { "Cancel enrollment" }
    }

    fn cancel_question(&self) -> String {
        let consequence = match self.it.disk_state {
            DiskState::Untouched => "Its disk has not been touched, and will not be.",
            _ => "Its disk is already erased. The machine will be powered off and will not join.",
        };
        format!("Cancel the {} of {}? {consequence}", self.it.noun(), self.it.hostname)
    }

    fn retry_question(&self) -> String {
        let consequence = match self.it.disk_state {
            DiskState::Untouched => "It starts over, and erases the disk if the checks now pass.",
            _ => "Nothing is erased again; rackjoin only goes on waiting for the host.",
        };
        format!("Retry {}? {consequence}", self.it.hostname)
    }

    /// Each with the bytes read so far, and its size.
    fn downloads(&self) -> Vec<(&'static str, u64, u64)> {
        let Some(iso) = &self.it.iso else { return Vec::new() };
        let all = [
            ("ISO read", self.it.iso_bytes_read, iso.size),
            ("Root file system read", self.it.rootfs_bytes_read, iso.rootfs_size),
        ];
        all.into_iter().filter(|(.., size)| *size > 0).collect()
    }

    fn disk_state(&self) -> &'static str {
        match self.it.disk_state {
            DiskState::Untouched => "Untouched",
            DiskState::Writing => "Erased; not yet installed",
            DiskState::Installed => "Installed",
        }
    }
}

pub async fn show(visit: Visit) -> Shown {
    let it = enrollment::show(&visit.service, &visit.caller, &visit.key).await?;
    let after = visit.form.value("cursor").parse().unwrap_or_default();
    let store = &visit.service.store;
    let events = visible::enrollment_events(store, &visit.caller, &it.cluster, &it.id, after, MAX_PAGE_SIZE).await?;
    let held = visit.held_csrs(&it.cluster, &it.hostname).await?;
    let detail =
        Detail { visit: &visit, timeline: timeline(events.items, Timestamp::now()), next: events.next, held, it };
    visit.page(Section::Fleet, detail.it.hostname.as_str(), &detail)
}

pub async fn cancel(visit: Visit) -> Shown {
    visit.go(&format!("enrollments/{}", enrollment::cancel(&visit.service, &visit.caller, &visit.key).await?.id))
}

pub async fn retry(visit: Visit) -> Shown {
    visit.go(&format!("enrollments/{}", enrollment::retry(&visit.service, &visit.caller, &visit.key).await?.id))
}
