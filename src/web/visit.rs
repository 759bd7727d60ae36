//! One request from a browser that has logged in. Login, role and CSRF token are checked here, for every route.

use std::sync::Arc;

use askama::Template;
use axum::RequestExt;
use axum::extract::{Path, Request};
use axum::response::{IntoResponse, Response};
use http::{Method, StatusCode};

use super::Site;
use super::form::Form;
use super::layout::{Frame, Place, Section};
use super::login::Cookie;
use super::parts::{self, Action};
use super::routes::Route;
use crate::access::refusal::Refusal;
use crate::access::{Caller, sessions, visible};
use crate::edge::BODY_LIMIT;
use crate::edge::problem::{Problem, Reply};
use crate::model::held_csr::HeldCsr;
use crate::model::names::{Hostname, Name};
use crate::model::page::DEFAULT_PAGE_SIZE;
use crate::model::token::Role;
use crate::registry::Service;
use crate::store::sessions::SessionKind;

pub type Shown = Reply<Response>;

pub struct Visit {
    pub site: Arc<Site>,
    pub service: Arc<Service>,
    pub caller: Caller,
    pub cookie: Cookie,
    pub place: Place,
    /// The variable part of the path, if it has one.
    pub key: String,
    /// What the route takes from the query of a GET, or the body of a POST.
    pub form: Form,
}

pub async fn receive(site: Arc<Site>, route: Arc<Route>, request: Request) -> Response {
    let (place, cookie) = (Place::of(&request), Cookie::of(&site, &request));
    let caller = match sessions::resume(&site.service.store, &site.people, cookie.secret(), SessionKind::Cookie).await {
        Ok(caller) => caller,
        Err(Refusal::Unauthenticated(_)) if place.is_post || place.url.is_empty() => return place.go("login"),
        Err(Refusal::Unauthenticated(_)) => return place.go(&parts::link("login", &[("then", &place.url)])),
        Err(refusal) => return Frame::bare(&place).problem(&Box::from(refusal)),
    };
    let shown = async {
        caller.require(route.role)?;
        let mut request = request;
        let key = request.extract_parts::<Option<Path<String>>>().await;
        let key = key.map_err(|_| Refusal::NotFound("there is no such page".to_owned()))?;
        let may_change = ![Method::GET, Method::HEAD].contains(request.method());
        let turn = if route.body_limit > BODY_LIMIT { Some(site.intake.upload_turn().await) } else { None };
        let mut form = Form::read(request).await?;
        if let Some((upload, turn)) = form.upload.as_mut().zip(turn.as_ref()) {
            upload.bytes = turn.tie(upload.bytes.clone());
        }
        let mut caller = caller.clone();
        if may_change {
            cookie.check_csrf(&form)?;
            caller.give_reason(form.value("reason"))?;
        } else {
            form.retain(|name| name == "cursor" || route.link_fields.contains(&name));
        }
        let (site, service, key) = (site.clone(), site.service.clone(), key.map(|Path(key)| key).unwrap_or_default());
        let visit = Visit { site, service, caller, cookie: cookie.clone(), place: place.clone(), key, form };
        (route.handler)(visit).await
    };
    shown
        .await
        .unwrap_or_else(|problem: Box<Problem>| Frame::bare(&place).inside(&site, &caller, &cookie).problem(&problem))
}

impl Visit {
    /// `body` in its frame. A form with errors makes it a 422.
    pub fn page(&self, section: Section, title: &str, body: &impl Template) -> Shown {
        let status = if self.form.has_errors() { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK };
        let frame = Frame::bare(&self.place).inside(&self.site, &self.caller, &self.cookie);
        Ok(frame.in_section(section).show(title, body).map(|html| (status, html)).into_response())
    }

    /// Redirects to a path given, like every link, without its leading slash.
    pub fn go(&self, path: &str) -> Shown {
        Ok(self.place.go(path))
    }

    /// The hidden field that every form which posts needs.
    pub fn csrf(&self) -> parts::Hidden {
        self.cookie.csrf_field()
    }

    /// A button that posts to `path`.
    pub fn action(&self, path: impl ToString, label: &'static str) -> Action {
        Action::new(path.to_string(), label, self.csrf())
    }

    pub fn may_operate(&self) -> bool {
        self.caller.is_at_least(Role::Operator)
    }

    /// Whether the caller may look after machines that are in no cluster.
    pub fn may_operate_all(&self) -> bool {
        self.may_operate() && self.caller.require_every_cluster().is_ok()
    }

    pub fn is_admin(&self) -> bool {
        self.caller.is_at_least(Role::Admin)
    }

    /// Whether the caller may change what all clusters share.
    pub fn is_whole_admin(&self) -> bool {
        self.caller.require_whole_admin().is_ok()
    }

    /// Those that name one host, which are too few to need pages.
    pub async fn held_csrs(&self, cluster: &Name, hostname: &Hostname) -> Result<Vec<HeldCsr>, Refusal> {
        let (store, caller) = (&self.service.store, &self.caller);
        Ok(visible::held_csrs(store, caller, Some(cluster), Some(hostname), None, DEFAULT_PAGE_SIZE).await?.items)
    }

    /// This page's URL with one parameter changed, and back at the start of its list unless that is the cursor.
    pub fn with(&self, name: &str, value: &str) -> String {
        let kept = self.form.pairs().filter(|(other, _)| ![name, "cursor"].contains(other) && !self.place.is_post);
        parts::link(self.place.path(), &kept.chain([(name, value)]).collect::<Vec<_>>())
    }

    pub fn pager(&self, next: &Option<String>) -> parts::Pager {
        let first = self.form.text("cursor").map(|_| self.with("cursor", ""));
        parts::Pager { first, next: next.as_ref().map(|next| self.with("cursor", next)) }
    }
}
