//! The routes of the boot listeners. Each needs a secret in its path: one enrollment's own, or the probe's.

pub mod probe;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Json, Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use http::StatusCode;
use http::header::{CACHE_CONTROL, RETRY_AFTER};

use super::isos::ServedIsos;
use super::range;
use crate::enrollment::host_calls::{self, CallError};
use crate::registry::Service;

const CHECK_IN_LIMIT: usize = 1 << 20;
const REPORT_LIMIT: usize = 256 << 10;

/// Served over HTTP as well as HTTPS, as many BMCs take only one of them.
pub fn media(isos: Arc<ServedIsos>, service: Arc<Service>) -> Router {
    let probe = get(probe::answer).with_state(service);
    Router::new().route("/m/{file}", get(iso)).route("/m/{file}/probe", probe).with_state(isos)
}

/// Served over HTTPS only: the ignition holds the cluster's secrets.
pub fn host(service: Arc<Service>) -> Router {
    Router::new()
        // A HEAD would otherwise run the same handler, and could use up the permit.
        .route("/h/{secret}/ignition", get(ignition).head(StatusCode::METHOD_NOT_ALLOWED))
        .route("/h/{secret}/check-in", post(check_in).layer(DefaultBodyLimit::max(CHECK_IN_LIMIT)))
        .route("/h/{secret}/report", post(report).layer(DefaultBodyLimit::max(REPORT_LIMIT)))
        .route("/h/{secret}/probe", get(probe::answer))
        .with_state(service)
}

/// It reads the request in place: extractors would copy the path and the headers for every range.
async fn iso(State(isos): State<Arc<ServedIsos>>, request: Request) -> Result<Response, CallError> {
    let (head, _) = request.into_parts();
    let secret = head.uri.path().strip_prefix("/m/").and_then(|file| file.strip_suffix(".iso"));
    Ok(range::respond(isos.get(secret.ok_or(CallError::Dead)?).await?, &head.method, &head.headers))
}

async fn ignition(State(service): State<Arc<Service>>, Path(secret): Path<String>) -> Result<Response, CallError> {
    let config = host_calls::ignition(&service, &secret).await?;
    Ok(([(CACHE_CONTROL, "no-store")], Json(config)).into_response())
}

async fn check_in(State(service): State<Arc<Service>>, Path(secret): Path<String>, body: Bytes) -> Response {
    match Json::from_bytes(&body) {
        Ok(Json(check_in)) => host_calls::check_in(&service, &secret, &check_in).await.map(Json).into_response(),
        Err(rejection) => rejection.into_response(),
    }
}

async fn report(State(service): State<Arc<Service>>, Path(secret): Path<String>, body: Bytes) -> Response {
    match Json::from_bytes(&body) {
        Ok(Json(report)) => match host_calls::report(&service, &secret, &report).await {
            Ok(()) => StatusCode::NO_CONTENT.into_response(),
            Err(CallError::Dead) => StatusCode::GONE.into_response(),
            Err(error) => error.into_response(),
        },
        Err(rejection) => rejection.into_response(),
    }
}

/// The installer retries a 503 for ever and gives up at a 404.
impl IntoResponse for CallError {
    fn into_response(self) -> Response {
        if let Self::Store(error) = &self {
            tracing::warn!(%error, "cannot answer a host or BMC");
        }
        match self {
            Self::Dead => StatusCode::NOT_FOUND.into_response(),
            Self::NotYet | Self::Store(_) => (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "2")]).into_response(),
        }
    }
}
