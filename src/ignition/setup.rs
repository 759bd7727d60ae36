//! Checks the parts of a request that shape the host, and resolves them against the cluster's defaults.

use super::lists::{distinct, each, too_long};
use super::ssh_key::ssh_key;
use super::{keyfiles, network};
use crate::model::cluster::ClusterSpec;
use crate::model::disk::DiskHints;
use crate::model::host_setup::HostSetup;
use crate::model::network::Subnet;
use crate::model::request::EnrollmentRequest;
use crate::model::text::{FieldError, Invalid};

const SUBNET_LIMIT: usize = 1024;

/// Fails with the first thing that is wrong.
pub fn host_setup(request: &EnrollmentRequest, cluster: &ClusterSpec) -> Result<HostSetup, FieldError> {
    setup_within(request, &cluster.subnets, &cluster.ssh_keys)
}

/// For a live system that erases. It needs a network, and nothing that would be installed.
pub fn erasure_setup(request: &EnrollmentRequest, subnets: &[Subnet]) -> Result<HostSetup, FieldError> {
    let setup = setup_within(request, subnets, &[])?;
    Ok(HostSetup { live_checks: true, disk_path: None, kernel_args: Vec::new(), ssh_keys: Vec::new(), ..setup })
}

fn setup_within(request: &EnrollmentRequest, subnets: &[Subnet], ssh_keys: &[String]) -> Result<HostSetup, FieldError> {
    if let Some(problem) = problems(request).into_iter().next() {
        return Err(problem);
    }
    let network = network::resolve(request, subnets)?;
    let keyfiles = keyfiles::generate(&network)?;
    if !keyfiles.is_empty() && request.live_kernel_args.iter().any(|argument| argument.as_str().starts_with("ip=")) {
        return Err(FieldError::new("live_kernel_args", "ip= would be ignored, because `network` configures the host"));
    }
    let given = request.addresses.iter().chain(&network.addresses).map(|address| address.ip);
    Ok(HostSetup {
        hostname: request.hostname.clone(),
        live_checks: request.live_checks,
        disk_path: request.install_disk.as_ref().and_then(DiskHints::path_only).map(str::to_owned),
        addresses: distinct(given.chain(network.nmstate.iter().flat_map(keyfiles::static_addresses))),
        keyfiles,
        node_ip_hint: network.node_ip_hint,
        ntp_servers: distinct(network.ntp_servers.iter().map(|server| server.trim().to_owned())),
        ssh_keys: distinct(ssh_keys.iter().chain(&request.ssh_keys).filter_map(|key| ssh_key(key).ok())),
        kernel_args: request.kernel_args.clone(),
        live_kernel_args: request.live_kernel_args.clone(),
    })
}

/// What is wrong with a request's disks, network and keys, whatever its cluster. `host_setup` finds the rest.
pub fn problems(request: &EnrollmentRequest) -> Vec<FieldError> {
    let network = &request.network;
    let mut problems = too_long([
        ("wipe_disks", request.wipe_disks.len()),
        ("addresses", request.addresses.len()),
        ("ssh_keys", request.ssh_keys.len()),
        ("network.addresses", network.addresses.len()),
        ("network.gateways", network.gateways.len()),
    ]);
    if !problems.is_empty() {
        return problems;
    }

    if let Some(Err(invalid)) = request.install_disk.clone().map(DiskHints::checked) {
        problems.push(invalid.at("install_disk"));
    }
    problems.extend(each("wipe_disks", &request.wipe_disks, |hints| match hints.clone().checked()? {
        hints if hints.is_empty() => Err(Invalid::new("give a path or at least one hint")),
        hints if request.install_disk.as_ref() == Some(&hints) => Err(Invalid::new("this is the install disk")),
        _ => Ok(()),
    }));
    if !request.live_checks {
        let mut needs_check_in = |field, what| {
            problems
                .push(FieldError::new(field, format!("with live_checks off nothing looks at the machine, so {what}")));
        };
        if request.install_disk.as_ref().and_then(DiskHints::path_only).is_none() {
            needs_check_in("install_disk", "the disk must be given as a path alone");
        }
        if !request.wipe_disks.is_empty() {
            needs_check_in("wipe_disks", "no other disk can be wiped");
        }
        if request.serial.is_some() && request.bmc.is_none() {
            needs_check_in("serial", "only a BMC could check the serial");
        }
    }
    problems.extend(each("ssh_keys", &request.ssh_keys, |key| ssh_key(key).map(drop)));
    problems.extend(each("addresses", &request.addresses, network::check_address));
    problems.extend(network::problems(network));
    problems
}

pub fn cluster_problems(cluster: &ClusterSpec) -> Vec<FieldError> {
    let mut problems = too_long([("ssh_keys", cluster.ssh_keys.len())]);
    if cluster.subnets.len() > SUBNET_LIMIT {
        problems.push(FieldError::new("subnets", format!("the limit is {SUBNET_LIMIT} entries")));
    }
    if problems.is_empty() {
        problems.extend(each("ssh_keys", &cluster.ssh_keys, |key| ssh_key(key).map(drop)));
        problems.extend(network::subnet_problems(&cluster.subnets));
    }
    problems
}
