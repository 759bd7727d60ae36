//! NetBox sources: their settings, their devices, and pulling them.

use askama::Template;
use serde_json::{Map, Value, json};

use crate::access::refusal::Refusal;
use crate::model::check_name::IgnorableCheck;
use crate::model::disk::DiskHints;
use crate::model::names::Name;
use crate::model::page::{DEFAULT_PAGE_SIZE, Page};
use crate::model::source::{DeviceFilter, Mapping};
use crate::model::text::{Invalid, from_json};
use crate::model::webhook::WebUrl;
use crate::sources::pull::{self, PullRequest};
use crate::sources::{self, DeviceOutcome, DeviceView, SourceView};
use crate::web::form::Form;
use crate::web::layout::Section;
use crate::web::parts;
use crate::web::visit::{Shown, Visit};

#[derive(Template)]
#[template(path = "sources.html")]
struct List<'a> {
    visit: &'a Visit,
    form: &'a Form,
    sources: Vec<SourceView>,
}

pub async fn list(visit: Visit) -> Shown {
    let sources = sources::list(&visit.service, &visit.caller).await?;
    visit.page(Section::Sources, "NetBox", &List { visit: &visit, form: &visit.form, sources })
}

pub async fn add(mut visit: Visit) -> Shown {
    let name = visit.form.required::<Name>("name");
    if let Some(mut document) = read(&mut visit.form) {
        document["name"] = json!(name);
        let outcome = async { sources::add(&visit.service, &visit.caller, from_json(document)?).await }.await;
        if let Some(added) = visit.form.absorb(outcome)? {
            return visit.go(&format!("sources/{}", added.name));
        }
    }
    list(visit).await
}

/// Serves as a new source's settings and as a merge patch. Secrets that were not typed are left out.
fn read(form: &mut Form) -> Option<Value> {
    let mut netbox = json!({"url": form.required::<WebUrl>("netbox.url")});
    for name in ["token", "webhook_secret"] {
        if let Some(secret) = form.text(&format!("netbox.{name}")) {
            netbox[name] = json!(secret);
        }
    }
    let devices = json!({
        "filter": form.required::<DeviceFilter>("devices.filter"),
        "cluster": form.required::<Mapping>("devices.cluster"),
        "credential": form.required::<Mapping>("devices.credential"),
        "node_pool": form.optional::<Mapping>("devices.node_pool"),
        "domain": form.optional::<Name>("devices.domain"),
        "bmc_field": form.text("devices.bmc_field"),
        "install_disks": form.with("devices.install_disks", read_disks).unwrap_or_default(),
        "ignore_checks": form.list::<IgnorableCheck>("devices.ignore_checks"),
        "pull_interval_seconds": form.number::<u32>("devices.pull_interval_seconds"),
    });
    form.sound(json!({"netbox": netbox, "devices": devices}))
}

fn read_disks(text: &str) -> Result<Map<String, Value>, Invalid> {
    let entry = |line: &str| {
        let (kind, hints) = line.split_once(": ").ok_or(Invalid::new("write each line as TYPE: DISK"))?;
        Ok((kind.trim().to_owned(), json!(hints.parse::<DiskHints>()?)))
    };
    text.lines().filter(|line| !line.trim().is_empty()).map(entry).collect()
}

#[derive(Template)]
#[template(path = "source.html")]
struct Detail<'a> {
    visit: &'a Visit,
    form: &'a Form,
    it: SourceView,
    devices: Page<DeviceView>,
    is_dry_run: bool,
}

impl Detail<'_> {
    fn ready_ids(&self) -> Vec<u64> {
        let ready = self.devices.items.iter().filter(|device| device.outcome == DeviceOutcome::WouldEnroll);
        ready.map(|device| device.id).collect()
    }

    fn digests(&self) -> String {
        self.devices.items.iter().filter_map(|device| device.digest.as_deref()).collect::<Vec<_>>().join(" ")
    }

    fn pull_question(&self) -> String {
        format!("Erase and enroll the {} listed as \"Would enroll\"?", parts::count(self.ready_ids().len(), "server"))
    }
}

pub async fn show(visit: Visit) -> Shown {
    let after = visit.form.value("cursor").parse().ok();
    let devices = sources::devices(&visit.service, &visit.caller, &visit.key, after, DEFAULT_PAGE_SIZE).await?;
    page(visit, devices, false).await
}

async fn page(mut visit: Visit, devices: Page<DeviceView>, is_dry_run: bool) -> Shown {
    let it = sources::show(&visit.service, &visit.caller, &visit.key).await?;
    let settings = &it.devices;
    let disks: Vec<_> = settings.install_disks.iter().map(|(kind, hints)| format!("{kind}: {hints}")).collect();
    visit.form.start_from([
        ("netbox.url", it.netbox.url.url().to_string()),
        ("devices.filter", settings.filter.to_string()),
        ("devices.cluster", settings.cluster.to_string()),
        ("devices.credential", settings.credential.to_string()),
        ("devices.node_pool", parts::or_blank(&settings.node_pool)),
        ("devices.domain", parts::or_blank(&settings.domain)),
        ("devices.bmc_field", parts::or_blank(&settings.bmc_field)),
        ("devices.install_disks", disks.join("\n")),
        ("devices.ignore_checks", parts::joined(&settings.ignore_checks, "")),
        ("devices.pull_interval_seconds", parts::or_blank(&settings.pull_interval_seconds)),
    ]);
    let detail = Detail { visit: &visit, form: &visit.form, it, devices, is_dry_run };
    visit.page(Section::Sources, detail.it.name.as_str(), &detail)
}

pub async fn change(mut visit: Visit) -> Shown {
    let old = sources::show(&visit.service, &visit.caller, &visit.key).await?;
    if let Some(mut patch) = read(&mut visit.form) {
        // A merge patch keeps a key that it does not set to null.
        if let Some(disks) = patch["devices"]["install_disks"].as_object_mut() {
            for kind in old.devices.install_disks.keys() {
                disks.entry(kind).or_insert(Value::Null);
            }
        }
        let outcome = sources::change(&visit.service, &visit.caller, &visit.key, &patch).await;
        if visit.form.absorb(outcome)?.is_some() {
            return visit.go(&format!("sources/{}", old.name));
        }
    }
    show(visit).await
}

/// A dry run, unless the form names the devices that one has shown, or resumes a held source without any.
pub async fn pull(mut visit: Visit) -> Shown {
    let devices: Vec<u64> = visit.form.list("confirmed");
    let digests = visit.form.list::<String>("digests").into_iter().collect();
    visit.form.refuse_errors()?;
    let dry_run = devices.is_empty() && visit.form.value("resume").is_empty();
    let asked = PullRequest { dry_run, devices: (!dry_run).then_some(devices), digests: (!dry_run).then_some(digests) };
    let devices = pull::pull(&visit.service, &visit.caller, &visit.key, asked).await?;
    if dry_run { page(visit, Page::whole(devices), true).await } else { back(&visit) }
}

pub async fn forget(visit: Visit) -> Shown {
    let device = visit.form.value("device");
    let id = device.parse().map_err(|_| Refusal::not_found("device", device))?;
    sources::forget(&visit.service, &visit.caller, &visit.key, id).await?;
    back(&visit)
}

fn back(visit: &Visit) -> Shown {
    visit.go(&format!("sources/{}", visit.key.trim()))
}

pub async fn remove(visit: Visit) -> Shown {
    sources::remove(&visit.service, &visit.caller, &visit.key).await?;
    visit.go("sources")
}
