//! What a booting host asks of us: its permit, its ignition, and an ear for its reports.

mod reports;

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};

pub use self::reports::report;
use super::check_in::{self, Expected};
use super::claim::Claim;
use super::{amend, guards, worker};
use crate::ignition::{self, Callback, HostConfig};
use crate::model::enrollment::{Enrollment, PermitHolder, Prepared, State};
use crate::model::host::Host;
use crate::model::host_report::{CheckIn, CheckInReply, InstallOrder};
use crate::model::machine::uuid_key;
use crate::model::node_address::{Surroundings, address_is_acceptable, is_family_constrained};
use crate::registry::Service;
use crate::runtime::error::WorkError;
use crate::store::{MayConflict, StoreError, Stored, retry_on_conflict};

/// Without live checks, a fetch this soon after the first is taken for the same boot trying again.
const REPEAT_WINDOW: SignedDuration = SignedDuration::from_mins(2);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("this URL is not in use")]
    Dead,
    /// The host should ask again.
    #[error("not yet")]
    NotYet,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl MayConflict for CallError {
    fn is_conflict(&self) -> bool {
        matches!(self, Self::Store(StoreError::Conflict))
    }
}

async fn caller(service: &Service, secret: &str) -> Result<(Stored<Enrollment>, Prepared), CallError> {
    let enrollment = service.store.enrollment_by_callback_secret(secret).await?.ok_or(CallError::Dead)?;
    let prepared = enrollment.prepared.clone().ok_or(CallError::Dead)?;
    Ok((enrollment, prepared))
}

/// The permit is stored before the reply is sent, and only its own boot is ever told to install.
pub async fn check_in(service: &Service, secret: &str, check_in: &CheckIn) -> Result<CheckInReply, CallError> {
    retry_on_conflict(|| async {
        let (mut enrollment, prepared) = caller(service, secret).await?;
        let now = Timestamp::now();
        if !enrollment.request.live_checks {
            return Err(CallError::Dead);
        }
        if let Some(holder) = enrollment.permit.as_ref().and_then(|permit| permit.holder.clone()) {
            if holder.boot_id == check_in.boot_id && !has_left_live_system(&enrollment) {
                return Ok(CheckInReply::install(&holder.order, now));
            }
            // Restarting our host because some other machine booted a copy would break its install.
            if (holder.uuid.clone(), holder.serial.as_deref()) != (check_in.uuid(), check_in.serial()) {
                enrollment.warn("another machine booted this host's ISO, and was turned away".into());
            } else if holder.boot_id != check_in.boot_id {
                enrollment.turn_away(check_in.boot_id.clone(), now);
            }
            if !enrollment.news.is_empty() {
                service.store.begin().put_enrollment(&mut enrollment).finish().await?;
            }
            return Ok(CheckInReply::refuse("this ISO has been used once, and never installs twice", now));
        }
        if !enrollment.is_armed() {
            return Err(CallError::NotYet);
        }
        let mut commit = service.store.begin();
        enrollment.saw("host.checked_in", "the live system checked in", now);
        let reply = match vet(service, &mut enrollment, &prepared, check_in).await {
            Ok((order, claim)) => {
                let reply = CheckInReply::install(&order, now);
                let (uuid, serial) = (check_in.uuid(), check_in.serial().map(str::to_owned));
                if !enrollment
                    .grant_permit(Some(PermitHolder { boot_id: check_in.boot_id.clone(), uuid, serial, order }), now)
                {
                    return Err(CallError::NotYet);
                }
                if let Some(claim) = claim {
                    claim.apply(&mut commit, &mut enrollment, now);
                }
                Ok(reply)
            }
            Err(error) => {
                worker::suffer(service, &mut enrollment, &error);
                if error.transient {
                    Err(CallError::NotYet)
                } else {
                    Ok(CheckInReply::refuse(&error.failure.message, now))
                }
            }
        };
        commit.put_enrollment(&mut enrollment).finish().await?;
        reply
    })
    .await
}

/// A machine that no BMC identified meets the guards, and is claimed, only now.
async fn vet(
    service: &Service,
    enrollment: &mut Enrollment,
    prepared: &Prepared,
    check_in: &CheckIn,
) -> Result<(InstallOrder, Option<Claim>), WorkError> {
    // First, or the owner of the wrong machine would be asked to pick one of its disks.
    if prepared.machine.is_none() {
        require_named_identity(service, enrollment, check_in).await?;
    }
    let cluster = service.cluster(&enrollment.request.cluster).await?;
    let facts = cluster.api.describe().await?;
    let own: Vec<_> = enrollment.host.iter().collect();
    let taken = service.store.addresses_taken(&cluster.spec.name, &check_in.addresses(), &own).await?;
    let order = {
        let around = Surroundings {
            node_networks: cluster.node_networks(&facts),
            api_addresses: &facts.api_addresses,
            taken: &taken,
        };
        // Many networks hand out IPv6 addresses unasked, which must not excuse a wrong address of the expected family.
        let (declared, addresses) = (&prepared.setup.addresses, check_in.addresses());
        let is_expected = |address: IpAddr| is_family_constrained(address, declared, &around);
        let counts = |address| is_expected(address) || !addresses.iter().copied().any(is_expected);
        let expected = Expected {
            request: &enrollment.request,
            machine: prepared.machine.as_ref(),
            acceptable_address: &|address: IpAddr| {
                counts(address) && address_is_acceptable(address, declared, &[], &around)
            },
            previous_disk: enrollment.replaces.as_ref().and_then(|old| old.disk.as_ref()),
        };
        check_in::judge(check_in, &expected)?
    };
    let uuid = check_in.uuid();
    if let Some(uuid) = uuid.as_ref().filter(|_| prepared.machine.as_ref().is_none_or(|machine| machine.uuid.is_none()))
    {
        for warning in guards::is_no_node(service, enrollment, uuid).await? {
            enrollment.warn(warning);
        }
    }
    if prepared.machine.is_some() {
        return Ok((order, None));
    }
    let identity = uuid.as_deref().and_then(uuid_key);
    Ok((order, Some(Claim::find(service, enrollment, identity.as_deref(), &prepared.setup.addresses).await?)))
}

