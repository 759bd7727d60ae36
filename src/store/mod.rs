//! The database, SQLite or PostgreSQL, behind one interface. Records are encrypted whole, and every write is a
//! compare-and-swap.

pub mod backup;
pub mod batches;
mod commit;
mod damage;
mod database;
mod events;
mod feed;
pub mod keys;
mod lease;
mod precedence;
#[cfg(test)]
mod query_plan_tests;
mod rewrite;
mod schema;
#[cfg(test)]
#[path = "../../tests/support/scratch.rs"]
mod scratch;
pub mod sessions;
pub mod tables;
#[cfg(test)]
mod tests;
mod upkeep;
mod writer;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AssertSqlSafe, Row};
use tokio::sync::{broadcast, mpsc};
use tokio_util::task::AbortOnDropHandle;

pub use self::commit::Commit;
pub use self::database::Database;
pub use self::events::EventFilter;
pub use self::feed::{Change, Changes};
pub use self::precedence::for_a_caller;
pub use self::rewrite::Rewrite;
pub use self::writer::{CommitHook, HookPoint, WriteFailures};
use crate::crypto::seal::{Key, SealError};
use crate::model::code::Code;
use crate::model::failure::{Explain, with_causes};
use crate::model::id::Id;
use crate::model::seq::Seq;

/// A database that has gone silent must not hold a request or a worker for ever.
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
/// A writer that loses this often in a row is not going to win.
const MAX_CONFLICTS: usize = 64;
/// Within both engines' limits on placeholders.
pub(crate) const VALUES_PER_QUERY: usize = 500;

#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    /// A record changed since it was read, or a unique index refused the write: read again and decide again.
    #[error("another change to the same record came first")]
    Conflict,
    #[error("the database's disk is full")]
    Full,
    #[error("the database cannot be used: {0}")]
    Unavailable(String),
    #[error("the record {place} cannot be read: {cause}")]
    Unreadable { place: String, cause: String },
    #[error("this database was encrypted with key {needed}, but the key given is {given}")]
    WrongKey { needed: String, given: String },
    #[error("this database was written by a newer rackjoin: it has migration {0}, which this version lacks")]
    TooNew(i64),
    #[error("this database was written by a newer rackjoin: its records have format {0}, which this version lacks")]
    NewerFormat(u32),
    #[error("an earlier release of rackjoin is still using the database, so it cannot be upgraded")]
    OlderReplica,
    #[error("another rackjoin is using {0}")]
    InUse(String),
    #[error("the database URL must start with sqlite: or postgres://")]
    UnknownEngine,
}

impl StoreError {
    fn unsealing(place: &str, error: SealError) -> Self {
        match error {
            SealError::WrongKey { needed, given } => Self::WrongKey { needed, given },
            other => Self::Unreadable { place: place.to_owned(), cause: other.to_string() },
        }
    }
}

impl Explain for StoreError {
    fn code(&self) -> Code {
        match self {
            Self::Conflict => Code::Conflict,
            Self::Full => Code::StorageFull,
            Self::Unavailable(_) | Self::UnknownEngine => Code::DatabaseUnavailable,
            Self::Unreadable { .. } => Code::DatabaseDamaged,
            Self::WrongKey { .. } => Code::WrongKey,
            Self::TooNew(_) | Self::NewerFormat(_) => Code::DatabaseTooNew,
            Self::InUse(_) | Self::OlderReplica => Code::DatabaseInUse,
        }
    }

    fn hint(&self) -> String {
        match self {
            Self::Conflict => "Try again.",
            Self::Full => "Free some space; nothing already stored is lost.",
            Self::Unavailable(_) => "Check --database-url or --data-dir, and that the database is running.",
            Self::UnknownEngine => "Check --database-url.",
            Self::Unreadable { .. } => "`rackjoin doctor` lists the damaged records, and says what to do.",
            Self::WrongKey { .. } => "Give the database's own key with --key-file. Nothing was altered.",
            Self::OlderReplica => "Stop every replica of that release, then start this one. Nothing was altered.",
            Self::TooNew(_) | Self::NewerFormat(_) => {
                "Run the newer version, or restore a backup made by this one. Nothing was altered."
            }
            Self::InUse(_) => "Stop the other process. Replicas need PostgreSQL.",
        }
        .to_owned()
    }

