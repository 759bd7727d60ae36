//! A whole rack enrolls while everything around it misbehaves. `RACKJOIN_TEST_SEED` picks another run of faults.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rackjoin::model::secret::Secret;
use rackjoin::sim::bmc::{BmcSpec, Faults, Vendor};
use rackjoin::sim::cluster::ClusterOptions;
use rackjoin::sim::host::{HostSpec, Pace, SimServer};
use rackjoin::sim::kubelet::request_client_certificate;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use reqwest::Method;
use serde_json::{Value, json};
use sqlx::{Connection, Executor};
use tokio::process::Child;
use tokio::time::sleep;

use crate::relay::Relay;
use crate::rig::{PATIENCE, Rig, request_with, signal};

const HOSTS: u32 = 204;
/// The last few BMCs never answer, so their fault outlasts its deadline.
const DEAD_FROM: u32 = 200;
/// How often each fault strikes.
const ROUNDS: usize = 3;

#[derive(Debug, Clone, Copy)]
enum Fault {
    Kill,
    Pause,
    CutDatabase,
    RotateIgnitionToken,
    BreakWatches,
    CutCluster,
    ForeignCsr,
}

struct Storm {
    rig: Rig,
    process: Child,
    /// To PostgreSQL. SQLite has no cable, so its file is locked instead.
    cable: Option<(Relay, std::net::SocketAddr)>,
    foreign_csrs: Vec<String>,
}

impl Storm {
    async fn start() -> Self {
        let mut rig = Rig::stopped(ClusterOptions::default()).await;
        let mut url: url::Url = rig.settings.storage.database_url.as_ref().unwrap().expose().parse().unwrap();
        let mut cable = None;
        if url.scheme() != "sqlite" {
            let server = url.socket_addrs(|| Some(5432)).unwrap()[0];
            let relay = Relay::to(server).await;
            url.set_ip_host(relay.address.ip()).unwrap();
            url.set_port(Some(relay.address.port())).unwrap();
            rig.settings.storage.database_url = Some(Secret::new(url.as_str()));
            cable = Some((relay, server));
        }
        let process = serve(&rig).await;
        rig.post("/clusters", &json!(rig.world.cluster_spec())).await.expect(201);
        Self { rig, process, cable, foreign_csrs: Vec::new() }
    }

    async fn strike(&mut self, fault: Fault, length: Duration, victim: &SimServer) {
        let cluster = self.rig.cluster();
        match fault {
            Fault::Kill => {
                self.process.kill().await.unwrap();
                self.process = serve(&self.rig).await;
            }
            Fault::Pause => {
                signal(&self.process, "STOP").await;
                sleep(length).await;
                signal(&self.process, "CONT").await;
            }
            Fault::CutDatabase => self.cut_database(length).await,
            Fault::RotateIgnitionToken => cluster.rotate_ignition_token(),
            Fault::BreakWatches => cluster.break_watches(),
            Fault::CutCluster => {
                cluster.set_dead(true);
                sleep(length).await;
                cluster.set_dead(false);
            }
            Fault::ForeignCsr => {
                for name in [victim.spec().hostname.as_str(), "stranger"] {
                    let filed = request_client_certificate(cluster.bootstrap_kubeconfig(), name).await;
                    self.foreign_csrs.push(filed.unwrap());
                }
            }
        }
    }

    async fn cut_database(&self, length: Duration) {
        if let Some((relay, server)) = &self.cable {
            relay.switch(None);
            sleep(length).await;
            return relay.switch(Some(*server));
        }
        let url = self.rig.settings.storage.database_url.as_ref().unwrap().expose();
        let mut intruder = sqlx::SqliteConnection::connect(url).await.unwrap();
        while intruder.execute("BEGIN EXCLUSIVE").await.is_err() {}
        sleep(length).await;
        intruder.close().await.unwrap();
    }

