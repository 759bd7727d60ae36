//! Many enrollments at once, against simulated machines and a simulated cluster that answer at once.

use std::time::{Duration, Instant};

use anyhow::ensure;
use futures::{StreamExt, TryStreamExt};
use rackjoin::sim::bmc::{BmcSpec, Vendor};
use rackjoin::sim::cluster::SimCluster;
use rackjoin::sim::host::{HostSpec, SimServer, Stage};
use rackjoin::sim::world::World;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::service::{Api, Engine, Service};
use crate::{cluster_options, milliseconds};

const IN_FLIGHT: u32 = 1000;
const POLL: Duration = Duration::from_millis(50);

pub async fn server(index: u32) -> std::io::Result<SimServer> {
    SimServer::start(BmcSpec::new(Vendor::Standard, index), HostSpec::new(index)).await
}

#[derive(Clone, Copy)]
pub enum Intake {
    /// A request for each host, 64 at a time.
    Requests,
    /// One file, which is planned and then applied.
    File,
}

/// A service that has just enrolled a whole rack.
pub struct Burst {
    pub service: Service,
    pub rack: Vec<SimServer>,
    pub figures: Figures,
    _cluster: SimCluster,
}

#[derive(Clone)]
pub struct Figures {
    pub hosts: u32,
    pub seconds: f64,
    pub peak_memory: f64,
    pub cpu_ms_per_host: f64,
    pub reads_ms: Vec<f64>,
}

impl Burst {
    pub async fn of(world: &World, engine: Engine, hosts: u32, intake: Intake) -> anyhow::Result<Self> {
        let cluster = SimCluster::start(cluster_options()).await?;
        let service =
            Service::start(world, &cluster, engine, &[("RACKJOIN_MAX_IN_FLIGHT", &IN_FLIGHT.to_string())]).await?;
        let rack: Vec<_> = futures::stream::iter(0..hosts).then(server).try_collect().await?;
        let (usage, started) = (service.usage(), Instant::now());
        let (client, is_done) = (service.another_client()?, CancellationToken::new());
        let _done_anyway = is_done.clone().drop_guard();
        let reader = std::thread::spawn({
            let is_done = is_done.clone();
            move || time_reads(&client, &is_done)
        });
        let cpu_before = usage.cpu_seconds()?;
        enroll_all(&service, &rack, intake).await?;
        is_done.cancel();
        let seconds = started.elapsed().as_secs_f64();
        let cpu_ms_per_host = (usage.cpu_seconds()? - cpu_before) * 1000.0 / f64::from(hosts);
        ensure!(rack.iter().all(|server| server.installs().len() == 1), "not every host was installed once");
        let (peak_memory, reads_ms) = (usage.memory("VmHWM")?, reader.join().expect("the reader does not panic")?);
        Ok(Self {
            service,
            rack,
            figures: Figures { hosts, seconds, peak_memory, cpu_ms_per_host, reads_ms },
            _cluster: cluster,
        })
    }
}

async fn enroll_all(service: &Service, rack: &[SimServer], intake: Intake) -> anyhow::Result<()> {
    let requests = rack.iter().map(|server| server.request(&World::cluster_name()));
    // No host gets past its firmware until the last is accepted, so that all are under way at once.
    rack.iter().for_each(|server| server.hold_at(Stage::Firmware));
    match intake {
        Intake::Requests => {
            let post = async |request| service.post("enrollments", &request).await.map(drop);
            futures::stream::iter(requests).map(post).buffer_unordered(64).try_collect::<()>().await?;
        }
        Intake::File => {
            let plan =
                service.upload("plans/import", serde_json::to_vec(&requests.collect::<Vec<_>>())?, &json!({})).await?;
            let plan = format!("plans/{}", plan["id"].as_str().unwrap_or_default());
            while service.get(&plan).await?["state"] != "ready" {
                tokio::time::sleep(POLL * 10).await;
            }
            service.post(&format!("{plan}/apply"), &json!({"confirm": rack.len(), "max_in_flight": IN_FLIGHT})).await?;
        }
    }
    rack.iter().for_each(SimServer::release);
    // States only move forward, so each in turn runs empty for good.
    for state in ["queued", "checking", "booting", "installing", "joining"] {
        while service.get(&format!("enrollments?state={state}&limit=1")).await?["items"] != json!([]) {
            // Failures would pause a batch for ever.
            none_failed(service).await?;
            tokio::time::sleep(POLL).await;
        }
    }
    none_failed(service).await
}

async fn none_failed(service: &Service) -> anyhow::Result<()> {
    let failed = service.get("enrollments?state=failed&limit=1").await?;
    ensure!(failed["items"] == json!([]), "{failed:#}");
    Ok(())
}

/// What a person's fleet view and an inventory system ask for. It has a runtime of its own, so that the times leave
/// out the queue of simulated hosts in this process.
#[tokio::main(flavor = "current_thread")]
async fn time_reads(api: &Api, is_done: &CancellationToken) -> anyhow::Result<Vec<f64>> {
    let mut times = Vec::new();
    let mut read = async |path: &str| {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let started = Instant::now();
        let reply = api.get(path).await;
        times.push(milliseconds(started.elapsed()));
        reply
    };
    while !is_done.is_cancelled() {
        if let Some(id) = read("enrollments?limit=50").await?["items"][0]["id"].as_str() {
            read(&format!("enrollments/{id}")).await?;
        }
    }
    Ok(times)
}
