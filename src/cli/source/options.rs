//! The flags that describe a source.

use anyhow::bail;
use serde_json::{Map, Value, json};

use crate::app::settings::parse_seconds;
use crate::cli::output::Usage;
use crate::cli::{client, input};
use crate::model::boot_method::BootMethod;
use crate::model::check_name::IgnorableCheck;
use crate::model::disk::DiskHints;
use crate::model::names::Name;
use crate::model::source::{DeviceFilter, DeviceStatus, Mapping};
use crate::model::text::Invalid;
use crate::model::webhook::WebUrl;

const TOKEN_VARIABLE: &str = "RACKJOIN_NETBOX_TOKEN";
const SECRET_VARIABLE: &str = "RACKJOIN_NETBOX_WEBHOOK_SECRET";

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
    /// How devices are booted: virtual_media, http, ipxe or manual [default: virtual_media]
    #[arg(long, value_name = "METHOD")]
    boot: Option<BootMethod>,
    /// A field that names a device's own boot method, such as custom_fields.boot_method
    #[arg(long, value_name = "FIELD", value_parser = or_null::<String>)]
    boot_field: Option<Value>,
    /// Appended to hostnames that have no dot
    #[arg(long, value_parser = or_null::<Name>)]
    domain: Option<Value>,
    /// The image to boot, by file name or SHA-256
    #[arg(long, value_parser = or_null::<String>)]
    image: Option<Value>,
    /// Checks whose failure is to be a warning, such as drive_count,registry
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = or_null::<IgnorableCheck>)]
    ignore_check: Option<Vec<Value>>,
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
    pub fn document(self, new_token: bool, new_webhook_secret: bool) -> anyhow::Result<Value> {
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
            ("boot", self.boot.map(|boot| json!(boot))),
            ("boot_field", self.boot_field),
            ("domain", self.domain),
            ("image", self.image),
            ("ignore_checks", self.ignore_check.map(|names| names.into_iter().filter(|it| !it.is_null()).collect())),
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
