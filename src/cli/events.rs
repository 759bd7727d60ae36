//! `rackjoin events`.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use reqwest::Method;

use super::client::Client;
use super::output::{self, local_time};
use crate::model::event::Event;
use crate::model::names::{Hostname, Name};
use crate::model::page::{MAX_PAGE_SIZE, Page};
use crate::model::text::{Invalid, joined};
use crate::model::webhook::TypePattern;
use crate::monitoring::audit::{self, EventOrder, EventQuery};

#[derive(clap::Args)]
pub struct Args {
    /// Only these types, such as disk.erased or 'machine.*'
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    kinds: Vec<TypePattern>,
    /// Only those of this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<Name>,
    /// Only those of this host
    #[arg(long, visible_alias = "host", value_name = "NAME")]
    hostname: Option<Hostname>,
    /// Only what this token, user:NAME or source:NAME asked for; '*' for anyone
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// From this local time on, such as 2026-03-01 or '2026-03-01 14:30', or from this long ago, such as 24h
    #[arg(long, value_name = "TIME", value_parser = |text: &str| local(text, false))]
    since: Option<Timestamp>,
    /// Up to this time, or to the end of this day
    #[arg(long, value_name = "TIME", value_parser = |text: &str| local(text, true))]
    until: Option<Timestamp>,
    /// Only the latest N, newest first
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_PAGE_SIZE)))]
    last: Option<u32>,
    /// Print CSV, for a spreadsheet
    #[arg(long)]
    csv: bool,
}

fn local(text: &str, is_end: bool) -> Result<Timestamp, Invalid> {
    audit::parse_time(text, TimeZone::system(), is_end)
}

pub async fn run(client: &Client, args: Args, json: bool) -> anyhow::Result<()> {
    let Args { kinds, cluster, hostname, actor, since, until, last, csv } = args;
    let (kind, order) = ((!kinds.is_empty()).then(|| joined(kinds)), last.map(|_| EventOrder::Newest));
    let query = EventQuery { kind, cluster, hostname, actor, since, until, order, cursor: None, limit: last };
    if csv {
        return output::print_file(&client.exchange(client.request(Method::GET, &["events.csv"]).query(&query)).await?);
    }
    let events: Vec<Event> = match last {
        Some(_) => client.send::<Page<Event>>(client.request(Method::GET, &["events"]).query(&query)).await?.items,
        None => client.list(&["events"], &query).await?,
    };
    if json {
        return output::print_json(&Page::whole(events));
    }
    let rows = events.iter().map(|it| {
        output::row([&local_time(it.at), &it.kind, &joined(&it.actor), &joined(&it.hostname), &it.in_words()])
    });
    output::print_table(&["TIME", "TYPE", "WHO", "HOST", "WHAT"], rows)
}
