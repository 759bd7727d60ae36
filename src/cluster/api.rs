//! The connection to one API server.
//!
//! `kube` does TLS, credentials and proxy tunnels. Replies are read here, because its typed calls put no limit on a
//! reply's size and log one that they cannot parse, which may be a Secret.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::RETRY_AFTER;
use http::{Response, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::client::Body;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::call::Call;
use super::error::{ClusterError, Side};
use super::repeat::Repeats;
use crate::model::failure::with_causes;
use crate::model::text::one_line;
use crate::net::outbound::Outbound;
use crate::net::proxy::Proxies;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Includes the wait for a turn.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const CONCURRENT_CALLS: usize = 16;
pub(super) const REPLY_LIMIT: usize = 32 * 1024 * 1024;
const PAGE_SIZE: &str = "250";

pub(super) struct Api {
    side: Side,
    server: String,
    client: kube::Client,
    turns: Semaphore,
    /// When a call last hung until it failed, and how.
    outage: Mutex<Option<(Instant, ClusterError)>>,
    repeats: Repeats,
}

impl Api {
    pub fn new(side: Side, mut config: kube::Config, outbound: &Outbound) -> Result<Self, ClusterError> {
        let unusable = |reason: &str| ClusterError::Kubeconfig { side, reason: reason.to_owned() };
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // It would also repeat an eviction that a budget refused, which is an answer.
        config.default_retry = false;
        // `kube` reads `NO_PROXY` in a way of its own, and in a pod it reads neither variable.
        config.proxy_url = config.proxy_url.take().or_else(|| Proxies::from_env().for_target(&config.cluster_url));
        if config.proxy_url.as_ref().is_some_and(|proxy| !matches!(proxy.scheme_str(), Some("http" | "https"))) {
            return Err(unusable("the environment names a proxy for it that is neither http:// nor https://"));
        }
        if let (None, Some(extra)) = (&config.root_cert, outbound.extra_ca()) {
            let system = rustls_native_certs::load_native_certs().certs.into_iter();
            let roots = system.chain(CertificateDer::pem_slice_iter(extra.as_bytes()).flatten());
            let usable = roots.filter(|root| rustls::RootCertStore::empty().add(root.clone()).is_ok());
            config.root_cert = Some(usable.map(|root| root.to_vec()).collect());
        }
        let mut server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        if let Some(proxy) = config.proxy_url.as_ref().and_then(Uri::host) {
            server = format!("{server} (through the proxy {proxy})");
        }
        let client = kube::Client::try_from(config).map_err(|error| unusable(&with_causes(&error)))?;
        Ok(Self {
            side,
            server,
            client,
            turns: Semaphore::new(CONCURRENT_CALLS),
            outage: Mutex::new(None),
            repeats: Repeats::default(),
        })
    }

    pub fn send<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<Reply, ClusterError>> {
        let asked = Instant::now();
        let exchange = async move {
            let _turn = self.turns.acquire().await;
            // Those queued behind a call that hung need not each find out for themselves.
            if let Some((_, error)) = self.outage.lock().as_ref().filter(|(found, _)| *found > asked) {
                return Err(error.clone());
            }
            let started = Instant::now();
            let outcome = async { self.read(call, self.open(call).await?).await }.await;
            if let Err(error @ ClusterError::Unreachable { .. }) = &outcome
                && started.elapsed() >= CONNECT_TIMEOUT
            {
                *self.outage.lock() = Some((Instant::now(), error.clone()));
            }
            Ok(Reply { side: self.side, action: call.action(), body: outcome? })
        };
        self.in_time(exchange).boxed()
    }

    /// The body of a reply that does not end soon. It takes no turn.
    pub async fn stream(&self, call: &Call) -> Result<Body, ClusterError> {
        self.in_time(self.open(call)).await
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, ClusterError>>) -> Result<T, ClusterError> {
        let late = |_| Err(self.unreachable(format!("no answer within {} s", CALL_TIMEOUT.as_secs())));
        timeout(CALL_TIMEOUT, work).await.unwrap_or_else(late)
    }

    async fn open(&self, call: &Call) -> Result<Body, ClusterError> {
        self.repeats.run(|| self.try_once(call).boxed()).await
    }

    /// Beside an error, the server's `Retry-After`.
    async fn try_once(&self, call: &Call) -> Result<Body, (ClusterError, Option<Duration>)> {
        let response = self.request(call).await.map_err(|error| (error, None))?;
        if response.status().is_success() {
            return Ok(response.into_body());
        }
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err((self.refusal(call, response).await, seconds.map(Duration::from_secs)))
    }

    async fn request(&self, call: &Call) -> Result<Response<Body>, ClusterError> {
        let side = self.side;
        let Some(request) = call.request() else {
            let message = "no object can have that name".to_owned();
            return Err(ClusterError::Refused { side, action: call.action(), status: 400, message });
        };
        self.client.send(request).await.map_err(|error| {
            // The outer layers of the chain say only that a request failed.
            let root = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
            match root.map(ToString::to_string).unwrap_or_default() {
                cause if cause.contains("invalid peer certificate") => {
                    ClusterError::Untrusted { side, server: self.server.clone(), cause }
                }
                cause if cause == "deadline has elapsed" => self.unreachable("the connection timed out".into()),
                cause => self.unreachable(cause),
            }
        })
    }

    async fn refusal(&self, call: &Call, response: Response<Body>) -> ClusterError {
        let (side, status) = (self.side, response.status());
        let body = match self.read(call, response.into_body()).await {
            Ok(body) => body,
            Err(error) => return error,
        };
        let message = serde_json::from_slice::<Status>(&body).ok().filter(|status| !status.message.is_empty());
        let message = message.map_or_else(|| status.canonical_reason().unwrap_or("no reason").into(), Status::text);
        match status.as_u16() {
            401 => ClusterError::Unauthorized { side, may_pass: false },
            403 => ClusterError::Forbidden { side, action: call.action(), message },
            status => ClusterError::Refused { side, action: call.action(), status, message },
        }
    }

    async fn read(&self, call: &Call, body: Body) -> Result<Bytes, ClusterError> {
        match Limited::new(body, REPLY_LIMIT).collect().await {
            Ok(body) => Ok(body.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => {
                let reason = format!("it is larger than the limit of {} MiB", REPLY_LIMIT >> 20);
                Err(ClusterError::BadReply { side: self.side, action: call.action(), reason })
            }
            Err(error) => Err(self.unreachable(format!("the reply broke off: {}", with_causes(&*error)))),
        }
    }

    fn unreachable(&self, cause: String) -> ClusterError {
        ClusterError::Unreachable { side: self.side, server: self.server.clone(), cause }
    }
}

pub(super) struct Reply {
    side: Side,
    action: String,
    body: Bytes,
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, ClusterError> {
        serde_json::from_slice(&self.body).map_err(|error| unexpected_json(self.side, &self.action, &error))
    }
}

/// Gives the place only, since the parser's message can quote the value.
pub(super) fn unexpected_json(side: Side, action: &str, error: &serde_json::Error) -> ClusterError {
    let reason = format!("it is not the JSON expected (line {}, column {})", error.line(), error.column());
    ClusterError::BadReply { side, action: action.to_owned(), reason }
}

/// `None` for a 404.
pub(super) fn found<T>(outcome: Result<T, ClusterError>) -> Result<Option<T>, ClusterError> {
    match outcome {
        Err(error) if error.status() == Some(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    message: String,
    reason: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    causes: Vec<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cause {
    message: String,
}

impl Status {
    /// A refused eviction names its disruption budget only among the causes; other messages repeat theirs.
    fn text(self) -> String {
        let causes = self.details.causes.into_iter().filter(|_| self.reason == "TooManyRequests");
        one_line(&causes.fold(self.message, |text, cause| format!("{text} {}", cause.message)), 1000)
    }
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: String,
}

pub(super) struct Listing<T> {
    pub items: Vec<T>,
    pub resource_version: String,
}

/// Something that takes calls: an API server, or whichever connection currently leads to one.
pub(super) trait Endpoint: Sync {
    fn call<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<Reply, ClusterError>>;
}

/// Every page of a list.
pub(super) async fn list<T: DeserializeOwned>(api: &dyn Endpoint, call: Call) -> Result<Listing<T>, ClusterError> {
    let first = call.query("limit", PAGE_SIZE);
    let (mut items, mut next) = (Vec::new(), first.clone());
    loop {
        let page: Page<T> = api.call(&next).await?.json()?;
        items.extend(page.items.into_iter().flatten());
        if page.metadata.r#continue.is_empty() {
            return Ok(Listing { items, resource_version: page.metadata.resource_version });
        }
        next = first.clone().query("continue", &page.metadata.r#continue);
    }
}
