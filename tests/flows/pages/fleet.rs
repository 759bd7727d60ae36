//! The fleet view, and the stream of events.

use crate::rig::{PATIENCE, Rig, with_status};
use rackjoin::enrollment::{Origin, intake};
use rackjoin::model::code::Code;
use rackjoin::model::failure::Failure;
use rackjoin::model::request::EnrollmentRequest;
use rackjoin::model::state::State;
use rackjoin::model::token::Scope;
use rackjoin::sim::world::World;
use rackjoin::store::Stored;
use reqwest::Method;
use serde_json::{Value, json};

use super::browser::{Browser, Page, token};

fn rows(page: &Page) -> usize {
    page.html.split_once(r#"id="rows""#).unwrap().1.matches("<tr id=").count()
}

#[tokio::test]
async fn the_fleet_comes_a_page_at_a_time_with_the_failures_first() {
    browse_a_fleet_of(300).await;
}

#[tokio::test]
#[ignore = "slow: tests/lab/run --full postgres"]
async fn slow_a_fleet_of_ten_thousand_comes_a_page_at_a_time() {
    browse_a_fleet_of(10_000).await;
}

/// Prints how long each view takes; `--nocapture` shows it.
async fn browse_a_fleet_of(total: usize) {
    let rig = Rig::new().await;
    let origin = Origin { actor: "test".into(), scope: Scope::EVERY_CLUSTER, asked: Default::default(), source: None };
    for first in (0..total).step_by(100) {
        let mut commit = rig.service().store.begin();
        for number in first..first + 100 {
            // The last one takes the place of the first, which failed.
            let hostname = format!("w{:04}", number % (total - 1)).parse().unwrap();
            let it = intake::draft(
                rig.service(),
                EnrollmentRequest::new(World::cluster_name(), hostname),
                origin.clone(),
                None,
            );
            let state = if number < 2 { State::Failed } else { State::Ready };
            let error =
                (number < 2).then(|| Failure::new(Code::TimedOut, format!("cause {number}\nand more"), "remedy"));
            commit.put(&mut Stored::new(with_status(&it, &json!({"state": state, "closed": true, "error": error}))));
        }
        commit.finish().await.unwrap();
    }
    let mut browser = Browser::admin(&rig).await;
    let first = browser.get("/").await;
    first.shows(&format!("<b>{total}</b>")).shows(&format!("<b>{}</b>", total - 2));
    first.shows("cause 1").lacks("cause 0").lacks("and more");
    let [before_the_break, after_it] = [100, 101].map(|back| format!(">w{:04}<", total - back));
    let next = regex::Regex::new(r#"href="([^"]*)" rel="next""#).unwrap().captures(&first.html).unwrap()[1].to_owned();
    first.shows(&before_the_break).lacks(&after_it);
    browser.get(&next).await.shows(&after_it).lacks(&before_the_break);
    for (path, count) in [
        ("/", 100),
        (&next, 100),
        ("/?cluster=hosted0&state=ready", 100),
        ("/?state=failed", 2),
        ("/?search=W012&cluster=hosted0", 10),
        ("/?search=%25", 0),
        ("/?cluster=another", 0),
    ] {
        let started = std::time::Instant::now();
        assert_eq!(rows(&browser.get(path).await), count, "{path}");
        println!("{:?} for {path}", started.elapsed());
    }
}

/// Reads a stream until it has `count` events or ends.
async fn read_events(stream: &mut reqwest::Response, count: usize) -> Vec<Value> {
    let mut text = String::new();
    while text.matches("data: ").count() < count || !text.ends_with("\n\n") {
        let Some(chunk) = tokio::time::timeout(PATIENCE, stream.chunk()).await.unwrap().unwrap() else { break };
        text += std::str::from_utf8(&chunk).unwrap();
    }
    text.lines()
        .filter_map(|line| line.strip_prefix("data: "))
        .map(|json| serde_json::from_str(json).unwrap())
        .collect()
}

#[tokio::test]
async fn the_stream_gives_new_events_resumes_and_ends_with_its_token() {
    let rig = Rig::new().await;
    let limited = token(&rig, "limited", "viewer", &["hosted0"]).await;
    let open = || rig.bare(Method::GET, "/events/stream").bearer_auth(&limited);
    let mut stream = open().send().await.unwrap();
    token(&rig, "unseen", "viewer", &[]).await;
    for _ in 0..2 {
        rig.patch("/clusters/hosted0", &json!({})).await.expect(200);
    }
    let events = read_events(&mut stream, 2).await;
    assert_eq!(events.iter().map(|event| &event["type"]).collect::<Vec<_>>(), ["cluster.changed"; 2]);

    let mut resumed = open().header("Last-Event-ID", events[0]["seq"].to_string()).send().await.unwrap();
    assert_eq!(read_events(&mut resumed, 1).await, events[1..]);
    rig.delete("/tokens/limited").await.expect(204);
    assert_eq!(read_events(&mut stream, usize::MAX).await, Vec::<Value>::new());
}

#[tokio::test]
async fn a_client_that_is_cut_off_before_its_first_event_misses_nothing() {
    let rig = Rig::new().await;
    let open = || rig.call(Method::GET, "/events/stream");
    let opening = open().send().await.unwrap().chunk().await.unwrap().unwrap();
    let id = str::from_utf8(&opening).unwrap().strip_prefix("id: ").unwrap().strip_suffix("\n\n").unwrap();
    rig.patch("/clusters/hosted0", &json!({})).await.expect(200);
    let mut resumed = open().header("Last-Event-ID", id).send().await.unwrap();
    assert_eq!(read_events(&mut resumed, 1).await[0]["type"], "cluster.changed");
}
