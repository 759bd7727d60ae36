//! Any request that changes something may say why: in the field `reason` of its JSON body, or in its query.

use axum::extract::{FromRequest, Request};
use axum::middleware::Next;
use axum::response::Response;
use http::header::CONTENT_TYPE;
use serde_json::Value;

use super::extract::{Raw, parse_object};
use crate::access::Caller;
use crate::edge::problem::Reply;
use crate::model::text::FieldError;

pub const FIELD: &str = "reason";

/// Middleware that moves the reason from the request to its caller.
pub async fn hand_to_caller(request: Request, next: Next) -> Reply<Response> {
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let in_query = query.find(|(name, _)| name == FIELD).map(|(_, reason)| reason.into_owned());
    let is_upload = request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/"));
    let (mut request, in_body) = if is_upload { (request, None) } else { take_from_body(request).await? };
    if let Some((reason, caller)) = in_body.or(in_query).zip(request.extensions_mut().get_mut::<Caller>()) {
        caller.give_reason(&reason)?;
    }
    Ok(next.run(request).await)
}

/// A body that is no JSON object is left for its route to refuse.
async fn take_from_body(request: Request) -> Reply<(Request, Option<String>)> {
    let (head, body) = request.into_parts();
    let Raw(bytes) = Raw::from_request(Request::from_parts(head.clone(), body), &()).await?;
    let mut fields = parse_object(&bytes).unwrap_or_default();
    let reason = match fields.as_object_mut().and_then(|fields| fields.remove(FIELD)) {
        None => return Ok((Request::from_parts(head, bytes.into()), None)),
        Some(Value::Null) => None,
        Some(Value::String(reason)) => Some(reason),
        Some(_) => return Err(FieldError::new(FIELD, "expected a string").into()),
    };
    Ok((Request::from_parts(head, fields.to_string().into()), reason))
}
