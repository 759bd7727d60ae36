//! `rackjoin inventory`.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Subcommand};

use super::{flags, input, output};
use crate::inventory::{self, Defaults};
use crate::model::boot_method::BootMethod;
use crate::model::check_name::IgnorableCheck;
use crate::model::disk::DiskHints;
use crate::model::iso_kind::IsoKind;
use crate::model::names::Name;
use crate::model::node::Taint;

#[derive(Subcommand)]
pub enum Command {
    /// Show how a file is read, as a JSON array of enrollment requests without passwords
    Parse {
        /// CSV, xlsx, JSON or YAML requests, BareMetalHosts or one of OpenShift's host lists; - for standard input
        file: PathBuf,
        #[command(flatten)]
        defaults: Box<DefaultArgs>,
    },
}

/// What each host gets unless the file says otherwise.
#[derive(Args)]
pub struct DefaultArgs {
    /// The cluster to join
    #[arg(long, value_name = "NAME")]
    cluster: Option<Name>,
    /// The pool to join
    #[arg(long, visible_alias = "node-pool", value_name = "NAME")]
    pool: Option<Name>,
    /// A stored login for the BMC
    #[arg(long, value_name = "NAME")]
    credential: Option<Name>,
    /// Appended to hostnames that have no dot
    #[arg(long)]
    domain: Option<Name>,
    /// The image to boot, by file name or SHA-256
    #[arg(long)]
    image: Option<String>,
    /// minimal or full [default: the cluster's, or minimal wherever that is as reliable]
    #[arg(long, value_name = "KIND")]
    iso: Option<IsoKind>,
    /// How the machine is booted: virtual_media, http, ipxe or manual [default: virtual_media]
    #[arg(long, value_name = "METHOD")]
    boot: Option<BootMethod>,
    /// The disk to erase: a path, or hints such as wwn=0x5000c500a1b2c3d4
    #[arg(long)]
    disk: Option<DiskHints>,
    /// A label for the node; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = flags::key_and_value)]
    labels: Vec<(String, String)>,
    /// A taint for the node; may be repeated
    #[arg(long = "taint", value_name = "KEY=VALUE:EFFECT")]
    taints: Vec<Taint>,
    /// Make a check's failure a warning; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    ignore_check: Vec<IgnorableCheck>,
    /// Power off a running machine although its serial is not given
    #[arg(long)]
    force_power_off: bool,
    /// Accept hosts that have no BMC address; you boot those yourself
    #[arg(long)]
    without_bmc: bool,
    /// Read rows whose status says that they are in service, such as Active
    #[arg(long)]
    include_active: bool,
}

impl From<DefaultArgs> for Defaults {
    fn from(args: DefaultArgs) -> Self {
        Self {
            cluster: args.cluster,
            node_pool: args.pool,
            credential: args.credential,
            domain: args.domain,
            image: args.image,
            iso: args.iso,
            boot: args.boot,
            install_disk: args.disk,
            labels: args.labels.into_iter().collect(),
            taints: args.taints,
            ignore_checks: args.ignore_check,
            force_power_off: args.force_power_off,
            without_bmc: args.without_bmc,
            include_active: args.include_active,
        }
    }
}

pub fn run(Command::Parse { file, defaults }: Command) -> anyhow::Result<()> {
    let preview = inventory::preview(&input::read_inventory(&file)?, &(*defaults).into())
        .with_context(|| file.display().to_string())?;
    preview.notes.iter().for_each(|note| output::remark(format!("note: {note}")));
    output::print_json(&preview.requests)
}
