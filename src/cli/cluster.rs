//! `rackjoin cluster`.

use std::path::PathBuf;

use futures::future::try_join_all;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::client::{self, Client, query};
use super::{flags, input, output};
use crate::cluster::kubeconfig;
use crate::model::cluster_facts::ClusterFacts;
use crate::model::held_csr::HeldCsr;
use crate::model::names::Name;
use crate::model::network::{Subnet, parse_network};
use crate::model::page::Page;
use crate::model::text::joined;
use crate::registry::clusters::ClusterView;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a hosted cluster, and show whether it works
    Add {
        /// The cluster's name
        name: Name,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a cluster; the settings that are not given stay
    #[command(visible_alias = "edit", alias = "update")]
    Change {
        /// The cluster's name
        name: Name,
        #[command(flatten)]
        settings: Settings,
    },
    /// List clusters with their health
    List,
    /// Show a cluster's health, pools and held CSRs
    Show {
        /// The cluster's name
        name: Name,
    },
    /// Remove a cluster that has no hosts; nothing in it is changed
    Remove {
        /// The cluster's name
        name: Name,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    /// The management cluster's kubeconfig. Leave it out when rackjoin runs in that cluster
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context of --kubeconfig to use [default: its current one]
    #[arg(long, value_name = "NAME", requires = "kubeconfig")]
    context: Option<String>,
    /// The HostedCluster's namespace [default: clusters]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
    /// The HostedCluster's name [default: the cluster's name]
    #[arg(long, value_name = "NAME")]
    hosted_cluster: Option<Name>,
    /// A kubeconfig for the hosted cluster, in place of its admin kubeconfig
    #[arg(long, value_name = "FILE")]
    hosted_kubeconfig: Option<PathBuf>,
    /// Where nodes' addresses may lie [default: the HostedCluster's machineNetwork]
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = parse_network)]
    node_networks: Vec<IpNet>,
    /// The pool for a host that names none, where several fit; "" clears it
    #[arg(long, value_name = "NAME")]
    default_pool: Option<String>,
    /// The default image, by file name or SHA-256; "" clears it
    #[arg(long)]
    image: Option<String>,
    /// A pool's default image; POOL= clears it
    #[arg(long, value_name = "POOL=IMAGE", value_parser = flags::key_and_value)]
    pool_image: Vec<(String, String)>,
    /// The ISO for hosts that name none, minimal or full; "" lets rackjoin choose for each
    #[arg(long, value_name = "KIND", value_parser = ["minimal", "full", ""], hide_possible_values = true)]
    iso: Option<String>,
    /// What ties a client CSR to a host; name is weaker [default: account]
    #[arg(long, value_parser = ["account", "name"])]
    csr_binding: Option<String>,
    /// A YAML or JSON list of static network defaults
    #[arg(long, value_name = "FILE")]
    subnets: Option<PathBuf>,
    /// Public keys for the user core on every host
    #[arg(long, value_name = "FILE")]
    ssh_key: Vec<PathBuf>,
}

impl Settings {
    /// A JSON merge patch with only what was given.
    fn patch(self) -> anyhow::Result<Value> {
        let inline = |path: Option<PathBuf>, context| path.map(|path| kubeconfig::inline(&path, context)).transpose();
        let or_cleared = |text: String| if text.is_empty() { Value::Null } else { text.into() };
        let hypershift = client::patch([
            ("kubeconfig", inline(self.kubeconfig, self.context.as_deref())?.map(|text| json!(text))),
            ("hosted_kubeconfig", inline(self.hosted_kubeconfig, None)?.map(|text| json!(text))),
            ("namespace", self.namespace.map(|name| json!(name))),
            ("name", self.hosted_cluster.map(|name| json!(name))),
        ]);
        let pool_images = self.pool_image.into_iter().map(|(pool, image)| (pool, or_cleared(image)));
        let subnets = self.subnets.as_deref().map(input::read_document::<Vec<Subnet>>).transpose()?;
        let ssh_keys = input::ssh_keys(&self.ssh_key)?;
        Ok(client::patch([
            ("hypershift", Some(hypershift)),
            ("node_networks", (!self.node_networks.is_empty()).then(|| json!(self.node_networks))),
            ("default_pool", self.default_pool.map(or_cleared)),
            ("image", self.image.map(or_cleared)),
            ("pool_images", Some(pool_images.collect())),
            ("iso", self.iso.map(or_cleared)),
            ("csr_binding", self.csr_binding.map(Value::from)),
            ("subnets", subnets.map(|subnets| json!(subnets))),
            ("ssh_keys", (!self.ssh_key.is_empty()).then(|| json!(ssh_keys))),
        ]))
    }
}

