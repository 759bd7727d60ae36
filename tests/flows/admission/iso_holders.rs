//! What someone gets who holds a host's ISO, its URL, or nothing at all.

use rackjoin::enrollment::Enrollment;
use rackjoin::net::outbound::client_trusting_only;
use rackjoin::sim::host::{SimServer, Stage};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use url::Url;

use crate::rig::{PATIENCE, Rig, request, request_with, server};

/// Knows what the ISO holds, and calls from the host's own address.
struct Stranger {
    client: Client,
    url: Url,
}

impl Stranger {
    async fn with_the_iso_of(rig: &Rig, id: &str) -> Self {
        let client = client_trusting_only(rig.service().authority.certificate().as_bytes()).unwrap();
        let url = stored(rig, id).await.prepared.as_ref().unwrap().callback_url.clone();
        Self { client: client.no_proxy().build().unwrap(), url }
    }

    fn post(&self, route: &str) -> RequestBuilder {
        self.client.post(self.url.join(route).unwrap())
    }

    async fn assert_gets_no_ignition(&self) {
        let get = self.client.get(self.url.join("ignition").unwrap());
        for call in [get, self.post("ignition"), self.post("ignition").bearer_auth("0".repeat(32))] {
            assert_eq!(status(call).await, 404);
        }
    }

    async fn report(&self, boot_id: &str, event: &str) -> u16 {
        status(self.post("report").json(&json!({"boot_id": boot_id, "event": event, "log": "Error: made up"}))).await
    }
}

async fn stored(rig: &Rig, id: &str) -> Enrollment {
    rig.service().store.get::<Enrollment>(id).await.unwrap().unwrap().into_record()
}

async fn status(call: RequestBuilder) -> u16 {
    call.send().await.unwrap().status().as_u16()
}

async fn go_on_to(server: &SimServer, stage: Stage) {
    server.hold_at(stage);
    server.reached(stage).await;
}

async fn enroll_up_to(rig: &Rig, server: &SimServer, request: &Value, stage: Stage) -> String {
    server.hold_at(stage);
    let id = rig.enroll(request).await;
    server.reached(stage).await;
    id
}

#[tokio::test]
async fn the_ignition_goes_only_to_the_boot_that_holds_the_permit() {
    let (rig, server) = (Rig::new().await, server(0).await);
    let id = enroll_up_to(&rig, &server, &request(&server), Stage::CheckIn).await;
    let stranger = Stranger::with_the_iso_of(&rig, &id).await;
    stranger.assert_gets_no_ignition().await;
    for stage in [Stage::Fetch, Stage::Write] {
        go_on_to(&server, stage).await;
        stranger.assert_gets_no_ignition().await;
    }

    // Even the boot's id is of no use once its key has been.
    let holder = stored(&rig, &id).await.permit.as_ref().unwrap().holder.clone().unwrap();
    let check_in =
        json!({"boot_id": holder.boot_id, "dmi": {"product_uuid": holder.uuid, "product_serial": holder.serial}});
    let reply: Value = stranger.post("check-in").json(&check_in).send().await.unwrap().json().await.unwrap();
    assert_eq!((&reply["action"], &reply["key"]), (&json!("refuse"), &Value::Null));

    let with_the_key = || stranger.post("ignition").bearer_auth(holder.key.as_ref().unwrap().expose());
    assert_eq!(status(with_the_key()).await, 200);
    let boot = rig.settings.boot.boot_listen.unwrap();
    for path in [&format!("{}ignition", stranger.url.path()), "/api/v1/openapi.json", "/healthz"] {
        assert_eq!(status(rig.http.get(format!("http://{boot}{path}"))).await, 404, "{path}");
    }
    go_on_to(&server, Stage::Reboot).await;
    assert_eq!(status(with_the_key()).await, 404);
    stranger.assert_gets_no_ignition().await;
    server.release();
    assert_eq!(rig.reaches(&id, "ready").await["warnings"], json!([]));
}

