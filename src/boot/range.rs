//! Answers reads of an ISO or a part of one: `HEAD`, and `GET` of the whole or of one range.

#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::{ACCEPT_RANGES, ALLOW, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, IF_RANGE, LAST_MODIFIED, RANGE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use httpdate::HttpDate;
use tokio_util::task::TaskTracker;

use super::meter::Meter;
use crate::image::ImageFile;

/// A file at its URL.
pub struct Served {
    pub(super) file: ImageFile,
    pub(super) modified: Bytes,
    pub meter: Arc<Meter>,
    /// Follows its downloads, if their client gives up on one that breaks off.
    pub(super) unresumable: Option<TaskTracker>,
}

impl Served {
    /// `modified` must be the same for as long as the URL lives, or some clients download the ISO again.
    pub fn new(file: ImageFile, modified: SystemTime) -> Self {
        Self { file, modified: HttpDate::from(modified).to_string().into(), meter: Arc::default(), unresumable: None }
    }
}

pub fn respond(served: Arc<Served>, method: &Method, headers: &HeaderMap) -> Response {
    if !matches!(*method, Method::GET | Method::HEAD) {
        return (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "GET, HEAD")]).into_response();
    }
    let (size, modified) = (served.file.len(), served.modified.clone());
    // We send no entity tag, so only our own date can show that the client's copy is this one.
    let is_same_file = headers.get(IF_RANGE).is_none_or(|validator| validator.as_bytes() == modified);
    let asked = headers.get(RANGE).filter(|_| is_same_file && method == Method::GET);
    let wanted = asked.and_then(|value| value.to_str().ok()).map_or(Wanted::Whole, |value| wanted(value, size));
    let (status, range, content_range) = match wanted {
        Wanted::Whole => (StatusCode::OK, 0..size, None),
        Wanted::Part(part) => {
            let content_range = format!("bytes {}-{}/{size}", part.start, part.end - 1);
            (StatusCode::PARTIAL_CONTENT, part, Some(content_range))
        }
        Wanted::Nothing => (StatusCode::RANGE_NOT_SATISFIABLE, 0..0, Some(format!("bytes */{size}"))),
    };
    let mut head = HeaderMap::with_capacity(6);
    head.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    head.insert(CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
    head.insert(CONTENT_LENGTH, (range.end - range.start).into());
    for (name, text) in [(CONTENT_RANGE, content_range.map(Bytes::from)), (LAST_MODIFIED, Some(modified))] {
        head.extend(text.and_then(|text| HeaderValue::from_maybe_shared(text).ok()).map(|value| (name, value)));
    }
    let mut response =
        Response::new(if method == Method::HEAD || range.is_empty() { Body::empty() } else { body(served, range) });
    (*response.status_mut(), *response.headers_mut()) = (status, head);
    response
}

/// A reader that stalls holds about one piece.
fn body(served: Arc<Served>, range: Range<u64>) -> Body {
    let token = served.unresumable.as_ref().map(TaskTracker::token);
    Body::from_stream(futures::stream::try_unfold((served, range, token), |(served, mut range, token)| async move {
        let piece = served
            .file
            .piece(range.clone())
            .await
            .inspect_err(|error| tracing::error!(%error, "cannot read an image"))?;
        if piece.is_empty() {
            return Ok::<_, std::io::Error>(None);
        }
        range.start += piece.len() as u64;
        served.meter.add(piece.len() as u64);
        Ok(Some((piece, (served, range, token))))
    }))
}

#[derive(Debug, PartialEq)]
enum Wanted {
    Whole,
    /// Never empty.
    Part(Range<u64>),
    Nothing,
}

/// Reads a `Range` header. RFC 9110 lets a server ignore it, which we do for other units and for several ranges.
fn wanted(header: &str, size: u64) -> Wanted {
    match header.split_once('=') {
        Some((unit, range)) if unit.trim().eq_ignore_ascii_case("bytes") && !range.contains(',') => {
            one_range(range, size).filter(|range| !range.is_empty()).map_or(Wanted::Nothing, Wanted::Part)
        }
        _ => Wanted::Whole,
    }
}

fn one_range(text: &str, size: u64) -> Option<Range<u64>> {
    let (first, last) = text.split_once('-')?;
    match (first.trim(), last.trim()) {
        ("", suffix) => Some(size.saturating_sub(position(suffix)?)..size),
        (first, "") => Some(position(first)?..size),
        (first, last) => Some(position(first)?..size.min(position(last)?.saturating_add(1))),
    }
}

/// A number too large to hold is still past the end of any file.
fn position(digits: &str) -> Option<u64> {
    (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())).then(|| digits.parse().unwrap_or(u64::MAX))
}
