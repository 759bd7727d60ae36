//! Queries over hosts.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use sqlx::Row;

use super::tables::{Order, table};
use super::{Commit, Sql, Store, StoreError, Stored, VALUES_PER_QUERY, Value};
use crate::model::enrollment::Enrollment;
use crate::model::host::{Host, Removal, RemovalState};
use crate::model::id::Id;
use crate::model::names::{Hostname, Name};
use crate::model::page::Page;

/// What a column holds in rows that are older than it is.
const NOT_YET_WRITTEN: &str = "";

table!(Host, "hosts", |host| host.id,
    "cluster" => Value::text(&host.cluster),
    "hostname" => Value::text(&host.hostname),
    "identity" => Value::optional(host.identity.as_ref()),
    "bmc" => Value::optional(host.bmc.as_ref().map(|bmc| bmc.address.authority())),
    "credential" => Value::optional(host.bmc.as_ref().and_then(|bmc| bmc.credential.as_ref())),
);

table!(Removal, "removals", |removal| removal.host,
    "has_work" => Value::Integer(removal.has_work().into()),
    "hostname" => Value::text(&removal.hostname),
    "identity" => Value::optional(removal.identity.as_ref()),
);

/// An empty list or `None` allows everything.
#[derive(Debug, Clone, Default)]
pub struct HostFilter {
    pub clusters: Vec<Name>,
    pub hostname: Option<Hostname>,
    /// Part of the hostname.
    pub search: Option<String>,
}

impl Commit<'_> {
    /// Conflicts too if another host of its cluster has declared one of its addresses.
    pub fn put_host(&mut self, host: &mut Stored<Host>) -> &mut Self {
        self.put(host);
        self.execute(Sql::new("DELETE FROM host_addresses").push("WHERE host_id = ?", [Value::text(&host.id)]));
        for address in host.addresses.iter().collect::<BTreeSet<_>>() {
            let row = [Value::text(&host.cluster), Value::text(address), Value::text(&host.id)];
            self.execute(
                Sql::new("INSERT INTO host_addresses (cluster, address, host_id)").push("VALUES (?, ?, ?)", row),
            );
        }
        self
    }

    /// Also appends its new events.
    pub fn put_removal(&mut self, removal: &mut Stored<Removal>) -> &mut Self {
        for event in std::mem::take(&mut removal.news) {
            self.event(event);
        }
        self.put(removal)
    }
}

impl Store {
    /// Oldest first.
    pub async fn hosts(
        &self,
        filter: &HostFilter,
        cursor: Option<&str>,
        size: u32,
    ) -> Result<Page<Stored<Host>>, StoreError> {
        let sql = Self::select::<Host>()
            .and_among("cluster", &filter.clusters)
            .and_equal("hostname", filter.hostname.as_ref())
            .and_containing("hostname", filter.search.as_deref());
        self.page(sql, Order::Ascending, cursor, size).await
    }

    pub async fn host_named(&self, cluster: &Name, hostname: &Hostname) -> Result<Option<Stored<Host>>, StoreError> {
        self.first(Self::select::<Host>().and_equal("cluster", Some(cluster)).and_equal("hostname", Some(hostname)))
            .await
    }

    pub async fn host_with_identity(&self, identity: &str) -> Result<Option<Stored<Host>>, StoreError> {
        self.find("identity", identity).await
    }

    pub async fn other_host_uses_bmc(&self, authority: &str, except: &Id) -> Result<bool, StoreError> {
        let uses_it = |host: &Host| host.bmc.as_ref().is_some_and(|bmc| bmc.address.authority() == authority);
        let hosts =
            self.records::<Host>(Self::select::<Host>().and_among("bmc", &[authority, NOT_YET_WRITTEN])).await?;
        Ok(hosts.iter().any(|host| host.id != *except && uses_it(host)))
    }

    /// The latest completed removal of a host that had this name, or was this machine.
    pub async fn last_removed(
        &self,
        cluster: &Name,
        hostname: &Hostname,
        identity: Option<&str>,
    ) -> Result<Option<Removal>, StoreError> {
        let named = Self::select::<Removal>().and_among("hostname", &[hostname.as_str(), NOT_YET_WRITTEN]);
        let mut found = self.records::<Removal>(named).await?;
        found.retain(|removal| removal.cluster == *cluster && removal.hostname == *hostname);
        if identity.is_some() {
            found.extend(self.records(Self::select::<Removal>().and_equal("identity", identity)).await?);
        }
        let completed = found.into_iter().map(|it| it.record).filter(|it| it.state == RemovalState::Removed);
        Ok(completed.max_by_key(|removal| removal.created_at))
    }

    /// The ids of their hosts.
    pub async fn removals_with_work(&self) -> Result<Vec<String>, StoreError> {
        self.texts(Sql::new("SELECT id FROM removals WHERE has_work = 1")).await
    }

    /// The id of each host's queued or running enrollment, by the host's.
    pub async fn active_enrollments_of(&self, hosts: &[&Id]) -> Result<HashMap<Id, Id>, StoreError> {
        let mut found = HashMap::new();
        for some in hosts.chunks(VALUES_PER_QUERY) {
            let sql = Sql::new("SELECT host_id, id FROM enrollments WHERE active = 1").and_among("host_id", some);
            for row in self.rows(sql).await? {
                let (host, id): (String, String) = (row.try_get(0)?, row.try_get(1)?);
                found.extend(host.parse().ok().zip(id.parse().ok()));
            }
        }
        Ok(found)
    }

    /// Those of a host's enrollments that are queued, running or owe clean-up.
    pub async fn unfinished_enrollments_of(&self, host: &Id) -> Result<Vec<Stored<Enrollment>>, StoreError> {
        let sql = Self::select::<Enrollment>().and_equal("host_id", Some(host));
        self.records(sql.push("AND (active = 1 OR has_work = 1)", [])).await
    }

    /// Those of `addresses` that a host of the cluster, other than those in `except`, has declared.
    pub async fn addresses_taken(
        &self,
        cluster: &Name,
        addresses: &[IpAddr],
        except: &[&Id],
    ) -> Result<Vec<IpAddr>, StoreError> {
        let mut taken = Vec::new();
        for some in addresses.chunks(VALUES_PER_QUERY) {
            let sql = Sql::new("SELECT address FROM host_addresses WHERE 1 = 1")
                .and_equal("cluster", Some(cluster))
                .and_among("address", some);
            let sql = except.iter().fold(sql, |sql, id| sql.push("AND host_id <> ?", [Value::text(id)]));
            taken.extend(self.texts(sql).await?.iter().filter_map(|text| text.parse::<IpAddr>().ok()));
        }
        Ok(taken)
    }
}
