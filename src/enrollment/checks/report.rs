//! What the checks found, as callers see it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::failure::Failure;
use crate::model::forecast::Forecast;
use crate::model::machine::Machine;
use crate::model::names::Name;

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct CheckReport {
    /// Whether no check failed.
    pub ok: bool,
    /// A check that depends on a failed one is left out.
    pub checks: Vec<Check>,
    /// The first failure, which an enrollment would end with.
    pub error: Option<Failure>,
    pub machine: Option<Machine>,
    /// Put it in the request to bind the enrollment to this machine.
    pub identity: Option<String>,
    pub node_pool: Option<Name>,
    /// The image's SHA-256.
    pub image: Option<String>,
    /// What the enrollment would use.
    pub forecast: Forecast,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Check {
    pub name: String,
    pub status: CheckStatus,
    pub message: String,
    pub error: Option<Failure>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    Passed,
    Warning,
    Failed,
}

impl CheckReport {
    /// For a request that would be turned away before any check ran.
    pub fn refuse(&mut self, name: &str, failure: Failure) {
        let (name, message) = (name.to_owned(), failure.message.clone());
        self.checks.insert(0, Check { name, status: CheckStatus::Failed, message, error: Some(failure.clone()) });
        (self.ok, self.error) = (false, Some(failure));
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.checks.iter().filter(|check| check.status == CheckStatus::Warning).map(|check| check.message.clone())
    }
}
