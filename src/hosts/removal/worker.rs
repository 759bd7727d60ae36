//! Runs on the leader: takes each removal's next step. Every step can be taken again after a crash.

use std::sync::Arc;

use jiff::Timestamp;

use super::save;
use crate::enrollment::asker::Asker;
use crate::enrollment::guards::{self, hardware_changed};
use crate::enrollment::takedown::{self, Skippable};
use crate::model::enrollment::Enrollment;
use crate::model::failure::Failure;
use crate::model::host::{Host, Removal, RemovalStep, identity_of};
use crate::model::machine::{Machine, Power};
use crate::model::names::Name;
use crate::model::node::NodeFacts;
use crate::model::retry::Retry;
use crate::registry::Service;
use crate::registry::logins::Purpose;
use crate::runtime::error::WorkError;
use crate::runtime::followers::{next_at, wake_on_change};
use crate::runtime::workers::{Next, Workers};
use crate::store::{MayConflict, Store, StoreError, Stored};

const NOT_POWERED_OFF: &str = "the machine was not powered off, and its kubelet may register again";

/// Never returns. Dropping it stops all of its work.
pub async fn run(service: &Arc<Service>) {
    let shared = service.clone();
    let workers = Workers::new(move |host: String| {
        let service = shared.clone();
        Box::pin(async move {
            match tick(&service, &host).await {
                Ok(next) => next,
                Err(StoreError::Conflict) => Next::Now,
                Err(error) => {
                    tracing::warn!(%error, host, "a removal has to wait for the database");
                    // A failed commit wakes its own worker, so the pause has to be taken here.
                    tokio::time::sleep(service.tuning.first_retry).await;
                    Next::Now
                }
            }
        })
    });
    wake_on_change::<Removal, _, _>(service, &workers, || service.store.removals_with_work()).await;
}

/// A restored database replays nothing: the machine may have been put to other use since the backup.
pub async fn after_restore(store: &Store) -> Result<(), StoreError> {
    for host in store.removals_with_work().await? {
        let Some(mut removal) = store.get::<Removal>(&host).await? else { continue };
        if removal.is_running() {
            let message = "the database was restored from a backup made during this removal";
            removal.fail(Failure::new("restored", message, "Look at the node, and remove the host again."));
        }
        if std::mem::take(&mut removal.uncordon) {
            removal.undone.push("the node may still be cordoned".into());
        }
        save(store, &mut removal).await?;
    }
    Ok(())
}

/// Every commit is against the version read here, so a cancel or a second request in between makes it conflict.
async fn tick(service: &Service, id: &str) -> Result<Next, StoreError> {
    let Some(mut removal) = service.store.get::<Removal>(id).await?.filter(|removal| removal.has_work()) else {
        return Ok(Next::WhenWoken);
    };
    let now = Timestamp::now();
    let deadline = removal.is_running().then_some(removal.deadline);
    let retry_at = removal.delay.as_ref().and_then(|delay| delay.retry_at);
    let host = service.store.get::<Host>(id).await?;
    let outcome = match host {
        Some(host) if deadline.is_some() && removal.step == RemovalStep::Forget => {
            return forget(service, removal, host).await.map(|()| Next::WhenWoken);
        }
        _ if deadline.is_some_and(|deadline| deadline <= now) => Err(overdue(&removal).into()),
        _ if retry_at > Some(now) => return Ok(next_at(retry_at.into_iter().chain(deadline).min())),
        Some(host) if removal.is_running() => take_step(service, &mut removal, &host).await,
        Some(host) => uncordon(service, &mut removal, &host).await,
        None => {
            removal.finish();
            Ok(())
        }
    };
    match outcome {
        Ok(()) => {}
        Err(error) if error.is_conflict() => return Ok(Next::Now),
        Err(error) if removal.is_running() && !error.transient => removal.fail(error.failure),
        Err(error) => delay(service, &mut removal, error.failure),
    }
    save(&service.store, &mut removal).await.map(|()| Next::Now)
}

