//! `rackjoin source`.

use anyhow::bail;
use serde_json::{Map, Value, json};

use super::client::{self, Client};
use super::input;
use super::output::{self, Usage, local_time};
use crate::app::settings::parse_seconds;
use crate::model::disk::DiskHints;
use crate::model::names::Name;
use crate::model::page::Page;
use crate::model::source::{DeviceFilter, DeviceStatus, Mapping};
use crate::model::text::{Invalid, joined};
use crate::model::webhook::WebUrl;
use crate::sources::pull::PullRequest;
use crate::sources::{DeviceOutcome, DeviceView, SourceView};

const TOKEN_VARIABLE: &str = "RACKJOIN_NETBOX_TOKEN";
const SECRET_VARIABLE: &str = "RACKJOIN_NETBOX_WEBHOOK_SECRET";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a NetBox as a source, and show what a pull would enroll
    ///
    /// The API token comes from RACKJOIN_NETBOX_TOKEN or a prompt, and the secret of NetBox's webhook from
    /// RACKJOIN_NETBOX_WEBHOOK_SECRET.
    #[command(mut_args(|arg| {
        let is_needed = ["url", "filter", "cluster", "credential"].contains(&arg.get_id().as_str());
        if is_needed { arg.required(true) } else { arg }
    }))]
    Add {
        /// The source's name
        name: Name,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a source; the settings that are not given stay, and "" clears an optional one
    #[command(visible_alias = "edit", alias = "update")]
    Change {
        /// The source's name
        name: Name,
        #[command(flatten)]
        settings: Settings,
        /// Read the token again, as for `add`; --url does that too
        #[arg(long)]
        new_token: bool,
        /// Take the webhook secret from RACKJOIN_NETBOX_WEBHOOK_SECRET; if that is unset, refuse webhooks
        #[arg(long)]
        new_webhook_secret: bool,
    },
    /// List sources
    List,
    /// Show a source, with the devices that it has enrolled or cannot enroll
    Show {
        /// The source's name
        name: Name,
    },
    /// Erase and enroll the devices that have the status, after showing them
    Pull {
        /// The source's name
        name: Name,
        /// Show them and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Enroll them without asking
        #[arg(long, short)]
        yes: bool,
    },
    /// Let a device be enrolled once more
    Forget {
        /// The source's name
        name: Name,
        /// The device's id in NetBox
        device: u64,
    },
    /// Remove a source; its hosts stay
    Remove {
        /// The source's name
        name: Name,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    /// NetBox's home page
    #[arg(long)]
    url: Option<WebUrl>,
    /// Which devices are ours, as in NetBox's address bar: 'role=worker&site=dc1'
    #[arg(long, value_name = "QUERY")]
    filter: Option<DeviceFilter>,
    /// The cluster: a name, or a device's field: @custom_fields.cluster, or @site,dc1=hosted0,*=hosted1
    #[arg(long, value_name = "MAPPING")]
    cluster: Option<Mapping>,
    /// The credential, given like --cluster
    #[arg(long, value_name = "MAPPING")]
    credential: Option<Mapping>,
    /// The pool, given like --cluster
    #[arg(long, visible_alias = "node-pool", value_name = "MAPPING", value_parser = or_null::<Mapping>)]
    pool: Option<Value>,
    /// The disk to erase in a device type, such as r650=model=BOSS or '*=/dev/sda'; TYPE= clears it
    #[arg(long, value_name = "TYPE=DISK", value_parser = type_and_disk)]
    disk: Vec<(String, Value)>,
    /// The status at which a device is enrolled [default: staged]
    #[arg(long, value_name = "STATUS")]
    enroll_status: Option<DeviceStatus>,
    /// The status written when its node is Ready; "" for none [default: active]
    #[arg(long, value_name = "STATUS", value_parser = or_null::<DeviceStatus>)]
    ready_status: Option<Value>,
    /// The status written when its enrollment fails; "" for none [default: failed]
    #[arg(long, value_name = "STATUS", value_parser = or_null::<DeviceStatus>)]
    failed_status: Option<Value>,
    /// Whether to write journal entries [default: true]
    #[arg(long, value_name = "BOOL")]
    journal: Option<bool>,
    /// A field that holds the BMC's address, such as custom_fields.bmc_url [default: oob_ip]
    #[arg(long, value_name = "FIELD", value_parser = or_null::<String>)]
    bmc_field: Option<Value>,
    /// Appended to hostnames that have no dot
    #[arg(long, value_parser = or_null::<Name>)]
    domain: Option<Value>,
    /// The image to boot, by file name or SHA-256
    #[arg(long, value_parser = or_null::<String>)]
    image: Option<Value>,
    /// The bonding mode of LAG interfaces [default: 802.3ad]
    #[arg(long, value_name = "MODE")]
    bond_mode: Option<String>,
    /// Also pull this often, starting now and without asking, such as 5m
    #[arg(long, value_name = "TIME", value_parser = seconds_or_null)]
    pull_every: Option<Value>,
}

fn or_null<T: std::str::FromStr + serde::Serialize>(text: &str) -> Result<Value, T::Err> {
    if text.is_empty() { Ok(Value::Null) } else { text.parse::<T>().map(|value| json!(value)) }
}

fn seconds_or_null(text: &str) -> Result<Value, String> {
    if text.is_empty() { Ok(Value::Null) } else { Ok(parse_seconds(text)?.into()) }
}

fn type_and_disk(text: &str) -> Result<(String, Value), Invalid> {
    let (kind, disk) = text.split_once('=').ok_or(Invalid::new("write it as TYPE=DISK, with * for any type"))?;
    Ok((kind.trim().to_owned(), or_null::<DiskHints>(disk)?))
}

impl Settings {
    /// Only what was given.
    fn document(self, new_token: bool, new_webhook_secret: bool) -> anyhow::Result<Value> {
        let netbox = client::patch([
            ("token", (new_token || self.url.is_some()).then(token).transpose()?.map(Value::from)),
            ("url", self.url.map(|url| json!(url))),
            ("webhook_secret", new_webhook_secret.then(|| json!(std::env::var(SECRET_VARIABLE).ok()))),
        ]);
        let enroll = self.enroll_status.map(|status| json!(status));
        let statuses =
            client::patch([("enroll", enroll), ("ready", self.ready_status), ("failed", self.failed_status)]);
        let devices = client::patch([
            ("filter", self.filter.map(|filter| json!(filter))),
            ("statuses", Some(statuses)),
            ("cluster", self.cluster.map(|mapping| json!(mapping))),
            ("credential", self.credential.map(|mapping| json!(mapping))),
            ("node_pool", self.pool),
            ("install_disks", Some(self.disk.into_iter().collect::<Map<_, _>>().into())),
            ("journal", self.journal.map(Value::from)),
            ("bmc_field", self.bmc_field),
            ("domain", self.domain),
            ("image", self.image),
            ("bond_mode", self.bond_mode.map(Value::from)),
            ("pull_interval_seconds", self.pull_every),
        ]);
        Ok(json!({"netbox": netbox, "devices": devices}))
    }
}

fn token() -> anyhow::Result<String> {
    match std::env::var(TOKEN_VARIABLE) {
        Ok(token) => Ok(token),
        Err(_) if input::can_ask() => Ok(rpassword::prompt_password("NetBox API token: ")?),
        Err(_) => bail!(Usage(format!("there is no NetBox token: set {TOKEN_VARIABLE}"))),
    }
}

pub async fn run(client: &Client, command: Command, json: bool) -> anyhow::Result<()> {
    match command {
        Command::Add { name, settings } => {
            let mut spec = settings.document(true, true)?;
            spec["name"] = json!(name);
            let source: SourceView = client.post(&["sources"], &spec).await?;
            if json {
                return output::print_json(&source);
            }
            print_source(&source)?;
            output::print("")?;
            let planned = request_pull(client, &name, PullRequest { dry_run: true, ..PullRequest::default() }).await;
            print_devices(&planned.map_err(|error| error.context("the source is stored, but does not work yet"))?.items)
        }
        Command::Change { name, settings, new_token, new_webhook_secret } => {
            let patch = settings.document(new_token, new_webhook_secret)?;
            let source: SourceView = client.patch(&["sources", name.as_str()], &patch).await?;
            if json { output::print_json(&source) } else { print_source(&source) }
        }
        Command::List => {
            let all: Page<SourceView> = client.get(&["sources"]).await?;
            let rows = all.items.iter().map(|it| {
                vec![it.name.to_string(), it.netbox.url.url().to_string(), it.devices.filter.to_string(), health(it)]
            });
            if json {
                output::print_json(&all)
            } else {
                output::print_table(&["NAME", "NETBOX", "FILTER", "HEALTH"], rows)
            }
        }
        Command::Show { name } => {
            let source: SourceView = client.get(&["sources", name.as_str()]).await?;
            let devices: Vec<DeviceView> = client.list(&["sources", name.as_str(), "devices"], &[]).await?;
            if json {
                return output::print_json(&json!({"source": source, "devices": devices}));
            }
            print_source(&source)?;
            output::print("")?;
            print_devices(&devices)
        }
        Command::Pull { name, dry_run, yes } => {
            let pull = match dry_run || yes {
                true => PullRequest { dry_run, ..PullRequest::default() },
                false => confirmed(client, &name, json).await?,
            };
            let is_empty = pull.devices.as_ref().is_some_and(Vec::is_empty);
            // Even a pull of nothing ends the hold that a restore puts on a source.
            let pulled = request_pull(client, &name, pull).await?;
            if is_empty {
                return Ok(());
            }
            if json { output::print_json(&pulled) } else { print_devices(&pulled.items) }
        }
        Command::Forget { name, device } => {
            client.delete(&["sources", name.as_str(), "devices", &device.to_string()]).await
        }
        Command::Remove { name } => client.delete(&["sources", name.as_str()]).await,
    }
}

async fn request_pull(client: &Client, name: &Name, pull: PullRequest) -> anyhow::Result<Page<DeviceView>> {
    client.post(&["sources", name.as_str(), "pull"], &pull).await
}

/// A pull of the devices that a person has agreed to erase, as they were shown.
async fn confirmed(client: &Client, name: &Name, json: bool) -> anyhow::Result<PullRequest> {
    if json || !input::can_ask() {
        bail!(Usage("a pull erases servers: look with --dry-run, then add --yes".into()));
    }
    let planned = request_pull(client, name, PullRequest { dry_run: true, ..PullRequest::default() }).await?.items;
    print_devices(&planned)?;
    let ids: Vec<u64> = planned.iter().filter(|it| it.outcome == DeviceOutcome::WouldEnroll).map(|it| it.id).collect();
    if !ids.is_empty() {
        let answer = input::ask(&format!("Erase and enroll {} of these? [y/N]", ids.len()))?;
        if !matches!(answer.to_ascii_lowercase().as_str(), "y" | "yes") {
            bail!("nothing was enrolled");
        }
    }
    let digests = planned.into_iter().filter_map(|it| it.digest).collect();
    Ok(PullRequest { dry_run: false, devices: Some(ids), digests: Some(digests) })
}

fn health(source: &SourceView) -> String {
    source.error.as_ref().map_or("ok".to_owned(), |error| error.message.clone())
}

fn print_source(source: &SourceView) -> anyhow::Result<()> {
    let (settings, statuses) = (&source.devices, &source.devices.statuses);
    let written = |status: &Option<DeviceStatus>| status.as_ref().map_or("unchanged", DeviceStatus::as_str).to_owned();
    let disks = joined(settings.install_disks.iter().map(|(kind, disk)| format!("{kind}: {disk}")));
    let webhook = match source.netbox.has_webhook_secret {
        true => format!("POST /api/v1/sources/{}/webhook", source.name),
        false => "refused: no secret is set".to_owned(),
    };
    output::print_facts([
        ("Source", Some(source.name.to_string())),
        ("NetBox", Some(source.netbox.url.url().to_string())),
        ("Enrolls", Some(format!("{}&status={}", settings.filter, statuses.enroll))),
        ("Writes", Some(format!("{} when ready, {} on failure", written(&statuses.ready), written(&statuses.failed)))),
        ("Cluster", Some(settings.cluster.to_string())),
        ("Pool", settings.node_pool.as_ref().map(Mapping::to_string)),
        ("Credential", Some(settings.credential.to_string())),
        ("Disks", Some(disks).filter(|disks| !disks.is_empty())),
        ("Webhook", Some(webhook)),
        ("Pulls every", settings.pull_interval_seconds.map(|seconds| format!("{seconds} s"))),
        ("Last pull", source.pulled_at.map(local_time)),
        ("Problem", source.error.as_ref().map(|error| error.message.clone())),
        ("Hint", source.error.as_ref().map(|error| error.hint.clone())),
    ])
}

fn print_devices(devices: &[DeviceView]) -> anyhow::Result<()> {
    if devices.is_empty() {
        return output::print("no devices");
    }
    let rows = devices.iter().map(|device| {
        let outcome = match (device.outcome, device.state) {
            (DeviceOutcome::Waiting, _) => "waiting".to_owned(),
            (DeviceOutcome::Lacking, _) => "cannot enroll".to_owned(),
            (DeviceOutcome::WouldEnroll, _) => "would enroll".to_owned(),
            (DeviceOutcome::AlreadyEnrolled, Some(state)) => format!("enrolled: {state}"),
            (DeviceOutcome::Enrolled | DeviceOutcome::AlreadyEnrolled, _) => "enrolled".to_owned(),
        };
        let mut details = device.lacks.clone();
        details.extend(device.request.iter().map(|request| {
            let bmc = request.bmc.as_ref().map(|bmc| bmc.address.to_string()).unwrap_or_default();
            let disk = request.install_disk.as_ref().map_or("its only disk".to_owned(), DiskHints::to_string);
            format!("{} in {}, BMC {bmc}, erases {disk}", request.hostname, request.cluster)
        }));
        details.extend(device.enrollment.iter().map(ToString::to_string));
        details.extend(device.write_error.iter().map(|error| error.message.clone()));
        vec![device.id.to_string(), device.name.clone().unwrap_or_default(), outcome, details.join("; ")]
    });
    output::print_table(&["ID", "DEVICE", "OUTCOME", "DETAIL"], rows)
}
