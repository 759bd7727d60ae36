//! The four forms that change a host. Each shows itself, and on a POST first tries to act.

use askama::Template;

use crate::enrollment::checks::CheckReport;
use crate::enrollment::reinstall::{self, Reinstall};
use crate::hardware::{self, view::MachineView};
use crate::hosts::edit::{self, BmcChange, HostChange, Replace};
use crate::hosts::view::BmcView;
use crate::hosts::{self, view::HostView};
use crate::removal::{self, Remove};
use crate::web::choices::Choices;
use crate::web::form::{Choice, Form};
use crate::web::layout::Section;
use crate::web::pages::enroll::{self, request::read_host_network, request::read_tls};
use crate::web::pages::machines::erasures::{DisksToErase, read_disks};
use crate::web::parts;
use crate::web::visit::{Shown, Visit};

#[derive(Clone, Copy)]
enum HostAction {
    Edit,
    Reinstall,
    Replace,
    Remove,
}

#[derive(Template)]
#[template(path = "host_change.html")]
struct Page<'a> {
    visit: &'a Visit,
    form: &'a Form,
    title: String,
    action: HostAction,
    it: HostView,
    machine: Option<MachineView>,
    choices: Choices,
    report: Option<CheckReport>,
}

impl Page<'_> {
    /// The hints that a reinstall would use. Empty means the only disk.
    fn disk_to_erase(&self) -> String {
        self.form.text("install_disk").unwrap_or_else(|| parts::or_blank(&self.it.install_disk))
    }
}

async fn page(mut visit: Visit, action: HostAction, it: HostView, report: Option<CheckReport>) -> Shown {
    let verb = match action {
        HostAction::Edit => "Change",
        HostAction::Reinstall => "Reinstall",
        HostAction::Replace => "Replace the hardware of",
        HostAction::Remove => "Remove",
    };
    visit.form.suggest("cluster", &it.cluster);
    if let HostAction::Edit = action {
        visit.form.start_from(bmc_settings(it.bmc.as_ref()).into_iter().chain(settings(&it)));
    }
    let (title, mut choices) = (format!("{verb} {}", it.hostname), Choices::of(&visit).await?);
    if let HostAction::Reinstall = action {
        choices.boot_methods.insert(0, Choice::new("", ""));
    }
    let lists = [&mut choices.pools, &mut choices.images, &mut choices.isos, &mut choices.boot_methods];
    for unnamed in lists.into_iter().flatten().filter(|choice| choice.value.is_empty()) {
        unnamed.label = "The same as before".to_owned();
    }
    let machine = match &it.machine_id {
        Some(id) => Some(hardware::show(&visit.service, &visit.caller, id.as_str()).await?),
        None => None,
    };
    let page = Page { visit: &visit, form: &visit.form, title, action, it, machine, choices, report };
    visit.page(Section::Hosts, &page.title, &page)
}