fn delay(service: &Service, removal: &mut Removal, failure: Failure) {
    let same = removal.delay.take().filter(|earlier| earlier.failure.code == failure.code);
    if same.is_none() {
        removal.note("removal.delayed", format!("trying again: {}", failure.message), None);
    }
    let backoff = if removal.is_running() { service.tuning.step_backoff() } else { service.tuning.clean_up_backoff() };
    removal.delay = Some(Retry::after(same.as_ref(), failure, backoff, Timestamp::now()));
}

fn overdue(removal: &Removal) -> Failure {
    removal.delay.as_ref().map(|delay| delay.failure.clone()).unwrap_or_else(|| {
        Failure::new("timed_out", format!("time ran out while {}", removal.step.describe()), "Remove the host again.")
    })
}

async fn take_step(service: &Service, removal: &mut Stored<Removal>, host: &Host) -> Result<(), WorkError> {
    let (force, earlier) = (removal.force, removal.delay.clone());
    let (undone, next) = match removal.step {
        RemovalStep::Drain => {
            let pass = drain(service, removal, host).await;
            removal.drain_was_blocked |= takedown::is_blocked(&pass);
            (pass.or_skip_drain(force && !removal.drain_was_blocked, earlier.as_ref())?, RemovalStep::PowerOff)
        }
        RemovalStep::PowerOff => {
            let outcome = power_off(service, removal, host).await;
            (outcome.or_skip(NOT_POWERED_OFF, force, earlier.as_ref())?, RemovalStep::DeleteNode)
        }
        RemovalStep::DeleteNode | RemovalStep::Forget => {
            let deleted = takedown::delete_node(service, &host.cluster, &host.hostname, |node| host.owns(node)).await;
            (deleted.or_skip(takedown::NOT_DELETED, force, earlier.as_ref())?, RemovalStep::Forget)
        }
    };
    removal.undone.extend(undone);
    removal.take_step(next);
    Ok(())
}

async fn drain(service: &Service, removal: &mut Stored<Removal>, host: &Host) -> Result<(), WorkError> {
    let found =
        takedown::own_node(service, &host.cluster, &host.hostname, |node| host.admitted || host.owns(node)).await?;
    let Some((api, node)) = found else { return Ok(()) };
    // Going on unasked would cut a live node's power if its BMC and its firmware merely disagree on the UUID.
    if !host.owns(&node) {
        return Err(WorkError::permanent(
            "node_exists",
            format!("the Node {} has another machine's UUID", host.hostname),
            "If it is this host, say so with `rackjoin host replace`. If not, --force leaves that Node alone.",
        ));
    }
    if !node.unschedulable && !removal.uncordon {
        removal.uncordon = true;
        save(&service.store, removal).await?;
    }
    takedown::drain(&api, &node).await
}

async fn power_off(service: &Service, removal: &mut Stored<Removal>, host: &Host) -> Result<(), WorkError> {
    let Some(request) = &host.bmc else {
        removal.undone.push(format!("{NOT_POWERED_OFF}: it has no BMC"));
        return Ok(());
    };
    let mut bmc = service.open_bmc(request, Purpose::PowerOnly).await?;
    let outcome = async {
        if bmc.machine().power == Power::Off && is_its_machine(host, bmc.machine()) != Some(false) {
            return Ok(());
        }
        match is_its_machine(host, bmc.machine()) {
            Some(true) if host.identity.is_none() => bmc.check_serial_was_compared()?,
            Some(true) if !host.identity_is_unproven() || is_vouched_for(service, host, bmc.machine()).await? => {}
            Some(false) => return Err(hardware_changed(&host.hostname)),
            Some(true) | None => return Err(unknown_machine(host)),
        }
        if let Some(uuid) = bmc.machine().uuid.clone() {
            require_no_other_node(service, removal, host, &uuid).await?;
        }
        // The BMC's turn may have been long in coming: this fails if the removal was cancelled meanwhile.
        save(&service.store, removal).await?;
        Ok(bmc.power_off().await?)
    }
    .await;
    bmc.close().await;
    outcome
}

