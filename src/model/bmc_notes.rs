//! What has to outlast a conversation with a BMC.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What boots have learned of a BMC, and what they have changed on it that is to be changed back.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BmcNotes {
    pub detour: Option<Detour>,
    pub changed: Vec<SlotSetting>,
    pub media_was_off: bool,
    /// The boot override was pointed at this target on the network.
    pub network_target: Option<String>,
}

/// The slot that looked best refused the ISO, and another took it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Detour {
    pub from: String,
    pub to: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SlotSetting {
    pub slot: String,
    pub property: String,
    pub was: Value,
}
