//! The enrollment form. It always checks first, and then enrolls exactly what it checked.

mod checked;
pub mod request;

use askama::Template;

use self::checked::Checked;
use crate::enrollment::checks::{CheckReport, CheckStatus};
use crate::enrollment::intake;
use crate::registry::logins::Purpose;
use crate::web::choices::Choices;
use crate::web::form::Form;
use crate::web::layout::Section;
use crate::web::visit::{Shown, Visit};
use crate::web::{Spare, parts};

#[derive(Template)]
#[template(path = "enroll.html")]
struct Page<'a> {
    visit: &'a Visit,
    form: &'a Form,
    choices: Choices,
    checked: Option<Checked>,
    /// The last check, even if the fields have gone wrong since, so that its password is not lost.
    sealed: String,
    has_kept_password: bool,
    spares: &'a [Spare],
}

#[derive(Template)]
#[template(path = "parts/checks.html")]
pub struct Checks<'a> {
    report: &'a CheckReport,
}

impl askama::filters::HtmlSafe for Checks<'_> {}

pub fn checks(report: &CheckReport) -> Checks<'_> {
    Checks { report }
}

impl Page<'_> {
    fn password_example(&self) -> &'static str {
        if self.has_kept_password { "Kept from the check" } else { "" }
    }
}

/// The query may fill in fields, so that another system can link to a prepared form.
pub async fn show(mut visit: Visit) -> Shown {
    let choices = Choices::of(&visit).await?;
    if choices.clusters.is_empty() {
        return visit.go("setup");
    }
    if let [only, _typed] = choices.logins.as_slice() {
        visit.form.suggest("bmc.credential", &only.value);
    }
    page(&visit, choices, None, None)
}

pub async fn submit(mut visit: Visit) -> Shown {
    let earlier: Option<Checked> = visit.service.store.unseal_for(visit.cookie.secret(), visit.form.value("checked"));
    let request = request::read(&mut visit.form, earlier.as_ref().map(|checked| &checked.request));
    let rehearses = visit.form.flag("rehearse");
    let wants_to_start = rehearses || visit.form.flag("start");
    let (current, stale) = match (request, earlier) {
        (None, earlier) => (None, earlier),
        (Some(request), Some(checked)) if wants_to_start && checked.may_start() && checked.request == request => {
            if let Some(request) = checked.confirmed(&mut visit.form, rehearses) {
                let (service, caller) = (&visit.service, &visit.caller);
                // A person may come back to this page after its rehearsal, and enroll.
                let outcome = match rehearses {
                    true => {
                        intake::rehearse(service, caller, request, Some(&format!("{}/rehearsal", checked.key))).await
                    }
                    false => intake::create(service, caller, request, Some(checked.key.as_str())).await,
                };
                if let Some(enrollment) = visit.form.absorb(outcome)? {
                    return visit.go(&format!("enrollments/{}", enrollment.id));
                }
            }
            (Some(checked), None)
        }
        (Some(request), earlier) => {
            // These were answers about the machine of the last check, and another may answer this one.
            visit.form.retain(|name| !["drive", "force_power_off"].contains(&name));
            let outcome = intake::dry_run(&visit.service, &visit.caller, request.clone(), Purpose::Check).await;
            let report = visit.form.absorb(outcome)?;
            if wants_to_start && report.is_some() {
                visit.form.reject("", "the form had changed, so it was checked again; read the result and confirm it");
            }
            (report.map(|report| Checked::new(request, report)), earlier)
        }
    };
    page(&visit, Choices::of(&visit).await?, current, stale)
}

fn page(visit: &Visit, choices: Choices, checked: Option<Checked>, stale: Option<Checked>) -> Shown {
    let last = checked.as_ref().or(stale.as_ref());
    let sealed = last.map(|last| visit.service.store.seal_for(visit.cookie.secret(), last)).transpose()?;
    let has_kept_password = last.and_then(|last| last.request.bmc.as_ref()).is_some_and(|bmc| bmc.password.is_some());
    let spares = visit.site.demo.as_ref().map_or(&[][..], |demo| &demo.spares);
    let page = Page {
        visit,
        form: &visit.form,
        choices,
        checked,
        sealed: sealed.unwrap_or_default(),
        has_kept_password,
        spares,
    };
    visit.page(Section::Enroll, "Enroll a server", &page)
}

fn spare_link(spare: &Spare) -> String {
    parts::link(
        "enroll",
        &[("hostname", &spare.hostname), ("bmc.address", &spare.bmc), ("bmc.credential", &spare.credential)],
    )
}
