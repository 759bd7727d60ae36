//! The client against the simulated cluster, over real sockets.

mod connections;
mod health;
mod joining;
mod nodes;
mod payloads;
mod watching;

use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::model::failure::Explain;
use crate::sim::cluster::{ClusterOptions, SimCluster};

const UUID: &str = "4c4c4544-0042-3510-8052-b4c04f4e4433";
const SWAPPED_UUID: &str = "44454C4C-4200-1035-8052-B4C04F4E4433";

async fn start() -> (SimCluster, Arc<Cluster>) {
    start_with(ClusterOptions::default()).await
}

async fn start_with(options: ClusterOptions) -> (SimCluster, Arc<Cluster>) {
    let sim = SimCluster::start(options).await.unwrap();
    let cluster = connect(&sim);
    (sim, cluster)
}

fn access(sim: &SimCluster) -> HyperShiftAccess {
    sim.spec(name("test")).hypershift
}

/// A client that has nothing cached.
fn connect(sim: &SimCluster) -> Arc<Cluster> {
    Cluster::new(access(sim), Outbound::default())
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

async fn until<T>(mut found: impl AsyncFnMut() -> Option<T>) -> T {
    let started = std::time::Instant::now();
    loop {
        if let Some(value) = found().await {
            return value;
        }
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[track_caller]
fn assert_error<T>(outcome: Result<T, ClusterError>, code: &str, transient: bool, words: &str) {
    let Err(error) = outcome else { panic!("expected {code}") };
    assert_eq!((error.code().as_str(), error.is_transient()), (code, transient), "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

/// Moves the clock on. No call may be in flight.
async fn skip(duration: Duration) {
    tokio::time::pause();
    tokio::time::advance(duration).await;
    tokio::time::resume();
}
