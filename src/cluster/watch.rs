//! Following one kind of object: list, then watch from there, for ever.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::io::StreamReader;

use super::api::{self, REPLY_LIMIT, unexpected_json};
use super::call::Resource;
use super::error::{ClusterError, Side};
use super::link::Hosted;

/// The server is asked to end each watch after this. It bounds how long a connection that died silently, as through
/// a load balancer that dropped it, can go unnoticed; resuming costs one request.
const WATCH_DURATION: Duration = Duration::from_secs(50);
const WATCH_GRACE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(super) trait Follower: Send + Sync {
    type Object: DeserializeOwned + Send;
    const RESOURCE: Resource;

    /// Everything there is. The follower is now up to date.
    fn replace(&self, objects: Vec<Self::Object>);
    fn put(&self, object: Self::Object);
    fn remove(&self, name: &str);
    /// The follower is out of date until the next `replace`.
    fn fail(&self, error: ClusterError);
}

pub(super) async fn follow(hosted: &Hosted, follower: &impl Follower) {
    let (mut version, mut pause) = (None, Duration::ZERO);
    loop {
        let started = Instant::now();
        if let Err(error) = pass(hosted, follower, &mut version).await {
            version = None;
            if error.status() != Some(410) {
                follower.fail(error);
            }
        }
        // A watch that lasted is resumed at once; one that keeps ending early is not hammered.
        if started.elapsed() > LONGEST_PAUSE {
            pause = Duration::ZERO;
        }
        sleep(pause).await;
        pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
    }
}

/// Lists if `version` is `None`, then watches until the stream ends. `version` follows what has been seen.
async fn pass<F: Follower>(hosted: &Hosted, follower: &F, version: &mut Option<String>) -> Result<(), ClusterError> {
    let (from, listed) = match version.take() {
        Some(version) => (version, None),
        None => {
            let listing = api::list(hosted, F::RESOURCE.list()).await?;
            (listing.resource_version, Some(listing.items))
        }
    };
    let seconds = WATCH_DURATION.as_secs().to_string();
    let call = F::RESOURCE.watch().query("resourceVersion", &from).query("allowWatchBookmarks", "true");
    let call = call.query("timeoutSeconds", &seconds);
    let body = hosted.stream(&call).await?;
    // Only now, so that a list that works and a watch that does not never pass for health.
    if let Some(objects) = listed {
        follower.replace(objects);
    }
    *version = Some(from);

    let deadline = Instant::now() + WATCH_DURATION + WATCH_GRACE;
    let mut lines = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other).boxed());
    let bad = |error| unexpected_json(Side::Hosted, &call.action(), &error);
    loop {
        let mut line = Vec::new();
        let read = timeout_at(deadline, (&mut lines).take(REPLY_LIMIT as u64).read_until(b'\n', &mut line)).await;
        if !matches!(read, Ok(Ok(_))) || line.last() != Some(&b'\n') {
            return Ok(());
        }
        let event: Event = serde_json::from_slice(&line).map_err(bad)?;
        let Head { metadata, code, message } = serde_json::from_str(event.object.get()).map_err(bad)?;
        match event.r#type {
            "ADDED" | "MODIFIED" => follower.put(serde_json::from_str(event.object.get()).map_err(bad)?),
            "DELETED" => follower.remove(&metadata.name),
            "BOOKMARK" => {}
            _ => {
                return Err(ClusterError::Refused { side: Side::Hosted, action: call.action(), status: code, message });
            }
        }
        *version = Some(metadata.resource_version);
    }
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// What an object, a bookmark and an error's Status have to say about the watch itself.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    metadata: Position,
    code: u16,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    name: String,
    resource_version: String,
}
