//! Who is given a host's kernel and initrd by iPXE. A machine asks with its names, which are no secret, so they are
//! given only between our power-on and the check-in, and only to one address.

use std::net::IpAddr;

use super::host_calls::CallError;
use super::record::Enrollment;
use crate::ignition::named_macs;
use crate::model::boot_method::BootMethod;
use crate::model::code::Code;
use crate::model::failure::Failure;
use crate::model::host_setup::HostSetup;
use crate::model::machine::{real_serial, uuid_key};
use crate::model::network::Mac;
use crate::model::secret::Secret;
use crate::registry::Service;
use crate::safety::Sighting;
use crate::store::retry_on_conflict;

const KNOWN_BY_REQUEST: &str = "the BMC shows no name of the machine, so whichever one boots from the network with a MAC \
    address of the request's is taken for it";

/// As the firmware gives them. Any may be empty or a placeholder.
pub struct Names {
    pub uuid: String,
    pub mac: String,
    pub serial: String,
}

impl Names {
    /// Only the surest kind of name that is known counts, since sleds can share a serial.
    fn are_of(&self, enrollment: &Enrollment) -> bool {
        let Some((machine, prepared)) = enrollment.hardware().zip(enrollment.prepared.as_ref()) else { return false };
        let macs = [machine.macs.clone(), named_macs(&prepared.setup)].concat();
        match uuid_key(&self.uuid).zip(machine.uuid.as_deref().and_then(uuid_key)) {
            Some((own, described)) => own == described,
            None if !macs.is_empty() => self.mac.parse::<Mac>().is_ok_and(|mac| macs.contains(&mac)),
            None => real_serial(&self.serial).is_some_and(|serial| machine.has_serial(serial)),
        }
    }
}

/// Unless its BMC hands it the ISO, a machine has to show who it is. `seen` is what that BMC shows. Returns a
/// warning.
pub fn check_recognisable(boot: BootMethod, seen: &Sighting, setup: &HostSetup) -> Result<Option<String>, Failure> {
    let (lack, remedy) = match boot {
        BootMethod::Manual if !setup.live_checks => {
            let message = "without live checks, nothing would show which machine a person has booted";
            return Err(Failure::new(Code::BmcBootMethodUnsupported, message, "Leave the live checks on."));
        }
        _ if seen.uuid.is_some() || seen.serials.iter().any(|serial| seen.confirms(serial)) => return Ok(None),
        BootMethod::Manual => ("UUID or serial", "Enroll it without a BMC, and give its `serial`."),
        BootMethod::Ipxe if seen.macs.is_empty() && named_macs(setup).is_empty() => (
            "UUID, serial or MAC address",
            "Give the MAC address of the port that it boots from, as `network.interface`.",
        ),
        BootMethod::Ipxe if seen.macs.is_empty() => return Ok(Some(KNOWN_BY_REQUEST.to_owned())),
        _ => return Ok(None),
    };
    let message = format!("the BMC shows no {lack} of the machine's own, by which a boot by {boot} would know it");
    Err(Failure::new(Code::BmcBootMethodUnsupported, message, remedy))
}

/// Returns the secret under which the machine finds its files.
pub async fn admit_by_names(service: &Service, names: &Names, peer: IpAddr) -> Result<Secret, CallError> {
    let waiting = service.store.enrollments_awaiting_ipxe().await?;
    let [only] = waiting.iter().filter(|it| names.are_of(it)).collect::<Vec<_>>()[..] else {
        return Err(CallError::Dead);
    };
    let secret = only.media.as_ref().ok_or(CallError::Dead)?.secret.clone();
    admit_by_secret(service, secret.expose(), peer).await?;
    Ok(secret)
}

/// The address is on record before anything is sent to it.
pub async fn admit_by_secret(service: &Service, secret: &str, peer: IpAddr) -> Result<(), CallError> {
    retry_on_conflict(|| async {
        let mut enrollment = service.store.enrollment_by_media_secret(secret).await?.ok_or(CallError::Dead)?;
        if enrollment.ipxe_asked(peer, service.clock.now()).is_ok() {
            service.store.begin().put_enrollment(&mut enrollment).finish().await?;
        }
        let is_its_address = enrollment.media.as_ref().is_some_and(|media| media.readers == [peer]);
        (enrollment.awaits_ipxe() && is_its_address).then_some(()).ok_or(CallError::Dead)
    })
    .await
}
