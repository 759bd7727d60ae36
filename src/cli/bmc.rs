//! `rackjoin bmc`: one BMC at a time, with no service.

use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use serde_json::{Map, Value, json};
use url::Url;

use super::flags::{self, AddressParser, BmcTlsArgs};
use super::output::{Usage, print, print_json, remark};
use super::{facts, input};
use crate::app::storage::explained;
use crate::model::bmc_address::BmcAddress;
use crate::model::failure::Explain;
use crate::model::media_urls::MediaUrls;
use crate::model::names::Name;
use crate::model::secret::Secret;
use crate::redfish::{AddressPolicy, Approver, Bmc, Bmcs, Patience, Profiles, Standalone, Target};
use crate::safety::Act;

#[derive(Subcommand)]
pub enum Command {
    /// Show a machine, and the profile and slot that a boot would use; changes nothing
    Inspect(TargetArgs),
    /// Power a machine off and boot it once from an ISO
    Boot {
        #[command(flatten)]
        args: TargetArgs,
        /// Where the BMC can read the ISO; give it twice to offer both HTTP and HTTPS
        #[arg(long, value_name = "URL", required = true, env = "RACKJOIN_ISO_URL", hide_env_values = true)]
        iso_url: Vec<String>,
        /// The serial number or service tag that the machine must have; also allows powering it off
        #[arg(long)]
        serial: Option<String>,
        /// Power off a running machine although its serial is not given
        #[arg(long)]
        force_power_off: bool,
    },
    /// Empty the slot that a boot uses, and clear a boot override that points at it
    Eject(TargetArgs),
    /// Save a BMC's resources, with identifiers masked, for a bug report
    Record {
        #[command(flatten)]
        args: TargetArgs,
        /// Write to this file instead of standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct TargetArgs {
    /// The BMC: an IP address, a name or a Redfish URL, such as redfish-virtualmedia://HOST/redfish/v1/Systems/1
    #[arg(value_parser = AddressParser)]
    address: BmcAddress,
    /// The BMC's user, whose password comes from RACKJOIN_BMC_PASSWORD, a prompt or standard input
    #[arg(long, alias = "username", value_name = "NAME", env = "RACKJOIN_BMC_USERNAME")]
    bmc_username: Option<String>,
    #[command(flatten)]
    tls: BmcTlsArgs,
    /// A profile, in place of the one that recognises the BMC
    #[arg(long, alias = "profile", value_name = "NAME")]
    bmc_profile: Option<Name>,
    /// Lay a line of TOML over the profile, such as 'boot.targets=["Cd"]'; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// A folder of profiles to add to the built-in ones
    #[arg(long, value_name = "DIR", env = "RACKJOIN_PROFILE_DIR")]
    profile_dir: Option<PathBuf>,
}

impl TargetArgs {
    fn prepare(self) -> anyhow::Result<(Bmcs, Target)> {
        let profiles = Profiles::load(self.profile_dir.as_deref()).map_err(explained)?;
        let overrides: Map<String, Value> = toml::from_str(&self.set.join("\n"))
            .map_err(|error| Usage(format!("--set takes TOML, in which text is quoted: {}", error.message())))?;
        let profile_overrides = Some(overrides).filter(|overrides| !overrides.is_empty());
        profiles.check(self.bmc_profile.as_ref(), profile_overrides.as_ref()).map_err(|error| Usage(error.message))?;
        let tls = self.tls.given()?.unwrap_or_default();
        let username = flags::username_or_ask(self.bmc_username, "give --bmc-username, or set RACKJOIN_BMC_USERNAME")?;
        // Here alone the variable may be empty, as an emulator's password is.
        let password = std::env::var(input::PASSWORD_VARIABLE).map(Secret::new).or_else(|_| input::bmc_password())?;
        let login = Target::new(self.address, username, password);
        let target = Target { tls, profile: self.bmc_profile, profile_overrides, ..login };
        Ok((Bmcs::new(profiles, AddressPolicy::Any, Patience::default()), target))
    }
}

pub async fn run(command: Command, json: bool) -> anyhow::Result<()> {
    match command {
        Command::Inspect(args) => converse(args, false, async |bmc| inspect(bmc, json).await).await,
        Command::Boot { args, iso_url, serial, force_power_off } => {
            let urls = media_urls(&iso_url)?;
            let boot = async |bmc: &mut Bmc| {
                let mut approver = Standalone::new(bmc, Act::Stop, serial, force_power_off);
                boot(bmc, &mut approver, &urls, json).await
            };
            converse(args, true, boot).await
        }
        Command::Eject(args) => converse(args, false, async |bmc| eject(bmc, json).await).await,
        Command::Record { args, output } => record(args, output).await,
    }
}

/// Logs out however `work` ends, Ctrl-C included.
async fn converse(
    args: TargetArgs,
    must_boot: bool,
    work: impl AsyncFnOnce(&mut Bmc) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (bmcs, target) = args.prepare()?;
    let conversation = async {
        let connected = if must_boot { bmcs.connect(&target).await } else { bmcs.connect_without_media(&target).await };
        work(&mut connected.map_err(explained)?).await
    };
    until_interrupted(&bmcs, conversation).await
}

async fn until_interrupted<T>(bmcs: &Bmcs, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let outcome = tokio::select! {
        outcome = work => outcome,
        Ok(()) = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    tokio::select! {
        () = bmcs.logged_out() => {}
        Ok(()) = tokio::signal::ctrl_c() => {}
    }
    outcome
}

/// Shows the machine even if it cannot be booted, and then fails with the reason.
async fn inspect(bmc: &mut Bmc, json: bool) -> anyhow::Result<()> {
    let problem = bmc.check_can_boot().await.err().map(|error| error.failure());
    let (machine, warnings) = bmc.inventory().await;
    if json {
        print_json(&json!({"machine": machine, "warnings": warnings, "error": problem}))?;
    } else {
        facts::machine(&machine, &warnings)?;
    }
    problem.map_or(Ok(()), |problem| Err(problem.into()))
}

fn media_urls(texts: &[String]) -> Result<MediaUrls, Usage> {
    let mut urls = MediaUrls::default();
    for text in texts {
        let url = Url::parse(text.trim()).map_err(|error| Usage(format!("--iso-url is not a URL: {error}")))?;
        let place = match url.scheme() {
            "http" => &mut urls.http,
            "https" => &mut urls.https,
            _ => return Err(Usage("--iso-url must begin with http:// or https://".into())),
        };
        if place.replace(url).is_some() {
            return Err(Usage("give --iso-url at most once for HTTP and once for HTTPS".into()));
        }
    }
    Ok(urls)
}

async fn boot(bmc: &mut Bmc, approver: &mut Standalone, urls: &MediaUrls, json: bool) -> anyhow::Result<()> {
    let done = |step: &str| if json { Ok(()) } else { print(step) };
    // A machine that is off needs no reset, but must be the one named all the same.
    approver.allows(bmc.sighting()).await?;
    bmc.power_off(approver).await?;
    done("Powered off")?;
    let rest = async {
        bmc.insert(urls).await.map_err(explained)?;
        done(&format!("Inserted the ISO in {}", bmc.machine().slot))?;
        bmc.boot_once().await.map_err(explained)?;
        done("Set to boot from it once")?;
        anyhow::Ok(bmc.power_on(approver.to(Act::Start)).await?)
    };
    if let Err(error) = rest.await {
        // Otherwise whoever next presses the power button would boot the ISO.
        let state = match bmc.release(urls).await {
            Ok(()) => "the machine was powered off, and the ISO is not in it",
            Err(_) => "the machine was powered off, and the ISO may still be in it",
        };
        return Err(error.context(state));
    }
    if json { print_json(&json!({"machine": bmc.machine()})) } else { print("Powered on") }
}

async fn eject(bmc: &mut Bmc, json: bool) -> anyhow::Result<()> {
    bmc.eject().await.map_err(explained)?;
    bmc.clear_override().await.map_err(explained)?;
    if json {
        print_json(&json!({"machine": bmc.machine()}))
    } else {
        print(format!("{} is empty", bmc.machine().slot))
    }
}

async fn record(args: TargetArgs, output: Option<PathBuf>) -> anyhow::Result<()> {
    if output.as_ref().is_some_and(|file| file.is_dir()) {
        bail!(Usage("--output names a folder; give a file".into()));
    }
    let (bmcs, target) = args.prepare()?;
    let recording = until_interrupted(&bmcs, async { bmcs.record(&target).await.map_err(explained) }).await?;
    match output {
        Some(file) => std::fs::write(&file, format!("{:#}\n", json!(recording.resources)))
            .with_context(|| format!("cannot write {}", file.display()))?,
        None => print_json(&recording.resources)?,
    }
    recording.warnings.iter().for_each(|warning| remark(format!("warning: {warning}")));
    let count = recording.resources.len();
    remark(format!("Recorded {count} resources. Known identifiers are masked; read it before you share it."));
    Ok(())
}
