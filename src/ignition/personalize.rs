//! Makes one host's copy of a pool's ignition.

use serde::Serialize;
use serde_json::{Value, json};

use super::config::{PRIVATE, PUBLIC, common_files, file, script, unit};
use super::needs::{NODE_IP_FILE, neighbour};
use super::{Callback, IgnitionError, Payload};
use crate::model::host_setup::HostSetup;
use crate::model::secret::Secret;

/// One host's ignition.
#[derive(Debug, Serialize)]
#[serde(transparent)]
pub struct HostConfig(Payload);

/// With no `bootstrap_token`, the cluster's shared certificate stays.
pub fn personalize(
    payload: &Payload,
    setup: &HostSetup,
    callback: &Callback,
    bootstrap_token: Option<&Secret>,
) -> Result<HostConfig, IgnitionError> {
    let mut config = match bootstrap_token {
        Some(token) => payload.with_token(token.expose())?,
        None => payload.clone(),
    };
    for file in installed_files(setup, callback) {
        config.add_file(&file)?;
    }
    let mut reporter = unit!("rackjoin-first-boot.service");
    reporter["enabled"] = json!(true);
    config.add_unit(&reporter)?;
    config.add_ssh_keys(&setup.ssh_keys)?;
    Ok(HostConfig(config))
}

fn installed_files(setup: &HostSetup, callback: &Callback) -> Vec<Value> {
    let mut files = common_files(setup, callback);
    files.extend([script!("rackjoin-first-boot"), file("/etc/rackjoin/url", PRIVATE, &callback.url(""))]);
    if let Some(key) = callback.key {
        files.push(file("/etc/rackjoin/permit", PRIVATE, &format!("Authorization: Bearer {}\n", key.expose())));
    }
    // CoreOS drops the keyfiles that the installer copied if the config has any of its own.
    for (name, text) in &setup.keyfiles {
        files.push(file(&format!("/etc/NetworkManager/system-connections/{name}"), PRIVATE, text));
    }
    if let Some(address) = setup.node_ip_hint {
        // The node passes over an address of its own that equals the hint.
        let address = if setup.addresses.contains(&address) { neighbour(address) } else { address };
        files.push(file(NODE_IP_FILE, PUBLIC, &format!("NODEIP_HINT={address}\n")));
    }
    if !setup.ntp_servers.is_empty() {
        let servers: String = setup.ntp_servers.iter().map(|server| format!("server {server} iburst\n")).collect();
        files.push(file("/etc/chrony.conf", PUBLIC, &(servers + include_str!("host/chrony.conf"))));
    }
    files
}
