//! ISO bytes: beside nginx, and with many hosts reading at once.

use std::time::Duration;

use anyhow::{Context, ensure};
use rackjoin::image::inspect::Layout;
use rackjoin::sim::world::World;
use serde_json::json;
use tokio::process::{Child, Command};
use url::Url;

use crate::service::{Engine, Service, Usage, free_port};
use crate::{MIB, percentile, row};

/// Each case is the median of this many runs, which alternate between the two servers.
const ROUNDS: usize = 5;

struct Load {
    connections: usize,
    /// Zero is the whole file.
    kibibytes: usize,
    seconds: u32,
}

struct Reading {
    requests: f64,
    bytes: f64,
    seconds: f64,
    cpu_seconds: f64,
}

impl Load {
    async fn on(&self, world: &World, urls: &[Url], server: Usage) -> anyhow::Result<Reading> {
        let size = std::fs::metadata(world.image())?.len();
        let mut wrk = Command::new("wrk");
        wrk.args(["--threads=1", "--timeout=60s", "--script"]);
        wrk.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/figures/ranges.lua"));
        wrk.arg(format!("--connections={}", self.connections)).arg(format!("--duration={}s", self.seconds));
        wrk.args([urls[0].as_str(), "--", &size.to_string(), &(self.kibibytes << 10).to_string()]);
        let cpu_before = server.cpu_seconds()?;
        let output = wrk.args(urls.iter().map(Url::path)).output().await.context("cannot run wrk")?;
        let cpu_seconds = server.cpu_seconds()? - cpu_before;
        let text = String::from_utf8(output.stdout)?;
        let numbers: Vec<f64> = text.lines().last().unwrap_or_default().split(' ').flat_map(str::parse).collect();
        let [requests, bytes, microseconds, 0.0] = numbers[..] else { anyhow::bail!("wrk failed: {text}") };
        Ok(Reading { requests, bytes, seconds: microseconds / 1e6, cpu_seconds })
    }

    fn describe(&self) -> String {
        match (self.kibibytes, self.connections) {
            (0, _) => "whole file".to_owned(),
            (length, 1) => format!("{length} KiB ranges, serial"),
            (length, ways) => format!("{length} KiB ranges, {ways}-way"),
        }
    }
}

/// The URLs of a new host's ISO, over HTTP and over HTTPS.
async fn iso_of(service: &Service, host: usize) -> anyhow::Result<[Url; 2]> {
    let request = json!({"cluster": World::CLUSTER, "hostname": format!("reader-{host}")});
    let enrollment = service.enroll_until(&request, "booting").await?;
    Ok(serde_json::from_value(json!([enrollment["iso_url"], enrollment["iso_https_url"]]))?)
}

/// One process, which is its own worker. Also returns the image's URLs.
async fn start_nginx(world: &World) -> anyhow::Result<(Child, Usage, [Url; 2])> {
    let (http, https) = (free_port()?.to_string(), free_port()?.to_string());
    let config = include_str!("nginx.conf").replace("@HTTP@", &http).replace("@HTTPS@", &https);
    std::fs::write(world.path("nginx.conf"), config.replace("@ROOT@", &world.iso_dir().to_string_lossy()))?;
    let mut nginx = Command::new("nginx");
    nginx.args(["-e", "stderr", "-g", "master_process off;", "-c", "nginx.conf", "-p"]).arg(world.path(""));
    let nginx = nginx.kill_on_drop(true).spawn().context("cannot run nginx")?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let name = world.image().file_name().unwrap_or_default().to_string_lossy().into_owned();
    let urls =
        [format!("http://127.0.0.1:{http}/{name}").parse()?, format!("https://127.0.0.1:{https}/{name}").parse()?];
    let usage = Usage(nginx.id().unwrap_or_default());
    Ok((nginx, usage, urls))
}

pub async fn beside_nginx(world: &World) -> anyhow::Result<()> {
    let service = Service::start(world, &world.cluster, Engine::SQLite, &[("TOKIO_WORKER_THREADS", "1")]).await?;
    let (_nginx, nginx, their_urls) = start_nginx(world).await?;
    let ranges = [1, 16].into_iter().flat_map(|ways| [2, 64, 128].map(|kibibytes| (ways, kibibytes, 2)));
    let loads: Vec<_> = [(1, 0, 4)].into_iter().chain(ranges).collect();
    for (ours, theirs) in iso_of(&service, 0).await?.into_iter().zip(their_urls).rev() {
        let servers = [([ours.clone()], service.usage()), ([theirs], nginx)];
        for (connections, kibibytes, seconds) in loads.iter().copied() {
            let (load, mut readings) = (Load { connections, kibibytes, seconds }, [Vec::new(), Vec::new()]);
            for _ in 0..ROUNDS {
                for ((urls, usage), readings) in servers.iter().zip(&mut readings) {
                    readings.push(load.on(world, urls, *usage).await?);
                }
            }
            let [(our_rate, our_text), (their_rate, their_text)] = readings.map(|readings| summarize(&readings));
            let (ratio, is_tls) = (our_rate / their_rate, ours.scheme() == "https");
            let target = [[0.7, 0.6], [1.0, 1.0]][usize::from(is_tls)][usize::from(kibibytes == 0)];
            let measure = format!("{}, {}", ours.scheme().to_uppercase(), load.describe());
            let verdict = Some((&*format!("{target:.1}×"), ratio >= target));
            row(&measure, format!("**{ratio:.2}×**: {our_text}"), format!("nginx: {their_text}"), verdict);
        }
    }
    Ok(())
}