    fn is_transient(&self) -> bool {
        matches!(self, Self::Conflict | Self::Full | Self::Unavailable(_))
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match error.as_database_error() {
            Some(cause) if cause.is_unique_violation() || cause.is_foreign_key_violation() => Self::Conflict,
            // SQLITE_FULL, SQLITE_IOERR_SHMSIZE (no room for the log's index) and PostgreSQL's disk_full.
            Some(cause) if matches!(cause.code().as_deref(), Some("13" | "4874" | "53100")) => Self::Full,
            _ => Self::Unavailable(with_causes(&error)),
        }
    }
}

/// Something stored in a table of its own, with the columns `id`, `version` and `sealed`.
pub trait Record: Serialize + DeserializeOwned + Send {
    const TABLE: &'static str;
    /// See [`Self::seqs_mut`].
    const IS_STAMPED: bool = false;

    fn key(&self) -> String;

    /// The table's other columns.
    fn columns(&self) -> Vec<(&'static str, Value)> {
        Vec::new()
    }

    /// The places in the order of commits that it keeps. Its table has the column `stamp`, from which those that were
    /// stored as [`Seq::PENDING`] get their number.
    fn seqs_mut(&mut self) -> Vec<&mut Seq> {
        Vec::new()
    }
}

/// A record and the version that it was read at.
#[derive(Debug, Clone)]
pub struct Stored<T> {
    version: i64,
    pub record: T,
}

impl<T> Stored<T> {
    /// A record that is not in the database yet.
    pub fn new(record: T) -> Self {
        Self { version: 0, record }
    }

    pub fn version(&self) -> i64 {
        self.version
    }
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.record
    }
}

impl<T> DerefMut for Stored<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.record
    }
}

#[derive(Debug, Clone)]
pub enum Value {
    Text(Option<String>),
    Integer(i64),
}

impl Value {
    pub fn text(text: impl ToString) -> Self {
        Self::Text(Some(text.to_string()))
    }

    pub fn optional(text: Option<impl ToString>) -> Self {
        Self::Text(text.map(|text| text.to_string()))
    }
}

/// SQL made of constants, and the values for its placeholders.
#[derive(Debug, Clone)]
pub(crate) struct Sql {
    text: String,
    values: Vec<Value>,
}

impl Sql {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), values: Vec::new() }
    }

    /// Appends `text`, in which each `?` stands for the next of `values`.
    pub(crate) fn push(mut self, text: &str, values: impl IntoIterator<Item = Value>) -> Self {
        let mut pieces = text.split('?');
        self.text.extend([" ", pieces.next().unwrap_or_default()]);
        for (piece, value) in pieces.zip(values) {
            self.values.push(value);
            self.text += &format!("${}{piece}", self.values.len());
        }
        self
    }

    pub(crate) fn and_equal(self, column: &str, value: Option<impl ToString>) -> Self {
        match value {
            Some(value) => self.push(&format!("AND {column} = ?"), [Value::text(value)]),
            None => self,
        }
    }

    /// An empty list allows everything.
    pub(crate) fn and_among(self, column: &str, values: &[impl ToString]) -> Self {
        if values.is_empty() {
            return self;
        }
        let clause = format!("AND {column} IN ({})", vec!["?"; values.len()].join(", "));
        self.push(&clause, values.iter().map(|value| Value::text(value.to_string())))
    }

    pub(crate) fn and_containing(self, column: &str, part: Option<&str>) -> Self {
        let Some(part) = part else { return self };
        let literal =
            part.trim().to_lowercase().replace('\0', " ").replace('!', "!!").replace('%', "!%").replace('_', "!_");
        self.push(&format!("AND {column} LIKE ? ESCAPE '!'"), [Value::text(format!("%{literal}%"))])
    }

    fn query(&self) -> Query<'_, Any, AnyArguments> {
        self.values.iter().fold(sqlx::query(AssertSqlSafe(self.text.as_str())), |query, value| match value {
            Value::Text(text) => query.bind(text.clone()),
            Value::Integer(number) => query.bind(*number),
        })
    }
}

