//! The API's own contract: problems, paging and idempotency.

use rackjoin::model::cluster::ClusterSpec;
use reqwest::Method;
use serde_json::{Value, json};

use crate::rig::{Rig, request, request_with, send, server};

#[tokio::test]
async fn bad_input_is_refused_with_its_field_and_nothing_is_stored() {
    let rig = Rig::new().await;
    let server = server(0).await;
    for (patch, field) in [
        (json!({"hostname": "worker_0"}), "hostname"),
        (json!({"hostname": null}), "hostname"),
        (json!({"cluster": "absent"}), "cluster"),
        (json!({"colour": "red"}), "colour"),
        (json!({"bmc": {"address": "ipmi://127.0.0.1"}}), "bmc.address"),
        (json!({"bmc": {"password": null}}), "bmc.password"),
        (json!({"bmc": {"profile": "absent"}}), "bmc.profile"),
        (json!({"install_disk": "/dev/sda; reboot"}), "install_disk"),
        (json!({"live_checks": false}), "install_disk"),
        (json!({"kernel_args": ["a=1\nb=2"]}), "kernel_args[0]"),
        (json!({"labels": {"bad key": "v"}}), "labels"),
        (json!({"addresses": ["192.0.2"]}), "addresses[0]"),
        (json!({"serial": " "}), "serial"),
        (json!({"timeouts": {"booting": 0}}), "timeouts.booting"),
    ] {
        for route in ["/enrollments", "/checks"] {
            let problem = rig.post(route, &request_with(&server, patch.clone())).await.expect(422);
            assert!(problem["field"].as_str().unwrap().starts_with(field), "{patch}: {problem}");
        }
    }
    assert_eq!(rig.get("/enrollments").await.expect(200), json!({"items": [], "next": null}));
    assert_eq!(server.bmc().requests(), 0);
}

#[tokio::test]
async fn every_error_is_a_problem_document() {
    let rig = Rig::new().await;
    let post = || rig.call(Method::POST, "/enrollments");
    for (request, status) in [
        (rig.bare(Method::GET, "/enrollments"), 401),
        (rig.bare(Method::GET, "/enrollments").bearer_auth("wrong"), 401),
        (rig.call(Method::GET, "/nothing"), 404),
        (rig.call(Method::GET, "/enrollments/not-an-id"), 404),
        (rig.call(Method::GET, "/clusters/%00"), 404),
        (rig.call(Method::PUT, "/enrollments"), 405),
        (rig.call(Method::GET, "/enrollments?state=sleeping"), 400),
        (post().body("{"), 400),
        (post().body("[".repeat(100_000)), 400),
        (post().body(vec![b' '; (1 << 20) + 1]), 413),
    ] {
        let response = request.send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "application/problem+json", "{status}");
        assert_eq!(
            (response.status().as_u16(), &response.json::<Value>().await.unwrap()["status"]),
            (status, &json!(status))
        );
    }
}

#[tokio::test]
async fn a_kubeconfig_that_runs_a_program_is_refused_and_none_is_ever_shown() {
    let rig = Rig::new().await;
    let kubeconfig = "clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]\ncontexts: [{name: c, context: {cluster: c, user: u}}]\n\
                      users: [{name: u, user: {exec: {command: touch}}}]";
    let spec = json!({"name": "b", "hypershift": {"namespace": "n", "name": "b", "kubeconfig": kubeconfig}});
    assert_eq!(rig.post("/clusters", &spec).await.expect(422)["field"], "hypershift.kubeconfig");
    rig.post("/clusters", &json!(rig.world.cluster_spec())).await.expect(409);
    let changed = rig.patch("/clusters/hosted0", &json!({"image": "simulated-live.iso"})).await.expect(200);
    assert_eq!(changed["hypershift"], json!({"namespace": "clusters", "name": "hosted0"}));
    assert_eq!(rig.get("/clusters/hosted0/status").await.expect(200)["problem"], json!(null));
    rig.delete("/clusters/hosted0").await.expect(204);
    rig.get("/clusters/hosted0").await.expect(404);
}

