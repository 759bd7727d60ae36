//! The forms that act on a machine. Each shows itself, and on a POST first tries to act.

use askama::Template;

use super::erasures::{DisksToErase, read_disks};
use crate::enrollment::erasure::{self, Erase};
use crate::hardware;
use crate::hardware::edit::{self, MachineChange};
use crate::hardware::view::{MachineState, MachineView};
use crate::power::{self, SetPower, Switch};
use crate::web::choices::Choices;
use crate::web::form::{Choice, Form};
use crate::web::layout::Section;
use crate::web::pages::hosts::changes::{bmc_settings, read_bmc_change};
use crate::web::visit::{Shown, Visit};

#[derive(Clone, Copy)]
enum MachineAction {
    Edit,
    Power,
    Erase,
}

#[derive(Template)]
#[template(path = "machine_change.html")]
struct Page<'a> {
    visit: &'a Visit,
    form: &'a Form,
    title: String,
    action: MachineAction,
    it: MachineView,
    choices: Choices,
    switches: [Choice; 4],
}

async fn page(visit: Visit, action: MachineAction, it: MachineView) -> Shown {
    let verb = match action {
        MachineAction::Edit => "Change",
        MachineAction::Power => "Switch the power of",
        MachineAction::Erase => "Erase",
    };
    let switches = [
        Choice::new("", "Choose…"),
        Choice::new(Switch::On.as_str(), "Power on"),
        Choice::new(Switch::Off.as_str(), "Power off"),
        Choice::new(Switch::Cycle.as_str(), "Power off, and on again"),
    ];
    let (title, choices) = (format!("{verb} {}", it.name()), Choices::of(&visit).await?);
    let page = Page { visit: &visit, form: &visit.form, title, action, it, choices, switches };
    visit.page(Section::Machines, &page.title, &page)
}

pub async fn set_spare(visit: Visit) -> Shown {
    let change = MachineChange { spare: Some(visit.form.flag("spare")), ..MachineChange::default() };
    visit.go(&format!("machines/{}", edit::edit(&visit.service, &visit.caller, &visit.key, &change).await?.id))
}

pub async fn edit(mut visit: Visit) -> Shown {
    let it = hardware::show(&visit.service, &visit.caller, &visit.key).await?;
    if visit.place.is_post {
        let form = &mut visit.form;
        let typed = form.labels("labels");
        let removed = it.labels.keys().filter(|key| !typed.contains_key(*key)).map(|key| (key.clone(), None));
        let changed = typed.iter().filter(|(key, value)| it.labels.get(*key) != Some(value));
        let labels = removed.chain(changed.map(|(key, value)| (key.clone(), Some(value.clone())))).collect();
        if it.bmc.is_some() && !form.flag("bmc.address") {
            form.reject("bmc.address", "this is required");
        }
        let bmc = read_bmc_change(form, it.bmc.as_ref());
        if let Some(change) = form.sound(MachineChange { spare: None, labels, bmc }) {
            let outcome = edit::edit(&visit.service, &visit.caller, &visit.key, &change).await;
            if visit.form.absorb(outcome)?.is_some() {
                return visit.go(&format!("machines/{}", it.id));
            }
        }
    }
    visit.form.start_from(bmc_settings(it.bmc.as_ref()).into_iter().chain([("labels", it.label_text())]));
    page(visit, MachineAction::Edit, it).await
}

pub async fn power(mut visit: Visit) -> Shown {
    let it = hardware::show(&visit.service, &visit.caller, &visit.key).await?;
    if visit.place.is_post
        && let Some(action) = visit.form.required("action")
    {
        let (confirm, hard, force) =
            (visit.form.value("confirm").into(), visit.form.flag("hard"), visit.form.flag("force"));
        let outcome =
            power::start(&visit.service, &visit.caller, &visit.key, &SetPower { action, confirm, hard, force }).await;
        if visit.form.absorb(outcome)?.is_some() {
            return visit.go(&format!("machines/{}", it.id));
        }
    }
    page(visit, MachineAction::Power, it).await
}

pub async fn erase(mut visit: Visit) -> Shown {
    let it = hardware::show(&visit.service, &visit.caller, &visit.key).await?;
    if visit.place.is_post
        && let Some(asked) = read_erase(&mut visit.form)
    {
        let outcome = erasure::start(&visit.service, &visit.caller, &visit.key, &asked).await;
        if let Some(erasure) = visit.form.absorb(outcome)? {
            return visit.go(&format!("erasures/{}", erasure.id));
        }
    }
    page(visit, MachineAction::Erase, it).await
}

fn read_erase(form: &mut Form) -> Option<Erase> {
    let (disks, method) = read_disks(form);
    let (network, iso) = (form.document("network").unwrap_or_default(), form.optional("iso"));
    let (confirm, image, ignore_checks) =
        (form.value("confirm").into(), form.text("image"), form.list("ignore_checks"));
    form.sound(Erase { confirm, disks, method, network, image, iso, ignore_checks })
}
