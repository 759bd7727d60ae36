//! The one route that only the demo has. It is no part of the API, so the OpenAPI document leaves it out.

use axum::Json;
use axum::routing::post;
use serde_json::json;

use super::extract::{Key, Operator};
use crate::edge::RaiseVersion;
use crate::edge::problem::Reply;

pub fn routes<S: Clone + Send + Sync + 'static>(raise_version: RaiseVersion) -> axum::Router<S> {
    let raise = async move |_: Operator, Key(pool): Key| -> Reply<_> {
        Ok(Json(json!({"version": raise_version.raise(&pool).await?})))
    };
    axum::Router::new().route("/api/v1/demo/pools/{name}/raise", post(raise))
}