pub fn bmc_settings(bmc: Option<&BmcView>) -> [(&'static str, String); 5] {
    [
        ("bmc.address", parts::or_blank(&bmc.map(|bmc| &bmc.address))),
        ("bmc.credential", parts::or_blank(&bmc.and_then(|bmc| bmc.credential.as_ref()))),
        ("bmc.username", parts::or_blank(&bmc.and_then(|bmc| bmc.username.as_ref()))),
        ("bmc.profile", parts::or_blank(&bmc.and_then(|bmc| bmc.profile.as_ref()))),
        ("bmc.boot", bmc.map(|bmc| bmc.boot).unwrap_or_default().to_string()),
    ]
}

fn settings(host: &HostView) -> [(&'static str, String); 4] {
    [
        ("addresses", parts::joined(&host.addresses, "")),
        ("node_pool", parts::or_blank(&host.node_pool)),
        ("install_disk", parts::or_blank(&host.install_disk)),
        ("ignore_checks", parts::joined(&host.settings.ignore_checks, "")),
    ]
}

/// The names of the fields that differ from what is stored.
fn edited(form: &Form, stored: &[(&'static str, String)]) -> Vec<&'static str> {
    // A choice that is not sent stays.
    let is_kept = |name: &str, old: &str| form.value(name).trim() == old || name == "bmc.boot" && !form.flag(name);
    stored.iter().filter(|(name, old)| !is_kept(name, old)).map(|(name, _)| *name).collect()
}

/// Only what differs from the host's settings, so that the record of changes is true.
fn read_edit(form: &mut Form, host: &HostView) -> Option<HostChange> {
    let edited = edited(form, &settings(host));
    let is_edited = |name| edited.contains(&name);
    let bmc = match form.flag("bmc.address") {
        false => host.bmc.as_ref().map(|_| None),
        true => read_bmc_change(form, host.bmc.as_ref()).map(Some),
    };
    let addresses = is_edited("addresses").then(|| form.list("addresses"));
    let node_pool = is_edited("node_pool").then(|| form.optional("node_pool")).flatten();
    let install_disk = is_edited("install_disk").then(|| form.optional("install_disk").unwrap_or_default());
    let ignore_checks = is_edited("ignore_checks").then(|| form.list("ignore_checks"));
    let network = read_host_network(form);
    form.sound(HostChange { bmc, addresses, node_pool, install_disk, network, ignore_checks })
}

/// `None` if nothing differs.
pub fn read_bmc_change(form: &mut Form, old: Option<&BmcView>) -> Option<BmcChange> {
    let edited = edited(form, &bmc_settings(old));
    if !form.flag("bmc.address") || edited.is_empty() && !form.flag("bmc.password") && !form.flag("bmc.tls") {
        return None;
    }
    let is_new_login = edited.contains(&"bmc.credential") || edited.contains(&"bmc.username");
    let (address, credential) = (form.optional("bmc.address"), form.optional("bmc.credential"));
    let is_typed = credential.is_none() && (is_new_login || form.flag("bmc.password"));
    let (username, password) =
        if is_typed { (form.required("bmc.username"), form.required_secret("bmc.password")) } else { (None, None) };
    let (profile, tls) = (form.optional("bmc.profile"), read_tls(form));
    let boot = form.optional("bmc.boot");
    Some(BmcChange { address, credential, username, password, profile, tls, profile_overrides: None, boot })
}

pub async fn edit(mut visit: Visit) -> Shown {
    let host = hosts::show(&visit.service, &visit.caller, &visit.key).await?;
    if visit.place.is_post
        && let Some(change) = read_edit(&mut visit.form, &host)
    {
        let outcome = edit::edit(&visit.service, &visit.caller, &visit.key, &change).await;
        if visit.form.absorb(outcome)?.is_some() {
            return visit.go(&format!("hosts/{}", host.id));
        }
    }
    page(visit, HostAction::Edit, host, None).await
}

fn read_reinstall(form: &mut Form, host: &HostView) -> Option<Reinstall> {
    let uses_stored_hints = form.flag("start") && !form.flag("install_disk");
    if uses_stored_hints && form.value("shown_disk") != parts::or_blank(&host.install_disk) {
        form.reject("install_disk", "the disk to erase is no longer the one that was shown; read it and confirm again");
    }
    let asked = Reinstall {
        confirm: form.value("confirm").to_owned(),
        force: form.flag("force"),
        force_power_off: form.flag("force_power_off"),
        manual_boot: form.flag("manual_boot"),
        serial: form.text("serial"),
        cluster: form.optional("cluster"),
        node_pool: form.optional("node_pool"),
        image: form.text("image"),
        iso: form.optional("iso"),
        boot: form.optional("boot"),
        install_disk: form.optional("install_disk"),
        network: read_host_network(form),
        ignore_checks: form.flag("ignore_checks").then(|| form.list("ignore_checks")),
        ..Reinstall::default()
    };
    form.sound(asked)
}

pub async fn reinstall(mut visit: Visit) -> Shown {
    let (host, mut report) = (hosts::show(&visit.service, &visit.caller, &visit.key).await?, None);
    if visit.place.is_post
        && let Some(asked) = read_reinstall(&mut visit.form, &host)
    {
        if !visit.form.flag("start") {
            let outcome = reinstall::check(&visit.service, &visit.caller, &visit.key, &asked).await;
            report = visit.form.absorb(outcome)?;
        } else {
            let outcome = reinstall::start(&visit.service, &visit.caller, &visit.key, &asked).await;
            if let Some(enrollment) = visit.form.absorb(outcome)? {
                return visit.go(&format!("enrollments/{}", enrollment.id));
            }
        }
    }
    page(visit, HostAction::Reinstall, host, report).await
}

pub async fn replace(mut visit: Visit) -> Shown {
    let host = hosts::show(&visit.service, &visit.caller, &visit.key).await?;
    if visit.place.is_post {
        let asked =
            Replace { confirm: visit.form.value("confirm").to_owned(), serial: visit.form.text("serial"), bmc: None };
        let outcome = edit::replace_hardware(&visit.service, &visit.caller, &visit.key, &asked).await;
        if visit.form.absorb(outcome)?.is_some() {
            return visit.go(&format!("hosts/{}", host.id));
        }
    }
    page(visit, HostAction::Replace, host, None).await
}

fn read_removal(form: &mut Form) -> Option<Remove> {
    let (force, keep_node, erase) = (form.flag("force"), form.flag("keep_node"), form.flag("erase"));
    if !erase && form.flag("disks") {
        form.reject("erase", "disks are named below; tick this to erase them, or empty that field");
    }
    let (disks, method) = erase.then(|| read_disks(form)).unzip();
    form.sound(Remove {
        confirm: form.value("confirm").to_owned(),
        force,
        keep_node,
        erase,
        disks,
        method,
        timeout: None,
    })
}

pub async fn remove(mut visit: Visit) -> Shown {
    let host = hosts::show(&visit.service, &visit.caller, &visit.key).await?;
    if visit.place.is_post
        && let Some(asked) = read_removal(&mut visit.form)
    {
        let outcome = removal::start(&visit.service, &visit.caller, &visit.key, &asked).await;
        if visit.form.absorb(outcome)?.is_some() {
            return visit.go(&format!("hosts/{}", host.id));
        }
    }
    page(visit, HostAction::Remove, host, None).await
}