pub async fn run(client: &Client, command: Command, json: bool) -> anyhow::Result<()> {
    let is_new = matches!(command, Command::Add { .. });
    let cluster: ClusterView = match command {
        Command::Add { name, settings } => {
            let mut spec = json!({"name": name, "hypershift": {"namespace": "clusters", "name": name}});
            json_patch::merge(&mut spec, &settings.patch()?);
            client.post(&["clusters"], &spec).await?
        }
        Command::Change { name, settings } => client.patch(&["clusters", name.as_str()], &settings.patch()?).await?,
        Command::Show { name } => client.get(&["clusters", name.as_str()]).await?,
        Command::List => return list(client, json).await,
        Command::Remove { name } => return client.delete(&["clusters", name.as_str()]).await,
    };
    let facts = status(client, &cluster).await?;
    let (name, is_usable) = (cluster.0.name.clone(), facts.problem.is_none());
    show(client, cluster, facts, json).await?;
    if is_new && !is_usable {
        output::remark(format!(
            "\nIt was added, and takes hosts once that is mended; see `rackjoin cluster show {name}`."
        ));
    }
    Ok(())
}

async fn status(client: &Client, cluster: &ClusterView) -> anyhow::Result<ClusterFacts> {
    client.get(&["clusters", cluster.0.name.as_str(), "status"]).await
}

async fn list(client: &Client, json: bool) -> anyhow::Result<()> {
    let clusters: Page<ClusterView> = client.get(&["clusters"]).await?;
    if json {
        return output::print_json(&clusters);
    }
    let statuses = try_join_all(clusters.items.iter().map(|cluster| status(client, cluster))).await?;
    let rows = clusters.items.iter().zip(statuses).map(|(cluster, facts)| {
        let pools = joined(facts.pools.iter().map(|pool| &pool.name));
        let health = facts.problem.map_or("ok".to_owned(), |problem| problem.message);
        vec![cluster.0.name.to_string(), facts.version.unwrap_or_default(), pools, health]
    });
    output::print_table(&["NAME", "VERSION", "POOLS", "HEALTH"], rows)
}

async fn show(client: &Client, cluster: ClusterView, facts: ClusterFacts, json: bool) -> anyhow::Result<()> {
    if json {
        let mut shown = json!(cluster);
        json_patch::merge(&mut shown, &json!({"status": facts}));
        return output::print_json(&shown);
    }
    let spec = cluster.0;
    let networks = if spec.node_networks.is_empty() { &facts.machine_networks } else { &spec.node_networks };
    output::print_facts([
        ("Cluster", Some(spec.name.to_string())),
        ("HostedCluster", Some(format!("{}/{}", spec.hypershift.namespace, spec.hypershift.name))),
        ("Version", facts.version),
        ("Health", Some(if facts.problem.is_none() { "ok" } else { "not usable" }.to_owned())),
        ("Node networks", Some(joined(networks))),
        ("Static subnets", Some(joined(spec.subnets.iter().map(|subnet| subnet.cidr)))),
        ("Default pool", spec.default_pool.map(|pool| pool.to_string())),
        ("Image", spec.image),
        ("ISO", spec.iso.map(|iso| iso.to_string())),
        ("Pool images", Some(joined(spec.pool_images.iter().map(|(pool, image)| format!("{pool}={image}"))))),
    ])?;
    if let Some(problem) = facts.problem {
        output::print(format!("\nproblem {}: {problem}", problem.code))?;
    }
    if !facts.pools.is_empty() {
        let rows = facts.pools.into_iter().map(|pool| {
            let health = match pool.has_machines {
                true => "left to HyperShift, which installs its nodes".to_owned(),
                false => pool.problem.map_or("ok".to_owned(), |problem| problem.message),
            };
            vec![pool.name.to_string(), pool.architecture.to_string(), pool.version.unwrap_or_default(), health]
        });
        output::print("")?;
        output::print_table(&["POOL", "ARCHITECTURE", "VERSION", "HEALTH"], rows)?;
    }
    let held: Vec<HeldCsr> = client.list(&["csrs"], &query([("cluster", Some(spec.name.to_string()))])).await?;
    if !held.is_empty() {
        output::print("")?;
        output::print_table(
            &["HELD CSR", "NODE", "KIND", "REASON"],
            held.into_iter().map(|csr| vec![csr.name, csr.node, csr.kind, csr.reason]),
        )?;
    }
    Ok(())
}
