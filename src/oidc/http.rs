//! The HTTP client for the provider, which anyone who can reach the login page can make us call.

use std::time::Duration;

use futures::future::BoxFuture;
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse};
use tokio::sync::{OnceCell, Semaphore};
use url::{Host, Url};

use crate::net::outbound::{BodyError, Outbound, read_limited};

const CALLS_AT_ONCE: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(15);
const REPLY_LIMIT: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error(transparent)]
    Call(#[from] reqwest::Error),
    #[error(transparent)]
    Body(#[from] BodyError),
    #[error("it names an address that is not https://")]
    NotPrivate,
    #[error("it did not answer in {} s", TIMEOUT.as_secs())]
    TimedOut,
}

/// Whether nobody on the way can read or alter what is sent there.
pub fn is_private(url: &Url) -> bool {
    let is_loopback = match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => return false,
    };
    url.scheme() == "https" || url.scheme() == "http" && is_loopback
}

pub struct Http {
    outbound: Outbound,
    client: OnceCell<reqwest::Client>,
    turns: Semaphore,
}

impl Http {
    pub fn new(outbound: Outbound) -> Self {
        Self { outbound, client: OnceCell::new(), turns: Semaphore::new(CALLS_AT_ONCE) }
    }

    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let request = reqwest::Request::try_from(request)?;
        if !is_private(request.url()) {
            return Err(HttpError::NotPrivate);
        }
        // A redirect would carry the client's secret to wherever it leads.
        let build = async || self.outbound.client()?.redirect(reqwest::redirect::Policy::none()).build();
        let _turn = self.turns.acquire().await;
        let reply = self.client.get_or_try_init(build).await?.execute(request).await?;
        let mut response = HttpResponse::default();
        *response.status_mut() = reply.status();
        *response.headers_mut() = reply.headers().clone();
        *response.body_mut() = read_limited(reply, REPLY_LIMIT).await?.into();
        Ok(response)
    }
}

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = HttpError;
    type Future = BoxFuture<'c, Result<HttpResponse, HttpError>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(
            async move { tokio::time::timeout(TIMEOUT, self.send(request)).await.unwrap_or(Err(HttpError::TimedOut)) },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_alone() {
        let allows = |text: &str| is_private(&text.parse().unwrap());
        assert!(["https://sso.example.com/a", "http://127.0.0.1:1", "http://[::1]"].into_iter().all(allows));
        assert!(
            !["http://sso.example.com", "http://192.0.2.1", "file:///a", "ftp://localhost"].into_iter().any(allows)
        );
    }
}
