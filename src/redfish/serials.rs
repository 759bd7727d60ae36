//! Tells a machine's own serial numbers from those of a chassis that it shares, which would confirm the wrong machine.

use super::client::Client;
use super::discover::{RESET, SYSTEM_LIMIT, serial};
use super::error::{BmcError, Cause, Result};
use super::resource::{Loose, Resource, same_path};
use crate::model::machine::{Machine, same_serial};

const CHASSIS_LIMIT: usize = 2;
/// The kinds of chassis that sit in an enclosure beside others.
const ONE_OF_SEVERAL: [&str; 3] = ["Sled", "Blade", "Cartridge"];

#[derive(Default)]
pub(super) struct Comparison {
    /// Left out of the machine, because they are not its alone.
    pub shared: Vec<String>,
    /// Why the rest may be shared as well.
    pub cut_short_by: Option<BmcError>,
}

/// `root` is given if the BMC may manage other servers. A neighbour that cannot be read is no error, since a machine
/// with a UUID needs no serial.
pub(super) async fn compare(
    client: &mut Client,
    root: Option<&Resource>,
    system: &Resource,
    machine: &mut Machine,
) -> Result<Comparison> {
    let (mut others, mut comparison) = (Vec::new(), Comparison::default());
    if machine.serial.is_none() && machine.sku.is_none() {
        return Ok(comparison);
    }
    let reading = async {
        read_neighbours(client, root, system, &mut others).await?;
        read_enclosures(client, system, &mut others).await
    };
    match reading.await {
        // Going on would send the password again.
        Err(error) if error.cause == Cause::LoginRejected => return Err(error),
        outcome => comparison.cut_short_by = outcome.err(),
    }
    for other in &others {
        for (own, key) in [(&mut machine.serial, "SerialNumber"), (&mut machine.sku, "SKU")] {
            let is_shared = |own: &mut String| serial(other, key).is_some_and(|theirs| same_serial(own, &theirs));
            comparison.shared.extend(own.take_if(is_shared));
        }
    }
    Ok(comparison)
}

async fn read_neighbours(
    client: &mut Client,
    root: Option<&Resource>,
    system: &Resource,
    found: &mut Vec<Resource>,
) -> Result<()> {
    let Some(collection) = root.and_then(|root| root.at("Systems").link()) else { return Ok(()) };
    let paths = if_visible(client.list(&collection).await)?.unwrap_or_default();
    // A longer list is a whole site's, not one chassis's.
    for path in paths.iter().filter(|path| paths.len() <= SYSTEM_LIMIT && !same_path(path, &system.path)) {
        let Some(other) = if_visible(client.get(path).await)? else { continue };
        // An accelerator board may repeat its server's number, and one System may be listed under a second path.
        let is_itself = other.body.link().is_some() && other.body.link() == system.body.link();
        if other.standard_action(RESET).is_some() && !is_itself {
            found.push(other);
        }
    }
    Ok(())
}

/// A sled with a BMC of its own cannot see its siblings, only the enclosure that holds them.
async fn read_enclosures(client: &mut Client, system: &Resource, found: &mut Vec<Resource>) -> Result<()> {
    for path in system.at("Links/Chassis").links().iter().take(CHASSIS_LIMIT) {
        let Some(chassis) = if_visible(client.get(path).await)? else { continue };
        let is_one_of_several = ONE_OF_SEVERAL.iter().any(|kind| chassis.at("ChassisType").is(kind));
        if let Some(enclosure) = chassis.at("Links/ContainedBy").link().filter(|_| is_one_of_several) {
            found.extend(if_visible(client.get(&enclosure).await)?);
        }
    }
    Ok(())
}

/// An empty bay has no serial, and an account that sees only one System will never see another.
fn if_visible<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.cause, Cause::NotFound | Cause::Forbidden) => Ok(None),
        outcome => outcome.map(Some),
    }
}
