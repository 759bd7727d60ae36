//! The API client behind the commands that need a running service.

use std::path::PathBuf;

use anyhow::{Context, bail};
use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::local::{LocalService, is_loopback};
use super::output::Usage;
use crate::edge::problem::Problem;
use crate::model::failure::with_causes;
use crate::model::page::{MAX_PAGE_SIZE, Page};
use crate::model::secret::Secret;
use crate::model::text::one_line;

const DEFAULT_SERVER: &str = "http://127.0.0.1:8080";
/// A dry run waits on a BMC, and a slow one takes minutes to list its drives.
const REPLY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(600);

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Service")]
pub struct Connection {
    /// The service's URL [default: the one running on this machine]
    #[arg(long, global = true, env = "RACKJOIN_SERVER", value_name = "URL")]
    server: Option<String>,
    /// An API token. Prefer the variable: arguments show in `ps` [default: the local service's admin token]
    #[arg(long, global = true, env = "RACKJOIN_TOKEN", hide_env_values = true)]
    token: Option<Secret>,
    /// PEM certificates to trust for the service, besides the system's
    #[arg(long, global = true, env = "RACKJOIN_SERVER_CA", value_name = "FILE")]
    server_ca: Option<PathBuf>,
    /// Why you make this change, such as a ticket. It goes into the audit trail
    #[arg(long, global = true, value_name = "TEXT")]
    reason: Option<String>,
}

/// The service could not be asked, or could not answer just now.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(String);

pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: Secret,
    reason: Option<String>,
}

impl Connection {
    /// `is_ca_typed` tells `--server-ca` from its variable, which may be meant for another service.
    pub fn open(&self, is_ca_typed: bool) -> anyhow::Result<Client> {
        let local = LocalService::running();
        let url = match (&self.server, local.as_slice()) {
            (Some(text), _) => Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https")),
            (None, []) => Url::parse(DEFAULT_SERVER).ok(),
            (None, [only]) => Some(only.url.clone()),
            (None, several) => {
                let urls: Vec<_> = several.iter().map(|service| service.url.as_str()).collect();
                bail!(Usage(format!("several services run here ({}); pick one with --server", urls.join(", "))))
            }
        };
        let url = url.ok_or_else(|| Usage(format!("--server must be a URL such as {DEFAULT_SERVER}")))?;
        if is_ca_typed && url.scheme() == "http" {
            bail!(Usage("--server-ca would have no effect: the service's URL is not https://".into()));
        }
        // A local token goes only to the service that it belongs to.
        let token = match (&self.token, local.iter().find(|service| service.is_at(&url))) {
            (Some(token), _) => Some(token.clone()),
            (None, Some(service)) => service.token()?,
            (None, None) if self.server.is_none() => bail!(
                "no rackjoin of yours is running on this machine\nhint: Start `rackjoin serve`, or set RACKJOIN_SERVER and RACKJOIN_TOKEN."
            ),
            (None, None) => None,
        };
        let token = token.with_context(|| format!("there is no token for {url}\nhint: Set RACKJOIN_TOKEN."))?;
        Ok(Client { reason: self.reason.clone(), ..Client::new(url, token, self.server_ca.as_deref())? })
    }
}

impl Client {
    pub fn new(base: Url, token: Secret, ca_file: Option<&std::path::Path>) -> anyhow::Result<Self> {
        let mut http = crate::app::outbound(ca_file)?
            .client()?
            .read_timeout(REPLY_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if is_loopback(&base) {
            http = http.no_proxy();
        }
        if base.scheme() == "http" {
            http = http.tls_certs_only([]);
        }
        Ok(Self { http: http.build()?, base, token, reason: None })
    }

    /// `path` is below `/api/v1`; each part is escaped.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["api", "v1"]).extend(path);
        }
        if let Some(reason) = self.reason.as_ref().filter(|_| !method.is_safe()) {
            url.query_pairs_mut().append_pair("reason", reason);
        }
        self.http.request(method, url).bearer_auth(self.token.expose().trim())
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> anyhow::Result<T> {
        self.send(self.request(Method::GET, path)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> anyhow::Result<T> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    /// A POST with no body.
    pub async fn act<T: DeserializeOwned>(&self, path: &[&str]) -> anyhow::Result<T> {
        self.send(self.request(Method::POST, path)).await
    }

    pub async fn patch<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> anyhow::Result<T> {
        self.send(self.request(Method::PATCH, path).json(body)).await
    }

    pub async fn delete(&self, path: &[&str]) -> anyhow::Result<()> {
        self.exchange(self.request(Method::DELETE, path)).await.map(drop)
    }

    /// Every page of a paged list.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &(impl Serialize + ?Sized),
    ) -> anyhow::Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let request = self.request(Method::GET, path).query(query).query(&[("limit", MAX_PAGE_SIZE)]);
            let page: Page<T> = self.send(request.query(&[("cursor", &cursor)])).await?;
            items.extend(page.items);
            cursor = page.next;
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        let body = self.exchange(request).await?;
        serde_json::from_slice(&body)
            .with_context(|| format!("{} did not answer as this version of rackjoin does", self.base))
    }

    /// The body of a successful reply; a problem becomes an error with its hint.
    pub async fn exchange(&self, request: RequestBuilder) -> anyhow::Result<bytes::Bytes> {
        let unreachable = |error: reqwest::Error| {
            let cause = with_causes(&error.without_url());
            Unreachable(format!(
                "cannot reach {}: {cause}\nhint: Check --server, and that `rackjoin serve` runs there.",
                self.base
            ))
        };
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let body = response.bytes().await.map_err(unreachable)?;
        if status.is_success() {
            return Ok(body);
        }
        let message = match serde_json::from_slice::<Problem>(&body) {
            Ok(problem) => describe(problem),
            Err(_) => format!("{} answered {status}: {}", self.base, one_line(&String::from_utf8_lossy(&body), 200)),
        };
        match status.as_u16() {
            502..=504 => bail!(Unreachable(message)),
            _ => bail!(message),
        }
    }
}

/// Ends with the code, which `rackjoin explain` takes.
fn describe(problem: Problem) -> String {
    let text = if problem.errors.len() > 1 {
        problem.errors.iter().fold("the request was refused:".to_owned(), |text, error| format!("{text}\n  {error}"))
    } else {
        problem.detail + &problem.hint.map(|hint| format!("\nhint: {hint}")).unwrap_or_default()
    };
    format!("{text}\ncode: {}", problem.code)
}

/// The given parameters of a query.
pub fn query<const N: usize>(pairs: [(&'static str, Option<String>); N]) -> Vec<(&'static str, String)> {
    pairs.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The given fields of a JSON merge patch.
pub fn patch<const N: usize>(fields: [(&str, Option<Value>); N]) -> Value {
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