pub struct Store {
    database: Database,
    background: precedence::Background,
    key: Arc<Key>,
    writes: mpsc::Sender<writer::Job>,
    write_failures: Arc<Mutex<WriteFailures>>,
    changes: broadcast::Sender<Change>,
    damaged: Mutex<damage::Damaged>,
    hook: Option<CommitHook>,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

impl Store {
    /// Checks the key and the schema before it migrates, so that a refusal alters nothing. It converts no records:
    /// `app::upgrade::open` does.
    pub async fn open(database: Database, key: Key, hook: Option<CommitHook>) -> Result<Self, StoreError> {
        keys::check(&database, &key).await?;
        database.migrate().await?;
        let (writes, jobs) = mpsc::channel(writer::QUEUE_LENGTH);
        let changes = broadcast::Sender::new(feed::BACKLOG);
        let writer = writer::Writer::new(&database, changes.clone(), hook.clone());
        let write_failures = writer.failures.clone();
        let mut tasks = Vec::new();
        if let Some(url) = database.postgres_url() {
            tasks.push(tokio::spawn(feed::follow_replicas(url.to_owned(), writer.origin.clone(), changes.clone())));
        }
        tasks.push(tokio::spawn(writer.run(jobs)));
        let tasks = tasks.into_iter().map(AbortOnDropHandle::new).collect();
        let background = precedence::Background::new(database.readers().options().get_max_connections());
        let (key, damaged) = (Arc::new(key), Mutex::default());
        Ok(Self { database, background, key, writes, write_failures, changes, damaged, hook, _tasks: tasks })
    }

    pub fn key_id(&self) -> &str {
        self.key.id()
    }

    pub fn write_failures(&self) -> WriteFailures {
        self.write_failures.lock().clone()
    }

    pub async fn close(&self) {
        self.database.close().await;
    }

    pub async fn get<T: Record>(&self, key: &str) -> Result<Option<Stored<T>>, StoreError> {
        self.first(Self::select::<T>().and_equal("id", Some(key))).await
    }

    /// For the small tables. It passes over damaged records.
    pub async fn all<T: Record>(&self) -> Result<Vec<Stored<T>>, StoreError> {
        self.sound_records(|select| select.push("ORDER BY id", [])).await
    }

    pub async fn keys<T: Record>(&self) -> Result<Vec<String>, StoreError> {
        self.texts(Sql::new(format!("SELECT id FROM {}", T::TABLE))).await
    }

    /// Finds a record by a column that is unique.
    pub async fn find<T: Record>(&self, column: &'static str, value: &str) -> Result<Option<Stored<T>>, StoreError> {
        self.first(Self::select::<T>().and_equal(column, Some(value))).await
    }

    pub async fn count<T: Record>(&self, column: &'static str, value: &str) -> Result<i64, StoreError> {
        self.number(Sql::new(format!("SELECT COUNT(*) FROM {} WHERE 1 = 1", T::TABLE)).and_equal(column, Some(value)))
            .await
    }

    pub(crate) fn select<T: Record>() -> Sql {
        let stamp = if T::IS_STAMPED { ", stamp" } else { "" };
        Sql::new(format!("SELECT id, version, sealed{stamp} FROM {} WHERE 1 = 1", T::TABLE))
    }

    pub(crate) async fn first<T: Record>(&self, sql: Sql) -> Result<Option<Stored<T>>, StoreError> {
        Ok(self.records(sql).await?.into_iter().next())
    }

    pub(crate) async fn records<T: Record>(&self, sql: Sql) -> Result<Vec<Stored<T>>, StoreError> {
        self.rows(sql).await?.iter().map(|row| self.decode(row)).collect()
    }

