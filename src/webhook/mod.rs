//! Events out, signed as Standard Webhooks specifies.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use jiff::Timestamp;

use crate::model::code::Code;
use crate::model::failure::{Explain, with_causes};
use crate::model::webhook::{SigningSecret, WebUrl};
use crate::net::outbound::{Outbound, read_limited};

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error("the endpoint cannot be reached: {0}")]
    Unreachable(String),
    #[error("the endpoint answered {status}")]
    Refused { status: StatusCode, retry_after: Option<Duration> },
    #[error("the endpoint answered 410 Gone, so the webhook is disabled")]
    Gone,
}

impl Explain for DeliveryError {
    fn code(&self) -> Code {
        match self {
            Self::Unreachable(_) => Code::WebhookUnreachable,
            Self::Refused { .. } => Code::WebhookRefused,
            Self::Gone => Code::WebhookGone,
        }
    }

    fn hint(&self) -> String {
        match self {
            Self::Unreachable(_) => "Check the URL, the proxy settings and that rackjoin trusts the endpoint's CA.",
            Self::Refused { status, .. } if status.is_redirection() => {
                "Redirects are not followed; give the final URL."
            }
            Self::Refused { .. } => "Look at the endpoint's log, and check that it has this webhook's secret.",
            Self::Gone => "Enable the webhook again, or remove it.",
        }
        .to_owned()
    }

    fn is_transient(&self) -> bool {
        !matches!(self, Self::Gone)
    }
}

impl From<reqwest::Error> for DeliveryError {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(with_causes(&error.without_url()))
    }
}

pub struct Sender(reqwest::Client);

impl Sender {
    pub fn new(outbound: &Outbound) -> Result<Self, DeliveryError> {
        Ok(Self(outbound.client()?.redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT).build()?))
    }

    /// One attempt. `id` stays the same across attempts, so that the receiver can drop repeats.
    pub async fn deliver(
        &self,
        url: &WebUrl,
        secrets: &[&SigningSecret],
        id: &str,
        body: String,
    ) -> Result<(), DeliveryError> {
        let now = Timestamp::now().as_second();
        let signatures: Vec<String> = secrets.iter().map(|secret| signature(secret, id, now, &body)).collect();
        let request = (self.0.post(url.url().clone()))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", signatures.join(" "));
        let reply = request.body(body).send().await?;
        let status = reply.status();
        let retry_after = reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        // Reading the reply frees the connection for the next event.
        let _ = read_limited(reply, 16 << 10).await;
        match status {
            _ if status.is_success() => Ok(()),
            StatusCode::GONE => Err(DeliveryError::Gone),
            _ => Err(DeliveryError::Refused { status, retry_after: retry_after.map(Duration::from_secs) }),
        }
    }
}

pub fn signature(secret: &SigningSecret, id: &str, timestamp: i64, body: &str) -> String {
    let tag =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &secret.key()), format!("{id}.{timestamp}.{body}").as_bytes());
    format!("v1,{}", BASE64_STANDARD.encode(tag))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::secret::Secret;

    /// The expected value is what the Python package `standardwebhooks` gives.
    #[test]
    fn a_signature_is_the_reference_librarys() {
        let secret = Secret::new("whsec_cmFja2pvaW4gdGVzdCBzZWNyZXQgMDEyMzQ1Njc4OQ==").try_into().unwrap();
        assert_eq!(
            signature(&secret, "evt_7", 1_798_000_000, r#"{"type":"é"}"#),
            "v1,Ri0kuuUrQo7jUHd+ZgfLq8/zKYjv/VxI5ENn+cumVi8="
        );
    }
}
