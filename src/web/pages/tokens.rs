//! API tokens.

use askama::Template;
use clap::ValueEnum;
use jiff::{SignedDuration, Timestamp};

use crate::access::tokens::{self, NewToken, TokenRequest, TokenView};
use crate::model::token::Role;
use crate::web::form::{Choice, Form};
use crate::web::layout::Section;
use crate::web::parts;
use crate::web::visit::{Shown, Visit};

#[derive(Template)]
#[template(path = "tokens.html")]
struct List<'a> {
    visit: &'a Visit,
    form: &'a Form,
    tokens: Vec<TokenView>,
    new: Option<NewToken>,
    roles: [Choice; 3],
    lifetimes: [Choice; 5],
}

impl List<'_> {
    fn revoke_question(&self, token: &TokenView) -> String {
        let own = if token.name.as_str() == self.visit.caller.name() {
            " It is yours, so you will be logged out."
        } else {
            ""
        };
        format!("Revoke {}? Whatever uses it stops working at once.{own}", token.name)
    }
}

pub async fn list(visit: Visit) -> Shown {
    page(visit, None).await
}

async fn page(visit: Visit, new: Option<NewToken>) -> Shown {
    let tokens = tokens::list(&visit.service.store, &visit.caller).await?;
    let roles = [
        Choice::new("viewer", "Viewer: reads"),
        Choice::new("operator", "Operator: also enrolls and removes hosts"),
        Choice::new("admin", "Admin: also changes settings and tokens"),
    ];
    let lifetimes =
        [("", "Never"), ("1", "In a day"), ("30", "In 30 days"), ("90", "In 90 days"), ("365", "In a year")];
    let lifetimes = lifetimes.map(|(days, label)| Choice::new(days, label));
    visit.page(Section::Tokens, "Tokens", &List { visit: &visit, form: &visit.form, tokens, new, roles, lifetimes })
}

pub async fn create(mut visit: Visit) -> Shown {
    let mut new = None;
    if let Some(request) = read(&mut visit.form) {
        let outcome = tokens::create(&visit.service.store, &visit.caller, request).await;
        new = visit.form.absorb(outcome)?;
    }
    if new.is_some() {
        visit.form = Form::default();
    }
    page(visit, new).await
}

fn read(form: &mut Form) -> Option<TokenRequest> {
    let (name, clusters) = (form.required("name"), form.list("clusters"));
    let role = form.required::<String>("role").and_then(|_| form.with("role", |text| Role::from_str(text, true)));
    let life = form.number::<u16>("days").map(|days| SignedDuration::from_hours(24 * i64::from(days)));
    form.sound(TokenRequest {
        name: name?,
        role: role?,
        clusters,
        expires_at: life.map(|life| Timestamp::now() + life),
    })
}

pub async fn revoke(visit: Visit) -> Shown {
    tokens::revoke(&visit.service.store, &visit.caller, &visit.key).await?;
    visit.go("tokens")
}
