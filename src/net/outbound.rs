//! Outgoing HTTP, which honours `HTTPS_PROXY`, `NO_PROXY`, the system's trust store and an extra CA file.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::{Certificate, Client, ClientBuilder};

use super::proxy::Proxies;
use crate::model::failure::with_causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Default)]
pub struct Outbound {
    extra_ca: Option<String>,
}

impl Outbound {
    pub fn trusting(extra_ca_pem: String) -> Self {
        Self { extra_ca: Some(extra_ca_pem) }
    }

    pub fn extra_ca(&self) -> Option<&str> {
        self.extra_ca.as_deref()
    }

    /// Reads the system's trust store when built, so build a client once and keep it.
    pub fn client(&self) -> reqwest::Result<ClientBuilder> {
        let extra = Certificate::from_pem_bundle(self.extra_ca().unwrap_or_default().as_bytes())?;
        Ok(base_client().tls_certs_merge(extra))
    }
}

/// A client that trusts `ca_pem` and nothing else.
pub fn client_trusting_only(ca_pem: &[u8]) -> reqwest::Result<ClientBuilder> {
    Ok(base_client().tls_certs_only(Certificate::from_pem_bundle(ca_pem)?))
}

fn base_client() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("rackjoin/", env!("CARGO_PKG_VERSION")))
        .proxy(Proxies::from_env().for_reqwest())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the reply is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("the reply broke off: {0}")]
    Broken(String),
}

/// Reads a whole reply, giving up as soon as it passes `limit` bytes.
pub async fn read_limited(response: reqwest::Response, limit: usize) -> Result<Bytes, BodyError> {
    match Limited::new(reqwest::Body::from(response), limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(BodyError::TooLarge(limit)),
        Err(error) => Err(BodyError::Broken(with_causes(&*error))),
    }
}
