//! What surrounds every page.

use askama::Template;
use axum::extract::Request;
use axum::response::{Html, IntoResponse, Response};
use http::header::LOCATION;
use http::{Method, StatusCode};

use super::login::Cookie;
use super::parts::{self, Hidden};
use super::{Site, assets};
use crate::access::Caller;
use crate::edge::problem::Problem;
use crate::model::code::Code;
use crate::model::token::Role;

/// Where a request went. Links and redirects are relative, so a proxy may serve the pages below any path.
#[derive(Clone)]
pub struct Place {
    /// The way from this page up to the first one.
    root: String,
    /// Path and query, without the leading slash.
    pub url: String,
    pub is_post: bool,
}

impl Place {
    pub fn of(request: &Request) -> Self {
        let uri = request.uri();
        let root = format!("./{}", "../".repeat(uri.path().matches('/').count().saturating_sub(1)));
        let url = uri.path_and_query().map_or("", |url| url.as_str()).trim_start_matches('/').to_owned();
        Self { root, url, is_post: request.method() == Method::POST }
    }

    pub fn path(&self) -> &str {
        self.url.split('?').next().unwrap_or_default()
    }

    pub fn go(&self, path: &str) -> Response {
        (StatusCode::SEE_OTHER, [(LOCATION, format!("{}{}", self.root, path.trim_start_matches("./")))]).into_response()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Fleet,
    Enroll,
    Hosts,
    Machines,
    Batches,
    Clusters,
    Images,
    Credentials,
    Sources,
    Webhooks,
    Tokens,
    Activity,
    Health,
    Reference,
}

struct Entry {
    section: Section,
    path: &'static str,
    label: &'static str,
}

/// The parts of the site that `caller` can open, in groups.
fn menu(caller: &Caller) -> Vec<Vec<Entry>> {
    let (may_operate, sees_all) = (caller.is_at_least(Role::Operator), caller.require_every_cluster().is_ok());
    let groups = [
        vec![
            (Section::Fleet, "./", "Fleet", true),
            (Section::Enroll, "enroll", "Enroll", may_operate),
            (Section::Hosts, "hosts", "Hosts", true),
            (Section::Machines, "machines", "Machines", true),
            (Section::Batches, "batches", "Batches", true),
        ],
        vec![
            (Section::Clusters, "clusters", "Clusters", true),
            (Section::Images, "images", "Images", true),
            (Section::Credentials, "credentials", "Credentials", true),
            (Section::Sources, "sources", "NetBox", sees_all),
            (Section::Webhooks, "webhooks", "Webhooks", sees_all),
        ],
        vec![
            (Section::Activity, "activity", "Activity", true),
            (Section::Health, "health", "Health", may_operate),
            (Section::Tokens, "tokens", "Tokens", caller.require_whole_admin().is_ok()),
            (Section::Reference, "reference", "API", true),
        ],
    ];
    let entry = |(section, path, label, is_open): (_, _, _, bool)| is_open.then_some(Entry { section, path, label });
    groups.into_iter().map(|group| group.into_iter().filter_map(entry).collect()).collect()
}

struct Member<'a> {
    caller: &'a Caller,
    csrf: Hidden,
    is_demo: bool,
}

pub struct Frame<'a> {
    place: &'a Place,
    member: Option<Member<'a>>,
    section: Option<Section>,
}

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    frame: &'a Frame<'a>,
    title: &'a str,
    body: String,
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage<'a> {
    problem: &'a Problem,
}

impl<'a> Frame<'a> {
    /// With no menu.
    pub fn bare(place: &'a Place) -> Self {
        Self { place, member: None, section: None }
    }

    pub fn inside(self, site: &Site, caller: &'a Caller, cookie: &Cookie) -> Self {
        Self { member: Some(Member { caller, csrf: cookie.csrf_field(), is_demo: site.demo.is_some() }), ..self }
    }

    pub fn in_section(self, section: Section) -> Self {
        Self { section: Some(section), ..self }
    }

    pub fn show(&self, title: &str, body: &impl Template) -> Result<Html<String>, StatusCode> {
        body.render().and_then(|body| Layout { frame: self, title, body }.render()).map(Html).map_err(|error| {
            tracing::error!(%error, "a page cannot be rendered");
            StatusCode::INTERNAL_SERVER_ERROR
        })
    }

    pub fn problem(&self, problem: &Problem) -> Response {
        problem.reply(self.show(&problem.title, &ProblemPage { problem }))
    }

    fn is_in(&self, entry: &Entry) -> bool {
        self.section == Some(entry.section)
    }
}

pub async fn no_such_page(request: Request) -> Response {
    Frame::bare(&Place::of(&request)).problem(&Problem::new(
        StatusCode::NOT_FOUND,
        Code::NotFound,
        "there is no such page",
    ))
}