    /// As an inventory system would: again and again, under one key, until it is accepted.
    async fn submit(&self, request: &Value) {
        let started = Instant::now();
        loop {
            let post = self.rig.call(Method::POST, "/enrollments").json(request);
            match post.header("Idempotency-Key", request["hostname"].as_str().unwrap()).send().await {
                Ok(reply) if reply.status() == 201 => return,
                Ok(reply) => assert_eq!(reply.status(), 503, "{}", reply.text().await.unwrap()),
                Err(error) => assert!(started.elapsed() < PATIENCE, "{error}"),
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Waits for as long as enrollments keep ending, and returns them all.
    async fn outcome(&self) -> Vec<Value> {
        let is_over = |it: &&Value| it["deadline"].is_null() && it["state"] != "queued" && it["cleanup"] == json!([]);
        let (mut most_over, mut last_progress) = (0, Instant::now());
        loop {
            sleep(Duration::from_secs(1)).await;
            let reply = self.rig.get("/enrollments?limit=1000").await;
            let all = reply.body["items"].as_array().cloned().unwrap_or_default();
            let over = all.iter().filter(is_over).count();
            if over > 0 && over == all.len() {
                return all;
            } else if over > most_over {
                (most_over, last_progress) = (over, Instant::now());
            }
            let stuck = all.iter().find(|it| !is_over(it));
            assert!(last_progress.elapsed() < PATIENCE, "{over} are over, but not {:#}", json!(stuck));
        }
    }
}

async fn serve(rig: &Rig) -> Child {
    let process = rig.serve_command().env("RACKJOIN_LOG", "off").spawn().unwrap();
    rig.until_serving().await;
    process
}

async fn rack(seed: u64) -> Vec<SimServer> {
    let mut rack = Vec::new();
    for index in 0..HOSTS {
        let vendor = Vendor::ALL[index as usize % Vendor::ALL.len()];
        let pace = Pace { stage: Duration::from_millis(u64::from(index % 5) * 200), retry: Duration::from_millis(500) };
        let server = SimServer::start(BmcSpec::new(vendor, index), HostSpec { pace, ..HostSpec::new(index) });
        let server = server.await.unwrap();
        let (delay, seed) = (Duration::from_millis(u64::from(index % 4) * 15), seed + u64::from(index));
        server.bmc().set_faults(Faults { drop_percent: 5, delay, seed, dead: index >= DEAD_FROM });
        rack.push(server);
    }
    rack
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: tests/lab/run --full postgres"]
async fn slow_a_rack_comes_through_a_storm_of_faults() {
    use Fault::*;
    let seed = std::env::var("RACKJOIN_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut dice = StdRng::seed_from_u64(seed);
    let (mut storm, rack) = (Storm::start().await, rack(seed).await);
    let mut faults =
        [Kill, Pause, CutDatabase, RotateIgnitionToken, BreakWatches, CutCluster, ForeignCsr].repeat(ROUNDS);
    faults.shuffle(&mut dice);

    // Hosts arrive between the faults, so that each fault meets some at every stage.
    for (fault, arrivals) in faults.iter().zip(rack.chunks(rack.len().div_ceil(faults.len()))) {
        for server in arrivals {
            let is_dead = rack[DEAD_FROM as usize..].iter().any(|dead| std::ptr::eq(dead, server));
            let checking = if is_dead { 20 } else { 3600 };
            storm.submit(&request_with(server, json!({"serial": null, "timeouts": {"checking": checking}}))).await;
        }
        sleep(Duration::from_millis(dice.random_range(300..2000))).await;
        storm.strike(*fault, Duration::from_millis(dice.random_range(200..1500)), &arrivals[0]).await;
    }

    let enrollments = storm.outcome().await;
    assert_eq!(enrollments.len(), rack.len());
    for (server, index) in rack.iter().zip(0..) {
        let found = enrollments.iter().find(|it| it["hostname"] == server.spec().hostname.as_str()).unwrap();
        let context = format!("seed {seed}, {:?}: {found:#}\n{:#?}", server.bmc().spec().vendor, server.bmc().writes());
        let expected =
            if index < DEAD_FROM { json!(["ready", null, 1]) } else { json!(["failed", "bmc_unreachable", 0]) };
        assert_eq!(json!([found["state"], found["error"]["code"], server.installs().len()]), expected, "{context}");
        assert_eq!(server.bmc().media().len(), 0, "{context}");
        // A session's token dies with a killed process, so a BMC that takes nothing else keeps one for each kill.
        let may_keep = if server.bmc().spec().vendor == Vendor::Huawei { ROUNDS } else { 0 };
        assert!(server.bmc().open_sessions() <= may_keep, "{context}");
    }
    assert_eq!(storm.rig.cluster().accounts(), Vec::<String>::new());
    let csrs = storm.rig.cluster().csrs();
    let pending = csrs.iter().filter(|csr| !csr["status"]["conditions"].to_string().contains("Approved"));
    let pending: HashSet<_> = pending.map(|csr| csr["metadata"]["name"].as_str().unwrap().to_owned()).collect();
    assert!(storm.foreign_csrs.iter().all(|name| pending.contains(name)), "{pending:?}");
}