#[tokio::test]
async fn without_live_checks_the_kernel_lines_url_is_the_way_in() {
    let (rig, server) = (Rig::new().await, server(0).await);
    let unchecked = json!({"live_checks": false, "install_disk": server.spec().disks[0].link()});
    let id = enroll_up_to(&rig, &server, &request_with(&server, unchecked), Stage::Write).await;
    assert_eq!(status(Stranger::with_the_iso_of(&rig, &id).await.post("ignition")).await, 200);
    server.release();
    assert!(rig.reaches(&id, "ready").await["warnings"].to_string().contains("fetched again"));
}

#[tokio::test]
async fn no_report_is_believed_without_the_key() {
    let (rig, server) = (Rig::new().await, server(0).await);
    let id = enroll_up_to(&rig, &server, &request(&server), Stage::Write).await;
    let stranger = Stranger::with_the_iso_of(&rig, &id).await;
    let holder = stored(&rig, &id).await.permit.as_ref().unwrap().holder.clone().unwrap();
    for event in ["first_boot", "install_finished", "install_failed", "warning", "install_started"] {
        for boot_id in ["any", &holder.boot_id] {
            assert_eq!(stranger.report(boot_id, event).await, 404, "{event}");
        }
    }
    let enrollment = rig.enrollment(&id).await;
    assert_eq!((&enrollment["state"], &enrollment["disk_state"]), (&json!("installing"), &json!("writing")));
    assert!(server.bmc().inserted().is_some());
    server.release();
    assert_eq!(rig.reaches(&id, "ready").await["warnings"], json!([]));
    assert!(rig.events(&id).await.iter().any(|event| event["type"] == "host.first_boot"));
}

#[tokio::test]
async fn a_second_boot_is_not_believed_while_the_first_is_heard_from() {
    const SILENCE: jiff::SignedDuration = jiff::SignedDuration::from_mins(5);
    let mut rig = Rig::stopped(Default::default()).await;
    rig.timing.installer_silence = SILENCE;
    let (mut rig, server) = (rig.started().await, server(0).await);
    let id = enroll_up_to(&rig, &server, &request(&server), Stage::Write).await;
    let stranger = Stranger::with_the_iso_of(&rig, &id).await;
    let holder = stored(&rig, &id).await.permit.as_ref().unwrap().holder.clone().unwrap();
    let second = json!({"boot_id": "second", "dmi": {"product_uuid": holder.uuid, "product_serial": holder.serial}});
    let second_boot = async || status(stranger.post("check-in").json(&second)).await;
    assert_eq!(second_boot().await, 503, "before the first beat");

    rig.move_clock(SILENCE).await;
    let alive = stranger.post("report").bearer_auth(holder.key.unwrap().expose());
    assert_eq!(status(alive.json(&json!({"boot_id": holder.boot_id, "event": "alive"}))).await, 204);
    assert_eq!(second_boot().await, 503, "after a beat");

    rig.move_clock(SILENCE).await;
    rig.restart().await;
    assert_eq!(second_boot().await, 503, "after an outage");
    assert_eq!(rig.enrollment(&id).await["state"], "installing");
    rig.move_clock(SILENCE).await;
    assert_eq!(second_boot().await, 200);
    assert_eq!(rig.enrollment(&id).await["state"], "joining");
}

#[tokio::test]
async fn a_failure_before_the_check_in_is_shown_and_decides_nothing() {
    let rig = Rig::new().await;
    for (index, goes_on) in [(0, true), (1, false)] {
        let server = server(index).await;
        let id = enroll_up_to(&rig, &server, &request(&server), Stage::CheckIn).await;
        rig.until(&id, |it| it["step"] == "awaiting_host").await;
        let stranger = Stranger::with_the_iso_of(&rig, &id).await;
        for event in ["install_failed", "first_boot", "install_finished"] {
            assert_eq!(stranger.report("any", event).await, 204);
        }
        let enrollment = rig.enrollment(&id).await;
        assert_eq!((&enrollment["state"], &enrollment["disk_state"]), (&json!("booting"), &json!("untouched")));
        assert!(enrollment["warnings"].to_string().contains("made up"), "{enrollment:#}");
        if goes_on {
            server.release();
            rig.reaches(&id, "ready").await;
        } else {
            rig.run_out_the_clock(&id).await;
            assert!(rig.fails_with(&id, "host_never_called").await.contains("made up"));
        }
    }
}

