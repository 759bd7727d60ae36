//! Queries over removals.

use super::record::{Removal, RemovalState};
use crate::model::names::{Hostname, Name};
use crate::model::seq::Seq;
use crate::store::tables::table;
use crate::store::{Commit, Sql, Store, StoreError, Stored, Value};

table!(Removal, "removals", |removal| removal.host,
    "has_work" => Value::Integer(removal.has_work().into()),
    "hostname" => Value::text(&removal.hostname),
);

impl Commit<'_> {
    /// Also appends its new events.
    pub fn put_removal(&mut self, removal: &mut Stored<Removal>) -> &mut Self {
        for event in std::mem::take(&mut removal.events) {
            self.event(event);
        }
        self.put(removal)
    }
}

impl Store {
    /// When the removal of the last host of that name was asked for.
    pub async fn last_removed(&self, cluster: &Name, hostname: &Hostname) -> Result<Option<Seq>, StoreError> {
        let named = self.records::<Removal>(Self::select::<Removal>().and_equal("hostname", Some(hostname))).await?;
        let removed = named.iter().filter(|it| it.cluster == *cluster && it.state == RemovalState::Removed);
        Ok(removed.map(|removal| removal.asked).max())
    }

    /// The ids of their hosts.
    pub async fn removals_with_work(&self) -> Result<Vec<String>, StoreError> {
        self.texts(Sql::new("SELECT id FROM removals WHERE has_work = 1")).await
    }
}
