//! The append-only record of what happened and who did it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::id::Id;
use super::names::{Hostname, Name};
use super::state::{State, Step};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Rises in commit order, with gaps.
    pub seq: i64,
    pub at: Timestamp,
    /// Such as `enrollment.ready` or `cluster.added`. New types may appear.
    #[serde(rename = "type")]
    pub kind: String,
    pub message: String,
    /// The name of the token that caused it; null for rackjoin's own work.
    pub actor: Option<String>,
    pub enrollment: Option<Id>,
    pub cluster: Option<Name>,
    pub hostname: Option<Hostname>,
    /// The enrollment's state and step once this had happened.
    pub state: Option<State>,
    pub step: Option<Step>,
}

impl Event {
    pub fn new(kind: &str, message: impl Into<String>) -> Self {
        Self {
            seq: 0,
            at: Timestamp::now(),
            kind: kind.to_owned(),
            message: message.into(),
            actor: None,
            enrollment: None,
            cluster: None,
            hostname: None,
            state: None,
            step: None,
        }
    }

    pub fn by(self, actor: &str) -> Self {
        Self { actor: Some(actor.to_owned()), ..self }
    }

    pub fn in_cluster(self, cluster: &Name) -> Self {
        Self { cluster: Some(cluster.clone()), ..self }
    }
}
