//! Whole flows: the real service against the simulated rack and cluster, through sockets only. They run on SQLite, or
//! on the PostgreSQL server that `RACKJOIN_TEST_DATABASE_URL` names.

mod admission;
mod api;
mod approval;
mod batches;
mod bmcs;
mod boot_methods;
mod checks;
mod cli;
mod crashes;
mod enrolling;
mod failing;
mod faults;
mod flags;
mod guards;
mod hosts;
mod intake;
mod live_checks;
mod logins;
mod machines;
mod operations;
mod pages;
mod power;
mod rehearsing;
mod relay;
mod replicas;
mod rig;
mod safety;
#[path = "../support/scratch.rs"]
mod scratch;
mod sources;

// For `scratch`.
use rackjoin::store::Database;
