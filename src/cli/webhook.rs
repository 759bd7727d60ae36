//! `rackjoin webhook`.

use anyhow::Context;
use reqwest::Method;

use super::client::Client;
use super::output::{self, local_time};
use crate::model::names::Name;
use crate::model::page::Page;
use crate::model::secret::Secret;
use crate::model::text::joined;
use crate::model::webhook::{SigningSecret, TypePattern, WebUrl, WebhookSpec};
use crate::registry::webhooks::{WebhookChange, WebhookView};

const URL_VARIABLE: &str = "RACKJOIN_WEBHOOK_URL";
const SECRET_VARIABLE: &str = "RACKJOIN_WEBHOOK_SECRET";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a webhook. Its signing secret is RACKJOIN_WEBHOOK_SECRET, or else is made and shown once
    Add {
        /// The webhook's name
        name: Name,
        /// Where to send events
        #[arg(long, env = URL_VARIABLE, hide_env_values = true)]
        url: WebUrl,
        #[command(flatten)]
        filters: Filters,
    },
    /// Change a webhook, and try a waiting event again at once
    #[command(visible_alias = "edit", alias = "update")]
    Change {
        /// The webhook's name
        name: Name,
        /// Where to send events
        #[arg(long)]
        url: Option<WebUrl>,
        /// Take the URL from RACKJOIN_WEBHOOK_URL
        #[arg(long, conflicts_with = "url")]
        new_url: bool,
        #[command(flatten)]
        filters: Filters,
        /// Whether events are sent; while it is false, they wait
        #[arg(long, value_name = "BOOL")]
        enabled: Option<bool>,
        /// Take RACKJOIN_WEBHOOK_SECRET, or make a secret. The old one signs as well for a day
        #[arg(long)]
        new_secret: bool,
        /// Go on after this event, to skip events or send them again
        #[arg(long, value_name = "SEQ")]
        last_seq: Option<i64>,
    },
    /// List webhooks with the state of their deliveries
    List,
    /// Show a webhook
    Show {
        /// The webhook's name
        name: Name,
    },
    /// Send a test event now
    Test {
        /// The webhook's name
        name: Name,
    },
    /// Remove a webhook, and with it the events that it has not been sent
    Remove {
        /// The webhook's name
        name: Name,
    },
}

#[derive(clap::Args)]
pub struct Filters {
    /// Event types, such as enrollment.ready or 'enrollment.*' [default: all]
    #[arg(long, value_name = "TYPE", value_delimiter = ',', num_args = 0..=1)]
    types: Option<Vec<TypePattern>>,
    /// Only these clusters' events [default: all]
    #[arg(long, alias = "cluster", value_name = "NAME", value_delimiter = ',', num_args = 0..=1)]
    clusters: Option<Vec<Name>>,
}

fn given_secret() -> anyhow::Result<Option<SigningSecret>> {
    std::env::var(SECRET_VARIABLE).ok().map(|text| Secret::new(text).try_into()).transpose().context(SECRET_VARIABLE)
}

pub async fn run(client: &Client, command: Command, json: bool) -> anyhow::Result<()> {
    let webhook: WebhookView = match command {
        Command::Add { name, url, filters } => {
            let (types, clusters) = (filters.types.unwrap_or_default(), filters.clusters.unwrap_or_default());
            let spec = WebhookSpec { name, url, secret: given_secret()?, types, clusters, enabled: true };
            client.post(&["webhooks"], &spec).await?
        }
        Command::Change { name, url, new_url, filters: Filters { types, clusters }, enabled, new_secret, last_seq } => {
            // Only on request: the variable may be left over from adding another webhook.
            let from_variable = || std::env::var(URL_VARIABLE).unwrap_or_default().parse().context(URL_VARIABLE);
            let url = if new_url { Some(from_variable()?) } else { url };
            let given = if new_secret { given_secret()? } else { None };
            let made = (new_secret && given.is_none()).then(SigningSecret::generate);
            let change = WebhookChange { url, secret: given.or(made.clone()), types, clusters, enabled, last_seq };
            WebhookView { secret: made, ..client.patch(&["webhooks", name.as_str()], &change).await? }
        }
        Command::Show { name } => client.get(&["webhooks", name.as_str()]).await?,
        Command::List => {
            let all: Page<WebhookView> = client.get(&["webhooks"]).await?;
            let rows = all.items.iter().map(|it| {
                vec![
                    it.name.to_string(),
                    it.origin.clone(),
                    it.delivered.to_string(),
                    it.backlog.to_string(),
                    state(it),
                ]
            });
            let header = ["NAME", "ENDPOINT", "DELIVERED", "BACKLOG", "STATE"];
            return if json { output::print_json(&all) } else { output::print_table(&header, rows) };
        }
        Command::Test { name } => {
            client.exchange(client.request(Method::POST, &["webhooks", name.as_str(), "test"])).await?;
            return if json { Ok(()) } else { output::print("the endpoint accepted the test event") };
        }
        Command::Remove { name } => return client.delete(&["webhooks", name.as_str()]).await,
    };
    if json { output::print_json(&webhook) } else { show(&webhook) }
}

fn state(webhook: &WebhookView) -> String {
    match (webhook.enabled, &webhook.error) {
        (true, None) => "ok".to_owned(),
        (true, Some(error)) => format!("failing (attempt {}): {}", webhook.failed_attempts, error.message),
        (false, None) => "disabled".to_owned(),
        (false, Some(error)) => format!("disabled: {}", error.message),
    }
}

fn show(webhook: &WebhookView) -> anyhow::Result<()> {
    let or_all = |names: String| Some(if names.is_empty() { "all".to_owned() } else { names });
    output::print_facts([
        ("Webhook", Some(webhook.name.to_string())),
        ("Endpoint", Some(webhook.origin.clone())),
        ("Types", or_all(joined(&webhook.types))),
        ("Clusters", or_all(joined(&webhook.clusters))),
        ("State", Some(state(webhook))),
        ("Hint", webhook.error.as_ref().map(|error| error.hint.clone())),
        ("Next attempt", webhook.retry_at.map(local_time)),
        ("Delivered", Some(webhook.delivered.to_string())),
        ("Last delivery", webhook.delivered_at.map(local_time)),
        ("Backlog", Some(format!("{} after event {}", webhook.backlog, webhook.last_seq))),
        ("Secret (shown once)", webhook.secret.as_ref().map(|secret| secret.expose().to_owned())),
    ])
}
