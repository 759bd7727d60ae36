//! Lists and look-ups use their indexes.

use sqlx::Row;

use super::{Sql, Store, Value};
use crate::crypto::seal::Key;
use crate::enrollment::{Enrollment, EnrollmentFilter};
use crate::hosts::Host;
use crate::model::id::Id;
use crate::model::state::State;
use crate::safety::MachineRecord;
use crate::store::Database;

async fn plan(store: &Store, sql: Sql) -> String {
    let rows = store.rows(Sql { text: format!("EXPLAIN QUERY PLAN {}", sql.text), ..sql }).await.unwrap();
    rows.iter().map(|row| row.get::<String, _>("detail")).collect::<Vec<_>>().join("; ")
}

async fn sqlite() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::connect(&Database::sqlite_url(&folder.path().join("db"))).await.unwrap();
    (folder, Store::open(database, Key::parse(&Key::generate()).unwrap(), None).await.unwrap())
}

#[tokio::test]
async fn a_look_up_reads_only_its_own_rows_and_sorts_nothing() {
    let (_folder, store) = sqlite().await;
    let (hosts, enrollments) = (Store::select::<Host>, Store::select::<Enrollment>);
    let named = |sql: Sql| sql.and_equal("hostname", Some("w"));
    let in_cluster = |sql: Sql| sql.and_among("cluster", &["c"]);
    for (sql, index) in [
        (named(in_cluster(enrollments())).push("ORDER BY id DESC", []), "enrollments_by_cluster_and_name"),
        (enrollments().push("AND reinstalling = 1 ORDER BY id", []), "enrollments_reinstalling"),
        (enrollments().push("AND parked = 1", []), "enrollments_parked"),
        (named(hosts()).push("ORDER BY id", []), "hosts_by_name"),
        (in_cluster(hosts()).push("ORDER BY id", []), "hosts_by_cluster"),
        (in_cluster(hosts()).and_equal("node_pool", Some("p")).push("ORDER BY id", []), "hosts_by_pool"),
        (Store::select::<MachineRecord>().and_among("bmc", &["b", ""]), "machines_by_bmc"),
        (Store::select_devices_with_news(&"s".parse().unwrap()), "source_devices_with_news"),
    ] {
        let plan = plan(&store, sql).await;
        assert!(plan.contains(index) && !plan.contains("TEMP B-TREE"), "{index}: {plan}");
    }
}

/// Without statistics, which we never gather, SQLite plans the same for any number of rows.
#[tokio::test]
async fn the_fleet_view_reads_its_page_in_index_order_and_counts_by_index() {
    let (_folder, store) = sqlite().await;
    for choices in 0..16 {
        let is_chosen = |bit: u8| choices & (1 << bit) != 0;
        let filter = EnrollmentFilter {
            clusters: Vec::from_iter(is_chosen(0).then(|| "hosted0".parse().unwrap())),
            search: is_chosen(1).then(|| "worker".to_owned()),
            ..EnrollmentFilter::default()
        };
        let counts = filter.narrow(Sql::new("SELECT state, COUNT(*) FROM enrollments WHERE 1 = 1"));
        let counts = plan(&store, counts.push("GROUP BY state", [])).await;
        assert!(counts.contains(" INDEX ") && !counts.contains("TEMP B-TREE"), "{filter:?}: {counts}");

        let filter = EnrollmentFilter { states: Vec::from_iter(is_chosen(2).then_some(State::Failed)), ..filter };
        let mut page = filter.narrow(Store::select::<Enrollment>());
        if is_chosen(3) {
            page = page.push("AND id < ?", [Value::text(Id::generate())]);
        }
        let page = plan(&store, page.push("ORDER BY id DESC LIMIT 101", [])).await;
        assert!(page.contains("USING INDEX") && !page.contains("TEMP B-TREE"), "{filter:?}: {page}");
    }
}
