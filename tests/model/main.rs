//! The real rule and the real transitions, driven through random sequences of operations with no I/O.
//!
//! `rack` is what is physically so, and `invariants` judges each act by that and never by the service's records.
//! `database`, `requests` and `workers` stand in for the code that reads and stores records, and decide nothing that
//! the rule decides. `RACKJOIN_MODEL_SEEDS=FROM..TO` runs other seeds.

mod database;
mod invariants;
mod operations;
mod rack;
mod requests;
mod workers;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use jiff::{SignedDuration, Timestamp};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use self::database::Database;
use self::invariants::Judge;
use self::operations::Operation;
use self::rack::Rack;

const SEEDS: Range<u64> = 0..4_000;
const OPERATIONS: usize = 30;
/// A run in which one of these never happened would prove little.
const EXPECTED: [&str; 16] = [
    "installed",
    "reinstalled",
    "removed",
    "cut by serial",
    "cut by force",
    "cut by name",
    "cut as ours",
    "woken by a new login",
    "already_a_node",
    "cluster_unreachable",
    "hardware_changed",
    "host_busy",
    "host_changed",
    "host_powered_on",
    "machine_changed",
    "serial_mismatch",
];

struct World {
    rack: Rack,
    database: Database,
    judge: Judge,
    backup: Option<(Database, invariants::Knowledge)>,
    /// The true time, and how far the service's clock is off.
    time: Timestamp,
    skew: SignedDuration,
}

impl World {
    fn now(&self) -> Timestamp {
        self.time + self.skew
    }
}

/// Returns what happened in it.
fn run(seed: u64) -> Vec<&'static str> {
    let mut dice = SmallRng::seed_from_u64(seed);
    let mut world = World {
        rack: Rack::new(&mut dice),
        database: Database::default(),
        judge: Judge::default(),
        backup: None,
        time: Timestamp::from_second(1_800_000_000).unwrap(),
        skew: SignedDuration::ZERO,
    };
    let (rack, mut done) = (world.rack.servers.clone(), Vec::new());
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        for _ in 0..OPERATIONS {
            done.push(Operation::pick(&world, &mut dice));
            world.apply(&done[done.len() - 1]);
        }
        world.check_that_nothing_is_stuck();
    }));
    if outcome.is_err() {
        let steps: Vec<_> = done.iter().map(|operation| format!("{operation:?}")).collect();
        let kinds: Vec<_> = rack.iter().map(|server| (server.kind, server.running.is_some())).collect();
        panic!("seed {seed}, with {kinds:?}:\n{}", steps.join("\n"));
    }
    world.judge.happened
}

#[test]
fn no_sequence_of_operations_breaks_an_invariant() {
    let seeds = std::env::var("RACKJOIN_MODEL_SEEDS").map_or(SEEDS, |range| {
        let (from, to) = range.split_once("..").expect("RACKJOIN_MODEL_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    let mut counts = BTreeMap::<_, u64>::new();
    seeds.flat_map(run).for_each(|what| *counts.entry(what).or_default() += 1);
    println!("{counts:#?}");
    let missing: Vec<_> = EXPECTED.iter().filter(|what| !counts.contains_key(*what)).collect();
    assert!(missing.is_empty(), "these never happened: {missing:?}");
}
