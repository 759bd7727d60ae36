//! The flags that describe one host and its network.

use std::net::IpAddr;
use std::path::PathBuf;

use crate::cli::{flags, input};
use crate::model::check_name::IgnorableCheck;
use crate::model::disk::DiskHints;
use crate::model::iso_kind::IsoKind;
use crate::model::names::Name;
use crate::model::network::{Bond, HostAddress, Network};
use crate::model::node::Taint;
use crate::model::request::EnrollmentRequest;

#[derive(clap::Args)]
#[command(next_help_heading = "Host")]
pub struct HostArgs {
    /// The disk to erase: a path, or hints such as wwn=0x5000… or min_size_gigabytes=400,pick=smallest [default: the only one]
    #[arg(long)]
    pub disk: Option<DiskHints>,
    /// Another disk to wipe, because an old boot filesystem on it would break the first boot
    #[arg(long, value_name = "DISK")]
    wipe_disk: Vec<DiskHints>,
    /// The serial number or service tag that the machine must have; also allows powering it off
    #[arg(long)]
    serial: Option<String>,
    /// Power off a running machine although its serial is not given
    #[arg(long)]
    pub force_power_off: bool,
    /// Install without the live system's check-in; --disk must then be a path
    #[arg(long)]
    no_live_checks: bool,
    /// Make a check's failure a warning: drive_count, node_networks, saved_labels, staged_changes, api_server,
    /// registry or duplicate_address
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub ignore_check: Vec<IgnorableCheck>,
    /// The pool to join [default: the only one that fits]
    #[arg(long, visible_alias = "node-pool", value_name = "NAME")]
    pub pool: Option<Name>,
    /// The image to boot, by file name or SHA-256
    #[arg(long)]
    pub image: Option<String>,
    /// minimal or full [default: the cluster's, or minimal wherever that is as reliable]
    #[arg(long, value_name = "KIND")]
    pub iso: Option<IsoKind>,
    /// A label for the node, or with --spares one that the machines must have; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = flags::key_and_value)]
    pub label: Vec<(String, String)>,
    /// A taint for the node; may be repeated
    #[arg(long, value_name = "KEY=VALUE:EFFECT")]
    pub taint: Vec<Taint>,
    /// Kernel arguments for the installed system
    #[arg(long, value_name = "ARGS")]
    karg: Vec<String>,
    /// Kernel arguments for the live system
    #[arg(long, value_name = "ARGS")]
    live_karg: Vec<String>,
    /// Public keys for the user core, which also work after a failed install
    #[arg(long, value_name = "FILE")]
    ssh_key: Vec<PathBuf>,
    /// Time allowed in checking, booting, installing or joining, such as booting=2h
    #[arg(long, value_name = "STATE=TIME", value_parser = flags::state_and_seconds)]
    timeout: Vec<(String, serde_json::Value)>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
pub struct NetworkArgs {
    /// The node's address. It is made static with --interface, --bond or --gateway, or in a subnet of the cluster
    #[arg(long, value_name = "IP[/PREFIX]", value_delimiter = ',')]
    address: Vec<HostAddress>,
    /// Use DHCP, whatever the cluster's subnets hold; --address then names what it hands out
    #[arg(long, conflicts_with_all = ["gateway", "nmstate"])]
    dhcp: bool,
    /// The interface to set up, by MAC address or name
    #[arg(long, conflicts_with = "bond")]
    interface: Option<String>,
    /// The ports to bond, by MAC address or name
    #[arg(long, value_name = "PORT,PORT", value_delimiter = ',')]
    bond: Vec<String>,
    /// How to bond them, such as 802.3ad [default: active-backup]
    #[arg(long, value_name = "MODE", requires = "bond")]
    bond_mode: Option<String>,
    /// A VLAN on the interface or bond
    #[arg(long, value_name = "ID")]
    vlan: Option<u16>,
    /// The MTU, in bytes
    #[arg(long)]
    mtu: Option<u32>,
    /// The default gateway of each address family
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    gateway: Vec<IpAddr>,
    /// DNS servers
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    dns: Vec<IpAddr>,
    /// NTP servers
    #[arg(long, value_name = "SERVER", value_delimiter = ',')]
    ntp: Vec<String>,
    /// An address in the network from which the kubelet should take the node's IP
    #[arg(long, value_name = "IP")]
    node_ip_hint: Option<IpAddr>,
    /// A whole nmstate document, in place of the options above
    #[arg(long, value_name = "FILE")]
    nmstate: Option<PathBuf>,
}

impl HostArgs {
    pub fn fill(self, request: &mut EnrollmentRequest) -> anyhow::Result<()> {
        request.kernel_args = flags::kernel_args("--karg", &self.karg)?;
        request.live_kernel_args = flags::kernel_args("--live-karg", &self.live_karg)?;
        (request.install_disk, request.wipe_disks) = (self.disk, self.wipe_disk);
        (request.serial, request.force_power_off) = (self.serial, self.force_power_off);
        (request.live_checks, request.ignore_checks) = (!self.no_live_checks, self.ignore_check);
        (request.node_pool, request.image, request.iso) = (self.pool, self.image, self.iso);
        (request.labels, request.taints) = (self.label.into_iter().collect(), self.taint);
        request.ssh_keys = input::ssh_keys(&self.ssh_key)?;
        request.timeouts = flags::timeouts(self.timeout)?;
        Ok(())
    }
}

impl NetworkArgs {
    pub fn fill(self, request: &mut EnrollmentRequest) -> anyhow::Result<()> {
        request.network = Network {
            dhcp: self.dhcp,
            addresses: Vec::new(),
            gateways: self.gateway,
            dns: self.dns,
            interface: self.interface,
            bond: (!self.bond.is_empty()).then_some(Bond { ports: self.bond, mode: self.bond_mode }),
            vlan: self.vlan,
            mtu: self.mtu,
            nmstate: self.nmstate.as_deref().map(input::read_document).transpose()?,
            node_ip_hint: self.node_ip_hint,
            ntp_servers: self.ntp,
        };
        let network = &mut request.network;
        let is_static = network.interface.is_some() || network.bond.is_some() || !network.gateways.is_empty();
        *(if is_static && !network.dhcp { &mut network.addresses } else { &mut request.addresses }) = self.address;
        Ok(())
    }
}