async fn rootfs_of(service: &Service, host: usize) -> anyhow::Result<Url> {
    let request = json!({"cluster": World::CLUSTER, "hostname": format!("reader-{host}"), "iso": "minimal"});
    let url: Url = serde_json::from_value(service.enroll_until(&request, "booting").await?["iso_url"].take())?;
    let iso = reqwest::Client::builder().no_proxy().build()?.get(url).send().await?.bytes().await?;
    let line = Layout::read(&iso).await?.kernel_args.context("no kernel line")?.current;
    Ok(line.split(' ').find_map(|word| word.strip_prefix("coreos.live.rootfs_url=")).context("no URL")?.parse()?)
}

pub async fn rootfs(world: &World) -> anyhow::Result<()> {
    let service = Service::start(world, &world.cluster, Engine::SQLite, &[("TOKIO_WORKER_THREADS", "1")]).await?;
    let (_nginx, nginx, [_, theirs]) = start_nginx(world).await?;
    let (mut urls, mut peaks) = (Vec::new(), Vec::new());
    for (hosts, who) in [(1, "one host"), (50, "50 hosts at once")] {
        while urls.len() < hosts {
            urls.push(rootfs_of(&service, urls.len()).await?);
        }
        let (load, mut readings) = (Load { connections: hosts, kibibytes: 0, seconds: 4 }, [Vec::new(), Vec::new()]);
        let mut highest = 0.0_f64;
        for _ in 0..ROUNDS {
            let (reading, peak) = service.usage().peak_during(load.on(world, &urls, service.usage())).await?;
            highest = highest.max(peak);
            readings[0].push(reading);
            readings[1].push(load.on(world, std::slice::from_ref(&theirs), nginx).await?);
        }
        peaks.push(highest);
        let [(our_rate, our_text), (their_rate, their_text)] = readings.map(|readings| summarize(&readings));
        let (ratio, measure) = (our_rate / their_rate, format!("The rootfs over HTTPS, {who}"));
        row(
            &measure,
            format!("**{ratio:.2}×**: {our_text}"),
            format!("nginx: {their_text}"),
            Some(("1.3×", ratio >= 1.3)),
        );
    }
    let (ours, beside) = (format!("{:.0} MiB", peaks[1]), format!("one host: {:.0} MiB", peaks[0]));
    row(
        "The rootfs over HTTPS, 50 hosts at once: private memory",
        ours,
        beside,
        Some(("+50 MiB", peaks[1] - peaks[0] <= 50.0)),
    );
    Ok(())
}

fn summarize(readings: &[Reading]) -> (f64, String) {
    let median = |figure: fn(&Reading) -> f64| percentile(readings.iter().map(figure).collect(), 50);
    let rate = median(|it| it.bytes / it.seconds / MIB);
    (rate, format!("{rate:.0} MiB/s, {:.2} CPU-s/GiB", median(|it| it.cpu_seconds / (it.bytes / MIB / 1024.0))))
}

pub async fn many_readers(world: &World) -> anyhow::Result<()> {
    let service = Service::start(world, &world.cluster, Engine::PostgreSQL, &[]).await?;
    let (mut urls, mut figures) = (Vec::new(), Vec::new());
    for hosts in [1, 200] {
        while urls.len() < hosts {
            let [_, over_tls] = iso_of(&service, urls.len()).await?;
            urls.push(over_tls);
        }
        let (load, before) = (Load { connections: hosts, kibibytes: 128, seconds: 20 }, transactions().await?);
        let (reading, peak) = service.usage().peak_during(load.on(world, &urls, service.usage())).await?;
        figures.push((peak, reading.requests, transactions().await? - before));
    }
    let [(alone, ..), (peak, ranges, transactions)] = figures[..] else { unreachable!() };
    let measure = "200 hosts reading their own ISOs over HTTPS";
    let verdict = Some(("+50 MiB", peak - alone <= 50.0));
    row(&format!("{measure}: private memory"), format!("{peak:.0} MiB"), format!("one host: {alone:.0} MiB"), verdict);
    // With a query for each range, there would be at least as many transactions as ranges.
    let verdict = Some(("not one per range", (transactions as f64) < ranges / 10.0));
    let ours = format!("{transactions} for {ranges} ranges in 20 s");
    row(&format!("{measure}: database transactions"), ours, String::new(), verdict);
    Ok(())
}

/// In all of PostgreSQL so far. A read outside a transaction counts as one.
async fn transactions() -> anyhow::Result<i64> {
    use sqlx::Connection;
    // An idle backend reports its counts up to ten seconds late.
    tokio::time::sleep(Duration::from_secs(12)).await;
    let mut connection = sqlx::PgConnection::connect(&std::env::var("RACKJOIN_TEST_DATABASE_URL")?).await?;
    let count = sqlx::query_scalar("SELECT SUM(xact_commit)::bigint FROM pg_stat_database");
    let count = count.fetch_one(&mut connection).await?;
    ensure!(count > 0, "PostgreSQL keeps no statistics");
    Ok(count)
}
