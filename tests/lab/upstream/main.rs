//! Tests against other projects' fixtures and recordings, which are read from `RACKJOIN_TEST_DATA`.

mod csr;
#[path = "../../support/forced.rs"]
mod forced;
mod host_scripts;
mod ignition;
mod iso;
mod redfish;

use std::path::PathBuf;

pub fn data(relative: &str) -> PathBuf {
    let root = std::env::var_os("RACKJOIN_TEST_DATA").expect("RACKJOIN_TEST_DATA names the folder of upstream data");
    PathBuf::from(root).join(relative)
}
