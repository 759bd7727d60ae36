//! Appending and reading events.

use sqlx::Row;
use sqlx::any::AnyRow;

use super::{Sql, Store, StoreError, Value};
use crate::model::event::Event;
use crate::model::id::Id;
use crate::model::names::Name;
use crate::model::page::Page;
use crate::model::seq::Seq;

/// Few statement shapes keep the prepared-statement cache useful.
const ROWS_PER_INSERT: usize = 16;

#[derive(Debug, Clone, Default)]
pub struct EventFilter {
    pub enrollment: Option<Id>,
    /// Empty means all, events of no cluster included.
    pub clusters: Vec<Name>,
    pub after: i64,
}

pub(super) fn inserts<'a>(events: impl Iterator<Item = &'a Event>, first_seq: i64) -> Vec<Sql> {
    let numbered: Vec<_> = events.zip(first_seq..).collect();
    let insert = |rows: &[(&Event, i64)]| {
        let values = rows.iter().flat_map(|(event, seq)| {
            [
                Value::Integer(*seq),
                Value::Integer(event.at.as_millisecond()),
                Value::optional(event.enrollment.as_ref()),
                Value::optional(event.cluster.as_ref()),
                Value::text(serde_json::json!(event)),
            ]
        });
        Sql::new("INSERT INTO events (seq, at, enrollment_id, cluster, body) VALUES")
            .push(&vec!["(?, ?, ?, ?, ?)"; rows.len()].join(", "), values)
    };
    numbered.chunks(ROWS_PER_INSERT).map(insert).collect()
}

/// From the columns `seq` and `body`.
pub(super) fn decode(row: &AnyRow) -> Result<Event, StoreError> {
    let seq: i64 = row.try_get(0)?;
    // Whoever follows the events must be able to get past it.
    let damaged = |_| Event::new("event.damaged", "this event cannot be read");
    let event = serde_json::from_str(&row.try_get::<String, _>(1)?).unwrap_or_else(damaged);
    Ok(Event { seq, ..event })
}

impl Store {
    /// Oldest first. No event ever appears before one that was already read.
    pub async fn events(&self, filter: &EventFilter, size: u32) -> Result<Page<Event>, StoreError> {
        let sql = Sql::new("SELECT seq, body FROM events")
            .push("WHERE seq > ?", [Value::Integer(filter.after)])
            .and_equal("enrollment_id", filter.enrollment.as_ref())
            .and_among("cluster", &filter.clusters)
            .push("ORDER BY seq LIMIT ?", [Value::Integer(i64::from(size) + 1)]);
        self.event_page(sql, size).await
    }

    /// `sql` selects `seq` and `body`, of one row more than `size`.
    pub(super) async fn event_page(&self, sql: Sql, size: u32) -> Result<Page<Event>, StoreError> {
        let events = self.rows(sql).await?.iter().map(decode).collect::<Result<_, _>>()?;
        Ok(Page::cut(events, size, |event: &Event| event.seq.to_string()))
    }

    /// Every later commit that has an event is numbered above this.
    pub async fn seq(&self) -> Result<Seq, StoreError> {
        self.last_event_seq().await.map(Seq)
    }

    /// No committed event has a higher number.
    pub async fn last_event_seq(&self) -> Result<i64, StoreError> {
        self.number(Sql::new("SELECT last_seq FROM event_counter")).await
    }
}
