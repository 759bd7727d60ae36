//! Clean-up: it is owed until it has been read back, whatever state the enrollment is in.

use jiff::Timestamp;

use super::decide::{self, Chore};
use super::{guards, update};
use crate::model::enrollment::Enrollment;
use crate::model::host::{Host, identity_of};
use crate::model::machine::Machine;
use crate::model::retry::Retry;
use crate::redfish::Bmc;
use crate::registry::Service;
use crate::registry::logins::{LOGIN_REJECTED, Purpose};
use crate::runtime::error::WorkError;
use crate::store::StoreError;

pub async fn tidy(service: &Service, enrollment: &Enrollment, chore: Chore) -> Result<(), StoreError> {
    let with_bmc = matches!(chore, Chore::PowerOff | Chore::Release | Chore::PowerOn);
    let outcome =
        if with_bmc { at_bmc(service, enrollment).await } else { in_cluster(service, enrollment, chore).await };
    let Err(error) = outcome else { return Ok(()) };
    update(service, &enrollment.id, |current| {
        let owed = &mut current.owed;
        let slot = if with_bmc { &mut owed.bmc_delay } else { &mut owed.cluster_delay };
        let is_news = slot.as_ref().is_none_or(|earlier| earlier.failure.code != error.failure.code);
        let delay =
            Retry::after(slot.as_ref(), error.failure.clone(), service.tuning.clean_up_backoff(), Timestamp::now());
        // Trying a rejected password again could lock the account.
        *slot = Some(Retry { retry_at: delay.retry_at.filter(|_| error.failure.code != LOGIN_REJECTED), ..delay });
        if is_news {
            current.note("cleanup.delayed", format!("clean-up has to wait: {}", error.failure.message));
        }
        true
    })
    .await
    .map(drop)
}

async fn at_bmc(service: &Service, enrollment: &Enrollment) -> Result<(), WorkError> {
    let host = match &enrollment.host {
        Some(id) => service.store.get::<Host>(id.as_str()).await?,
        None => None,
    };
    // The host's settings may have been corrected since the request.
    let Some(request) = host.and_then(|host| host.record.bmc).or_else(|| enrollment.request.bmc.clone()) else {
        return abandon(service, enrollment, "the host has no BMC").await;
    };
    let mut bmc = service.open_bmc(&request, Purpose::Known).await?;
    let ours = enrollment.owed.release.as_ref().map(|release| &release.identity).or(enrollment.powered_on.as_ref());
    let outcome = if ours == Some(&identity_of(bmc.machine())) {
        work_through(service, enrollment, &mut bmc).await
    } else {
        abandon(service, enrollment, "another machine now answers at the BMC's address").await
    };
    bmc.close().await;
    outcome
}

/// Reads the record afresh while it holds the BMC's turn, as a later enrollment may have taken the machine over.
async fn work_through(service: &Service, enrollment: &Enrollment, bmc: &mut Bmc) -> Result<(), WorkError> {
    let mut current = service.store.get::<Enrollment>(enrollment.id.as_str()).await?;
    while let Some(record) = &current
        && let Some((chore, _)) = decide::bmc_chore(record).filter(|(_, due)| *due <= Timestamp::now())
    {
        if chore == Chore::PowerOff
            && let Some(doubt) = doubt_about_power(service, record, bmc.machine()).await?
        {
            current = update(service, &enrollment.id, |current| {
                (current.owed.power_off, current.owed.power_on, current.powered_on) = (false, false, None);
                current.warn(format!("the machine was not powered off: {doubt}"));
                true
            })
            .await?;
            continue;
        }
        match (chore, &record.owed.release) {
            (Chore::PowerOff, _) => bmc.power_off().await?,
            (Chore::Release, Some(release)) => bmc.release(&release.links).await?,
            _ => bmc.power_on().await?,
        }
        current = update(service, &enrollment.id, |current| {
            settle_chore(current, chore);
            true
        })
        .await?;
    }
    Ok(())
}

/// A power-off can wait long for its BMC, and the machine may have found other work meanwhile. Returns the reason to
/// drop it; an error means that it has to wait.
async fn doubt_about_power(
    service: &Service,
    enrollment: &Enrollment,
    machine: &Machine,
) -> Result<Option<String>, WorkError> {
    if enrollment.left_running(Timestamp::now()).is_none() {
        return Ok(Some("it has been out of our hands for too long".to_owned()));
    }
    let Some(uuid) = &machine.uuid else { return Ok(None) };
    match guards::is_no_node(service, enrollment, uuid).await {
        Ok(_) => Ok(None),
        Err(error) if error.failure.code == guards::ALREADY_A_NODE => Ok(Some(error.failure.message)),
        // A cancel must be able to stop a running install while the cluster is down.
        Err(_) if enrollment.was_just_seen(Timestamp::now()) => Ok(None),
        Err(mut error) => {
            let cause = &error.failure.message;
            error.failure.message =
                format!("the power stays on until it is known that the machine is no node: {cause}");
            Err(error)
        }
    }
}

async fn abandon(service: &Service, enrollment: &Enrollment, reason: &str) -> Result<(), WorkError> {
    update(service, &enrollment.id, |current| {
        let owed = &mut current.owed;
        (owed.power_off, owed.release, owed.power_on, owed.bmc_delay) = (false, None, false, None);
        current.media = None;
        current.warn(format!("the ISO was not ejected: {reason}"));
        true
    })
    .await?;
    Ok(())
}

async fn in_cluster(service: &Service, enrollment: &Enrollment, chore: Chore) -> Result<(), WorkError> {
    match (chore, &enrollment.owed.account, enrollment.old_node()) {
        (Chore::DeleteAccount, Some(name), _) => {
            service.cluster(&enrollment.request.cluster).await?.api.delete_account(name).await?;
        }
        // A later reinstall may have cordoned it for itself.
        (Chore::Uncordon, _, Some(old)) if enrollment.superseded_by.is_none() => {
            service.cluster(&old.cluster).await?.api.set_unschedulable(old.hostname.as_str(), false).await?;
        }
        _ => {}
    }
    update(service, &enrollment.id, |current| {
        settle_chore(current, chore);
        true
    })
    .await?;
    Ok(())
}

fn settle_chore(enrollment: &mut Enrollment, chore: Chore) {
    let owed = &mut enrollment.owed;
    let done = match chore {
        Chore::PowerOff => {
            // Off now, so whatever was seen meanwhile, a host that is due to join must be started again.
            (owed.power_off, owed.power_on, owed.bmc_delay) =
                (false, enrollment.permit.is_some() && !enrollment.closed, None);
            enrollment.powered_on.take_if(|_| !owed.power_on);
            "powered the host off"
        }
        Chore::Release => {
            (owed.release, owed.bmc_delay, enrollment.media) = (None, None, None);
            "ejected the ISO"
        }
        Chore::PowerOn => {
            (owed.power_on, owed.bmc_delay) = (false, None);
            "started the host from its disk"
        }
        Chore::DeleteAccount => {
            (owed.account, owed.cluster_delay) = (None, None);
            "deleted the bootstrap account"
        }
        Chore::Uncordon => {
            (owed.uncordon, owed.cluster_delay) = (false, None);
            "lifted its cordon on the node"
        }
    };
    enrollment.note("cleanup.done", done);
}
