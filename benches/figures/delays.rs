//! How long one thing takes on a service that has nothing else to do.

use std::time::Instant;

use anyhow::{Context, ensure};
use rackjoin::sim::cluster::SimCluster;
use rackjoin::sim::world::World;

use crate::burst::server;
use crate::service::{Engine, Service};
use crate::{cluster_options, milliseconds, percentile, row};

pub async fn one_enrollment(world: &World) -> anyhow::Result<()> {
    let cluster = SimCluster::start(cluster_options()).await?;
    let service = Service::start(world, &cluster, Engine::SQLite, &[]).await?;
    let mut times = Vec::new();
    for index in 0..21 {
        let (server, started) = (server(index).await?, Instant::now());
        service.enroll_until(&server.request(&World::cluster_name()), "ready").await?;
        times.push(milliseconds(started.elapsed()));
    }
    let (median, slowest) = (percentile(times.clone(), 50), percentile(times, 100));
    let ours = format!("median {median:.0} ms, slowest of 21 {slowest:.0} ms");
    row("One enrollment, POST to `ready` (simulated)", ours, String::new(), Some(("1 s", slowest < 1000.0)));
    Ok(())
}

/// The lab measures this one, since it takes a real API server.
pub fn approval() -> anyhow::Result<()> {
    let mut lab = std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/run"));
    lab.args(["--full", "kubernetes", "--", "-k", "latency"]).env("RACKJOIN_BIN", env!("CARGO_BIN_EXE_rackjoin"));
    let output = String::from_utf8(lab.output()?.stdout)?;
    let found = regex::Regex::new(r"median ([0-9.]+) ms")?.captures(&output).with_context(|| output.clone())?;
    let verdict = Some(("100 ms", found[1].parse::<f64>()? < 100.0));
    row("Serving CSR filed to approved, real API server", found[0].to_owned(), String::new(), verdict);
    Ok(())
}

pub async fn takeover(world: &World) -> anyhow::Result<()> {
    for (signal, fate) in [("-KILL", "is killed"), ("-STOP", "stalls")] {
        let leader = Service::start(world, &world.cluster, Engine::PostgreSQL, &[]).await?;
        let request = |hostname| serde_json::json!({"cluster": World::CLUSTER, "hostname": hostname});
        leader.enroll_until(&request("before"), "booting").await?;
        let follower = Service::on(world, leader.database.clone(), &[]).await?;
        let (process, started) = (leader.usage().0.to_string(), Instant::now());
        ensure!(std::process::Command::new("kill").args([signal, &process]).status()?.success());
        follower.enroll_until(&request("after"), "booting").await?;
        let seconds = started.elapsed().as_secs_f64();
        let measure = format!("Another replica is at work after the leader {fate}");
        row(&measure, format!("{seconds:.1} s"), String::new(), Some(("15 s", seconds <= 15.0)));
    }
    Ok(())
}