async fn require_named_identity(
    service: &Service,
    enrollment: &Enrollment,
    check_in: &CheckIn,
) -> Result<(), WorkError> {
    let (named, shown) = (&enrollment.request.identity, check_in.uuid().as_deref().and_then(uuid_key));
    if named.is_none() || *named == shown {
        return Ok(());
    }
    let Some(old) = &enrollment.replaces else { return Err(guards::machine_changed("another machine")) };
    if shown.is_some() {
        return Err(guards::another_machine_booted(&old.hostname));
    }
    // A BMC may know a UUID that the firmware does not pass on.
    let host = service.store.get::<Host>(old.host.as_str()).await?;
    match host.as_ref().and_then(|host| host.serial_seen_at_bmc()) {
        Some(serial) if check_in::has_serial(check_in, serial) => Ok(()),
        _ => Err(guards::no_uuid_shown(&old.hostname)),
    }
}

fn has_left_live_system(enrollment: &Enrollment) -> bool {
    enrollment.progress.installed || !enrollment.progress.stray_boots.is_empty()
}

/// Fetched from the cluster now, with a token minted now. It is recorded as served before it is sent.
pub async fn ignition(service: &Service, secret: &str) -> Result<HostConfig, CallError> {
    let (enrollment, prepared) = caller(service, secret).await?;
    if !enrollment.request.live_checks
        && (enrollment.progress.installed || is_late_repeat(&enrollment, Timestamp::now()))
    {
        amend(service, &enrollment, |current| current.turn_away("a late fetch".into(), Timestamp::now())).await?;
    }
    may_fetch(&enrollment, Timestamp::now())?;
    let config = match personal_config(service, &enrollment, &prepared).await {
        Ok(config) => config,
        Err(error) => {
            // The host keeps asking, so even a lasting fault can still be mended before the deadline.
            let error = WorkError { transient: true, ..error };
            amend(service, &enrollment, |current| worker::suffer(service, current, &error)).await?;
            return Err(CallError::NotYet);
        }
    };
    retry_on_conflict(|| async {
        let (mut enrollment, _) = caller(service, secret).await?;
        let now = Timestamp::now();
        may_fetch(&enrollment, now)?;
        if enrollment.permit.is_none() && !enrollment.grant_permit(None, now) {
            return Err(CallError::NotYet);
        }
        if enrollment.permit.as_ref().is_some_and(|permit| permit.ignition_served_at.is_some()) {
            enrollment.warn("the ignition was fetched again: a reply was lost, or someone else holds the ISO".into());
        }
        enrollment.permit.iter_mut().for_each(|permit| _ = permit.ignition_served_at.get_or_insert(now));
        enrollment.delay = None;
        enrollment.saw("host.fetched_ignition", "the installer fetched its ignition", now);
        Ok(service.store.begin().put_enrollment(&mut enrollment).finish().await?)
    })
    .await?;
    Ok(config)
}

fn may_fetch(enrollment: &Enrollment, now: Timestamp) -> Result<(), CallError> {
    match enrollment.state {
        _ if has_left_live_system(enrollment) || is_late_repeat(enrollment, now) => Err(CallError::Dead),
        State::Installing => Ok(()),
        State::Booting if enrollment.is_armed() && !enrollment.request.live_checks => Ok(()),
        // A failed enrollment starts no write, but a retry may let it go on.
        _ => Err(CallError::NotYet),
    }
}

fn is_late_repeat(enrollment: &Enrollment, now: Timestamp) -> bool {
    let permit = enrollment.permit.as_ref();
    permit.is_some_and(|permit| permit.holder.is_none() && now > permit.granted_at + REPEAT_WINDOW)
}

async fn personal_config(
    service: &Service,
    enrollment: &Enrollment,
    prepared: &Prepared,
) -> Result<HostConfig, WorkError> {
    let api = service.cluster(&enrollment.request.cluster).await?.api;
    let payload = api.payload(&prepared.pool).await?;
    let token = match &enrollment.account {
        Some(account) => Some(api.mint_token(account).await?.0),
        None => None,
    };
    let callback = Callback { base_url: &prepared.callback_url, ca_pem: service.authority.certificate() };
    Ok(ignition::personalize(&payload, &prepared.setup, &callback, token.as_ref())?)
}
