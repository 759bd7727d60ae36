//! Where events are sent, and how that is going.

use askama::Template;

use crate::model::webhook::WebhookSpec;
use crate::registry::webhooks::{self, WebhookChange, WebhookView};
use crate::web::form::Form;
use crate::web::layout::Section;
use crate::web::parts;
use crate::web::visit::{Shown, Visit};

#[derive(Template)]
#[template(path = "webhooks.html")]
struct List<'a> {
    visit: &'a Visit,
    form: &'a Form,
    webhooks: Vec<WebhookView>,
    outcome: Outcome,
}

enum Outcome {
    Nothing,
    /// Its signing secret, shown this once.
    Added(String),
    TestAccepted,
}

pub async fn list(visit: Visit) -> Shown {
    page(visit, Outcome::Nothing).await
}

async fn page(visit: Visit, outcome: Outcome) -> Shown {
    let webhooks = webhooks::list(&visit.service, &visit.caller).await?;
    visit.page(Section::Webhooks, "Webhooks", &List { visit: &visit, form: &visit.form, webhooks, outcome })
}

pub async fn add(mut visit: Visit) -> Shown {
    let Some(spec) = read(&mut visit.form) else { return list(visit).await };
    let outcome = webhooks::add(&visit.service, &visit.caller, spec).await;
    let Some(secret) = visit.form.absorb(outcome)?.and_then(|added| added.secret) else { return list(visit).await };
    visit.form = Form::default();
    page(visit, Outcome::Added(secret.expose().to_owned())).await
}

fn read(form: &mut Form) -> Option<WebhookSpec> {
    let (name, url) = (form.required("name"), form.required("url"));
    let (types, clusters) = (form.list("types"), form.list("clusters"));
    form.sound(WebhookSpec { name: name?, url: url?, secret: None, types, clusters, enabled: true })
}

/// Enabling one that already is ends its wait.
pub async fn enable(visit: Visit) -> Shown {
    let change = WebhookChange { enabled: Some(visit.form.flag("enabled")), ..WebhookChange::default() };
    webhooks::change(&visit.service, &visit.caller, &visit.key, &change).await?;
    visit.go("webhooks")
}

pub async fn test(visit: Visit) -> Shown {
    webhooks::test(&visit.service, &visit.caller, &visit.key).await?;
    page(visit, Outcome::TestAccepted).await
}

pub async fn remove(visit: Visit) -> Shown {
    webhooks::remove(&visit.service, &visit.caller, &visit.key).await?;
    visit.go("webhooks")
}
