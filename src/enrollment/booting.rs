//! The steps of `booting`. Each is stored before it is taken, and can be taken again after a crash.

use jiff::Timestamp;

use super::claim::assign;
use super::takedown::{self, Skippable};
use super::{amend, guards, reload};
use crate::model::enrollment::{Enrollment, State, Step};
use crate::model::host::{Host, Marks};
use crate::model::machine::Power;
use crate::redfish::Bmc;
use crate::registry::Service;
use crate::registry::logins::Purpose;
use crate::runtime::error::WorkError;
use crate::store::{Stored, retry_on_conflict};

/// Takes steps until the host is on its way or something else changes the record, in one conversation with the BMC.
/// `enrollment` follows along, so that a error is laid at the step that met it.
pub async fn drive(service: &Service, enrollment: &mut Stored<Enrollment>) -> Result<(), WorkError> {
    let mut session = None;
    let outcome = take_steps(service, enrollment, &mut session).await;
    if let Some(bmc) = session {
        bmc.close().await;
    }
    outcome
}

async fn take_steps(
    service: &Service,
    enrollment: &mut Stored<Enrollment>,
    session: &mut Option<Bmc>,
) -> Result<(), WorkError> {
    while enrollment.state == State::Booting && enrollment.step != Step::AwaitingHost {
        let next = match enrollment.step {
            Step::CreateAccount => create_account(service, enrollment).await?,
            Step::Drain => drain(service, enrollment).await?,
            Step::DeleteNode => delete_node(service, enrollment).await?,
            _ => operate(service, enrollment, session).await?,
        };
        let Some(next) = next else { break };
        *enrollment = next;
    }
    Ok(())
}

type Advanced = Result<Option<Stored<Enrollment>>, WorkError>;

async fn create_account(service: &Service, enrollment: &Enrollment) -> Advanced {
    let account = match &enrollment.owed.account {
        Some(name) => Some(service.cluster(&enrollment.request.cluster).await?.api.ensure_account(name).await?),
        None => None,
    };
    Ok(amend(service, enrollment, |current| {
        current.account = account.clone();
        current.advance();
    })
    .await?)
}

async fn operate(service: &Service, enrollment: &Enrollment, session: &mut Option<Bmc>) -> Advanced {
    let (Some(request), Some(media)) = (&enrollment.request.bmc, &enrollment.media) else {
        return Err(WorkError::permanent("iso_expired", "the host's ISO is no longer served", "Retry."));
    };
    let mut warnings = Vec::new();
    let bmc = match session {
        Some(bmc) => bmc,
        None => {
            let bmc = session.insert(service.open_bmc(request, Purpose::Known).await?);
            guards::is_the_one_named(enrollment, bmc.machine())?;
            // Once armed, a running machine is our own doing. Before that, it is guarded again right before power-off.
            let is_running = bmc.machine().power != Power::Off;
            let powers_off = enrollment.step == Step::PowerOff || is_running && enrollment.step < Step::PowerOn;
            if powers_off {
                if let Some(uuid) = &bmc.machine().uuid {
                    warnings = guards::is_no_node(service, enrollment, uuid).await?;
                }
                guards::may_power_off(enrollment, bmc.machine(), enrollment.powered_on.as_ref())?;
            }
            // The BMC's turn may have been long in coming.
            if reload(service, enrollment).await?.is_none() {
                return Ok(None);
            }
            if powers_off {
                bmc.power_off().await?;
            }
            bmc
        }
    };
    match enrollment.step {
        Step::Eject => bmc.eject().await?,
        Step::Insert => bmc.insert(&media.links).await?,
        Step::BootOnce => bmc.boot_once().await?,
        Step::PowerOn => bmc.power_on().await?,
        _ => {}
    }
    Ok(amend(service, enrollment, |current| {
        warnings.iter().for_each(|warning| current.warn(warning.clone()));
        current.advance();
    })
    .await?)
}

async fn drain(service: &Service, enrollment: &Enrollment) -> Advanced {
    let Some(old) = enrollment.old_node() else {
        return Ok(amend(service, enrollment, Enrollment::advance).await?);
    };
    let mut kept = None;
    let pass = async {
        let Some((api, node)) = takedown::own_node(service, &old.cluster, &old.hostname, |node| old.owns(node)).await?
        else {
            return Ok(());
        };
        // A cordon that was there before is someone else's, and stays if the reinstall stops.
        let is_ours = !node.unschedulable && !enrollment.owed.uncordon;
        if is_ours && amend(service, enrollment, |current| current.owed.uncordon = true).await?.is_none() {
            return Ok(());
        }
        let live = Marks::of_node(&node).without(&old.pool_marks);
        // A Node that registered again after it was deleted has lost what it had.
        kept = Some(if old.admitted { live } else { old.marks.clone().with(&live.labels, &live.taints) });
        takedown::drain(&api, &node).await
    };
    let pass = pass.await;
    let was_blocked = old.drain_was_blocked || takedown::is_blocked(&pass);
    if was_blocked && !old.drain_was_blocked {
        amend(service, enrollment, |current| current.replaces.iter_mut().for_each(|old| old.drain_was_blocked = true))
            .await?;
    }
    let undone = pass.or_skip_drain(old.force && !was_blocked, enrollment.delay.as_ref())?;
    Ok(amend(service, enrollment, |current| {
        if let Some((old, kept)) = current.replaces.as_mut().zip(kept.clone()) {
            old.marks = kept;
        }
        undone.iter().for_each(|warning| current.warn(warning.clone()));
        current.restart_clock(Timestamp::now());
        current.advance();
    })
    .await?)
}

/// The host stops being a node in the same commit that passes this step.
async fn delete_node(service: &Service, enrollment: &Enrollment) -> Advanced {
    let Some(old) = enrollment.old_node() else {
        return Ok(amend(service, enrollment, Enrollment::advance).await?);
    };
    let deleted = takedown::delete_node(service, &old.cluster, &old.hostname, |node| old.owns(node)).await;
    let undone = deleted.or_skip(takedown::NOT_DELETED, old.force, enrollment.delay.as_ref())?;
    retry_on_conflict(|| async {
        let Some(mut current) = reload(service, enrollment).await? else { return Ok(None) };
        current.replaces.iter_mut().for_each(|old| old.node_deleted = true);
        current.owed.uncordon = false;
        undone.iter().for_each(|warning| current.warn(warning.clone()));
        current.advance();
        let mut commit = service.store.begin();
        commit.put_enrollment(&mut current);
        if let Some(mut host) = service.store.get::<Host>(old.host.as_str()).await? {
            assign(&mut host, &current);
            commit.put_host(&mut host);
        }
        commit.finish().await?;
        Ok(Some(current))
    })
    .await
}
