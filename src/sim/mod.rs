//! A simulated rack and hosted cluster, for the demo, tests and benchmarks. It talks to the service only over
//! sockets, as the real things do.

pub mod bmc;
pub mod cluster;
pub mod gate;
pub mod host;
pub mod iso;
pub mod kubelet;
pub mod netbox;
pub mod recipe;
pub mod world;
