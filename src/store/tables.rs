//! Which record goes in which table, and the records that only the store's users need.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Commit, Record, Sql, Store, StoreError, Stored, Value};
use crate::crypto::authority::Authority;
use crate::model::bmc::Fingerprint;
use crate::model::cluster::ClusterSpec;
use crate::model::credential::Credential;
use crate::model::held_csr::HeldCsr;
use crate::model::id::Id;
use crate::model::image::ImageSource;
use crate::model::names::Name;
use crate::model::page::Page;
use crate::model::seq::Seq;
use crate::model::token::Token;

/// The row that is written first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Installation {
    pub authority: Authority,
    /// The shape of every record in the database. `app::upgrade` brings it up to [`Installation::FORMAT`].
    pub format: u32,
    /// What was asked for before this may have run since the backup that was restored.
    pub restored: Option<Seq>,
}

impl Installation {
    pub const KEY: &str = "this";
    pub const FORMAT: u32 = 2;
}

/// Marks a database that was restored, until its unfinished work has been ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Restored {}

impl Restored {
    pub const KEY: &str = "restored";
}

/// The certificate that a BMC showed at first contact.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pin {
    /// The BMC's host and port.
    pub authority: String,
    pub fingerprint: Fingerprint,
}

/// Where an image can be downloaded, for a replica that lacks it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KnownImage {
    pub source: ImageSource,
    /// Named by a cluster rather than added by a person, so it is no default for other clusters.
    pub automatic: bool,
}

/// An enrollment's overlay, kept apart because it is large and read seldom. Its form belongs to `image`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredOverlay {
    pub enrollment: Id,
    pub overlay: serde_json::Value,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IdempotencyKey {
    /// Of the token's id and the key.
    pub hash: String,
    pub request_hash: String,
    /// What the first request created.
    pub created: Id,
    pub expires_at: Timestamp,
}

/// Declares a record's table, its key and its other columns.
macro_rules! table {
    ($type:ty, $table:literal, |$record:ident| $key:expr $(, $column:literal => $value:expr)* $(,)?) => {
        impl $crate::store::Record for $type {
            const TABLE: &'static str = $table;

            fn key(&self) -> String {
                let $record = self;
                $key.to_string()
            }

            fn columns(&self) -> Vec<(&'static str, $crate::store::Value)> {
                vec![$(($column, { let $record = self; $value })),*]
            }
        }
    };
}
pub(crate) use table;

table!(Installation, "installation", |_only| Installation::KEY);
table!(Restored, "installation", |_only| Restored::KEY);
table!(ClusterSpec, "clusters", |cluster| cluster.name);
table!(Credential, "credentials", |credential| credential.spec.name);
table!(Pin, "pins", |pin| pin.authority);
table!(KnownImage, "images", |image| image.source.sha256);
table!(StoredOverlay, "overlays", |overlay| overlay.enrollment);
table!(Token, "tokens", |token| token.name, "hash" => Value::text(&token.hash));
table!(IdempotencyKey, "idempotency_keys", |key| key.hash,
    "expires_at" => Value::Integer(key.expires_at.as_millisecond()));
table!(HeldCsr, "held_csrs", |csr| format!("{}/{}", csr.cluster, csr.name),
    "cluster" => Value::text(&csr.cluster),
    "node" => Value::text(&csr.node));

impl Store {
    /// `clusters` empty means all.
    pub async fn held_csrs(
        &self,
        clusters: &[Name],
        node: Option<&str>,
        cursor: Option<&str>,
        size: u32,
    ) -> Result<Page<Stored<HeldCsr>>, StoreError> {
        let narrow = |select: Sql| select.and_among("cluster", clusters).and_equal("node", node);
        self.page(narrow, Order::Ascending, cursor, size).await
    }

    /// It passes over damaged records.
    pub(crate) async fn page<T: Record>(
        &self,
        narrow: impl Fn(Sql) -> Sql,
        order: Order,
        cursor: Option<&str>,
        size: u32,
    ) -> Result<Page<Stored<T>>, StoreError> {
        let (beyond, sorted) = match order {
            Order::Ascending => ("AND id > ?", "ORDER BY id LIMIT ?"),
            Order::Descending => ("AND id < ?", "ORDER BY id DESC LIMIT ?"),
        };
        let some = |select| {
            let sql = cursor.iter().fold(narrow(select), |sql, cursor| sql.push(beyond, [Value::text(cursor)]));
            sql.push(sorted, [Value::Integer(i64::from(size) + 1)])
        };
        let records = self.sound_records(some).await?;
        Ok(Page::cut(records, size, |stored: &Stored<T>| stored.key()))
    }
}

pub(crate) enum Order {
    Ascending,
    Descending,
}

impl Commit<'_> {
    pub fn forget_expired_idempotency_keys(&mut self, now: Timestamp) -> &mut Self {
        let now = Value::Integer(now.as_millisecond());
        self.execute(Sql::new("DELETE FROM idempotency_keys").push("WHERE expires_at <= ?", [now]))
    }
}
