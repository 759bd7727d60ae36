//! Work that needs no network: preparing a host's ISO, and reading an inventory.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, ensure};
use rackjoin::crypto::authority::Authority;
use rackjoin::ignition::{self, Callback};
use rackjoin::image::{Customization, Library};
use rackjoin::model::request::EnrollmentRequest;
use rackjoin::sim::world::World;
use serde_json::json;
use sqlx::Connection;

use crate::service::{Engine, Service};
use crate::{milliseconds, percentile, row};

/// In milliseconds.
fn median_of(runs: usize, mut work: impl FnMut() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    let timed = |_| {
        let started = Instant::now();
        work().map(|()| milliseconds(started.elapsed()))
    };
    Ok(percentile((0..runs).map(timed).collect::<Result<_, _>>()?, 50))
}

fn succeed(command: &mut Command) -> anyhow::Result<()> {
    let output = command.stdout(Stdio::null()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

pub async fn preparing(world: &World) -> anyhow::Result<()> {
    let request = json!({"cluster": World::CLUSTER, "hostname": "worker-0.example.com", "install_disk": "/dev/sda",
        "iso": "minimal", "addresses": ["192.0.2.10/24"], "network": {"interface": "eno1", "gateway": ["192.0.2.1"]}});
    let service = Service::start(world, &world.cluster, Engine::SQLite, &[]).await?;
    let digest = service.enroll_until(&request, "booting").await?["image"].take();
    let mut database = sqlx::SqliteConnection::connect(&service.database).await?;
    let stored: i64 = sqlx::query_scalar("SELECT LENGTH(sealed) FROM overlays").fetch_one(&mut database).await?;
    drop(service);

    let library = Library::open(&world.data_dir(), None, Default::default(), None)?;
    let image = library.get(digest.as_str().unwrap_or_default()).context("the image was not imported")?;
    let (request, cluster): (EnrollmentRequest, _) = (serde_json::from_value(request)?, world.cluster_spec());
    let (authority, url) = (Authority::generate("benchmark")?, format!("https://192.0.2.2/h/{:032}/", 0).parse()?);
    let callback = Callback { base_url: &url, ca_pem: authority.certificate(), key: None };
    let live = || {
        anyhow::Ok(ignition::live(&ignition::host_setup(&request, &cluster).map_err(anyhow::Error::msg)?, &callback)?)
    };
    let ours = median_of(101, || {
        let ignition::Live { kernel_args, config, keyfiles, .. } = live()?;
        let overlay = image.overlay(&Customization { kernel_args, live_config: Some(config), keyfiles })?;
        Ok(serde_json::to_vec(&overlay).map(drop)?)
    })?;

    let (live, copy) = (live()?, world.path("customized.iso"));
    std::fs::write(world.path("live.ign"), &live.config)?;
    let mut peer = Command::new("coreos-installer");
    peer.args(["iso", "customize", "--live-ignition"]).arg(world.path("live.ign")).arg("--output").arg(&copy);
    peer.args(live.kernel_args.iter().flat_map(|argument| ["--live-karg-append", argument.as_str()]))
        .arg(world.image());
    let mut times = Vec::new();
    for _ in 0..5 {
        times.push(median_of(1, || succeed(&mut peer))?);
        std::fs::remove_file(&copy)?;
    }
    let theirs = percentile(times, 50);
    let beside = format!("`coreos-installer iso customize`: {theirs:.0} ms");
    let verdict = Some(("100×", theirs / ours >= 100.0));
    row(
        "Preparing one host's ISO, before it is stored",
        format!("**{:.0}×**: {ours:.2} ms", theirs / ours),
        beside,
        verdict,
    );
    let (kibibytes, verdict) = (format!("{:.1} KiB", stored as f64 / 1024.0), Some(("16 KiB", stored <= 16 << 10)));
    row("Stored for one host's ISO, encrypted", kibibytes, "a 1.2 GiB copy".into(), verdict);
    Ok(())
}

pub fn parsing(world: &World) -> anyhow::Result<()> {
    let parse = |rows: u32| {
        let line = |index| {
            let address = |base: u32| std::net::Ipv4Addr::from_bits(base + index);
            format!("worker-{index}.example.com,{},SN{index:07},{}\n", address(0x0a00_0001), address(0x0a80_0001))
        };
        let file = world.path("hosts.csv");
        std::fs::write(
            &file,
            "Name,BMC address,Serial,IP address\n".to_owned() + &(0..rows).map(line).collect::<String>(),
        )?;
        median_of(5, || succeed(Command::new(env!("CARGO_BIN_EXE_rackjoin")).args(["inventory", "parse"]).arg(&file)))
    };
    let (small, large) = (parse(10_000)?, parse(100_000)?);
    let beside = format!("100,000 rows: {large:.0} ms");
    row("`inventory parse`, 10,000 rows of CSV", format!("{small:.0} ms"), beside, Some(("1 s", small < 1000.0)));
    Ok(())
}
