//! Gives the moments that 0.1.0 knew by the clock their places in the order of commits. The numbers are negative, and
//! so come before all that happens after the upgrade.
//!
//! A moment's own event tells its place exactly. Once that has expired, its time is compared with those of the events
//! that are left. If the clock was ever set back, that allows several places, and the one that erases less is taken.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::model::event::Event;
use crate::model::id::Id;
use crate::model::names::Hostname;
use crate::model::seq::Seq;

const ASKED: &str = "enrollment.queued";
const PLANNED: &str = "plan.created";
const FORGOTTEN: &str = "source.device_forgotten";
const WRITTEN: &str = "enrollment.installing";
const ADOPTED: &str = "host.adopted";
const REPLACED: &str = "host.hardware_replaced";
const REMOVED: &str = "removal.started";
const RESTORED: &str = "database.restored";
pub const EVENT_TYPES: [&str; 8] = [ASKED, PLANNED, FORGOTTEN, WRITTEN, ADOPTED, REPLACED, REMOVED, RESTORED];

/// Leaves room for [`just_before`] and [`just_after`] between any two moments.
const SPACING: i64 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    /// The later it is, the more may be erased.
    Allows,
    /// The later it is, the less may be erased.
    Bars,
}

impl Effect {
    /// How long after a moment its event may be dated. Taking a later event for it is harmless only if it bars.
    fn event_lag(self) -> SignedDuration {
        match self {
            Self::Allows => SignedDuration::from_secs(1),
            Self::Bars => SignedDuration::from_mins(5),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Moment<'a> {
    event_type: &'static str,
    /// The enrollment or else the hostname that its event names, if any.
    subject: &'a str,
    at: Timestamp,
    effect: Effect,
}

impl<'a> Moment<'a> {
    pub fn asked(enrollment: &'a Id, at: Timestamp) -> Self {
        Self { event_type: ASKED, subject: enrollment.as_str(), at, effect: Effect::Allows }
    }

    pub fn planned(at: Timestamp) -> Self {
        Self { event_type: PLANNED, subject: "", at, effect: Effect::Allows }
    }

    pub fn forgotten(at: Timestamp) -> Self {
        Self { event_type: FORGOTTEN, subject: "", at, effect: Effect::Allows }
    }

    pub fn written(enrollment: &'a Id, at: Timestamp) -> Self {
        Self { event_type: WRITTEN, subject: enrollment.as_str(), at, effect: Effect::Bars }
    }

    pub fn adopted(hostname: &'a Hostname, at: Timestamp) -> Self {
        Self { event_type: ADOPTED, subject: hostname.as_str(), at, effect: Effect::Bars }
    }

    pub fn replaced(hostname: &'a Hostname, at: Timestamp) -> Self {
        Self { event_type: REPLACED, subject: hostname.as_str(), at, effect: Effect::Bars }
    }

    pub fn removed(hostname: &'a Hostname, at: Timestamp) -> Self {
        Self { event_type: REMOVED, subject: hostname.as_str(), at, effect: Effect::Bars }
    }

    pub fn restored(at: Timestamp) -> Self {
        Self { event_type: RESTORED, subject: "", at, effect: Effect::Bars }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    events_before: usize,
    /// Otherwise it lies in the gap before the next event.
    is_event: bool,
    at: Timestamp,
    effect: Effect,
}

pub struct Timeline {
    /// Each event's index, by its type, subject and time.
    events: BTreeMap<(String, String, Timestamp), usize>,
    /// For each event, the latest time up to it, and the earliest from it on. Neither ever falls.
    latest_so_far: Vec<Timestamp>,
    earliest_to_come: Vec<Timestamp>,
    places: Vec<Place>,
}

impl Timeline {
    /// `events` are those of [`EVENT_TYPES`], oldest first.
    pub fn new<'a>(events: &[Event], moments: impl Iterator<Item = Moment<'a>>) -> Self {
        let key = |event: &Event| {
            let subject = event.enrollment.as_ref().map(Id::as_str).or(event.hostname.as_ref().map(Hostname::as_str));
            (event.kind.clone(), subject.unwrap_or_default().to_owned(), event.at)
        };
        let times = || events.iter().map(|event| event.at);
        let mut earliest_to_come = running(times().rev(), Timestamp::min);
        earliest_to_come.reverse();
        let mut timeline = Self {
            events: events.iter().map(key).zip(0..).collect(),
            latest_so_far: running(times(), Timestamp::max),
            earliest_to_come,
            places: Vec::new(),
        };
        timeline.places = moments.map(|moment| timeline.place(moment)).collect();
        timeline.places.sort_unstable();
        timeline
    }

    pub fn seq(&self, moment: Moment<'_>) -> Seq {
        let place = self.place(moment);
        let from_here_on = self.places.len() - self.places.partition_point(|other| *other < place);
        Seq(-SPACING * (from_here_on as i64 + 1))
    }

    fn place(&self, Moment { event_type, subject, at, effect }: Moment<'_>) -> Place {
        let key = |at| (event_type.to_owned(), subject.to_owned(), at);
        let until = at.checked_add(effect.event_lag()).unwrap_or(Timestamp::MAX);
        let own_event = self.events.range(key(at)..=key(until)).next().map(|(_, index)| *index);
        let events_before = own_event.unwrap_or_else(|| match effect {
            Effect::Allows => self.latest_so_far.partition_point(|time| *time < at),
            Effect::Bars => self.earliest_to_come.partition_point(|time| *time <= at),
        });
        Place { events_before, is_event: own_event.is_some(), at, effect }
    }
}

fn running(times: impl Iterator<Item = Timestamp>, pick: fn(Timestamp, Timestamp) -> Timestamp) -> Vec<Timestamp> {
    let mut picked: Vec<Timestamp> = Vec::new();
    times.for_each(|time| picked.push(picked.last().map_or(time, |last| pick(*last, time))));
    picked
}

pub fn just_before(Seq(seq): Seq) -> Seq {
    Seq(seq - 1)
}

pub fn just_after(Seq(seq): Seq) -> Seq {
    Seq(seq + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hour(hour: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hour)
    }

    /// Checks that the moments get rising numbers below zero, given the events of those that are marked.
    #[track_caller]
    fn assert_in_order(moments: &[(Moment<'_>, bool)]) {
        let event = |(moment, _): &(Moment<'_>, bool)| Event {
            at: moment.at + SignedDuration::from_millis(1),
            enrollment: moment.subject.parse().ok(),
            ..Event::new(moment.event_type, "")
        };
        let events: Vec<_> = moments.iter().filter(|(_, has_event)| *has_event).map(event).collect();
        let timeline = Timeline::new(&events, moments.iter().rev().map(|(moment, _)| *moment));
        let seqs: Vec<_> = moments.iter().map(|(moment, _)| timeline.seq(*moment)).chain([Seq(0)]).collect();
        assert!(seqs.is_sorted_by(|one, next| just_after(*one) < just_before(*next)), "{seqs:?}");
    }

    #[test]
    fn events_outrank_a_clock_that_was_fast() {
        let (early, late) = (Id::generate(), Id::generate());
        assert_in_order(&[
            (Moment::asked(&early, hour(9)), true),
            (Moment::written(&early, hour(10)), true),
            (Moment::asked(&late, hour(1)), true),
            (Moment::written(&late, hour(2)), true),
        ]);
    }

    #[test]
    fn moments_whose_events_expired_go_by_their_times() {
        let id = Id::generate();
        assert_in_order(&[
            (Moment::restored(hour(1)), false),
            (Moment::forgotten(hour(2)), false),
            (Moment::asked(&id, hour(3)), true),
            (Moment::written(&id, hour(4)), false),
            (Moment::planned(hour(5)), false),
        ]);
    }

    #[test]
    fn in_doubt_an_order_is_older_than_a_write() {
        let (asker, writer) = (Id::generate(), Id::generate());
        assert_in_order(&[(Moment::asked(&asker, hour(1)), false), (Moment::written(&writer, hour(1)), false)]);
        // The clock showed these hours twice.
        assert_in_order(&[
            (Moment::asked(&asker, hour(6)), false),
            (Moment::planned(hour(9)), true),
            (Moment::forgotten(hour(1)), true),
            (Moment::written(&writer, hour(5)), false),
        ]);
    }
}
