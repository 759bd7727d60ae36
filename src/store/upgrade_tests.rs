//! Rows that were written before a column was added are still found through it.

use jiff::Timestamp;
use serde_json::json;

use super::scratch::ScratchDatabase;
use super::sources::SourceDevice;
use super::*;
use crate::model::enrollment::{Enrollment, Limits, Permit, State};
use crate::model::host::{Host, Removal};
use crate::model::id::Id;
use crate::model::names::{Hostname, Name};

const ADDED_BY_6: [&str; 5] = ["written_machine", "reinstalling", "bmc", "listed", "may_have_news"];

async fn insert(database: &Database, table: &str, mut columns: Vec<(&str, Value)>) {
    columns.push(("version", Value::Integer(1)));
    let (names, values): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let sql = Sql::new(format!("INSERT INTO {table} ({}) VALUES", names.join(", ")));
    sql.push(&format!("({})", vec!["?"; names.len()].join(", ")), values)
        .query()
        .execute(database.writers())
        .await
        .unwrap();
}

async fn insert_as_of_5<T: Record>(database: &Database, key: &Key, record: &T) {
    let sealed = key.seal(&place(T::TABLE, &record.key()), serde_json::to_vec(record).unwrap()).unwrap();
    let mut columns = record.columns();
    columns.retain(|(name, _)| !ADDED_BY_6.contains(name) && (T::TABLE != Removal::TABLE || *name == "has_work"));
    columns.extend([("id", Value::text(record.key())), ("sealed", Value::text(sealed))]);
    insert(database, T::TABLE, columns).await;
}

#[tokio::test]
async fn migration_6_loses_no_earlier_row() {
    let (scratch, key) = (ScratchDatabase::create().await.unwrap(), Key::parse(&Key::generate()).unwrap());
    let database = Database::connect(&scratch.url).await.unwrap();
    schema::migrator().run_to(5, database.writers()).await.unwrap();
    for table in ["clusters", "sources"] {
        insert(&database, table, vec![("id", Value::text("c")), ("sealed", Value::text(""))]).await;
    }
    let (name, now): (Name, _) = ("c".parse().unwrap(), Timestamp::now());
    let [w, gone]: [Hostname; 2] = ["w", "gone"].map(|hostname| hostname.parse().unwrap());
    let bmc = serde_json::from_value(json!({"address": "https://198.51.100.7", "credential": "c"})).unwrap();
    let host = Host { identity: Some("machine".into()), bmc: Some(bmc), ..Host::new(name.clone(), w.clone()) };
    let limits = Limits { checking: 1, booting: 1, installing: 1, joining: 1 };
    let enrollment = |state| Enrollment {
        state,
        host: Some(host.id.clone()),
        ..Enrollment::new(host.settings.clone(), limits, "test", now)
    };
    let permit = Some(Permit { granted_at: now, holder: None, ignition_served_at: None });
    let writer = Enrollment { permit, ..enrollment(State::Failed) };
    let replaces = json!({"host": host.id, "cluster": "c", "hostname": "w", "admitted": true, "marks": host.marks,
                          "pool_marks": host.marks, "force": false, "node_deleted": false});
    let reinstall = Enrollment { replaces: serde_json::from_value(replaces).unwrap(), ..enrollment(State::Booting) };
    let removal = json!({"host": Id::generate(), "cluster": "c", "hostname": gone, "force": false, "state": "removed",
                         "step": "forget", "created_at": now, "created_by": "test", "deadline": now, "undone": [],
                         "uncordon": false});
    let mut device = SourceDevice::new(&name, 1);
    device.enrollment = Some(writer.id.clone());
    insert_as_of_5(&database, &key, &host).await;
    insert_as_of_5(&database, &key, &writer).await;
    insert_as_of_5(&database, &key, &reinstall).await;
    insert_as_of_5(&database, &key, &serde_json::from_value::<Removal>(removal).unwrap()).await;
    insert_as_of_5(&database, &key, &device).await;

    let store = Store::open(database, key, None).await.unwrap();
    let ids = |found: Vec<Stored<Enrollment>>| Vec::from_iter(found.into_iter().map(|it| it.record.id));
    assert_eq!(ids(store.enrollments_that_wrote("machine").await.unwrap()), [writer.id]);
    assert_eq!(ids(store.running_reinstalls().await.unwrap()), [reinstall.id]);
    assert!(store.last_removed(&name, &gone, None).await.unwrap().is_some());
    assert!(store.last_removed(&name, &w, None).await.unwrap().is_none());
    let authority = host.bmc.unwrap().address.authority();
    assert!(store.other_host_uses_bmc(&authority, &Id::generate()).await.unwrap());
    assert!(!store.other_host_uses_bmc("elsewhere", &Id::generate()).await.unwrap());
    assert_eq!(store.source_devices(&name, None, 10).await.unwrap().items.len(), 1);
    assert_eq!(store.devices_with_news(&name).await.unwrap().len(), 1);
}
