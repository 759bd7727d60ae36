//! The lease that makes one replica the leader.

use std::time::Duration;

use super::{Sql, Store, StoreError, Value, schema};

/// The database's clock is the one that all replicas share.
pub(super) const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

impl Store {
    /// Whether other processes can use this database. A SQLite file is locked to one, which always leads.
    pub fn is_shared(&self) -> bool {
        self.database.postgres_url().is_some()
    }

    /// Whether any replica leads.
    pub async fn is_leased(&self) -> Result<bool, StoreError> {
        let current = Sql::new(format!("SELECT COUNT(*) FROM lease WHERE expires_at > {NOW}"));
        Ok(self.is_shared() && self.number(current).await? > 0)
    }

    /// Takes or renews the lease, unless another holds it or a newer replica has migrated the database. A `length` of
    /// zero gives it up.
    pub async fn hold_lease(&self, holder: &str, length: Duration) -> Result<bool, StoreError> {
        let length = Value::Integer(length.as_millis() as i64);
        let sql = Sql::new("UPDATE lease")
            .push(&format!("SET holder = ?, expires_at = {NOW} + ?"), [Value::text(holder), length])
            .push(&format!("WHERE (holder = ? OR expires_at <= {NOW})"), [Value::text(holder)])
            .push("AND (SELECT MAX(version) FROM _sqlx_migrations) <= ?", [Value::Integer(schema::latest())]);
        Ok(sql.query().execute(self.database.writers()).await?.rows_affected() == 1)
    }
}
