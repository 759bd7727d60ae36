//! As much of NetBox's API as a source uses. Like the real one, it pages, and ignores a filter that it does not know.

use std::io;
use std::sync::Arc;

use axum::extract::{Path, Query, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::{AUTHORIZATION, LOCATION};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

pub const V1_TOKEN: &str = "0123456789abcdef0123456789abcdef01234567";
pub const V2_TOKEN: &str = "nbt_0123456789ab.0123456789abcdef0123456789abcdef01234567";
const PAGE_SIZE: usize = 2;
const STATUSES: [&str; 7] = ["offline", "active", "planned", "staged", "failed", "inventory", "decommissioning"];
/// Each parameter that is known, and the field that it compares.
const FILTERS: [(&str, &str); 7] = [
    ("slug", "/slug"),
    ("id", "/id"),
    ("status", "/status/value"),
    ("role", "/role/slug"),
    ("site", "/site/slug"),
    ("device_id", "/device/id"),
    ("assigned_object_id", "/assigned_object_id"),
];

/// Objects are in the API's own form.
#[derive(Default)]
pub struct Contents {
    pub devices: Vec<Value>,
    pub interfaces: Vec<Value>,
    pub ip_addresses: Vec<Value>,
    pub journal: Vec<Value>,
    pub saved_filters: Vec<Value>,
    /// After each page of devices, its first one becomes active.
    pub activates_while_paging: bool,
    /// The origin of `next` links, which is wrong behind a proxy that is set up badly.
    pub link_origin: Option<String>,
    pub redirect_to: Option<String>,
    pub is_down: bool,
    /// So many writes are carried out but answered with 502.
    pub replies_to_lose: usize,
    pub requests: usize,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Contents>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock()
    }
}

pub struct SimNetBox {
    url: String,
    contents: Shared,
    _stop: DropGuard,
}

impl SimNetBox {
    pub async fn start(mut contents: Contents) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        contents.link_origin.get_or_insert_with(|| url.clone());
        let contents = Shared(Arc::new(Mutex::new(contents)));
        let router = Router::new()
            .route("/api/{app}/{kind}/", get(list).post(add_journal_entry))
            .route("/api/dcim/devices/{id}/", get(device).patch(set_status))
            .layer(from_fn_with_state(contents.clone(), admit))
            .with_state(contents.clone());
        let stop = CancellationToken::new();
        tokio::spawn(crate::net::serve::serve(listener, None, router, stop.clone()));
        Ok(Self { url, contents, _stop: stop.drop_guard() })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock()
    }
}

fn refusal(status: StatusCode, detail: &str) -> Response {
    (status, Json(json!({"detail": detail}))).into_response()
}

async fn admit(State(shared): State<Shared>, request: Request, next: Next) -> Response {
    let is_write = !request.method().is_safe();
    {
        let mut contents = shared.lock();
        contents.requests += 1;
        if let Some(target) = &contents.redirect_to {
            return (StatusCode::FOUND, [(LOCATION, format!("{target}{}", request.uri()))]).into_response();
        }
        if contents.is_down {
            return StatusCode::BAD_GATEWAY.into_response();
        }
    }
    let login = request.headers().get(AUTHORIZATION);
    if ![format!("Token {V1_TOKEN}"), format!("Bearer {V2_TOKEN}")]
        .iter()
        .any(|good| login.is_some_and(|it| it == good))
    {
        return refusal(StatusCode::FORBIDDEN, "Invalid token");
    }
    let reply = next.run(request).await;
    let mut contents = shared.lock();
    if is_write && contents.replies_to_lose > 0 {
        contents.replies_to_lose -= 1;
        return StatusCode::BAD_GATEWAY.into_response();
    }
    reply
}

