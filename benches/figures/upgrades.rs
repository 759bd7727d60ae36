//! Upgrading a pool, and finding the nodes that need it.

use std::time::{Duration, Instant};

use anyhow::ensure;
use futures::future::try_join_all;
use rackjoin::sim::bmc::{BmcSpec, Vendor};
use rackjoin::sim::cluster::{POOL, SimCluster};
use rackjoin::sim::host::{HostSpec, Pace, SimServer};
use rackjoin::sim::world::World;
use serde_json::{Value, json};

use crate::burst::server;
use crate::service::{Engine, Service};
use crate::{cluster_options, milliseconds, percentile, row};

const NODES: u32 = 30;
/// A real server's time goes into its firmware, so a simulated one has to take some too.
const PACE: Pace = Pace { stage: Duration::from_secs(1), ..Pace::INSTANT };
/// Longer than the service reuses what it has read of the pools.
const STATUS_REUSE: Duration = Duration::from_secs(2);

pub async fn three_at_once(world: &World) -> anyhow::Result<()> {
    let cluster = SimCluster::start(cluster_options()).await?;
    let service = Service::start(world, &cluster, Engine::SQLite, &[]).await?;
    let slow = |index| {
        SimServer::start(BmcSpec::new(Vendor::Standard, index), HostSpec { pace: PACE, ..HostSpec::new(index) })
    };
    let rack = try_join_all((0..NODES).map(slow)).await?;
    let requests = Vec::from_iter(rack.iter().map(|server| server.request(&World::cluster_name())));
    try_join_all(requests.iter().map(|request| service.enroll_until(request, "ready"))).await?;

    let (one, three) = (upgrade(&service, 1).await?, upgrade(&service, 3).await?);
    let ours = format!("**{:.2}×** as fast: {three:.0} s", one / three);
    let measure = "Upgrading 30 nodes with `max_unavailable` 3 (simulated)";
    row(measure, ours, format!("with 1: {one:.0} s"), Some(("2.7×", one / three >= 2.7)));
    Ok(())
}

/// Returns the seconds from applying the plan to the batch's end.
async fn upgrade(service: &Service, max_unavailable: u32) -> anyhow::Result<f64> {
    let plan = service.post("plans/reinstall", &json!({"cluster": World::CLUSTER, "all": true})).await?;
    let plan = path("plans", &plan);
    leaves(service, &plan, "checking").await?;
    let (started, order) = (Instant::now(), json!({"confirm": NODES, "max_unavailable": max_unavailable}));
    let batch = path("batches", &service.post(&format!("{plan}/apply"), &order).await?);
    let batch = leaves(service, &batch, "running").await?;
    ensure!(batch["counts"]["ready"] == NODES, "{batch:#}");
    Ok(started.elapsed().as_secs_f64())
}

fn path(list: &str, item: &Value) -> String {
    format!("{list}/{}", item["id"].as_str().unwrap_or_default())
}

async fn leaves(service: &Service, path: &str, state: &str) -> anyhow::Result<Value> {
    loop {
        let item = service.get(path).await?;
        if item["state"] != state {
            return Ok(item);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub async fn filters(world: &World) -> anyhow::Result<()> {
    let queries = ["node_pool=infra", "lagging=true"];
    let (few, many) = (time_filters(world, 200, queries).await?, time_filters(world, 2000, queries).await?);
    for ((query, few), many) in queries.into_iter().zip(few).zip(many) {
        let measure = format!("`GET /hosts?{query}`, five of 2,000 hosts");
        let ours = format!("**{:.2}×**: {many:.1} ms", many / few);
        row(&measure, ours, format!("of 200: {few:.1} ms"), Some(("1.5×", many / few <= 1.5)));
    }
    Ok(())
}

/// The median milliseconds for each query, which finds the five hosts that were added last.
async fn time_filters(world: &World, hosts: u32, queries: [&str; 2]) -> anyhow::Result<Vec<f64>> {
    let cluster = SimCluster::start(cluster_options()).await?;
    let service = Service::start(world, &cluster, Engine::SQLite, &[]).await?;
    cluster.add_pool("infra", "amd64");
    tokio::time::sleep(STATUS_REUSE).await;
    for index in 5..hosts {
        let hostname = format!("adopted-{index}");
        cluster.add_node(&hostname, &uuid::Uuid::new_v4().to_string());
        service.post("hosts", &json!({"cluster": World::CLUSTER, "hostname": hostname, "node_pool": POOL})).await?;
    }
    let rack = try_join_all((0..5).map(server)).await?;
    for server in &rack {
        let mut request = server.request(&World::cluster_name());
        request.node_pool = "infra".parse().ok();
        service.enroll_until(&request, "ready").await?;
    }
    cluster.raise_pool_version("infra");
    tokio::time::sleep(STATUS_REUSE).await;

    let mut medians = Vec::new();
    for query in queries {
        let mut times = Vec::new();
        for _ in 0..201 {
            let started = Instant::now();
            let page = service.get(&format!("hosts?{query}")).await?;
            times.push(milliseconds(started.elapsed()));
            ensure!(page["items"].as_array().map(Vec::len) == Some(5), "{page:#}");
        }
        medians.push(percentile(times, 50));
    }
    Ok(medians)
}
