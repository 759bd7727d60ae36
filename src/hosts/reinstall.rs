//! A reinstall is an enrollment that first takes the host's old Node down.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{find, require_confirmation, require_idle};
use crate::access::Caller;
use crate::access::refusal::Refusal;
use crate::enrollment::checks::{self, CheckReport};
use crate::enrollment::intake;
use crate::enrollment::view::EnrollmentView;
use crate::model::disk::{Disk, DiskHints};
use crate::model::enrollment::{Enrollment, Replaced};
use crate::model::host::Host;
use crate::model::kernel_arg::KernelArg;
use crate::model::machine::uuid_key;
use crate::model::names::Name;
use crate::model::network::{HostAddress, Network};
use crate::model::node::{Labels, Taint};
use crate::model::request::{EnrollmentRequest, Timeouts};
use crate::model::text::FieldError;
use crate::model::token::{Role, Scope};
use crate::registry::Service;
use crate::registry::logins::Purpose;
use crate::store::{Stored, retry_on_conflict};

/// What is left out stays as the host was installed. The fields mean what they do in an enrollment.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reinstall {
    /// The hostname again.
    pub confirm: String,
    /// Go on, with a warning, when the old cluster cannot be used. Disruption budgets still hold.
    pub force: bool,
    /// Leave the BMC alone: a person boots `iso_url`. A host that has no BMC needs it.
    pub manual_boot: bool,
    /// Move the host to this cluster. Its old pool and image are then not kept.
    pub cluster: Option<Name>,
    pub node_pool: Option<Name>,
    pub image: Option<String>,
    pub install_disk: Option<DiskHints>,
    /// Never kept from an earlier install.
    pub wipe_disks: Vec<DiskHints>,
    pub serial: Option<String>,
    /// Never kept from an earlier install. Needed only while the machine has never been the host's node.
    pub force_power_off: bool,
    pub live_checks: Option<bool>,
    #[schema(value_type = Option<Vec<String>>)]
    pub addresses: Option<Vec<HostAddress>>,
    pub network: Option<Network>,
    /// Laid over those of the old Node.
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub kernel_args: Option<Vec<KernelArg>>,
    pub live_kernel_args: Option<Vec<KernelArg>>,
    pub ssh_keys: Option<Vec<String>>,
    /// The drain has as long as `booting`.
    pub timeouts: Timeouts,
}

/// Stores the enrollment, durably, before it returns.
pub async fn start(service: &Service, caller: &Caller, id: &str, asked: &Reinstall) -> Result<EnrollmentView, Refusal> {
    retry_on_conflict(|| async {
        let host = find_to_reinstall(service, caller, id, asked).await?;
        require_confirmation(&host, &asked.confirm)?;
        let mut enrollment =
            Stored::new(draft(service, &host, asked, caller.name(), Some(caller.token().scope())).await?);
        service.store.begin().put_enrollment(&mut enrollment).finish().await?;
        Ok(EnrollmentView::new(&enrollment, caller))
    })
    .await
}

/// Runs every check and changes nothing.
pub async fn check(service: &Service, caller: &Caller, id: &str, asked: &Reinstall) -> Result<CheckReport, Refusal> {
    let host = find_to_reinstall(service, caller, id, asked).await?;
    let enrollment = draft(service, &host, asked, caller.name(), Some(caller.token().scope())).await?;
    Ok(checks::examine(service, &enrollment, Purpose::Check).await.0)
}

async fn find_to_reinstall(service: &Service, caller: &Caller, id: &str, asked: &Reinstall) -> Result<Host, Refusal> {
    caller.require(Role::Operator)?;
    asked.cluster.iter().try_for_each(|cluster| caller.require_cluster(cluster))?;
    Ok(find(service, caller, id).await?.record)
}

/// An enrollment that is valid and not stored. The caller answers for the role and the confirmation. It may wait in
/// the queue: the Node's labels are read when it is drained, and it fails if the host has been claimed meanwhile.
pub async fn draft(
    service: &Service,
    host: &Host,
    asked: &Reinstall,
    actor: &str,
    scope: Option<Scope>,
) -> Result<Enrollment, Refusal> {
    require_idle(service, host).await?;
    let request = request(host, asked.clone());
    let mut problems = intake::problems(service, &request).await?;
    if !request.live_checks && asked.install_disk.is_none() {
        let why = "without live checks nothing can see that the old path still leads to the same disk; give it again";
        problems.push(FieldError::new("install_disk", why));
    }
    if host.bmc.is_none() && !asked.manual_boot {
        let why = "the host has no BMC; give it one, or set this (--manual-boot) and boot the ISO yourself";
        problems.push(FieldError::new("manual_boot", why));
    }
    if asked.manual_boot && request.live_checks && host.identity.as_deref().is_some_and(|it| uuid_key(it).is_none()) {
        let why = "the host is known only by its BMC's address, which cannot confirm a machine that is booted by hand; \
                   run `rackjoin host replace --serial` first";
        problems.push(FieldError::new("manual_boot", why));
    }
    Refusal::unless_empty(problems)?;
    let is_moving = request.cluster != host.cluster;
    if is_moving || service.store.active_enrollment_named(&host.cluster, &host.hostname).await?.is_some() {
        intake::name_clash(service, &request).await?.map_or(Ok(()), Err)?;
    }
    let replaces = Replaced {
        host: host.id.clone(),
        cluster: host.cluster.clone(),
        hostname: host.hostname.clone(),
        identity: host.identity.clone(),
        admitted: host.admitted,
        enrollment: host.enrollment.clone(),
        marks: host.marks.clone(),
        pool_marks: host.pool_marks.clone(),
        identity_was_its_node: host.identity_was_its_node,
        has_new_hardware: host.has_new_hardware,
        edits: host.edits,
        node_pool: host.node_pool.clone(),
        disk: Some(host.disk.clone().unwrap_or_else(Disk::unrecorded)),
        force: asked.force,
        drain_was_blocked: false,
        node_deleted: false,
    };
    Ok(Enrollment {
        host: Some(host.id.clone()),
        replaces: Some(replaces),
        scope,
        ..intake::draft(service, request, actor)
    })
}

