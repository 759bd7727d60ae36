//! Machines: the list, adding one, and one machine's page.

pub mod changes;
pub mod discoveries;
pub mod erasures;

use askama::Template;

use super::enroll::request::read_bmc;
use crate::access::refusal::Refusal;
use crate::edge::spreadsheet_file;
use crate::enrollment::erasure::{self, ErasureView};
use crate::hardware::intake::{self, AddMachine};
use crate::hardware::view::{MachineJob, MachineState, MachineView};
use crate::hardware::{self, MachineQuery, export};
use crate::model::machine::Power;
use crate::model::page::{DEFAULT_PAGE_SIZE, Page};
use crate::power::{self, PowerState, PowerView};
use crate::safety::JobKind;
use crate::web::choices::Choices;
use crate::web::form::{Choice, Form};
use crate::web::layout::Section;
use crate::web::parts::{self, Action, Badge};
use crate::web::visit::{Shown, Visit};

const HISTORY_SHOWN: u32 = 20;

fn standing(machine: &MachineView) -> Badge {
    let tone = match machine.state {
        MachineState::Found => "note",
        MachineState::Spare => "idle",
        MachineState::Busy => "busy",
        MachineState::Node => "good",
    };
    parts::badge(tone, machine.state)
}

#[derive(Template)]
#[template(path = "machines.html")]
struct List<'a> {
    visit: &'a Visit,
    states: Vec<Choice>,
    page: Page<MachineView>,
}

impl List<'_> {
    fn export_link(&self) -> String {
        parts::link("machines.csv", &Vec::from_iter(self.visit.form.pairs().filter(|(name, _)| *name != "cursor")))
    }
}

fn read_query(form: &mut Form) -> Result<MachineQuery, Refusal> {
    let query = MachineQuery { state: form.optional("state"), search: form.text("search"), label: form.text("label") };
    form.refuse_errors().map(|()| query)
}

pub async fn list(mut visit: Visit) -> Shown {
    let cursor = visit.form.optional("cursor");
    let query = read_query(&mut visit.form)?;
    let page = hardware::list(&visit.service, &visit.caller, &query, cursor.as_ref(), DEFAULT_PAGE_SIZE).await?;
    let states = Choice::among(Some("Any state"), MachineState::ALL);
    visit.page(Section::Machines, "Machines", &List { visit: &visit, states, page })
}

pub async fn export(mut visit: Visit) -> Shown {
    let query = read_query(&mut visit.form)?;
    Ok(spreadsheet_file("machines", export::spreadsheet(&hardware::all(&visit.service, &visit.caller, &query).await?)))
}

#[derive(Template)]
#[template(path = "machine_add.html")]
struct AddForm<'a> {
    visit: &'a Visit,
    form: &'a Form,
    choices: Choices,
}

pub async fn add(mut visit: Visit) -> Shown {
    visit.caller.require_every_cluster()?;
    if visit.place.is_post
        && let Some(bmc) = read_bmc(&mut visit.form).and_then(|bmc| visit.form.sound(bmc))
    {
        let outcome = intake::add(&visit.service, &visit.caller, &AddMachine { bmc }).await;
        if let Some((machine, _)) = visit.form.absorb(outcome)? {
            return visit.go(&format!("machines/{}", machine.id));
        }
    }
    let choices = Choices::of(&visit).await?;
    visit.page(Section::Machines, "Add a machine", &AddForm { visit: &visit, form: &visit.form, choices })
}

#[derive(Template)]
#[template(path = "machine.html")]
struct Detail<'a> {
    visit: &'a Visit,
    it: MachineView,
    actions: Vec<PowerView>,
    erasures: Vec<ErasureView>,
}

impl Detail<'_> {
    fn is_free(&self) -> bool {
        matches!(self.it.state, MachineState::Found | MachineState::Spare)
    }

    fn spare_button(&self) -> Action {
        let path = format!("machines/{}/spare", self.it.id);
        if self.it.state == MachineState::Spare {
            return self.visit.action(path, "No longer spare");
        }
        let running = if self.it.power == Power::Off { "" } else { "It is running, and may be in use. " };
        let question = format!("{running}A spare may be powered off, and erased to become a node.");
        self.visit.action(path, "Mark as spare").with("spare", "yes").ask(question)
    }

    fn job_link(&self, job: &MachineJob) -> String {
        match job.kind {
            JobKind::Enrollment | JobKind::Rehearsal => format!("enrollments/{}", job.id),
            JobKind::Erasure => format!("erasures/{}", job.id),
            JobKind::Removal => format!("hosts/{}", job.id),
            JobKind::PowerAction => format!("machines/{}#power", self.it.id),
        }
    }

    fn action_badge(&self, action: &PowerView) -> Badge {
        let tone = match action.state {
            PowerState::Running => "busy",
            PowerState::Done => "good",
            PowerState::Failed => "bad",
        };
        parts::badge(tone, action.state.as_str())
    }
}

pub async fn show(visit: Visit) -> Shown {
    let (service, caller) = (&visit.service, &visit.caller);
    let it = hardware::show(service, caller, &visit.key).await?;
    let actions = power::list(service, caller, it.id.as_str(), None, HISTORY_SHOWN).await?.items;
    let erasures = erasure::list(service, caller, Some(it.id.as_str()), None, HISTORY_SHOWN).await?.items;
    visit.page(Section::Machines, &it.name(), &Detail { visit: &visit, it, actions, erasures })
}