/// The machine may have been put to use under another name since it was this host.
async fn require_no_other_node(
    service: &Service,
    removal: &mut Removal,
    host: &Host,
    uuid: &str,
) -> Result<(), WorkError> {
    let is_own = |cluster: &Name, node: &NodeFacts| *cluster == host.cluster && node.name == host.hostname.as_str();
    let asker = Asker::of_removal(removal);
    let doubts = guards::is_no_other_node(service, asker, &is_own, uuid).await.map_err(|mut error| {
        if error.failure.code == guards::ALREADY_A_NODE {
            error.failure.hint = "To remove the host and leave that machine running, use --force.".into();
        }
        error
    })?;
    doubts.into_iter().for_each(|doubt| removal.note("removal.warning", doubt, None));
    Ok(())
}

fn is_its_machine(host: &Host, machine: &Machine) -> Option<bool> {
    let by_identity = host.identity.as_ref().map(|identity| *identity == identity_of(machine));
    by_identity.or_else(|| Some(machine.has_serial(host.settings.serial.as_deref()?)))
}

/// A machine that never joined may be someone's server, unless it has the host's serial or we started it.
async fn is_vouched_for(service: &Service, host: &Host, machine: &Machine) -> Result<bool, StoreError> {
    if host.settings.serial.as_deref().is_some_and(|serial| machine.has_serial(serial)) {
        return Ok(true);
    }
    let Some(id) = &host.enrollment else { return Ok(false) };
    let last = service.store.get::<Enrollment>(id.as_str()).await?;
    Ok(last.is_some_and(|last| last.left_running(Timestamp::now()) == Some(&identity_of(machine))))
}

fn unknown_machine(host: &Host) -> WorkError {
    WorkError::permanent(
        "host_powered_on",
        format!("the machine at the BMC's address is running, and nothing shows that it is {}", host.hostname),
        "To leave it running, use --force. If it is this host, give its serial with `rackjoin host replace`, or power \
         it off yourself; then remove the host again.",
    )
}

async fn uncordon(service: &Service, removal: &mut Removal, host: &Host) -> Result<(), WorkError> {
    let found = takedown::own_node(service, &removal.cluster, &removal.hostname, |node| host.owns(node)).await?;
    // A reinstall that is draining it now cordons it again at its next pass.
    if let Some((api, node)) = found {
        api.set_unschedulable(&node.name, false).await?;
    }
    (removal.uncordon, removal.delay) = (false, None);
    removal.note("cleanup.done", "lifted its cordon on the node", None);
    Ok(())
}

/// With the record goes the approval of its CSRs.
async fn forget(service: &Service, mut removal: Stored<Removal>, host: Stored<Host>) -> Result<(), StoreError> {
    let mut commit = service.store.begin();
    for mut enrollment in service.store.unfinished_enrollments_of(&host.id).await? {
        if removal.force && enrollment.closed {
            removal.undone.extend(write_off(&mut enrollment));
            commit.put_enrollment(&mut enrollment);
        }
    }
    removal.finish();
    commit.put_removal(&mut removal).delete(&host).finish().await
}

/// Gives up clean-up that is stuck, which would otherwise be tried for ever and keep the cluster registered.
fn write_off(enrollment: &mut Enrollment) -> Vec<String> {
    let (owed, mut undone) = (&mut enrollment.owed, Vec::new());
    if owed.bmc_delay.take().is_some() && owed.release.take().is_some() {
        enrollment.media = None;
        undone.push("the ISO was not ejected".to_owned());
    }
    if owed.cluster_delay.take().is_some() {
        undone.extend(owed.account.take().map(|name| format!("the bootstrap account {name} was not deleted")));
    }
    undone
}
