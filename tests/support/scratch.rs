//! An empty database. The store's unit tests, the flows and the benchmarks each include this file as a module.

use sqlx::{AssertSqlSafe, Connection};
use tempfile::TempDir;

use super::Database;

/// A SQLite file that goes when this is dropped, or a new database on the PostgreSQL server that
/// `RACKJOIN_TEST_DATABASE_URL` names, which goes with that server.
pub struct ScratchDatabase {
    pub url: String,
    _folder: Option<TempDir>,
}

impl ScratchDatabase {
    pub async fn create() -> anyhow::Result<Self> {
        let Ok(server) = std::env::var("RACKJOIN_TEST_DATABASE_URL") else {
            let folder = TempDir::new()?;
            return Ok(Self { url: Database::sqlite_url(&folder.path().join("rackjoin.db")), _folder: Some(folder) });
        };
        let name = format!("scratch_{}", uuid::Uuid::new_v4().simple());
        let mut connection = sqlx::PgConnection::connect(&server).await?;
        sqlx::query(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut connection).await?;
        let mut url = url::Url::parse(&server)?;
        url.set_path(&name);
        Ok(Self { url: url.into(), _folder: None })
    }
}
