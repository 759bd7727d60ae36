//! Accepting a request: validation, the dry run, and storing it exactly once.

use jiff::{SignedDuration, Timestamp};

use super::checks::{self, CheckReport};
use super::view::EnrollmentView;
use crate::access::Caller;
use crate::access::refusal::Refusal;
use crate::crypto::sha256_hex;
use crate::ignition;
use crate::model::bmc::BmcRequest;
use crate::model::cluster::ClusterSpec;
use crate::model::credential::Credential;
use crate::model::enrollment::{Enrollment, Limits};
use crate::model::request::{EnrollmentRequest, LONGEST_TIMEOUT_SECONDS};
use crate::model::text::FieldError;
use crate::model::token::Role;
use crate::model::{kernel_arg, node};
use crate::registry::Service;
use crate::registry::logins::Purpose;
use crate::store::tables::IdempotencyKey;
use crate::store::{StoreError, Stored, retry_on_conflict};

const KEY_LIFE: SignedDuration = SignedDuration::from_hours(24);
/// Without a BMC, booting waits for a person.
const MANUAL_BOOT_SECONDS: u32 = 24 * 60 * 60;

/// Stores the enrollment, durably, before it returns. A repeat with the same `key` returns the first one.
pub async fn create(
    service: &Service,
    caller: &Caller,
    request: EnrollmentRequest,
    key: Option<&str>,
) -> Result<EnrollmentView, Refusal> {
    authorize(caller, &request)?;
    let now = Timestamp::now();
    let key_hash = key.map(|key| sha256_hex(format!("{}/{key}", caller.token().id)));
    let request_hash = sha256_hex(serde_json::json!(request).to_string());
    let enrollment = draft_for(service, request, caller);
    retry_on_conflict(|| async {
        // Read before the key: if a twin request commits in between, the key is found.
        let clash = name_clash(service, &enrollment.request).await?;
        let mut commit = service.store.begin();
        if let Some(hash) = &key_hash {
            if let Some(used) = service.store.get::<IdempotencyKey>(hash).await?.filter(|used| used.expires_at > now) {
                if used.request_hash != request_hash {
                    return Err(FieldError::new("Idempotency-Key", "this key was used with another request").into());
                }
                return super::show(service, caller, used.created.as_str()).await;
            }
            let (hash, request_hash, created) = (hash.clone(), request_hash.clone(), enrollment.id.clone());
            commit.forget_expired_idempotency_keys(now);
            commit.put(&mut Stored::new(IdempotencyKey { hash, request_hash, created, expires_at: now + KEY_LIFE }));
        }
        Refusal::unless_empty(problems(service, &enrollment.request).await?)?;
        clash.map_or(Ok(()), Err)?;
        let mut stored = Stored::new(enrollment.clone());
        commit.put_enrollment(&mut stored).finish().await?;
        Ok(EnrollmentView::new(&stored, caller))
    })
    .await
}

/// Runs every check and changes nothing.
pub async fn dry_run(
    service: &Service,
    caller: &Caller,
    request: EnrollmentRequest,
    purpose: Purpose,
) -> Result<CheckReport, Refusal> {
    authorize(caller, &request)?;
    Refusal::unless_empty(problems(service, &request).await?)?;
    Ok(checks::examine(service, &draft_for(service, request, caller), purpose).await.0)
}

pub fn authorize(caller: &Caller, request: &EnrollmentRequest) -> Result<(), Refusal> {
    caller.require(Role::Operator)?;
    caller.require_cluster(&request.cluster)
}

/// An enrollment that is not stored yet, and knows of the clusters that the caller does.
pub fn draft_for(service: &Service, request: EnrollmentRequest, caller: &Caller) -> Enrollment {
    Enrollment { scope: Some(caller.token().scope()), ..draft(service, request, caller.name()) }
}

/// Like [`draft_for`], with `scope` left to be set.
pub fn draft(service: &Service, request: EnrollmentRequest, actor: &str) -> Enrollment {
    let (asked, defaults) = (request.timeouts, service.tuning.limits);
    let limits = Limits {
        checking: asked.checking.unwrap_or(defaults.checking),
        booting: asked.booting.unwrap_or(if request.bmc.is_some() { defaults.booting } else { MANUAL_BOOT_SECONDS }),
        installing: asked.installing.unwrap_or(defaults.installing),
        joining: asked.joining.unwrap_or(defaults.joining),
    };
    Enrollment::new(request, limits, actor, Timestamp::now())
}

/// Why the name cannot be enrolled now, as far as the store knows. The checks ask the cluster as well.
pub async fn name_clash(service: &Service, request: &EnrollmentRequest) -> Result<Option<Refusal>, StoreError> {
    let (cluster, hostname) = (&request.cluster, &request.hostname);
    if let Some(other) = service.store.active_enrollment_named(cluster, hostname).await? {
        let message = format!("{hostname} is already being enrolled in {cluster} (enrollment {})", other.id);
        return Ok(Some(Refusal::conflict("name_in_use", message, "Follow that enrollment, or cancel it first.")));
    }
    if !service.store.host_named(cluster, hostname).await?.is_some_and(|host| host.admitted) {
        return Ok(None);
    }
    let node_is_gone = matches!(super::guards::node_named(service, cluster, hostname.as_str()).await, Ok(None));
    Ok((!node_is_gone).then(|| {
        let hint = "To erase that node on purpose, reinstall it or remove it first.";
        Refusal::conflict("already_enrolled", format!("{hostname} is already a node of {cluster}"), hint)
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
            .filter(|ip| !credential.spec.networks.iter().any(|network| network.contains(&ip.to_canonical())))
            .map(|ip| format!("{ip} is outside the networks that the credential {name} may be sent to")),
    };
    problems.extend(problem.map(|message| FieldError::new("bmc.credential", message)));
    Ok(problems)
}
