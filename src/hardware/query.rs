//! Which machines a list shows.

use std::net::SocketAddr;

use super::view::{MachineState, MachineView};
use crate::model::network::{Mac, parse_network};

#[derive(Debug, Clone, Default)]
pub struct MachineQuery {
    pub state: Option<MachineState>,
    /// A MAC address, the BMC's address or network, or part of a serial, UUID, model, hostname or BMC name.
    pub search: Option<String>,
    /// `key=value` or `key`, with commas between several. All must hold.
    pub label: Option<String>,
}

impl MachineQuery {
    pub(super) fn matches(&self, machine: &MachineView) -> bool {
        let has_label = |wanted: &str| match wanted.split_once('=') {
            Some((key, value)) => machine.labels.get(key.trim()).is_some_and(|own| own == value.trim()),
            None => wanted.is_empty() || machine.labels.contains_key(wanted),
        };
        self.state.is_none_or(|state| state == machine.state)
            && self.label.iter().flat_map(|labels| labels.split(',')).map(str::trim).all(has_label)
            && self.search.as_deref().is_none_or(|text| is_found_by(machine, text.trim()))
    }
}

fn is_found_by(machine: &MachineView, text: &str) -> bool {
    let (hardware, bmc) = (&machine.hardware, machine.bmc.as_ref().map(|bmc| &bmc.address));
    if let Ok(network) = parse_network(text) {
        let last_seen_at = || Some(hardware.endpoint.split('/').next()?.parse::<SocketAddr>().ok()?.ip());
        return bmc.and_then(|address| address.ip()).or_else(last_seen_at).is_some_and(|ip| network.contains(&ip));
    }
    let macs = || hardware.macs.iter().chain(machine.linux.iter().flat_map(|it| &it.nics).map(|nic| &nic.mac));
    let own = [machine.serial.clone(), hardware.serial.clone(), machine.uuid.clone(), Some(machine.make())];
    let others = [machine.host.as_ref().map(|host| host.hostname.to_string()), bmc.map(ToString::to_string)];
    let mut facts = own.into_iter().chain(others).flatten().chain(macs().map(Mac::to_string));
    let part = text.to_lowercase();
    text.parse().is_ok_and(|mac: Mac| macs().any(|own| *own == mac))
        || facts.any(|fact| fact.to_lowercase().contains(&part))
}
