//! Reading an inventory file for a caller.

use bytes::Bytes;

use crate::access::Caller;
use crate::access::refusal::Refusal;
use crate::inventory::{self, Defaults, Parsed, Problem, Problems};
use crate::model::cluster::ClusterSpec;
use crate::model::names::Name;
use crate::model::text::FieldError;
use crate::registry::Service;
use crate::store::StoreError;

pub async fn read(service: &Service, caller: &Caller, bytes: Bytes, mut defaults: Defaults) -> Result<Parsed, Refusal> {
    if defaults.cluster.is_none() {
        defaults.cluster = only_cluster(service, caller).await?;
    }
    let parsed = tokio::task::spawn_blocking(move || inventory::parse(&bytes, &defaults)).await;
    parsed.map_err(|_| FieldError::new("file", "it could not be read"))?.map_err(refusal)
}

pub async fn only_cluster(service: &Service, caller: &Caller) -> Result<Option<Name>, StoreError> {
    let mut clusters = service.store.all::<ClusterSpec>().await?;
    clusters.retain(|cluster| caller.sees(&cluster.name));
    Ok(clusters.pop().filter(|_| clusters.is_empty()).map(|only| only.record.name))
}

fn refusal(Problems { problems, omitted }: Problems) -> Refusal {
    let error = |problem: Problem| FieldError::new(problem.location().unwrap_or("file".to_owned()), problem.message);
    let rest = (omitted > 0).then(|| FieldError::new("file", format!("{omitted} more problems")));
    Refusal::Invalid(problems.into_iter().map(error).chain(rest).collect())
}
