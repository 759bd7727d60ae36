//! What is wrong with a host's settings or name, as far as can be told before any BMC is asked.

use super::node_named;
use crate::access::refusal::Refusal;
use crate::ignition;
use crate::model::bmc::BmcRequest;
use crate::model::cluster::ClusterSpec;
use crate::model::code::Code;
use crate::model::credential::Credential;
use crate::model::request::{EnrollmentRequest, LONGEST_TIMEOUT_SECONDS};
use crate::model::text::FieldError;
use crate::model::{kernel_arg, node, settings_view};
use crate::registry::Service;
use crate::store::StoreError;

/// Why the name cannot be enrolled now, as far as the store knows. The checks ask the cluster as well.
pub async fn name_clash(service: &Service, request: &EnrollmentRequest) -> Result<Option<Refusal>, StoreError> {
    let (cluster, hostname) = (&request.cluster, &request.hostname);
    if let Some(other) = service.store.enrollment_named(cluster, hostname).await? {
        let message = format!("{hostname} is already being enrolled or rehearsed in {cluster} ({other})");
        return Ok(Some(Refusal::conflict(Code::NameInUse, message, "Follow that, or cancel it first.")));
    }
    if !service.store.host_named(cluster, hostname).await?.is_some_and(|host| host.admitted) {
        return Ok(None);
    }
    let node_is_gone = matches!(node_named(service, cluster, hostname).await, Ok(None));
    Ok((!node_is_gone).then(|| {
        let hint = "To erase that node on purpose, reinstall it or remove it first.";
        Refusal::conflict(Code::AlreadyEnrolled, format!("{hostname} is already a node of {cluster}"), hint)
    }))
}

/// Everything that is wrong with a request and can be told without asking a BMC or a cluster.
pub async fn problems(service: &Service, request: &EnrollmentRequest) -> Result<Vec<FieldError>, StoreError> {
    let mut problems = ignition::problems(request);
    match service.store.get::<ClusterSpec>(request.cluster.as_str()).await? {
        Some(cluster) if problems.is_empty() => problems.extend(ignition::host_setup(request, &cluster).err()),
        Some(_) => {}
        None => {
            problems.push(FieldError::new("cluster", format!("no cluster named {} is registered", request.cluster)))
        }
    }
    if let Some(bmc) = &request.bmc {
        problems.extend(bmc_problems(service, bmc).await?);
    }
    problems.extend(settings_view::stand_ins(request));
    problems.extend(node::problems(&request.labels, &request.taints));
    problems.extend(kernel_arg::problems(&request.kernel_args, &request.live_kernel_args));
    for (field, text) in [("serial", &request.serial), ("image", &request.image), ("identity", &request.identity)] {
        if text
            .as_ref()
            .is_some_and(|text| text.trim().is_empty() || text.len() > 512 || text.contains(char::is_control))
        {
            problems.push(FieldError::new(field, "give one line of at most 512 bytes, or leave it out"));
        }
    }
    let timeouts = request.timeouts;
    let timeouts = [
        ("checking", timeouts.checking),
        ("booting", timeouts.booting),
        ("installing", timeouts.installing),
        ("joining", timeouts.joining),
    ];
    for (state, _) in timeouts
        .into_iter()
        .filter(|(_, seconds)| seconds.is_some_and(|seconds| !(1..=LONGEST_TIMEOUT_SECONDS).contains(&seconds)))
    {
        problems
            .push(FieldError::new(format!("timeouts.{state}"), format!("give 1 to {LONGEST_TIMEOUT_SECONDS} seconds")));
    }
    Ok(problems)
}

pub async fn bmc_problems(service: &Service, bmc: &BmcRequest) -> Result<Vec<FieldError>, StoreError> {
    let mut problems = bmc.problems();
    problems.extend(service.bmcs.profiles().check(bmc.profile.as_ref(), bmc.profile_overrides.as_ref()).err());
    let literal = bmc.address.ip();
    if let Some(ip) = literal.filter(|ip| !service.bmcs.policy().allows(*ip)) {
        problems
            .push(FieldError::new("bmc.address", format!("{ip} is outside the networks that --bmc-networks allows")));
    }
    let Some(name) = &bmc.credential else { return Ok(problems) };
    let problem = match service.store.get::<Credential>(name.as_str()).await? {
        None => Some(format!("there is no credential {name}")),
        Some(credential) => literal
            .filter(|ip| !credential.spec.may_be_sent_to(*ip))
            .map(|ip| format!("{ip} is outside the networks that the credential {name} may be sent to")),
    };
    problems.extend(problem.map(|message| FieldError::new("bmc.credential", message)));
    Ok(problems)
}
