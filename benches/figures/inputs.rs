//! The memory that the largest inputs take, three at a time.

use rackjoin::sim::world::World;
use serde_json::{Value, json};

use crate::row;
use crate::service::{Engine, Service};

/// Just under the limit for a file.
const SIZE: usize = 31 << 20;
const HOSTS: usize = 25_000;

/// Hosts with no BMC that fill a file with small labels.
fn hosts(labels: usize) -> Vec<Value> {
    let labels: serde_json::Map<_, _> = (0..labels).map(|index| (format!("l{index}"), json!("v"))).collect();
    (0..HOSTS).map(|index| json!({"hostname": format!("w{index}"), "labels": labels})).collect()
}

fn bridge() -> Value {
    let vlans = json!({"mode": "trunk", "trunk-tags": [{"id-range": {"min": 1, "max": 4094}}]});
    let ports: Vec<_> = (0..300).map(|index| json!({"name": format!("eth{index}"), "vlan": vlans})).collect();
    let bridge = json!({"name": "br0", "type": "linux-bridge", "state": "up", "bridge": {"port": ports}});
    json!([{"hostname": "w0", "network": {"nmstate": {"interfaces": [bridge]}}}])
}

pub async fn largest(world: &World) -> anyhow::Result<()> {
    let notes = "x".repeat(SIZE / HOSTS - 30);
    let rows: String = (0..HOSTS).map(|index| format!("w{index},SN{index},{notes}\n")).collect();
    let yaml: String = hosts(100).iter().map(|host| format!("- {host}\n")).collect();
    let files = [
        ("31 MiB of commas", format!("hostname,bmc\n{}", ",".repeat(SIZE))),
        ("31 MiB of CSV with 25,000 hosts", format!("hostname,serial,notes\n{rows}")),
        ("JSON with 25,000 hosts of 25 labels", json!(hosts(25)).to_string()),
        ("YAML with 25,000 hosts of 100 labels", yaml),
        ("31 MiB of JSON zeros", format!("[{}0]", "0,".repeat(SIZE / 2))),
        ("an nmstate bridge with 300 ports of 4,094 VLANs", bridge().to_string()),
    ];
    for (name, file) in files {
        let service = Service::start(world, &world.cluster, Engine::SQLite, &[]).await?;
        let started = std::time::Instant::now();
        let options = json!({"without_bmc": true});
        let uploads = (0..3).map(|_| service.upload("plans/import", file.clone().into_bytes(), &options));
        let accepted = futures::future::join_all(uploads).await.iter().filter(|reply| reply.is_ok()).count();
        let (seconds, peak) = (started.elapsed().as_secs_f64(), service.usage().memory("VmHWM")?);
        let verdict = if accepted > 0 { format!("{accepted} accepted") } else { "refused".to_owned() };
        let measure = format!("Three imports at once, {name}: peak resident memory");
        row(
            &measure,
            format!("{peak:.0} MiB"),
            format!("{verdict} in {seconds:.1} s"),
            Some(("512 MiB", peak < 512.0)),
        );
    }
    Ok(())
}