#[tokio::test]
async fn an_iso_that_its_bmc_has_read_is_served_to_no_other_address() {
    let (mut rig, server) = (Rig::new().await, server(0).await);
    let id = enroll_up_to(&rig, &server, &request(&server), Stage::CheckIn).await;
    let url = stored(&rig, &id).await.media.as_ref().unwrap().links.http.clone().unwrap();
    let read_from = async |address: [u8; 4], url: &Url| {
        let client = Client::builder().no_proxy().tls_certs_only([]).local_address(Some(address.into()));
        status(client.build().unwrap().get(url.clone()).header("Range", "bytes=0-2047")).await
    };
    assert_eq!(read_from([127, 0, 0, 2], &url).await, 404);
    assert!(rig.enrollment(&id).await["warnings"].to_string().contains("127.0.0.2"));
    rig.restart().await;
    assert_eq!(read_from([127, 0, 0, 2], &url).await, 404);
    assert_eq!(read_from([127, 0, 0, 1], &url).await, 206);
    server.release();
    rig.reaches(&id, "ready").await;

    // A person may fetch an ISO at a desk, and a hypervisor after that.
    let by_hand = rig.enroll(&json!({"cluster": "hosted0", "hostname": "by-hand"})).await;
    let url = rig.until(&by_hand, |it| it["iso_url"].is_string()).await["iso_url"].take();
    let url = url.as_str().unwrap().parse().unwrap();
    assert_eq!((read_from([127, 0, 0, 1], &url).await, read_from([127, 0, 0, 2], &url).await), (206, 206));
}

#[tokio::test]
async fn a_hosts_connection_ends_with_its_call() {
    let rig = Rig::new().await;
    let id = rig.enroll(&request_with(&server(0).await, json!({"bmc": null}))).await;
    rig.until(&id, |it| it["step"] == "awaiting_host").await;
    let reply = Stranger::with_the_iso_of(&rig, &id).await.post("targets").send().await.unwrap();
    assert_eq!((reply.status().as_u16(), reply.headers()["connection"].to_str().unwrap()), (200, "close"));
}

#[tokio::test]
async fn a_wrong_secret_is_refused_before_its_body_has_arrived() {
    let rig = Rig::new().await;
    let mut roots = rustls::RootCertStore::empty();
    let ca = rustls::pki_types::pem::PemObject::from_pem_slice(rig.service().authority.certificate().as_bytes());
    roots.add(ca.unwrap()).unwrap();
    let tls = rustls::ClientConfig::builder_with_provider(rackjoin::crypto::provider());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let (tls, address) =
        (tokio_rustls::TlsConnector::from(std::sync::Arc::new(tls)), rig.settings.boot.boot_tls_listen);
    for route in ["check-in", "report"] {
        let socket = tokio::net::TcpStream::connect(address.unwrap()).await.unwrap();
        let mut stream = tls.connect(address.unwrap().ip().into(), socket).await.unwrap();
        let head = format!("POST /h/nonsense/{route} HTTP/1.1\r\nHost: a\r\nContent-Length: 200000\r\n\r\n{{");
        stream.write_all(head.as_bytes()).await.unwrap();
        let mut reply = [0; 12];
        tokio::time::timeout(PATIENCE, stream.read_exact(&mut reply)).await.unwrap().unwrap();
        assert_eq!(&reply, b"HTTP/1.1 404");
    }
}
