//! The interface, bond and VLAN that carry a device's primary address.

use serde::Deserialize;

use crate::model::network::{Bond, Mac, Network};
use crate::model::text::one_line;

#[derive(Debug, Deserialize)]
pub(super) struct Interface {
    id: u64,
    device: Reference,
    name: String,
    #[serde(rename = "type")]
    kind: Choice,
    enabled: Option<bool>,
    parent: Option<Reference>,
    lag: Option<Reference>,
    mtu: Option<u32>,
    /// The primary one.
    mac_address: Option<String>,
    mac_addresses: Option<Vec<MacObject>>,
    untagged_vlan: Option<Vlan>,
    #[serde(default)]
    tagged_vlans: Vec<Vlan>,
}

#[derive(Debug, Deserialize)]
pub(super) struct IpAddress {
    id: u64,
    assigned_object_type: Option<String>,
    assigned_object_id: Option<u64>,
}

#[derive(Debug, Deserialize)]
struct Reference {
    id: u64,
}

#[derive(Debug, Deserialize)]
struct MacObject {
    mac_address: String,
}

#[derive(Debug, Deserialize)]
struct Choice {
    value: String,
}

#[derive(Debug, Deserialize)]
struct Vlan {
    vid: u16,
}

/// What is not modelled is left to DHCP or the cluster's subnets. What is modelled only in part is an error.
pub(super) fn network(
    device: u64,
    primary: &[u64],
    interfaces: &[Interface],
    ips: &[IpAddress],
) -> Result<Network, String> {
    let own: Vec<&Interface> = interfaces.iter().filter(|interface| interface.device.id == device).collect();
    let by_id = |id: u64| own.iter().copied().find(|interface| interface.id == id);
    let holder = |ip: &u64| {
        let ip =
            ips.iter().find(|known| known.id == *ip && known.assigned_object_type.as_deref() == Some("dcim.interface"));
        by_id(ip?.assigned_object_id?)
    };
    let Some(top) = primary.iter().find_map(holder) else {
        return Ok(Network::default());
    };
    let parent = top.parent.as_ref().and_then(|parent| by_id(parent.id)).filter(|_| top.kind.value == "virtual");
    let (link, vlan) = match parent {
        Some(parent) => (parent, Some(top.vlan()?)),
        None => (top, None),
    };
    let mut network = Network { vlan, mtu: top.mtu.or(link.mtu), ..Network::default() };
    if link.kind.value == "lag" {
        let members = own.iter().filter(|port| port.lag.as_ref().is_some_and(|lag| lag.id == link.id));
        let ports = members.filter(|port| port.enabled != Some(false)).map(|port| port.selector());
        let ports = ports.collect::<Result<Vec<_>, _>>()?;
        if ports.is_empty() {
            return Err(format!("its LAG {} has no enabled member", link.shown()));
        }
        network.bond = Some(Bond { ports, ..Bond::default() });
    } else if vlan.is_some() || link.macs().len() > 1 {
        network.interface = Some(link.selector()?);
    } else {
        // Without a MAC address, NetBox's name for a lone port is not worth a failed boot.
        network.interface = link.mac();
        network.mtu = network.mtu.filter(|_| network.interface.is_some());
    }
    Ok(network)
}

impl Interface {
    fn mac(&self) -> Option<String> {
        let only = if let [only] = self.macs() { Some(&only.mac_address) } else { None };
        Some(self.mac_address.as_ref().or(only)?.parse::<Mac>().ok()?.to_string())
    }

    fn macs(&self) -> &[MacObject] {
        self.mac_addresses.as_deref().unwrap_or_default()
    }

    /// How the host will find this port: by MAC address, or by a name that Linux could have given it.
    fn selector(&self) -> Result<String, String> {
        let is_linux_name = ["en", "eth", "em", "ib"].iter().any(|prefix| self.name.starts_with(prefix))
            && self.name.len() < 16
            && self.name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        let name = is_linux_name.then(|| self.name.clone());
        let lack = if self.macs().is_empty() { "no MAC address" } else { "several MAC addresses and no primary one" };
        self.mac().or(name).ok_or_else(|| format!("its interface {} has {lack}", self.shown()))
    }

    /// Sites record a subinterface's VLAN as untagged, as its one tagged VLAN, or only in a name such as `bond0.120`.
    fn vlan(&self) -> Result<u16, String> {
        match (&self.untagged_vlan, self.tagged_vlans.as_slice()) {
            (Some(vlan), []) | (None, [vlan]) => Some(vlan.vid),
            (None, []) => self.name.rsplit_once('.').and_then(|(_, number)| number.parse().ok()),
            _ => None,
        }
        .ok_or_else(|| format!("its subinterface {} does not have exactly one VLAN", self.shown()))
    }

    fn shown(&self) -> String {
        format!("\"{}\"", one_line(&self.name, 64))
    }
}
