//! The checks that a request may overrule. No guard of identity, of Nodes or of the live disk choice is among them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum IgnorableCheck {
    /// The BMC lists several drives, and no disk is named.
    DriveCount,
    /// The live system cannot reach the hosted API server.
    ApiServer,
    /// The live system cannot reach the release image's registry, mirror or proxy.
    Registry,
    /// Another machine answers for the host's address.
    DuplicateAddress,
}