#[tokio::test]
async fn a_new_hosted_kubeconfig_is_stored_unless_the_cluster_rejects_it() {
    let rig = Rig::new().await;
    let with = |kubeconfig: &str| json!({"hypershift": {"hosted_kubeconfig": kubeconfig}});
    let rejected = rig.cluster().kubeconfig_with_token("unknown");
    let mut other = json!(rig.cluster().spec("other".parse().unwrap()));
    other["hypershift"]["hosted_kubeconfig"] = json!(rejected);
    assert_eq!(rig.post("/clusters", &other).await.expect(409)["code"], "cluster_login_rejected");
    rig.get("/clusters/other").await.expect(404);
    assert_eq!(rig.patch("/clusters/hosted0", &with(&rejected)).await.expect(409)["code"], "cluster_login_rejected");
    assert_eq!(rig.get("/clusters/hosted0/status").await.expect(200)["problem"], json!(null));

    // Its control plane may not be up yet.
    let away = regex::Regex::new(r"127\.0\.0\.1:\d+").unwrap().replace_all(&rejected, "127.0.0.1:1");
    rig.patch("/clusters/hosted0", &with(&away)).await.expect(200);

    // One that lapsed after it was stored does not stand in the way of another change.
    let store = &rig.service().store;
    let mut stored = store.get::<ClusterSpec>("hosted0").await.unwrap().unwrap();
    stored.hypershift.hosted_kubeconfig = Some(rejected.parse().unwrap());
    store.begin().put(&mut stored).finish().await.unwrap();
    let renewed = format!("{}\n# renewed\n", stored.hypershift.kubeconfig.as_ref().unwrap().expose());
    rig.patch("/clusters/hosted0", &json!({"hypershift": {"kubeconfig": renewed}})).await.expect(200);
}

#[tokio::test]
async fn an_idempotency_key_creates_once_even_in_a_race_and_belongs_to_its_token() {
    let rig = Rig::new().await;
    let (server, other) = (server(0).await, server(1).await);
    let post =
        |key: &str, body: Value| rig.call(Method::POST, "/enrollments").header("Idempotency-Key", key).json(&body);
    let replies =
        futures::future::join_all(["k", "\"k\"", "k", "k"].map(|key| send(post(key, request(&server))))).await;
    let ids: std::collections::BTreeSet<_> =
        replies.into_iter().map(|reply| reply.expect(201)["id"].to_string()).collect();
    assert_eq!(ids.len(), 1);
    rig.reaches(ids.first().unwrap().trim_matches('"'), "ready").await;
    assert_eq!(send(post("k", request(&server))).await.expect(201)["state"], "ready");
    assert_eq!(send(post("k", request(&other))).await.expect(422)["field"], "Idempotency-Key");

    let token = rig.post("/tokens", &json!({"name": "ci", "role": "operator"})).await.expect(201)["token"].take();
    let as_other = rig.bare(Method::POST, "/enrollments").bearer_auth(token.as_str().unwrap());
    assert_eq!(
        send(as_other.header("Idempotency-Key", "k").json(&request(&other))).await.expect(201)["created_by"],
        "ci"
    );
}

#[tokio::test]
async fn lists_are_paged_and_a_body_may_start_with_a_byte_order_mark() {
    let rig = Rig::new().await;
    for name in ["a", "b", "c"] {
        let body =
            format!("\u{feff}{}\r\n", json!({"cluster": "Hosted0", "hostname": name, "network": {}, "addresses": []}));
        send(rig.call(Method::POST, "/enrollments").body(body)).await.expect(201);
    }
    let names =
        |page: &Value| page["items"].as_array().unwrap().iter().map(|it| it["hostname"].clone()).collect::<Vec<_>>();
    let first = rig.get("/enrollments?limit=2").await.expect(200);
    assert_eq!(names(&first), ["c", "b"]);
    let rest = rig.get(&format!("/enrollments?limit=2&cursor={}", first["next"].as_str().unwrap())).await.expect(200);
    assert_eq!((names(&rest), &rest["next"]), (vec![json!("a")], &json!(null)));
}
