//! The audit trail: the events that a caller may see, filtered.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::access::Caller;
use crate::access::refusal::Refusal;
use crate::model::event::Event;
use crate::model::names::{Hostname, Name};
use crate::model::page::{MAX_PAGE_SIZE, Page, page_size};
use crate::model::spreadsheet::{self, text};
use crate::model::text::{FieldError, Invalid, joined, one_line};
use crate::store::{EventFilter, Store};

const MAX_TYPES: usize = 100;
/// The file is made in memory.
const MAX_CSV_EVENTS: usize = 100_000;

const HEADER: [&str; 12] = [
    "seq",
    "at",
    "type",
    "actor",
    "reason",
    "cluster",
    "hostname",
    "serial",
    "disk",
    "message",
    "changes",
    "enrollment",
];

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventQuery {
    /// Types such as `disk.erased` or prefixes such as `machine.*`, with commas between them.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub cluster: Option<Name>,
    pub hostname: Option<Hostname>,
    /// A token's name, `user:NAME` or `source:NAME`; `*` for any, which leaves out rackjoin's own work.
    pub actor: Option<String>,
    pub since: Option<Timestamp>,
    /// Not included.
    pub until: Option<Timestamp>,
    /// `oldest` first unless given.
    #[param(inline)]
    pub order: Option<EventOrder>,
    /// The `seq` of the last event already seen.
    pub cursor: Option<i64>,
    /// 100 unless given; at most 1000. As CSV, all unless given; at most 100000.
    pub limit: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventOrder {
    Oldest,
    Newest,
}

impl EventQuery {
    fn filter(&self, caller: &Caller) -> Result<EventFilter, Refusal> {
        let kinds = self.kind.iter().flat_map(|kinds| kinds.split(',')).map(str::parse);
        let kinds = kinds.collect::<Result<Vec<_>, Invalid>>().map_err(|invalid| invalid.at("type"))?;
        if kinds.len() > MAX_TYPES {
            return Err(FieldError::new("type", format!("give at most {MAX_TYPES}")).into());
        }
        if self.since.zip(self.until).is_some_and(|(since, until)| until <= since) {
            return Err(FieldError::new("until", "this has to be later than the start").into());
        }
        let (actor, newest_first) =
            (self.actor.as_ref().map(|it| one_line(it, 300)), self.order == Some(EventOrder::Newest));
        Ok(EventFilter {
            enrollment: None,
            clusters: caller.narrow(self.cluster.clone())?,
            after: self.cursor.filter(|_| !newest_first).unwrap_or_default(),
            before: self.cursor.filter(|_| newest_first),
            kinds,
            hostname: self.hostname.clone(),
            only_asked: actor.is_some(),
            actor: actor.filter(|actor| actor != "*"),
            since: self.since,
            until: self.until,
            newest_first,
        })
    }
}

pub async fn list(store: &Store, caller: &Caller, query: &EventQuery) -> Result<Page<Event>, Refusal> {
    Ok(store.events(&query.filter(caller)?, page_size(query.limit)).await?)
}

/// Refuses what would not fit, since a file that ends early looks whole.
pub async fn csv(store: &Store, caller: &Caller, query: &EventQuery) -> Result<Vec<u8>, Refusal> {
    let wanted = query.limit.map_or(usize::MAX, |limit| limit as usize);
    let (mut query, mut lines) = (EventQuery { limit: Some(MAX_PAGE_SIZE), ..query.clone() }, Vec::new());
    loop {
        let page = list(store, caller, &query).await?;
        lines.extend(page.items.iter().take(wanted - lines.len()).map(line));
        if lines.len() > MAX_CSV_EVENTS {
            let message = format!("more than {MAX_CSV_EVENTS} events match; export a shorter time");
            return Err(FieldError::new("since", message).into());
        }
        if page.next.is_none() || lines.len() == wanted {
            return Ok(spreadsheet::csv(HEADER, lines.into_iter()));
        }
        query.cursor = page.items.last().map(|event| event.seq);
    }
}

fn line(event: &Event) -> [String; HEADER.len()] {
    [
        event.seq.to_string(),
        event.at.strftime("%FT%TZ").to_string(),
        event.kind.clone(),
        text(event.actor.as_ref()),
        text(event.reason.as_ref()),
        text(event.cluster.as_ref()),
        text(event.hostname.as_ref()),
        text(event.serial.as_ref()),
        text(event.disk.as_ref()),
        event.message.clone(),
        joined(&event.changes),
        text(event.enrollment.as_ref()),
    ]
}

/// A time as a person types it, or how long ago it was. A date means its start, or with `is_end` its end.
pub fn parse_time(text: &str, zone: TimeZone, is_end: bool) -> Result<Timestamp, Invalid> {
    let text = text.trim();
    let local = || {
        let time = match text.parse::<Date>() {
            Ok(date) if is_end && !text.contains(['T', 't', ' ']) => date.tomorrow().ok()?.into(),
            _ => text.parse::<DateTime>().ok()?,
        };
        zone.to_timestamp(time).ok()
    };
    let ago = || {
        let duration = humantime::parse_duration(text.trim_end_matches(" ago")).ok()?;
        Timestamp::now().checked_sub(SignedDuration::try_from(duration).ok()?).ok()
    };
    let time = text.parse().ok().or_else(local).or_else(ago);
    time.ok_or_else(|| {
        Invalid::new("write a time such as 2026-03-01 or 2026-03-01 14:30, or how long ago, such as 24h")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        let read =
            |text, is_end| parse_time(text, TimeZone::fixed(jiff::tz::offset(2)), is_end).map(|it| it.to_string());
        assert_eq!(read("2026-03-01", false).unwrap(), "2026-02-28T22:00:00Z");
        assert_eq!(read("2026-03-01", true).unwrap(), "2026-03-01T22:00:00Z");
        assert_eq!(read(" 2026-03-01 14:30", true).unwrap(), "2026-03-01T12:30:00Z");
        assert_eq!(read("2026-03-01T14:30:00Z", false).unwrap(), "2026-03-01T14:30:00Z");
        let then = parse_time("7d ago", TimeZone::UTC, false).unwrap();
        assert_eq!(Timestamp::now().duration_since(then).as_hours(), 7 * 24);
        assert!(read("01/03/2026", false).is_err() && read("99999999y", false).is_err());
    }
}
