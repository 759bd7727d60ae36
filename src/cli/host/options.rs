//! The flags that change a host. Each one that is left out keeps what the host has.

use std::path::PathBuf;

use crate::cli::{flags, input};
use crate::enrollment::reinstall::Reinstall;
use crate::hosts::edit::HostChange;
use crate::model::boot_method::BootMethod;
use crate::model::check_name::IgnorableCheck;
use crate::model::disk::DiskHints;
use crate::model::iso_kind::IsoKind;
use crate::model::names::Name;
use crate::model::network::{HostAddress, Network};
use crate::model::node::Taint;

#[derive(clap::Args)]
#[command(next_help_heading = "Host")]
pub struct SettingsArgs {
    /// The node's addresses: its serving certificate may name no others
    #[arg(long, value_name = "IP[/PREFIX]", value_delimiter = ',')]
    address: Vec<HostAddress>,
    /// Declare no addresses, so that the cluster's node networks decide
    #[arg(long, conflicts_with = "address")]
    no_addresses: bool,
    /// The pool that it is installed from
    #[arg(long, visible_alias = "node-pool", value_name = "NAME")]
    pool: Option<Name>,
    /// The disk that a reinstall erases: a path, or hints such as serial=… or wwn=0x5000…
    #[arg(long)]
    disk: Option<DiskHints>,
    /// The network that a reinstall sets up: an enrollment's `network`, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    network: Option<PathBuf>,
    /// Leave the network to DHCP at a reinstall, in place of any other network settings
    #[arg(long, conflicts_with = "network")]
    dhcp: bool,
    /// Make a check's failure a warning: drive_count, node_networks, saved_labels, staged_changes, api_server,
    /// registry or duplicate_address
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    ignore_check: Vec<IgnorableCheck>,
    /// Ignore no check any more
    #[arg(long, conflicts_with = "ignore_check")]
    ignore_no_checks: bool,
}

impl SettingsArgs {
    pub fn change(self) -> anyhow::Result<HostChange> {
        Ok(HostChange {
            bmc: None,
            addresses: (self.no_addresses || !self.address.is_empty()).then_some(self.address),
            node_pool: self.pool,
            install_disk: self.disk,
            network: self
                .network
                .as_deref()
                .map(input::read_document)
                .transpose()?
                .or(self.dhcp.then(Network::by_dhcp)),
            ignore_checks: (self.ignore_no_checks || !self.ignore_check.is_empty()).then_some(self.ignore_check),
        })
    }
}

#[derive(clap::Args)]
pub struct ReinstallArgs {
    /// Go on when the old cluster cannot be used. Disruption budgets still hold
    #[arg(long)]
    force: bool,
    /// Boot the ISO URL yourself, because the host has no BMC or it is gone
    #[arg(long)]
    manual_boot: bool,
    /// Move the host to this cluster
    #[arg(long, value_name = "NAME")]
    to_cluster: Option<Name>,
    #[command(flatten)]
    settings: SettingsArgs,
    /// Another disk to wipe, because an old boot filesystem on it would break the first boot
    #[arg(long, value_name = "DISK")]
    wipe_disk: Vec<DiskHints>,
    /// The serial number or service tag that the machine must have
    #[arg(long)]
    serial: Option<String>,
    /// Power off a running machine although it cannot prove to be this host's node
    #[arg(long)]
    force_power_off: bool,
    /// Whether the live system checks in before it writes
    #[arg(long, value_name = "BOOL")]
    live_checks: Option<bool>,
    /// The image to boot, by file name or SHA-256
    #[arg(long)]
    image: Option<String>,
    /// minimal or full [default: as before]
    #[arg(long, value_name = "KIND")]
    iso: Option<IsoKind>,
    /// How the machine is booted: virtual_media, http, ipxe or manual [default: as before]
    #[arg(long, value_name = "METHOD", conflicts_with = "manual_boot")]
    boot: Option<BootMethod>,
    /// A label besides those of the old Node; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = flags::key_and_value)]
    label: Vec<(String, String)>,
    /// A taint besides those of the old Node; may be repeated
    #[arg(long, value_name = "KEY=VALUE:EFFECT")]
    taint: Vec<Taint>,
    /// Kernel arguments for the installed system, in place of the old ones
    #[arg(long, value_name = "ARGS")]
    karg: Option<Vec<String>>,
    /// Kernel arguments for the live system, in place of the old ones
    #[arg(long, value_name = "ARGS")]
    live_karg: Option<Vec<String>>,
    /// Public keys for the user core, in place of the old ones
    #[arg(long, value_name = "FILE")]
    ssh_key: Option<Vec<PathBuf>>,
    /// Time allowed in checking, booting (also for the drain), installing or joining, such as booting=2h
    #[arg(long, value_name = "STATE=TIME", value_parser = flags::state_and_seconds)]
    timeout: Vec<(String, serde_json::Value)>,
}

impl ReinstallArgs {
    /// Not confirmed yet.
    pub fn request(self) -> anyhow::Result<Reinstall> {
        let HostChange { addresses, node_pool, install_disk, network, ignore_checks, .. } = self.settings.change()?;
        Ok(Reinstall {
            confirm: String::new(),
            force: self.force,
            manual_boot: self.manual_boot,
            cluster: self.to_cluster,
            node_pool,
            image: self.image,
            iso: self.iso,
            boot: self.boot,
            install_disk,
            wipe_disks: self.wipe_disk,
            serial: self.serial,
            force_power_off: self.force_power_off,
            live_checks: self.live_checks,
            ignore_checks,
            addresses,
            network,
            labels: self.label.into_iter().collect(),
            taints: self.taint,
            kernel_args: self.karg.map(|lines| flags::kernel_args("--karg", &lines)).transpose()?,
            live_kernel_args: self.live_karg.map(|lines| flags::kernel_args("--live-karg", &lines)).transpose()?,
            ssh_keys: self.ssh_key.as_deref().map(input::ssh_keys).transpose()?,
            timeouts: flags::timeouts(self.timeout)?,
        })
    }
}
