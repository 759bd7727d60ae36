//! The figures for a thousand hosts and more.

use std::time::Duration;

use rackjoin::sim::host::SimServer;
use rackjoin::sim::world::World;

use crate::burst::{Burst, Figures, Intake};
use crate::service::{Engine, Usage};
use crate::{milliseconds, percentile, row};

const ROUNDS: usize = 3;

pub async fn a_thousand(world: &World) -> anyhow::Result<()> {
    for engine in [Engine::SQLite, Engine::PostgreSQL] {
        let (mut hundreds, mut thousands) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            hundreds.push(Burst::of(world, engine, 100, Intake::Requests).await?.figures);
            thousands.push(Burst::of(world, engine, 1000, Intake::Requests).await?.figures);
        }
        let figure = |what: &str, ours, beside, target, is_met| {
            let measure = format!("1,000 hosts at once on {engine:?} (simulated): {what}");
            row(&measure, ours, beside, Some((target, is_met)));
        };
        let limit = |what, of: fn(&Figures) -> f64, unit, target, limit| {
            let [median, worst] = [50, 100].map(|percent| percentile(thousands.iter().map(of).collect(), percent));
            figure(what, format!("{median:.0} {unit}, worst {worst:.0}"), String::new(), target, worst <= limit);
        };
        limit("all `ready`", |it| it.seconds, "s", "60 s", 60.0);
        limit("peak resident memory", |it| it.peak_memory, "MiB", "200 MiB", 200.0);
        let cost = |what, of: fn(&Figures) -> f64| {
            let [cost, hundred] = [&thousands, &hundreds].map(|runs| percentile(runs.iter().map(of).collect(), 50));
            let (ratio, beside) = (cost / hundred, format!("100 hosts: {hundred:.1} ms"));
            figure(what, format!("**{ratio:.2}×**: {cost:.1} ms"), beside, "1.3×", ratio <= 1.3);
        };
        cost("CPU per host", |it| it.cpu_ms_per_host);
        cost("elapsed time per host", |it| it.seconds * 1000.0 / f64::from(it.hosts));
        let read_ms = percentile(thousands.into_iter().flat_map(|it| it.reads_ms).collect(), 99);
        figure("API reads, 99th percentile", format!("{read_ms:.0} ms"), String::new(), "50 ms", read_ms < 50.0);
    }
    Ok(())
}

pub async fn idle(world: &World) -> anyhow::Result<()> {
    let mut run = Burst::of(world, Engine::SQLite, 1000, Intake::Requests).await?;
    let measure = |what: &str| format!("Idle with 1,000 hosts (simulated): {what}");
    let figure = |what, ours, target, is_met| row(&measure(what), ours, String::new(), Some((target, is_met)));
    let bmc_requests = |rack: &[SimServer]| rack.iter().map(|server| server.bmc().requests()).sum::<usize>();
    tokio::time::sleep(Duration::from_secs(15)).await;
    let usage = run.service.usage();
    let before = (usage.cpu_seconds()?, bmc_requests(&run.rack));
    tokio::time::sleep(Duration::from_secs(60)).await;
    let (percent, requests) = ((usage.cpu_seconds()? - before.0) / 60.0 * 100.0, bmc_requests(&run.rack) - before.1);
    figure("CPU over a minute", format!("{percent:.2}% of a core"), "1%", percent < 1.0);
    figure("BMC requests", requests.to_string(), "0", requests == 0);
    let memory = |what: &str, usage: Usage, limit: Option<f64>| {
        let (resident, private) = (usage.memory("VmRSS")?, usage.memory("RssAnon")?);
        let target = limit.map(|limit| (format!("{limit} MiB"), resident < limit));
        let target = target.as_ref().map(|(text, is_met)| (text.as_str(), *is_met));
        row(&measure(what), format!("{resident:.0} MiB, of which {private:.0} private"), String::new(), target);
        anyhow::Ok(())
    };
    memory("resident, 75 s after enrolling them", usage, None)?;
    let start = milliseconds(run.service.restart().await?);
    tokio::time::sleep(Duration::from_secs(10)).await;
    memory("resident, after a restart", run.service.usage(), Some(40.0))?;
    figure("start to ready", format!("{start:.0} ms"), "500 ms", start < 500.0);
    Ok(())
}

pub async fn huge(world: &World, hosts: u32) -> anyhow::Result<()> {
    for (engine, intake, how) in
        [(Engine::SQLite, Intake::Requests, "a request each"), (Engine::PostgreSQL, Intake::File, "one file")]
    {
        let Figures { seconds, peak_memory, cpu_ms_per_host, reads_ms, .. } =
            Burst::of(world, engine, hosts, intake).await?.figures;
        let read_ms = percentile(reads_ms, 99);
        let ours = format!(
            "{seconds:.0} s, {peak_memory:.0} MiB, {cpu_ms_per_host:.1} ms of CPU a host, reads {read_ms:.0} ms"
        );
        row(&format!("{hosts} hosts on {engine:?} (simulated), {how}"), ours, String::new(), None);
    }
    Ok(())
}
