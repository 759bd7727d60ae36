//! The guards against erasing the wrong machine.

use std::time::Duration;

use futures::future::join_all;

use super::asker::Asker;
use crate::model::disk::Disk;
use crate::model::enrollment::{Enrollment, Replaced};
use crate::model::host::identity_of;
use crate::model::machine::{Machine, Power};
use crate::model::names::{Hostname, Name};
use crate::model::node::NodeFacts;
use crate::model::text::one_line;
use crate::registry::Service;
use crate::registry::clusters::Registered;
use crate::runtime::error::WorkError;

pub const ALREADY_A_NODE: &str = "already_a_node";
/// How long a cluster that the host is not joining may hold it up.
const BYSTANDER_PATIENCE: Duration = Duration::from_secs(5);

/// "Dell PowerEdge R650 (serial ABC1234)".
pub fn describe(machine: &Machine) -> String {
    let name: Vec<_> = [&machine.vendor, &machine.model].into_iter().flatten().map(String::as_str).collect();
    let name = if name.is_empty() { "a machine".to_owned() } else { name.join(" ") };
    match (&machine.serial, &machine.sku) {
        (Some(serial), Some(sku)) if serial != sku => format!("{name} (serial {serial}, SKU {sku})"),
        (Some(serial), _) | (_, Some(serial)) => format!("{name} (serial {serial})"),
        (None, None) => format!("{name} (no serial)"),
    }
}

/// The machine is the one that the request names.
pub fn is_the_one_named(enrollment: &Enrollment, machine: &Machine) -> Result<(), WorkError> {
    if let Some(serial) = enrollment.request.serial.as_deref().filter(|serial| !machine.has_serial(serial)) {
        let hint = match machine.serial.is_some() || machine.sku.is_some() {
            true => "Check the BMC address and the serial. Nothing was changed.",
            false => {
                "The BMC shows no serial that is this machine's alone. Check the BMC address, then ask again without \
                 `serial`. Nothing was changed."
            }
        };
        return Err(WorkError::permanent(
            "serial_mismatch",
            format!("the request names serial {}, but the BMC belongs to {}", one_line(serial, 80), describe(machine)),
            hint,
        ));
    }
    let checked = enrollment.machine().map(identity_of);
    match enrollment.request.identity.iter().chain(&checked).all(|identity| *identity == identity_of(machine)) {
        true => Ok(()),
        false => Err(machine_changed(&describe(machine))),
    }
}

pub fn hardware_changed(hostname: &Hostname) -> WorkError {
    WorkError::permanent(
        "hardware_changed",
        format!("the machine that answered is not the one known as {hostname}"),
        "Check the host's BMC address. If its hardware was replaced, say so with `rackjoin host replace`.",
    )
}

pub fn another_machine_booted(hostname: &Hostname) -> WorkError {
    WorkError::permanent(
        "hardware_changed",
        format!("the machine that booted the ISO is not the one known as {hostname}"),
        "Retry, and boot the right machine. If its hardware was replaced, say so with `rackjoin host replace`. No disk \
         was written.",
    )
}

pub fn no_uuid_shown(hostname: &Hostname) -> WorkError {
    WorkError::permanent(
        "hardware_changed",
        format!("the machine that booted the ISO has no UUID to show that it is {hostname}"),
        "If it is the right machine, reinstall again with its `serial`. No disk was written.",
    )
}

pub fn machine_changed(now: &str) -> WorkError {
    WorkError::permanent(
        "machine_changed",
        format!("{now} answered, which is not the machine that was checked"),
        "Check the address, then enroll again. Nothing was changed.",
    )
}

/// A running machine may be someone's server, so the request must show that this very one is meant.
/// `left_running` is the machine that an earlier attempt or enrollment powered on.
pub fn may_power_off(
    enrollment: &Enrollment,
    machine: &Machine,
    left_running: Option<&String>,
) -> Result<(), WorkError> {
    let request = &enrollment.request;
    let started_by_us = left_running == Some(&identity_of(machine));
    // A reinstall has been confirmed by hostname, which stands for a machine once that has been the host's node.
    let is_confirmed = enrollment.replaces.as_ref().and_then(Replaced::proven_identity) == Some(&identity_of(machine));
    let is_meant = request.serial.is_some() || request.force_power_off || is_confirmed;
    if machine.power == Power::Off || is_meant || started_by_us {
        return Ok(());
    }
    let state = if machine.power == Power::On { "is powered on" } else { "may be powered on" };
    Err(WorkError::permanent(
        "host_powered_on",
        format!("{} {state} and may be in use", describe(machine)),
        "If it is the right machine, ask again with its `serial`, or with `force_power_off`. Nothing was changed.",
    ))
}

/// The live system would find this out too, but only once a reinstall has taken the old node down.
pub fn disk_is_clear(enrollment: &Enrollment, machine: &Machine) -> Result<(), WorkError> {
    let is_unknown = enrollment.replaces.as_ref().is_some_and(|old| !old.disk.as_ref().is_some_and(Disk::is_recorded));
    let is_named = enrollment.request.install_disk.as_ref().is_some_and(|hints| !hints.is_empty());
    if !is_unknown || is_named || machine.drives.len() < 2 {
        return Ok(());
    }
    Err(WorkError::permanent(
        "disk_ambiguous",
        format!("the BMC lists {} disks and install_disk is not given", machine.drives.len()),
        "Name one in `install_disk`, best by `serial` or `wwn`; a dry run lists them. Nothing was changed.",
    ))
}