async fn list(
    State(shared): State<Shared>,
    Path((app, kind)): Path<(String, String)>,
    Query(query): Query<Vec<(String, String)>>,
) -> Response {
    let mut contents = shared.lock();
    let all = match kind.as_str() {
        "devices" => &contents.devices,
        "interfaces" => &contents.interfaces,
        "ip-addresses" => &contents.ip_addresses,
        "journal-entries" => &contents.journal,
        "saved-filters" => &contents.saved_filters,
        _ => return refusal(StatusCode::NOT_FOUND, "Not found."),
    };
    let values = |name: &'static str| query.iter().filter(move |(key, _)| key == name).map(|(_, value)| value);
    let passes = |item: &&Value| {
        FILTERS.iter().filter(|(name, _)| values(name).next().is_some()).all(|(name, field)| {
            let own = item.pointer(field).map(Value::to_string).unwrap_or_default();
            values(name).any(|value| value == own.trim_matches('"'))
        })
    };
    let is_named = |item: &&Value| {
        let name = item["name"].as_str().unwrap_or_default().to_lowercase();
        values("name__isw").next().is_none() || values("name__isw").any(|start| name.starts_with(&start.to_lowercase()))
    };
    let number = |name| values(name).next().and_then(|value| value.parse::<usize>().ok());
    let (offset, limit) = (number("offset").unwrap_or(0), number("limit").unwrap_or(PAGE_SIZE).clamp(1, PAGE_SIZE));
    let is_after = |item: &&Value| number("id__gt").is_none_or(|id| item["id"].as_u64() > Some(id as u64));
    let has_fields = |item: &&Value| query.iter().all(|(key, value)| has_custom_field(item, key, value));
    let mut matching: Vec<&Value> =
        all.iter().filter(passes).filter(is_named).filter(is_after).filter(has_fields).collect();
    if values("ordering").any(|field| field == "id") {
        matching.sort_by_key(|item| item["id"].as_u64());
    }
    let end = offset.saturating_add(limit);
    let next = contents.link_origin.as_ref().filter(|_| end < matching.len());
    let next = next.map(|origin| format!("{origin}/api/{app}/{kind}/?limit={limit}&offset={end}"));
    let mut page =
        json!({"count": matching.len(), "next": next, "results": matching.get(offset..end.min(matching.len()))});
    if values("omit").any(|field| field == "config_context") {
        let results = page["results"].as_array_mut().into_iter().flatten();
        results.filter_map(Value::as_object_mut).for_each(|fields| drop(fields.remove("config_context")));
    }
    if contents.activates_while_paging && kind == "devices" && values("status").next().is_some() {
        let first = contents.devices.iter_mut().filter(|device| device["id"] == page["results"][0]["id"]);
        first.for_each(|device| device["status"] = json!({"value": "active"}));
    }
    Json(page).into_response()
}

/// Text is matched loosely, and so has no lookups. A flag's value counts only in these spellings.
fn has_custom_field(device: &Value, key: &str, value: &str) -> bool {
    match (key.strip_prefix("cf_").and_then(|name| device["custom_fields"].get(name)), value) {
        (Some(Value::Bool(own)), "true" | "True") => *own,
        (Some(Value::Bool(own)), "false" | "False") => !own,
        (Some(Value::String(own)), _) => own.to_lowercase().contains(&value.to_lowercase()),
        _ => true,
    }
}

async fn device(State(shared): State<Shared>, Path(id): Path<u64>) -> Response {
    match shared.lock().devices.iter().find(|device| device["id"] == id) {
        Some(device) => Json(device).into_response(),
        None => refusal(StatusCode::NOT_FOUND, "No Device matches the given query."),
    }
}

async fn set_status(State(shared): State<Shared>, Path(id): Path<u64>, Json(change): Json<Value>) -> Response {
    if !STATUSES.iter().any(|status| change["status"] == *status) {
        return (StatusCode::BAD_REQUEST, Json(json!({"status": ["That is not a valid choice."]}))).into_response();
    }
    for device in shared.lock().devices.iter_mut().filter(|device| device["id"] == id) {
        device["status"] = json!({"value": change["status"]});
    }
    device(State(shared), Path(id)).await
}

async fn add_journal_entry(State(shared): State<Shared>, Json(mut entry): Json<Value>) -> Response {
    let journal = &mut shared.lock().journal;
    entry["id"] = json!(journal.len() + 1);
    journal.push(entry.clone());
    (StatusCode::CREATED, Json(entry)).into_response()
}
