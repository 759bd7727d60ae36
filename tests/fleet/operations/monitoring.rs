use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rackjoin::model::secret::Secret;
use rackjoin::sim::bmc::{BmcSpec, Quirk, Vendor};
use rackjoin::sim::host::{HostSpec, SimServer};
use rackjoin::store::Stored;
use regex::Regex;
use serde_json::{Value, json};

use super::{idle_webhook, new_token};
use crate::rig::{Reply, Rig, TOKEN, eventually, request, send};

pub async fn scrape(rig: &Rig, token: &str) -> Reply {
    send(rig.http.get(format!("{}/metrics", rig.url())).bearer_auth(token)).await
}

/// By name and labels, without the prefix.
pub async fn samples(rig: &Rig) -> BTreeMap<String, f64> {
    let text = scrape(rig, TOKEN).await.expect(200);
    let lines = text.as_str().unwrap().lines().filter_map(|line| line.strip_prefix("rackjoin_")?.rsplit_once(' '));
    lines.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

#[tokio::test]
async fn metrics_need_a_token_that_sees_every_cluster() {
    let rig = Rig::new().await;
    scrape(&rig, "").await.expect(401);
    let limited = new_token(&rig, json!({"name": "one", "role": "admin", "clusters": ["hosted0"]})).await;
    scrape(&rig, &limited).await.expect(403);
    scrape(&rig, &new_token(&rig, json!({"name": "prometheus", "role": "viewer"})).await).await.expect(200);
}

#[tokio::test]
async fn metrics_tell_what_happened_and_are_those_that_the_docs_and_alerts_name() {
    let rig = Rig::new().await;
    eventually("it leads", async || samples(&rig).await["leader"] == 1.0).await;
    let (_node, _) = rig.node(0).await;
    let unlicensed =
        SimServer::start(BmcSpec::new(Vendor::Ilo5, 1).with(Quirk::NoLicence), HostSpec::new(1)).await.unwrap();
    rig.fails_with(&rig.enroll(&request(&unlicensed)).await, "bmc_licence_missing").await;
    rig.post("/webhooks", &idle_webhook()).await.expect(201);
    let jwt = format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":2000000000}"#));
    let mut other = rig.cluster().spec("other".parse().unwrap());
    other.hypershift.hosted_kubeconfig = Some(Secret::new(rig.cluster().kubeconfig_with_token(&jwt)));
    rig.service().store.begin().put(&mut Stored::new(other)).finish().await.unwrap();

    let late = [r#"enrollment_failures_total{code="bmc_licence_missing"}"#, "iso_served_bytes_total"];
    eventually("the counters catch up", async || {
        let found = samples(&rig).await;
        late.iter().all(|series| found.get(*series) > Some(&0.0))
    })
    .await;
    let found = samples(&rig).await;
    for (series, value) in [
        (r#"enrollments{cluster="hosted0",state="ready"}"#, 1.0),
        (r#"enrollments{cluster="hosted0",state="failed"}"#, 1.0),
        (r#"enrollments{cluster="other",state="queued"}"#, 0.0),
        (r#"hosts{cluster="hosted0"}"#, 1.0),
        (r#"held_csrs{cluster="hosted0"}"#, 0.0),
        (r#"cluster_up{cluster="other"}"#, 0.0),
        (r#"step_duration_seconds_count{step="writing"}"#, 1.0),
        (r#"step_duration_seconds_count{step="checks"}"#, 1.0),
        (r#"bmc_errors_total{profile="hpe-ilo",code="bmc_licence_missing"}"#, 1.0),
        (r#"certificate_expiry_timestamp_seconds{certificate="hosted_kubeconfig",cluster="other"}"#, 2e9),
        ("database_write_failures_total", 0.0),
    ] {
        assert_eq!(found.get(series), Some(&value), "{series} in {found:#?}");
    }

    let (manual, alerts) =
        (include_str!("../../../docs/reference/operations.md"), include_str!("../../../deploy/monitoring/alerts.yaml"));
    let suffix = Regex::new(r"(_bucket|_sum|_count)?(\{.*)?$").unwrap();
    let names: Vec<_> = found.keys().map(|series| format!("rackjoin_{}", suffix.replace(series, ""))).collect();
    names.iter().for_each(|name| assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual"));
    for name in Regex::new(r"rackjoin_\w+").unwrap().find_iter(alerts) {
        assert!(names.iter().any(|known| known == name.as_str()), "an alert uses {name:?}");
    }
}

#[tokio::test]
async fn json_logs_name_the_enrollment() {
    let rig = Rig::stopped(Default::default()).await;
    let log = std::fs::File::create(rig.world.path("log")).unwrap();
    let _service = rig.serve_command().args(["--log", "info", "--log-format", "json"]).stderr(log).spawn().unwrap();
    rig.until_serving().await;
    rig.post("/clusters", &json!(rig.world.cluster_spec())).await.expect(201);
    let (_node, enrollment) = rig.node(0).await;
    eventually("the end is logged", async || {
        let log = std::fs::read_to_string(rig.world.path("log")).unwrap();
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let mut lines = whole_lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.any(|line| line["event"] == "enrollment.ready" && line["enrollment"] == enrollment["id"])
    })
    .await;
}