/// The Node of that name, from a mirror that is known to be current.
pub async fn node_named(service: &Service, cluster: &Name, name: &str) -> Result<Option<NodeFacts>, WorkError> {
    let mirror = service.cluster(cluster).await?.api.mirror();
    mirror.synced().await?;
    Ok(mirror.node(name))
}

/// No Node has the hostname, save the one that a reinstall replaces.
pub async fn name_is_free(service: &Service, enrollment: &Enrollment) -> Result<(), WorkError> {
    let (cluster, hostname) = (&enrollment.request.cluster, &enrollment.request.hostname);
    match node_named(service, cluster, hostname.as_str()).await? {
        Some(node) if !is_replaced(enrollment, cluster, &node) => Err(WorkError::permanent(
            "node_exists",
            format!("the cluster {cluster} already has a Node named {hostname}"),
            "Pick another name. If that Node is this machine, reinstall it; if it is stale, delete it and retry.",
        )),
        _ => Ok(()),
    }
}

pub fn belongs_elsewhere() -> WorkError {
    let message = "this machine belongs to a cluster that the token may not use";
    WorkError::permanent(ALREADY_A_NODE, message, "Check the BMC address, or ask an admin. Nothing was changed.")
}

/// The machine is no Node of any cluster that we can see. Returns a warning for each that cannot be read.
pub async fn is_no_node(service: &Service, enrollment: &Enrollment, uuid: &str) -> Result<Vec<String>, WorkError> {
    let is_own = |cluster: &Name, node: &NodeFacts| is_replaced(enrollment, cluster, node);
    is_no_other_node(service, Asker::of(enrollment), &is_own, uuid).await
}

/// Like [`is_no_node`], save for the Nodes that `is_own` excuses.
pub async fn is_no_other_node(
    service: &Service,
    asker: Asker<'_>,
    is_own: &(impl Fn(&Name, &NodeFacts) -> bool + Sync),
    uuid: &str,
) -> Result<Vec<String>, WorkError> {
    let clusters = service.all_clusters().await?;
    let searches = clusters.iter().flat_map(|cluster| [(cluster, false), (cluster, true)]);
    let searches = searches.map(|(cluster, management)| search(service, asker, is_own, cluster, management, uuid));
    let mut outcomes = join_all(searches).await;
    // A Node that was found settles it, whichever other cluster could not be read.
    outcomes.sort_by_key(|outcome| !outcome.as_ref().is_err_and(|error| error.failure.code == ALREADY_A_NODE));
    outcomes.into_iter().filter_map(Result::transpose).collect()
}

async fn search(
    service: &Service,
    asker: Asker<'_>,
    is_own: &(impl Fn(&Name, &NodeFacts) -> bool + Sync),
    cluster: &Registered,
    management: bool,
    uuid: &str,
) -> Result<Option<String>, WorkError> {
    let name = &cluster.spec.name;
    let place = if management { format!("the management cluster of {name}") } else { format!("the cluster {name}") };
    let lookup = async {
        if management {
            return Ok(cluster.api.management_node_with_uuid(uuid).await?);
        }
        let mirror = cluster.api.mirror();
        mirror.synced().await?;
        // Its own Node may be a stale one, beside a live one of another name.
        let node = mirror.nodes_with_uuid(uuid).into_iter().find(|node| !is_own(name, node));
        Ok::<_, WorkError>(node.map(|node| node.name))
    };
    let is_target = asker.needs_answer && asker.cluster == name;
    let found = if is_target {
        lookup.await
    } else {
        let slow = |_| Err(WorkError::transient("timed_out", "it did not answer in time", ""));
        tokio::time::timeout(BYSTANDER_PATIENCE, lookup).await.unwrap_or_else(slow)
    };
    match found {
        Ok(None) => Ok(None),
        Ok(Some(_)) if asker.may_not_see(service, name).await? => Err(belongs_elsewhere()),
        Err(_) if asker.may_not_see(service, name).await? => {
            Ok(Some("cannot tell whether the machine is a node of another cluster".to_owned()))
        }
        Ok(Some(node)) => Err(WorkError::permanent(
            ALREADY_A_NODE,
            format!("this machine is the Node {node} of {place}"),
            "Check the BMC address. To erase that node on purpose, reinstall it or remove it first. Nothing was changed.",
        )),
        Err(error) if is_target && (error.transient || !management) => Err(error),
        Err(error) => {
            Ok(Some(format!("cannot tell whether the machine is a node of {place}: {}", error.failure.message)))
        }
    }
}

/// The mirror may show a Node for a moment after we have deleted it, so this holds for the whole reinstall.
fn is_replaced(enrollment: &Enrollment, cluster: &Name, node: &NodeFacts) -> bool {
    let old = enrollment.replaces.as_ref();
    old.is_some_and(|old| old.cluster == *cluster && old.hostname.as_str() == node.name && old.owns(node))
}
