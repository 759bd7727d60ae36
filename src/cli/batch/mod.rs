//! `rackjoin batch`.

pub mod plans;

use anyhow::bail;
use reqwest::Method;

use self::plans::Wishes;
use super::client::Client;
use super::flags::ClusterArg;
use super::output::{self, local_time};
use super::progress;
use crate::batches::PaceChange;
use crate::batches::plans::MAX_ROWS;
use crate::batches::upgrade::ReinstallPool;
use crate::batches::view::{BatchState, BatchView, roughly};
use crate::enrollment::view::EnrollmentView;
use crate::model::batch::Kind;
use crate::model::id::Id;
use crate::model::names::{Hostname, Name};
use crate::model::page::Page;
use crate::model::state::State;
use crate::model::text::{joined, one_line};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List batches, newest first
    List,
    /// Show a batch and its hosts
    Show(Target),
    /// Start no more hosts for now
    Pause(Target),
    /// Go on with a paused batch; its failed hosts are not retried
    Resume(Target),
    /// Cancel the hosts that are queued; those in flight go on
    Cancel(Target),
    /// Change a batch's limits
    #[command(visible_alias = "edit", mut_group("Limits", |group| group.required(true)))]
    Change {
        /// The batch's id
        batch: Id,
        #[command(flatten)]
        limits: Limits,
    },
    /// Print a batch's results as CSV
    Export {
        /// The batch's id
        batch: Id,
    },
    /// Apply a plan that was made earlier
    Apply {
        /// The plan's id
        plan: Id,
        /// Rehearse each host and write nothing. The plan can still be applied afterwards
        #[arg(long)]
        rehearse: bool,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        limits: Limits,
        /// Show progress until every host is Ready (status 0), or the batch pauses or ends otherwise (status 1)
        #[arg(long)]
        wait: bool,
    },
    /// Upgrade a pool by reinstalling the nodes that lag it
    Reinstall(ReinstallArgs),
}

#[derive(clap::Args)]
pub struct Target {
    /// The batch's id
    batch: Id,
    /// Show progress until the batch ends or pauses
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
#[command(mut_arg("max_in_flight", |arg| arg.hide(true)))]
pub struct ReinstallArgs {
    #[command(flatten)]
    cluster: ClusterArg,
    /// The pool to upgrade [default: every pool of the cluster]
    #[arg(long, visible_alias = "node-pool", value_name = "NAME")]
    pool: Option<Name>,
    /// Only these hosts, in this order [default: all, by name]
    #[arg(long, value_name = "HOSTNAME", value_delimiter = ',')]
    host: Vec<Hostname>,
    /// Also the nodes that do not lag their pool
    #[arg(long)]
    all: bool,
    /// Show the plan and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    limits: Limits,
    /// Show progress until every host is Ready (status 0), or the batch pauses or ends otherwise (status 1)
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
pub struct Consent {
    /// Go ahead without asking
    #[arg(long, short)]
    pub yes: bool,
    /// Go ahead without the hosts that conflict or fail a check
    #[arg(long)]
    skip_problems: bool,
}

#[derive(clap::Args, Clone, Copy)]
pub struct Limits {
    /// How many of the batch's hosts may be in flight at once [default for a new batch: 20]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_ROWS)))]
    max_in_flight: Option<u32>,
    /// Pause the batch when this many hosts have failed [default for a new batch: 3, or 1 for reinstalls]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_ROWS)))]
    max_failures: Option<u32>,
    /// For reinstalls: how many nodes of a pool may be down, for any reason [default for a new batch: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_ROWS)))]
    max_unavailable: Option<u32>,
    /// Pause once, after the first N hosts, so that you can check them
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_ROWS)))]
    pause_after: Option<u32>,
}

pub async fn run(client: &Client, command: Command, json: bool) -> anyhow::Result<()> {
    match command {
        Command::List => list(client, json).await,
        Command::Show(target) => show(client, target, json).await,
        Command::Pause(target) => act(client, target, "pause", json).await,
        Command::Resume(target) => act(client, target, "resume", json).await,
        Command::Cancel(target) => act(client, target, "cancel", json).await,
        Command::Change { batch, limits: Limits { max_in_flight, max_failures, max_unavailable, pause_after } } => {
            let batch = client
                .patch(
                    &["batches", batch.as_str()],
                    &PaceChange { max_in_flight, max_failures, max_unavailable, pause_after },
                )
                .await?;
            if json { output::print_json(&batch) } else { print_batch(&batch) }
        }
        Command::Export { batch } => {
            let csv = client.exchange(client.request(Method::GET, &["batches", batch.as_str(), "results.csv"])).await?;
            output::print_file(&csv)
        }
        Command::Apply { plan, rehearse, consent, limits, wait } => {
            let plan = client.get(&["plans", plan.as_str()]).await?;
            plans::carry_out(client, plan, Wishes { dry_run: false, rehearse, wait, consent, limits }, json).await
        }
        Command::Reinstall(ReinstallArgs {
            cluster,
            pool: node_pool,
            host: hosts,
            all,
            dry_run,
            consent,
            limits,
            wait,
        }) => {
            let cluster = cluster.or_the_only_one(client).await?;
            let plan = client.post(&["plans", "reinstall"], &ReinstallPool { cluster, node_pool, hosts, all }).await?;
            plans::carry_out(client, plan, Wishes { dry_run, rehearse: false, wait, consent, limits }, json).await
        }
    }
}

