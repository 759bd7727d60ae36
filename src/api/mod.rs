//! The REST API. Routes and the OpenAPI document come from one registration; the rules are in the layers below.

mod batches;
mod clusters;
mod credentials;
mod discoveries;
mod enrollments;
mod erasures;
mod events;
mod extract;
mod health;
mod hosts;
mod images;
mod machines;
mod plans;
mod rehearsals;
mod sources;
mod tokens;
mod webhooks;

use std::sync::{Arc, LazyLock};

use axum::extract::DefaultBodyLimit;
use axum::routing::get;
use axum::{Json, Router, middleware};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, LOCATION, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, HeaderValue, StatusCode};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use crate::access::gate::Gate;
use crate::edge::problem::{self, Problem};
use crate::edge::{BODY_LIMIT, WEBHOOK_LIMIT, intake};
use crate::model::code::Code;
use crate::registry::Service;

type Routes = OpenApiRouter<Arc<Service>>;
type Located<T> = (StatusCode, [(HeaderName, String); 1], Json<T>);

/// A reply that says where to follow what it holds. `path` is below `/api/v1`.
fn located<T>(status: StatusCode, path: &str, body: T) -> Located<T> {
    (status, [(LOCATION, format!("/api/v1/{path}"))], Json(body))
}

#[derive(OpenApi)]
#[openapi(
    info(title = "rackjoin", description = "Takes bare-metal servers from a BMC address to Ready nodes of a HyperShift hosted cluster."),
    components(schemas(Problem)),
    security(("token" = []))
)]
struct Document;

/// Everything here needs a token.
fn guarded_routes() -> Routes {
    Routes::new()
        .merge(enrollments::routes())
        .merge(rehearsals::routes())
        .merge(events::routes())
        .merge(plans::routes())
        .merge(batches::routes())
        .merge(hosts::routes())
        .merge(machines::routes())
        .merge(discoveries::routes())
        .merge(erasures::routes())
        .merge(health::routes())
        .merge(clusters::routes())
        .merge(images::routes())
        .merge(credentials::routes())
        .merge(tokens::routes())
        .merge(sources::routes())
        .merge(webhooks::routes())
}

pub fn openapi() -> utoipa::openapi::OpenApi {
    let mut document = Document::openapi().merge_from(guarded_routes().merge(sources::signed_routes()).into_openapi());
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", scheme);
    let problem = ResponseBuilder::new()
        .description("An RFC 9457 problem")
        .content(problem::CONTENT_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for item in document.paths.paths.values_mut() {
        for operation in
            [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".to_owned(), problem.clone().into());
        }
    }
    document
}

/// Anyone may ask for it, so all share one copy.
static DOCUMENT: LazyLock<String> = LazyLock::new(|| openapi().to_json().unwrap_or_default());

pub fn router(service: Arc<Service>, gate: Arc<Gate>) -> Router {
    let guarded = Router::from(guarded_routes())
        .route(
            "/api/{*unknown}",
            axum::routing::any(async || Problem::new(StatusCode::NOT_FOUND, Code::NotFound, "there is no such route")),
        )
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, Code::MethodNotAllowed, "this route does not take that method")
        })
        .layer(middleware::from_fn_with_state((service.clone(), gate), extract::authenticate));
    Router::from(sources::signed_routes())
        .route_layer(middleware::from_fn(intake::unproven_body::<WEBHOOK_LIMIT>))
        .route("/api/v1/openapi.json", get(async || ([(CONTENT_TYPE, "application/json")], DOCUMENT.as_str())))
        .route("/healthz", get(health::alive))
        .route("/readyz", get(health::ready))
        .route_layer(middleware::map_response(intake::public))
        .merge(guarded)
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .layer(CatchPanicLayer::new())
        .layer(SetResponseHeaderLayer::overriding(CACHE_CONTROL, HeaderValue::from_static("no-store")))
        .layer(SetResponseHeaderLayer::overriding(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")))
        .with_state(service)
}
