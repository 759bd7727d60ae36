//! The figures for a thousand hosts and more.

use std::time::Duration;

use rackjoin::sim::host::SimServer;
use rackjoin::sim::world::World;

use crate::burst::{Burst, Figures, Intake};
use crate::service::{Engine, Usage};
use crate::{milliseconds, percentile, row};

/// Each figure for a thousand hosts is the median of this many runs.
const ROUNDS: usize = 3;

pub async fn a_thousand(world: &World) -> anyhow::Result<()> {
    for engine in [Engine::SQLite, Engine::PostgreSQL] {
        let (mut hundreds, mut thousands) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            hundreds.push(Burst::of(world, engine, 100, Intake::Requests).await?.figures.cpu_ms_per_host);
            thousands.push(Burst::of(world, engine, 1000, Intake::Requests).await?.figures);
        }
        let median = |figure: fn(&Figures) -> f64| percentile(thousands.iter().map(figure).collect(), 50);
        let figure = |what: &str, ours, beside, target, is_met| {
            let measure = format!("1,000 hosts at once on {engine:?} (simulated): {what}");
            row(&measure, ours, beside, Some((target, is_met)));
        };
        let (seconds, memory) = (median(|it| it.seconds), median(|it| it.peak_memory));
        figure("all `ready`", format!("{seconds:.1} s"), String::new(), "60 s", seconds <= 60.0);
        figure("private memory", format!("{memory:.0} MiB"), String::new(), "200 MiB", memory <= 200.0);
        let (cost, hundred) = (median(|it| it.cpu_ms_per_host), percentile(hundreds, 50));
        let (ratio, beside) = (cost / hundred, format!("100 hosts: {hundred:.1} ms"));
        figure("CPU per host", format!("**{ratio:.2}×**: {cost:.1} ms"), beside, "1.3×", ratio <= 1.3);
        let read_ms = median(|it| it.read_ms);
        figure("API reads, 99th percentile", format!("{read_ms:.0} ms"), String::new(), "50 ms", read_ms < 50.0);
    }
    Ok(())
}

pub async fn idle(world: &World) -> anyhow::Result<()> {
    let mut run = Burst::of(world, Engine::SQLite, 1000, Intake::Requests).await?;
    let figure = |what: &str, ours, target, is_met| {
        row(&format!("Idle with 1,000 hosts (simulated): {what}"), ours, String::new(), Some((target, is_met)));
    };
    let bmc_requests = |rack: &[SimServer]| rack.iter().map(|server| server.bmc().requests()).sum::<usize>();
    tokio::time::sleep(Duration::from_secs(15)).await;
    let usage = run.service.usage();
    let before = (usage.cpu_seconds()?, bmc_requests(&run.rack));
    tokio::time::sleep(Duration::from_secs(60)).await;
    let (percent, requests) = ((usage.cpu_seconds()? - before.0) / 60.0 * 100.0, bmc_requests(&run.rack) - before.1);
    figure("CPU over a minute", format!("{percent:.2}% of a core"), "1%", percent < 1.0);
    figure("BMC requests", requests.to_string(), "0", requests == 0);
    let memory = |what, usage: Usage| {
        let (resident, private) = (usage.memory("VmRSS")?, usage.memory("RssAnon")?);
        figure(what, format!("{resident:.0} MiB, of which {private:.0} private"), "40 MiB", resident < 40.0);
        anyhow::Ok(())
    };
    memory("resident, 75 s after enrolling them", usage)?;
    let start = milliseconds(run.service.restart().await?);
    tokio::time::sleep(Duration::from_secs(10)).await;
    memory("resident, after a restart", run.service.usage())?;
    figure("start to ready", format!("{start:.0} ms"), "500 ms", start < 500.0);
    Ok(())
}

pub async fn ten_thousand(world: &World) -> anyhow::Result<()> {
    for (engine, intake, how) in
        [(Engine::SQLite, Intake::Requests, "a request each"), (Engine::PostgreSQL, Intake::File, "one file")]
    {
        let Figures { seconds, peak_memory, cpu_ms_per_host, read_ms } =
            Burst::of(world, engine, 10_000, intake).await?.figures;
        let ours = format!(
            "{seconds:.0} s, {peak_memory:.0} MiB, {cpu_ms_per_host:.1} ms of CPU a host, reads {read_ms:.0} ms"
        );
        row(&format!("10,000 hosts on {engine:?} (simulated), {how}"), ours, String::new(), None);
    }
    Ok(())
}
