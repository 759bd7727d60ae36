//! What became of each host of a file, when all are adopted or updated in one request.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::refusal::Refusal;
use crate::model::code::Code;
use crate::model::failure::Failure;
use crate::model::names::{Hostname, Name};
use crate::model::request::EnrollmentRequest;
use crate::store::StoreError;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct HostResults {
    pub changed: usize,
    pub failed: usize,
    pub hosts: Vec<HostResult>,
    /// What was skipped or ignored in the file.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct HostResult {
    /// Where the file has this host, such as `row 7`.
    pub place: String,
    pub cluster: Name,
    pub hostname: Hostname,
    /// False, with no error, if there was nothing to do.
    pub changed: bool,
    pub error: Option<Failure>,
}

impl HostResults {
    pub fn new(hosts: Vec<HostResult>, notes: Vec<String>) -> Self {
        let changed = hosts.iter().filter(|host| host.changed).count();
        Self { changed, failed: hosts.iter().filter(|host| host.error.is_some()).count(), hosts, notes }
    }

    /// "3 adopted, 1 unchanged, 0 failed".
    pub fn summary(&self, done: &str) -> String {
        let Self { changed, failed, hosts, .. } = self;
        format!("{changed} {done}, {} unchanged, {failed} failed", hosts.len() - changed - failed)
    }
}

impl HostResult {
    /// One host's refusal does not stop the others.
    pub fn of(place: &str, row: &EnrollmentRequest, outcome: Result<bool, Refusal>) -> Result<Self, StoreError> {
        let (changed, error) = match outcome {
            Ok(changed) => (changed, None),
            Err(refusal) => (false, Some(row_failure(refusal)?)),
        };
        Ok(Self {
            place: place.to_owned(),
            cluster: row.cluster.clone(),
            hostname: row.hostname.clone(),
            changed,
            error,
        })
    }

    pub fn outcome<'a>(&self, done: &'a str) -> &'a str {
        match (self.changed, &self.error) {
            (true, _) => done,
            (false, None) => "unchanged",
            (false, Some(_)) => "failed",
        }
    }
}

fn row_failure(refusal: Refusal) -> Result<Failure, StoreError> {
    match refusal {
        Refusal::Store(error) => Err(error),
        Refusal::Conflict(failure) => Ok(failure),
        other => Ok(Failure::new(Code::InvalidRequest, other.to_string(), "Correct its row, and send the file again.")),
    }
}
