//! What an enrollment will use, once every default is filled in.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::names::Name;

/// For people to read. What the checks did not get as far as is null.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Forecast {
    pub node_pool: Option<Name>,
    /// Its file's name.
    pub image: Option<String>,
    /// The hints, and the drive that they pick among those that the BMC lists.
    pub disk: Option<String>,
    /// Such as `bond0.120 10.7.0.20/24 via 10.7.0.1`, or `DHCP`.
    pub network: Option<String>,
}

impl Forecast {
    /// Those that are known, each with its title.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let Self { node_pool, image, disk, network } = self.clone();
        let all =
            [("Pool", node_pool.map(|pool| pool.to_string())), ("Image", image), ("Disk", disk), ("Network", network)];
        all.into_iter().filter_map(|(title, value)| Some((title, value?))).collect()
    }
}
