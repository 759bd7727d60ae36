//! Queries for keeping the service in order: counts for metrics, and forgetting old events.

use jiff::Timestamp;
use sqlx::Row;

use super::{Record, Sql, Store, StoreError, Value};
use crate::model::id::Id;
use crate::model::names::Name;

/// Short commits leave room for other writers.
const EVENTS_PER_COMMIT: i64 = 2000;

impl Store {
    /// The number of records for each combination of values in `columns` that occurs.
    pub async fn tally<T: Record, const N: usize>(
        &self,
        columns: [&'static str; N],
    ) -> Result<Vec<([String; N], i64)>, StoreError> {
        let names = columns.join(", ");
        let mut counts = Vec::new();
        for row in self.rows(Sql::new(format!("SELECT {names}, COUNT(*) FROM {} GROUP BY {names}", T::TABLE))).await? {
            let mut values = [const { String::new() }; N];
            for (index, value) in values.iter_mut().enumerate() {
                *value = row.try_get(index)?;
            }
            counts.push((values, row.try_get(N)?));
        }
        Ok(counts)
    }

    /// The enrollments that are queued, running or owe something.
    pub async fn unfinished_enrollments(&self) -> Result<Vec<Id>, StoreError> {
        self.ids(Sql::new("SELECT id FROM enrollments WHERE active = 1 OR has_work = 1")).await
    }

    /// How many hosts a cluster has, and how many of its enrollments are running or cleaning up. Clean-up that is stuck
    /// does not count: a dead cluster that could never be removed would hold up the work of every other.
    pub async fn uses_of_cluster(&self, cluster: &Name) -> Result<(i64, i64), StoreError> {
        let count = |sql: &str| self.number(Sql::new(sql).and_equal("cluster", Some(cluster)));
        let hosts = count("SELECT COUNT(*) FROM hosts WHERE 1 = 1").await?;
        Ok((hosts, count("SELECT COUNT(*) FROM enrollments WHERE (active = 1 OR has_work > stuck)").await?))
    }

    /// The SHA-256 of every image under an ISO that is being served.
    pub async fn images_in_use(&self) -> Result<Vec<String>, StoreError> {
        self.texts(Sql::new("SELECT DISTINCT image FROM enrollments WHERE image IS NOT NULL")).await
    }

    pub async fn hosts_using_credential(&self, credential: &Name) -> Result<i64, StoreError> {
        let sql = Sql::new("SELECT COUNT(*) FROM hosts JOIN machines ON machines.id = hosts.machine_id WHERE 1 = 1");
        self.number(sql.and_equal("credential", Some(credential))).await
    }

    /// Keeps those that any webhook has yet to look at, even a disabled one, and those of unfinished enrollments.
    pub async fn forget_events_before(&self, time: Timestamp) -> Result<(), StoreError> {
        const EXPIRED: &str = "FROM events WHERE at < ? \
            AND NOT EXISTS (SELECT 1 FROM webhooks WHERE webhooks.last_seq < events.seq) \
            AND NOT EXISTS (SELECT 1 FROM enrollments e WHERE e.id = events.enrollment_id AND e.active + e.has_work > 0)";
        let some = |start: &str| {
            let values = [time.as_millisecond(), EVENTS_PER_COMMIT].map(Value::Integer);
            Sql::new(start).push(&format!("(SELECT seq {EXPIRED} LIMIT ?)"), values)
        };
        while self.number(some("SELECT COUNT(*) FROM").push("AS expired", [])).await? > 0 {
            self.begin().execute(some("DELETE FROM events WHERE seq IN")).finish().await?;
        }
        Ok(())
    }
}