    pub(crate) async fn texts(&self, sql: Sql) -> Result<Vec<String>, StoreError> {
        self.rows(sql).await?.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    pub(crate) async fn ids(&self, sql: Sql) -> Result<Vec<Id>, StoreError> {
        Ok(self.texts(sql).await?.iter().filter_map(|id| id.parse().ok()).collect())
    }

    pub(crate) async fn number(&self, sql: Sql) -> Result<i64, StoreError> {
        Ok(self.rows(sql).await?.first().map(|row| row.try_get(0)).transpose()?.unwrap_or_default())
    }

    pub(crate) async fn rows(&self, sql: Sql) -> Result<Vec<AnyRow>, StoreError> {
        in_time(async {
            let turn = self.background.turn().await;
            if turn.is_some() && HookPoint::Read.is_stopped_by(self.hook.as_ref()) {
                return Err(StoreError::Unavailable("the query was lost".into()));
            }
            let fetch = || sql.query().fetch_all(self.database.readers());
            let rows = fetch().await;
            Ok(if damage::spell_out_garbled(&rows, self.database.writers()).await { fetch().await } else { rows }?)
        })
        .await
    }

    fn seal<T: Record>(&self, key: &str, record: &T) -> Result<String, StoreError> {
        seal(&self.key, key, record)
    }

    fn decode<T: Record>(&self, row: &AnyRow) -> Result<Stored<T>, StoreError> {
        let (id, sealed): (String, String) = (row.try_get(0)?, row.try_get(2)?);
        let mut record: T = unseal(&self.key, T::TABLE, &id, &sealed).inspect_err(|error| {
            if matches!(error, StoreError::Unreadable { .. }) {
                self.set_aside(T::TABLE, id.clone());
            }
        })?;
        for pending in record.seqs_mut().into_iter().filter(|seq| **seq == Seq::PENDING) {
            *pending = Seq(row.try_get(3)?);
        }
        Ok(Stored { version: row.try_get(1)?, record })
    }
}

fn seal<T: Record>(key: &Key, id: &str, record: &T) -> Result<String, StoreError> {
    let place = place(T::TABLE, id);
    let unwritable = |cause: String| StoreError::Unreadable { place: place.clone(), cause };
    let json = serde_json::to_vec(record).map_err(|error| unwritable(error.to_string()))?;
    key.seal(&place, json).map_err(|error| unwritable(error.to_string()))
}

fn unseal<T: DeserializeOwned>(key: &Key, table: &str, id: &str, sealed: &str) -> Result<T, StoreError> {
    let place = place(table, id);
    let json = key.open(&place, sealed).map_err(|error| StoreError::unsealing(&place, error))?;
    // serde's own message can quote a value, which may be a secret.
    serde_json::from_slice(&json).map_err(|error| StoreError::Unreadable {
        place,
        cause: format!("unexpected content at byte {}", error.column()),
    })
}

/// What a ciphertext is bound to.
fn place(table: &str, key: &str) -> String {
    format!("{table}/{key}")
}

async fn in_time<T>(work: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    let silent = || StoreError::Unavailable(format!("no answer in {} s", QUERY_TIMEOUT.as_secs()));
    tokio::time::timeout(QUERY_TIMEOUT, work).await.unwrap_or_else(|_| Err(silent()))
}

/// An error that may be a lost compare-and-swap.
pub trait MayConflict {
    fn is_conflict(&self) -> bool;
}

impl MayConflict for StoreError {
    fn is_conflict(&self) -> bool {
        matches!(self, Self::Conflict)
    }
}

/// Repeats a read, decide and commit until no other writer gets in between.
pub async fn retry_on_conflict<T, E: MayConflict, F: Future<Output = Result<T, E>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T, E> {
    for _ in 1..MAX_CONFLICTS {
        match attempt().await {
            Err(error) if error.is_conflict() => {}
            outcome => return outcome,
        }
    }
    attempt().await
}