async fn list(client: &Client, json: bool) -> anyhow::Result<()> {
    let batches: Vec<BatchView> = client.list(&["batches"], &()).await?;
    if json {
        return output::print_json(&Page::whole(batches));
    }
    let rows = batches.iter().map(|it| {
        output::row([
            &it.id,
            &local_time(it.created_at),
            &it.kind.as_str(),
            &it.title,
            &it.state.as_str(),
            &it.summary(),
        ])
    });
    output::print_table(&["ID", "CREATED", "KIND", "OF", "STATE", "HOSTS"], rows)
}

async fn show(client: &Client, target: Target, json: bool) -> anyhow::Result<()> {
    let batch: BatchView = client.get(&["batches", target.batch.as_str()]).await?;
    if target.wait || json {
        return conclude(client, batch, target.wait, json).await;
    }
    print_batch(&batch)?;
    print_hosts(client, &batch).await
}

async fn print_hosts(client: &Client, batch: &BatchView) -> anyhow::Result<()> {
    let hosts: Vec<EnrollmentView> = client.list(&["enrollments"], &[("batch", batch.id.to_string())]).await?;
    let rows = hosts
        .iter()
        .rev()
        .map(|it| output::row([&it.hostname, &it.state, &it.disk_state.as_str(), &one_line(&it.summary(), 90)]));
    output::print("")?;
    output::print_table(&["HOSTNAME", "STATE", "DISK", "DETAIL"], rows)
}

fn print_batch(it: &BatchView) -> anyhow::Result<()> {
    let state = [it.state.as_str()].into_iter().chain(it.pause_reason.as_deref()).collect::<Vec<_>>().join(": ");
    output::print_facts([
        ("Batch", Some(format!("{} ({} {})", it.id, it.kind.as_str(), it.title))),
        ("Cluster", Some(joined(&it.clusters))),
        ("State", Some(state)),
        ("Delayed by", it.delayed_by.as_ref().map(|delay| delay.message.clone())),
        ("Hosts", Some(it.summary())),
        ("Limits", Some(it.limits())),
        ("Time left", it.seconds_left.map(roughly)),
        ("Created", Some(format!("{} by {}", local_time(it.created_at), it.created_by))),
        ("Finished", it.finished_at.map(local_time)),
    ])
}

/// `action` is the last part of the route.
async fn act(client: &Client, target: Target, action: &str, json: bool) -> anyhow::Result<()> {
    let mut batch = client.act(&["batches", target.batch.as_str(), action]).await?;
    // A pause or a cancel that takes effect is a success, although not every host is ready.
    let is_judged = target.wait && action == "resume";
    if target.wait && !is_judged {
        batch = progress::follow_batch(client, &target.batch).await?;
    }
    conclude(client, batch, is_judged, json).await
}

/// Prints where a batch stands, or with `wait` follows it and fails unless every host ends ready.
async fn conclude(client: &Client, mut batch: BatchView, wait: bool, json: bool) -> anyhow::Result<()> {
    if wait {
        output::remark(format!("Following batch {}. Ctrl-C stops watching; the batch goes on.", batch.id));
        batch = progress::follow_batch(client, &batch.id).await?;
    }
    let (id, is_rehearsal) = (&batch.id, batch.kind == Kind::Rehearse);
    if json {
        output::print_json(&batch)?;
    } else {
        if wait && is_rehearsal {
            print_hosts(client, &batch).await?;
            output::print("\n`rackjoin show HOSTNAME` has a host's disks, interfaces and checks.")?;
        }
        output::print(format!("Batch {id} is {}: {}.", batch.state.as_str(), batch.summary()))?;
        if batch.state == BatchState::Running {
            output::print(format!("Follow it with `rackjoin batch show {id} --wait`."))?;
        }
    }
    let remedy = "`rackjoin show HOSTNAME` says why a host failed, and `rackjoin retry HOSTNAME` tries it again.";
    match (&batch.pause_reason, batch.total - batch.count(State::Ready)) {
        _ if !wait => Ok(()),
        (_, 0) => Ok(()),
        (None, missing) if is_rehearsal => bail!("{missing} of {} hosts did not pass", batch.total),
        (Some(reason), _) if is_rehearsal || batch.count(State::Failed) == 0 => {
            bail!("the batch is paused: {reason}\nhint: Go on with `rackjoin batch resume {id}`.")
        }
        (Some(reason), _) => {
            bail!("the batch is paused: {reason}\nhint: {remedy} Go on with `rackjoin batch resume {id}`.")
        }
        (None, missing) => bail!("{missing} of {} hosts did not become ready\nhint: {remedy}", batch.total),
    }
}
