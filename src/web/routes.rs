//! Every page behind the login, with the least role that may use it.

use axum::routing::MethodFilter;
use futures::future::BoxFuture;

use super::pages::{
    activity, batches, clusters, credentials, enroll, enrollments, fleet, health, hosts, images, machines, plans,
    reference, setup, sources, tokens, webhooks,
};
use super::visit::{Shown, Visit};
use super::{live, login};
use crate::edge::{BODY_LIMIT, UPLOAD_LIMIT};
use crate::model::token::Role::{self, Admin, Operator, Viewer};

pub struct Route {
    pub method: MethodFilter,
    pub path: &'static str,
    pub role: Role,
    pub body_limit: usize,
    /// All that a GET takes from its query, besides `cursor`. Anyone can write a link, so none may confirm, force or
    /// change a setting.
    pub link_fields: &'static [&'static str],
    pub handler: Box<dyn Fn(Visit) -> BoxFuture<'static, Shown> + Send + Sync>,
}

impl Route {
    fn taking(self, link_fields: &'static [&'static str]) -> Self {
        Self { link_fields, ..self }
    }
}

pub fn all() -> Vec<Route> {
    vec![
        get("/", Viewer, fleet::show).taking(&["search", "cluster", "state"]),
        get("/rehearsals", Viewer, fleet::rehearsals).taking(&["search", "cluster", "state"]),
        get("/live", Viewer, live::changes),
        post("/logout", Viewer, login::log_out),
        get("/setup", Viewer, setup::show),
        get("/enroll", Operator, enroll::show).taking(&[
            "cluster",
            "node_pool",
            "hostname",
            "serial",
            "machine",
            "bmc.address",
            "bmc.credential",
        ]),
        post("/enroll", Operator, enroll::submit),
        get("/enrollments/{id}", Viewer, enrollments::show),
        post("/enrollments/{id}/cancel", Operator, enrollments::cancel),
        post("/enrollments/{id}/retry", Operator, enrollments::retry),
        get("/hosts", Viewer, hosts::list).taking(&["search", "cluster", "lagging"]),
        get("/adopt/file", Operator, hosts::adopt_file),
        get("/adopt", Operator, hosts::adopt_form),
        post("/adopt", Operator, hosts::adopt),
        Route { body_limit: UPLOAD_LIMIT, ..post("/adopt/file", Operator, hosts::adopt_file) },
        get("/hosts.yaml", Viewer, hosts::export).taking(&["cluster"]),
        get("/hosts/{id}", Viewer, hosts::show),
        get("/hosts/{id}/edit", Operator, hosts::changes::edit),
        post("/hosts/{id}/edit", Operator, hosts::changes::edit),
        get("/hosts/{id}/reinstall", Operator, hosts::changes::reinstall),
        post("/hosts/{id}/reinstall", Operator, hosts::changes::reinstall),
        get("/hosts/{id}/replace", Operator, hosts::changes::replace),
        post("/hosts/{id}/replace", Operator, hosts::changes::replace),
        get("/hosts/{id}/remove", Operator, hosts::changes::remove),
        post("/hosts/{id}/remove", Operator, hosts::changes::remove),
        post("/hosts/{id}/removal/cancel", Operator, hosts::cancel_removal),
        get("/machines", Viewer, machines::list).taking(&["search", "state", "label"]),
        get("/machines.csv", Viewer, machines::export).taking(&["search", "state", "label"]),
        get("/add-machine", Operator, machines::add),
        post("/add-machine", Operator, machines::add),
        get("/machines/{id}", Viewer, machines::show),
        post("/machines/{id}/spare", Operator, machines::changes::set_spare),
        get("/machines/{id}/edit", Operator, machines::changes::edit),
        post("/machines/{id}/edit", Operator, machines::changes::edit),
        get("/machines/{id}/power", Operator, machines::changes::power),
        post("/machines/{id}/power", Operator, machines::changes::power),
        get("/machines/{id}/erase", Operator, machines::changes::erase),
        post("/machines/{id}/erase", Operator, machines::changes::erase),
        get("/erasures/{id}", Viewer, machines::erasures::show),
        post("/erasures/{id}/cancel", Operator, machines::erasures::cancel),
        get("/discoveries", Viewer, machines::discoveries::list),
        post("/discoveries", Operator, machines::discoveries::start),
        get("/discoveries/{id}", Viewer, machines::discoveries::show),
        post("/discoveries/{id}/spare", Operator, machines::discoveries::mark_spare),
        get("/spares", Operator, plans::spares),
        post("/spares", Operator, plans::spares),
        get("/import", Operator, plans::import_form),
        Route { body_limit: UPLOAD_LIMIT, ..post("/import", Operator, plans::import) },
        get("/upgrade", Operator, plans::upgrade_form),
        post("/upgrade", Operator, plans::upgrade),
        get("/plans/{id}", Viewer, plans::show).taking(&["outcome"]),
        post("/plans/{id}", Operator, plans::apply),
        post("/plans/{id}/update", Operator, plans::update),
        post("/plans/{id}/discard", Operator, plans::discard),
        get("/batches", Viewer, batches::list),
        get("/batches/{id}", Viewer, batches::show).taking(&["state"]),
        post("/batches/{id}", Operator, batches::change),
        post("/batches/{id}/pause", Operator, batches::pause),
        post("/batches/{id}/resume", Operator, batches::resume),
        post("/batches/{id}/cancel", Operator, batches::cancel),
        get("/batches/{id}/results.csv", Viewer, batches::export),
        get("/clusters", Viewer, clusters::list),
        post("/clusters", Admin, clusters::add),
        get("/clusters/{name}", Viewer, clusters::show),
        post("/clusters/{name}", Admin, clusters::change),
        post("/clusters/{name}/remove", Admin, clusters::remove),
        post("/demo/pools/{name}/raise", Operator, clusters::raise_version),
        get("/images", Viewer, images::list),
        post("/images", Admin, images::add),
        post("/images/{sha256}/remove", Admin, images::remove),
        get("/credentials", Viewer, credentials::list),
        post("/credentials", Admin, credentials::add),
        get("/credentials/{name}", Admin, credentials::edit),
        post("/credentials/{name}", Admin, credentials::change),
        get("/credentials/{name}/test", Operator, credentials::test),
        post("/credentials/{name}/test", Operator, credentials::test),
        post("/credentials/{name}/remove", Admin, credentials::remove),
        get("/sources", Viewer, sources::list),
        post("/sources", Admin, sources::add),
        get("/sources/{name}", Viewer, sources::show),
        post("/sources/{name}", Admin, sources::change),
        post("/sources/{name}/pull", Operator, sources::pull),
        post("/sources/{name}/forget", Operator, sources::forget),
        post("/sources/{name}/remove", Admin, sources::remove),
        get("/webhooks", Viewer, webhooks::list),
        post("/webhooks", Admin, webhooks::add),
        post("/webhooks/{name}/enable", Admin, webhooks::enable),
        post("/webhooks/{name}/test", Admin, webhooks::test),
        post("/webhooks/{name}/remove", Admin, webhooks::remove),
        get("/tokens", Admin, tokens::list),
        post("/tokens", Admin, tokens::create),
        post("/tokens/{name}/revoke", Admin, tokens::revoke),
        get("/activity", Viewer, activity::show).taking(activity::FILTERS),
        get("/activity.csv", Viewer, activity::export).taking(activity::FILTERS),
        get("/health", Operator, health::show),
        post("/support-bundles", Operator, health::support_bundle),
        get("/reference", Viewer, reference::show),
    ]
}

fn get<F: Future<Output = Shown> + Send + 'static>(path: &'static str, role: Role, handler: fn(Visit) -> F) -> Route {
    let handler = Box::new(move |visit| Box::pin(handler(visit)) as BoxFuture<'static, Shown>);
    Route { method: MethodFilter::GET, path, role, body_limit: BODY_LIMIT, link_fields: &[], handler }
}

fn post<F: Future<Output = Shown> + Send + 'static>(path: &'static str, role: Role, handler: fn(Visit) -> F) -> Route {
    Route { method: MethodFilter::POST, ..get(path, role, handler) }
}