fn request(host: &Host, asked: Reinstall) -> EnrollmentRequest {
    let old = host.settings.clone();
    let cluster = asked.cluster.unwrap_or_else(|| host.cluster.clone());
    let stays = cluster == host.cluster;
    let node_pool = asked.node_pool.or_else(|| host.node_pool.clone().filter(|_| stays));
    let bmc = host.bmc.clone().filter(|_| !asked.manual_boot);
    let live_checks = asked.live_checks.unwrap_or(old.live_checks);
    // An unproven UUID may be that of the very machine that the old serial keeps from being erased.
    let proven_uuid = host.identity.clone().filter(|it| !host.identity_is_unproven() && uuid_key(it).is_some());
    // Beside a proven one the old serial adds nothing, and the check-in, which may refuse it, comes after the node is gone.
    let serial = asked.serial.or(old.serial.filter(|_| proven_uuid.is_none()));
    EnrollmentRequest {
        cluster,
        hostname: host.hostname.clone(),
        // With no BMC to ask, the check-in must show it.
        identity: proven_uuid.filter(|_| bmc.is_none() && live_checks && serial.is_none()),
        bmc,
        install_disk: asked.install_disk.or(old.install_disk),
        wipe_disks: asked.wipe_disks,
        image: asked.image.or(old.image.filter(|_| stays && node_pool == host.node_pool)),
        node_pool,
        serial,
        force_power_off: asked.force_power_off,
        live_checks,
        addresses: asked.addresses.unwrap_or(old.addresses),
        network: asked.network.unwrap_or(old.network),
        labels: asked.labels,
        taints: asked.taints,
        kernel_args: asked.kernel_args.unwrap_or(old.kernel_args),
        live_kernel_args: asked.live_kernel_args.unwrap_or(old.live_kernel_args),
        ssh_keys: asked.ssh_keys.unwrap_or(old.ssh_keys),
        timeouts: Timeouts {
            checking: asked.timeouts.checking.or(old.timeouts.checking),
            booting: asked.timeouts.booting.or(old.timeouts.booting.filter(|_| !asked.manual_boot)),
            installing: asked.timeouts.installing.or(old.timeouts.installing),
            joining: asked.timeouts.joining.or(old.timeouts.joining),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::bmc::BmcRequest;

    fn joined() -> Host {
        let mut host = Host::new("hosted0".parse().unwrap(), "worker-0".parse().unwrap());
        (host.bmc, host.admitted) = (Some(BmcRequest::at("192.0.2.7".parse().unwrap())), true);
        host.identity = Some("44454c4c-4200-1035-8052-b4c04f4e4433".into());
        host.settings.serial = Some("OLD".into());
        host
    }

    #[test]
    fn the_old_serial_is_asked_for_unless_the_uuid_is_that_of_a_machine_that_joined() {
        let serial = |host: Host, asked| request(&host, asked).serial;
        assert_eq!(serial(joined(), Reinstall::default()), None);
        let taken_down = Host { admitted: false, identity_was_its_node: Some(true), ..joined() };
        assert_eq!(serial(taken_down, Reinstall::default()), None);
        assert_eq!(serial(joined(), Reinstall { serial: Some("NEW".into()), ..Reinstall::default() }).unwrap(), "NEW");
        for (case, host) in [
            ("never joined", Host { identity_was_its_node: Some(false), ..joined() }),
            ("an older record of a host that is no node", Host { admitted: false, ..joined() }),
            ("an older record of replaced hardware", Host { has_new_hardware: true, ..joined() }),
            ("no identity", Host { identity: None, ..joined() }),
            ("no UUID", Host { identity: Some("192.0.2.7:443/redfish/v1/Systems/1".into()), ..joined() }),
        ] {
            assert_eq!(serial(host, Reinstall::default()).as_deref(), Some("OLD"), "{case}");
        }
    }

    #[test]
    fn a_machine_that_is_booted_by_hand_must_show_the_uuid_or_a_serial() {
        let named_by = |host: Host, serial: Option<&str>| {
            let asked = Reinstall { manual_boot: true, serial: serial.map(str::to_owned), ..Reinstall::default() };
            let request = request(&host, asked);
            (request.identity, request.serial)
        };
        assert_eq!(named_by(joined(), None), (joined().identity, None));
        assert_eq!(named_by(joined(), Some("NEW")), (None, Some("NEW".into())));
        assert_eq!(named_by(Host { identity_was_its_node: Some(false), ..joined() }, None), (None, Some("OLD".into())));
    }
}
