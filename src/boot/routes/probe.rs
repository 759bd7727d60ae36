//! A small file for `rackjoin doctor`, which shows whether ranged reads survive the way to a boot listener.

use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_RANGE, RANGE};
use http::{HeaderMap, StatusCode};

use crate::crypto::sha256_hex;
use crate::registry::Service;

const SIZE: usize = 64 << 10;
/// The one range that is answered. It takes several packets, so a path with too small an MTU shows.
pub const PART: RangeInclusive<usize> = 32_768..=49_151;

pub fn range_header() -> String {
    format!("bytes={}-{}", PART.start(), PART.end())
}

pub fn content() -> Vec<u8> {
    (0..SIZE).map(|offset| (offset % 251) as u8).collect()
}

pub async fn answer(State(service): State<Arc<Service>>, Path(secret): Path<String>, headers: HeaderMap) -> Response {
    if sha256_hex(secret) != sha256_hex(service.probe_secret().expose()) {
        return StatusCode::NOT_FOUND.into_response();
    }
    if headers.get(RANGE).is_none_or(|asked| *asked != range_header()) {
        return content().into_response();
    }
    let range = format!("bytes {}-{}/{SIZE}", PART.start(), PART.end());
    (StatusCode::PARTIAL_CONTENT, [(CONTENT_RANGE, range)], content()[PART].to_vec()).into_response()
}
