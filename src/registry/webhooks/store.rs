//! Webhooks, each with its place in the events.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::retry::Retry;
use crate::model::webhook::{SigningSecret, WebhookSpec};
use crate::store::tables::table;
use crate::store::{Sql, Store, StoreError, Value};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Webhook {
    /// Its secret is always set.
    pub spec: WebhookSpec,
    /// The secret before the last change, and the time until which it signs as well.
    pub old_secret: Option<(SigningSecret, Timestamp)>,
    /// Every event up to this one has been delivered or passed over.
    pub last_seq: i64,
    pub delivered: u64,
    pub delivered_at: Option<Timestamp>,
    pub delay: Option<Retry>,
}

table!(Webhook, "webhooks", |webhook| webhook.spec.name, "last_seq" => Value::Integer(webhook.last_seq));

impl Store {
    /// How many events the webhook has yet to look at.
    pub async fn backlog(&self, webhook: &Webhook) -> Result<i64, StoreError> {
        let sql = Sql::new("SELECT COUNT(*) FROM events").push("WHERE seq > ?", [Value::Integer(webhook.last_seq)]);
        self.number(sql.and_among("cluster", &webhook.spec.clusters)).await
    }
}
