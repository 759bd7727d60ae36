//! Which keys the records are under, and moving them to the newest.

use std::collections::BTreeMap;

use sqlx::{AnyConnection, Row};

use super::{Database, Sql, Store, StoreError, Value, in_time, place, schema};
use crate::crypto::seal::Key;

/// Ciphertexts start with `v1.` and their key's id.
const KEY_ID: &str = "substr(sealed, 4, 8)";
const RECORDS_PER_COMMIT: i64 = 100;

/// The number of records by the id of their key. It alters nothing and works beside a running service.
pub async fn usage(url: &str) -> Result<BTreeMap<String, i64>, StoreError> {
    count(&mut Database::visit(url).await?).await
}

async fn count(connection: &mut AnyConnection) -> Result<BTreeMap<String, i64>, StoreError> {
    let mut counts = BTreeMap::new();
    for table in schema::tables(schema::applied(connection).await?).iter().filter(|table| table.is_sealed) {
        // A damaged id may not even be text.
        let is_id = format!("ltrim({KEY_ID}, '0123456789abcdef') = ''");
        let sql = Sql::new(format!("SELECT {KEY_ID}, COUNT(*) FROM {}", table.name))
            .push(&format!("WHERE sealed LIKE 'v1.%' AND {is_id} GROUP BY 1"), []);
        for row in sql.query().fetch_all(&mut *connection).await? {
            *counts.entry(row.try_get(0)?).or_default() += row.try_get::<i64, _>(1)?;
        }
    }
    Ok(counts)
}

/// Refuses a database that is too new, or has any record that `key` cannot open.
pub(super) async fn check(database: &Database, key: &Key) -> Result<(), StoreError> {
    let mut connection = database.readers().acquire().await?;
    in_time(check_on(&mut connection, key)).await
}

pub(super) async fn check_on(connection: &mut AnyConnection, key: &Key) -> Result<(), StoreError> {
    match count(connection).await?.into_keys().find(|id| key.is_foreign(id)) {
        Some(needed) => Err(StoreError::WrongKey { needed, given: key.id().to_owned() }),
        None => Ok(()),
    }
}

impl Store {
    /// Encrypts with the first key whatever is under another, and returns how many records that was. Versions stay as
    /// they are, so other writers notice nothing.
    pub async fn reseal(&self) -> Result<usize, StoreError> {
        let mut total = 0;
        let has_older = self.key.ids().count() > 1;
        for table in schema::tables(schema::latest()).iter().filter(|table| has_older && table.is_sealed) {
            let mut after = String::new();
            while let Some((last, count)) = self.reseal_some(table.name, &after).await? {
                (after, total) = (last, total + count);
            }
        }
        Ok(total)
    }

    /// Returns the last id done and the number of records, if there were any.
    async fn reseal_some(&self, table: &str, after: &str) -> Result<Option<(String, usize)>, StoreError> {
        let stale = Sql::new(format!("SELECT id, sealed FROM {table}")).push(
            &format!("WHERE id > ? AND {KEY_ID} <> ? ORDER BY id LIMIT ?"),
            [Value::text(after), Value::text(self.key.id()), Value::Integer(RECORDS_PER_COMMIT)],
        );
        let (rows, mut commit, mut last, mut done) = (self.rows(stale).await?, self.begin(), None, 0);
        for row in &rows {
            let (id, old): (String, String) = (row.try_get(0)?, row.try_get(1)?);
            let place = place(table, &id);
            let new = self.key.open(&place, &old).and_then(|plain| self.key.seal(&place, plain));
            last = Some((id.clone(), done));
            let new = match new.map_err(|error| StoreError::unsealing(&place, error)) {
                Err(StoreError::Unreadable { .. }) => continue,
                other => other?,
            };
            let values = [new, id.clone(), old].map(Value::text);
            commit.execute(
                Sql::new(format!("UPDATE {table}")).push("SET sealed = ? WHERE id = ? AND sealed = ?", values),
            );
            done += 1;
            last = Some((id, done));
        }
        commit.finish().await.map(|()| last)
    }
}
