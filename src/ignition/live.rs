//! What is laid over the image for one host.

use serde_json::{Map, Value, json};

use super::config::{PRIVATE, PUBLIC, common_files, file, script, unit};
use super::{Callback, IgnitionError};
use crate::model::host_setup::HostSetup;
use crate::model::kernel_arg::KernelArg;

/// The version that HyperShift's own payload has, so every ISO that can install it reads this too.
const SPEC: &str = "3.2.0";

pub struct Live {
    pub kernel_args: Vec<KernelArg>,
    /// The live system's Ignition config.
    pub config: Vec<u8>,
    /// NetworkManager keyfiles: name and text.
    pub keyfiles: Vec<(String, String)>,
    /// Whether the ISO's installer must read `/etc/coreos/installer.d`.
    pub needs_installer_config: bool,
}

pub fn live(setup: &HostSetup, callback: &Callback) -> Result<Live, IgnitionError> {
    live_with(common_files(setup, callback), setup, callback)
}

/// Only this live system has the script that erases whole disks.
pub fn live_to_erase(setup: &HostSetup, callback: &Callback) -> Result<Live, IgnitionError> {
    live_with([common_files(setup, callback), vec![script!("rackjoin-erase")]].concat(), setup, callback)
}

fn live_with(mut files: Vec<Value>, setup: &HostSetup, callback: &Callback) -> Result<Live, IgnitionError> {
    files.extend([script!("rackjoin-finish"), script!("rackjoin-boot-entry"), script!("rackjoin-failed")]);
    let mut dropins = vec![unit!("installer-reports.conf")];
    let mut units = vec![
        unit!("rackjoin-failed.service"),
        unit!("rackjoin-console.service"),
        json!({"name": "emergency.target", "mask": true}),
    ];
    let mut arguments = vec![format!("rackjoin.url={}", callback.url(""))];
    let mut config = json!({"ignition": {"version": SPEC}});

    if let Some(path) = &setup.disk_path {
        arguments.push(format!("coreos.inst.install_dev={path}"));
        files.push(file("/etc/rackjoin/device", PUBLIC, path));
    }
    if setup.live_checks {
        files.extend([script!("rackjoin-check-in"), script!("rackjoin-probe")]);
        units.extend([unit!("rackjoin-check-in.service"), unit!("rackjoin-alive.service")]);
        dropins.push(unit!("installer-check-in.conf"));
    } else {
        // Never beside a check-in: the installer refuses a URL together with the file that the check-in gives it.
        arguments.push(format!("coreos.inst.ignition_url={}", callback.url("ignition")));
    }
    if !setup.ssh_keys.is_empty() {
        dropins.push(unit!("installer-ssh.conf"));
        config["passwd"] = json!({"users": [{"name": "core", "sshAuthorizedKeys": setup.ssh_keys}]});
    }
    let installer_config = installer_config(setup);
    if let Some(settings) = &installer_config {
        files.push(file("/etc/coreos/installer.d/0010-rackjoin.yaml", PRIVATE, &settings.to_string()));
    }
    units.push(json!({"name": "coreos-installer.service", "dropins": dropins}));
    config["storage"] = json!({"files": files});
    config["systemd"] = json!({"units": units});

    let ours = arguments.iter().map(|argument| argument.parse().map_err(IgnitionError::KernelArg));
    Ok(Live {
        kernel_args: ours.chain(setup.live_kernel_args.iter().cloned().map(Ok)).collect::<Result<_, _>>()?,
        config: config.to_string().into_bytes(),
        keyfiles: setup.keyfiles.clone(),
        needs_installer_config: installer_config.is_some(),
    })
}

/// JSON, which is also YAML. Without `install_dev`, the mere presence of this file is what starts the installer.
fn installer_config(setup: &HostSetup) -> Option<Value> {
    if !setup.live_checks && setup.kernel_args.is_empty() && setup.keyfiles.is_empty() {
        return None;
    }
    let mut settings = Map::new();
    settings.insert("append-karg".to_owned(), json!(setup.kernel_args));
    // Installers before 0.26 stop forwarding `ip=` once this file exists, so carry over the keyfiles made from it.
    if !setup.keyfiles.is_empty() || setup.live_kernel_args.iter().any(|argument| argument.as_str().starts_with("ip="))
    {
        settings.insert("copy-network".to_owned(), json!(true));
    }
    Some(settings.into())
}
