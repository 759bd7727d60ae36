//! Logging in and out, the cookie, and the CSRF token that is made from it.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{self, SameSite};
use http::StatusCode;

use super::Site;
use super::form::Form;
use super::layout::{Frame, Place};
use super::parts::{self, Hidden};
use super::visit::{Shown, Visit};
use crate::access::gate::Way;
use crate::access::{Caller, sessions};
use crate::crypto::{random_secret, sha256_hex};
use crate::edge::client_of;
use crate::edge::problem::{Problem, Reply};
use crate::model::code::Code;
use crate::model::secret::Secret;
use crate::store::sessions::SessionKind;

/// Before a login it holds a secret that the store does not know, so that the login form has a CSRF token too.
#[derive(Clone)]
pub struct Cookie {
    name: String,
    secret: Secret,
    is_secure: bool,
}

impl Cookie {
    pub fn of(site: &Site, request: &Request) -> Self {
        // Browsers share cookies between ports, so two services on one host need two names.
        let name = format!("rackjoin_{:.8}", sha256_hex(site.service.authority.certificate()));
        let sent = CookieJar::from_headers(request.headers()).get(&name).map(|cookie| cookie.value().to_owned());
        let secret = sent.filter(|secret| !secret.is_empty()).map_or_else(random_secret, Secret::new);
        // Believed from anyone: a client that lies only keeps its own cookie from being sent.
        let scheme = request.headers().get("x-forwarded-proto");
        let is_secure = site.is_tls || scheme.is_some_and(|scheme| scheme.as_bytes().starts_with(b"https"));
        Self { name, secret, is_secure }
    }

    pub fn secret(&self) -> &str {
        self.secret.expose()
    }

    /// It tells nothing of the cookie, so a page may hold it.
    fn csrf_token(&self) -> String {
        sha256_hex(format!("csrf/{}", self.secret()))
    }

    pub fn csrf_field(&self) -> Hidden {
        parts::hidden("csrf", self.csrf_token())
    }

    pub fn check_csrf(&self, form: &Form) -> Reply<()> {
        if sha256_hex(form.value("csrf")) == sha256_hex(self.csrf_token()) {
            return Ok(());
        }
        Err(Problem::new(StatusCode::FORBIDDEN, Code::StaleForm, "this form is from another login or another site")
            .hint("Nothing was changed. Load the page again, with cookies allowed, and repeat it."))
    }

    /// Lax, so that a link from a ticket opens its page; no GET changes anything.
    pub fn set_on(&self, response: Response) -> Response {
        let cookie = cookie::Cookie::build((self.name.clone(), self.secret().to_owned()));
        let cookie = cookie.path("/").http_only(true).same_site(SameSite::Lax).secure(self.is_secure);
        (CookieJar::new().add(cookie), response).into_response()
    }
}

#[derive(Template)]
#[template(path = "login.html")]
struct Login<'a> {
    csrf: Hidden,
    form: &'a Form,
    problem: Option<&'a Problem>,
    has_sign_on: bool,
}

pub fn page(site: &Site, place: &Place, cookie: &Cookie, form: &Form, problem: Option<&Problem>) -> Response {
    let page = Frame::bare(place)
        .show("Log in", &Login { csrf: cookie.csrf_field(), form, problem, has_sign_on: site.provider.is_some() });
    cookie.set_on(match problem {
        Some(problem) => problem.reply(page),
        None => page.into_response(),
    })
}

pub async fn show(State(site): State<Arc<Site>>, request: Request) -> Response {
    page(&site, &Place::of(&request), &Cookie::of(&site, &request), &Form::of_query(request.uri()), None)
}

pub async fn submit(State(site): State<Arc<Site>>, request: Request) -> Response {
    let (place, cookie, client) = (Place::of(&request), Cookie::of(&site, &request), client_of(&site.gate, &request));
    let form = Form::read(request).await.unwrap_or_default();
    let outcome = async {
        cookie.check_csrf(&form)?;
        let caller = site.gate.admit(&site.service.store, client, form.value("token").trim(), Way::LoginForm).await?;
        enter(&site, &caller, &cookie, place.go(own_page(form.value("then")))).await
    };
    outcome.await.unwrap_or_else(|problem| page(&site, &place, &cookie, &form, Some(&problem)))
}

/// Only the demo makes such links.
pub async fn follow_link(State(site): State<Arc<Site>>, Path(link): Path<String>, request: Request) -> Response {
    let (place, cookie) = (Place::of(&request), Cookie::of(&site, &request));
    let outcome = async {
        let caller = sessions::resume(&site.service.store, &site.people, &link, SessionKind::Link).await?;
        enter(&site, &caller, &cookie, place.go("")).await
    };
    outcome.await.unwrap_or_else(|problem| page(&site, &place, &cookie, &Form::default(), Some(&problem)))
}

/// With a new secret: someone else may have planted the old one.
pub async fn enter(site: &Site, caller: &Caller, cookie: &Cookie, redirect: Response) -> Shown {
    let secret = sessions::open(&site.service.store, caller, SessionKind::Cookie).await?;
    Ok(Cookie { secret, ..cookie.clone() }.set_on(redirect))
}

pub async fn log_out(visit: Visit) -> Shown {
    sessions::close(&visit.service.store, visit.cookie.secret()).await?;
    visit.go("login")
}

/// `url` if it can only be one of our pages, and otherwise the first page.
pub fn own_page(url: &str) -> &str {
    let path = url.split('?').next().unwrap_or_default();
    let is_plain = |part: &str| part.starts_with(|c: char| c.is_ascii_alphanumeric()) && !part.contains(['\\', ':']);
    let is_own = (path.is_empty() || path.split('/').all(is_plain)) && url.bytes().all(|byte| byte.is_ascii_graphic());
    if is_own { url } else { "" }
}
