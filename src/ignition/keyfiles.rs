//! NetworkManager keyfiles, made by the nmstate crate from the user's document or from one built for the simple form.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::nmstate_checks::{check_meaning, check_text, is_up};
use crate::model::network::{HostAddress, Mac, Network};
use crate::model::text::{FieldError, Invalid, one_line};

const NMSTATE_LIMIT: usize = 64 * 1024;
/// The kernel's limit.
const NAME_LIMIT: usize = 15;
const BOND: &str = "bond0";
/// In the order of their numbers.
const BOND_MODES: [&str; 7] =
    ["balance-rr", "active-backup", "balance-xor", "broadcast", "802.3ad", "balance-tlb", "balance-alb"];

/// Names and texts, sorted by name. There are none for a host that is left to DHCP.
pub(super) fn generate(network: &Network) -> Result<Vec<(String, String)>, FieldError> {
    match &network.nmstate {
        Some(document) => from_nmstate(document).map_err(|invalid| invalid.at("network.nmstate")),
        None if network.interface.is_none() && network.bond.is_none() => Ok(Vec::new()),
        None => document(network).and_then(|document| from_nmstate(&document)).map_err(|invalid| invalid.at("network")),
    }
}

pub(super) fn static_addresses(document: &Value) -> Vec<IpAddr> {
    let Ok((_, document)) = read(document) else { return Vec::new() };
    let interfaces = document["interfaces"].as_array().into_iter().flatten();
    interfaces
        .filter(|interface| is_up(interface))
        .flat_map(|interface| [&interface["ipv4"], &interface["ipv6"]])
        .filter(|family| family["enabled"] == true)
        .flat_map(|family| family["address"].as_array().into_iter().flatten())
        .filter_map(|address| Some(address["ip"].as_str()?.parse::<HostAddress>().ok()?.ip))
        .collect()
}

/// The library's reading of a document, and that reading as JSON.
fn read(document: &Value) -> Result<(nmstate::NetworkState, Value), Invalid> {
    if !document.is_object() || document.to_string().len() > NMSTATE_LIMIT {
        return Err(Invalid(format!("give the nmstate document as an object of at most {NMSTATE_LIMIT} bytes")));
    }
    check_text(document)?;
    let invalid = |error: serde_json::Error| Invalid(one_line(&error.to_string(), 400));
    let state: nmstate::NetworkState = serde_json::from_value(document.clone()).map_err(invalid)?;
    let understood = serde_json::to_value(&state).map_err(invalid)?;
    Ok((state, understood))
}

fn from_nmstate(document: &Value) -> Result<Vec<(String, String)>, Invalid> {
    let (state, understood) = read(document)?;
    check_meaning(&understood)?;
    let mut backends = state.gen_conf().map_err(|error| Invalid(one_line(error.msg(), 400)))?;
    let mut keyfiles = backends.remove("NetworkManager").unwrap_or_default();
    keyfiles.sort();
    if keyfiles.is_empty() {
        return Err(Invalid::new("the document configures no interface"));
    }
    for (name, text) in &mut keyfiles {
        *text = text.lines().map(escape).collect();
        *name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_");
        if name.starts_with('.') || name.len() > 100 {
            return Err(Invalid(format!("\"{}\" cannot be the name of a profile's file", one_line(name, 60))));
        }
    }
    keyfiles.sort();
    match keyfiles.array_windows().find(|[first, second]| first.0 == second.0) {
        Some([(name, _), _]) => Err(Invalid(format!("two profiles would both be saved as {name}"))),
        None => Ok(keyfiles),
    }
}

/// nmstate copies values as they are, but NetworkManager takes a backslash for an escape and drops leading spaces.
fn escape(line: &str) -> String {
    let Some((key, value)) = line.split_once('=') else { return format!("{line}\n") };
    let rest = value.trim_start_matches(' ');
    format!("{key}={}{}\n", r"\s".repeat(value.len() - rest.len()), rest.replace('\\', r"\\"))
}

/// Stacks ports, bond and VLAN, and puts the addresses on whichever is on top.
fn document(network: &Network) -> Result<Value, Invalid> {
    let mut below = Vec::new();
    let mut top = match &network.bond {
        Some(bond) => {
            for port in &bond.ports {
                below.push(port.parse::<Port>()?.interface());
            }
            let ports: Vec<_> = below.iter().map(|port| &port["name"]).collect();
            // Without link monitoring a bond never notices a dead port.
            let aggregation =
                json!({"mode": bond_mode(bond.mode.as_deref())?, "port": ports, "options": {"miimon": 100}});
            json!({"name": BOND, "type": "bond", "link-aggregation": aggregation})
        }
        None => network.interface.as_deref().unwrap_or_default().parse::<Port>()?.interface(),
    };
    if let Some(id) = network.vlan.filter(|id| *id != 0) {
        let dotted = format!("{}.{id}", top["name"].as_str().unwrap_or_default());
        let name = if dotted.len() <= NAME_LIMIT { dotted } else { format!("vlan{id}") };
        let vlan = json!({"name": name, "type": "vlan", "vlan": {"base-iface": top["name"], "id": id}});
        below.push(std::mem::replace(&mut top, vlan));
    }
    for interface in &mut below {
        interface["ipv4"] = json!({"enabled": false});
        interface["ipv6"] = json!({"enabled": false});
    }
    top["ipv4"] = family(network, true);
    top["ipv6"] = family(network, false);

    let default_route = |gateway: &IpAddr| {
        let everywhere = if gateway.is_ipv4() { "0.0.0.0/0" } else { "::/0" };
        json!({"destination": everywhere, "next-hop-address": gateway, "next-hop-interface": top["name"]})
    };
    let routes: Vec<_> = network.gateways.iter().map(default_route).collect();
    let mut interfaces = below;
    interfaces.push(top);
    for interface in &mut interfaces {
        interface["state"] = json!("up");
        if let Some(mtu) = network.mtu {
            interface["mtu"] = json!(mtu);
        }
    }
    let mut document = json!({"interfaces": interfaces, "routes": {"config": routes}});
    if !network.dns.is_empty() {
        // A keyfile lists each family's servers apart, and nmstate refuses an order that it cannot keep.
        let mut servers = network.dns.clone();
        servers.sort_by_key(|server| Some(server.is_ipv4()) != network.dns.first().map(IpAddr::is_ipv4));
        document["dns-resolver"] = json!({"config": {"server": servers}});
    }
    Ok(document)
}

fn family(network: &Network, ipv4: bool) -> Value {
    let own = network.addresses.iter().filter(|address| address.ip.is_ipv4() == ipv4);
    let addresses: Vec<_> = own.map(|address| json!({"ip": address.ip, "prefix-length": address.prefix})).collect();
    let automatic = network.addresses.is_empty();
    let mut settings = match (automatic, addresses.is_empty()) {
        (true, _) => json!({"enabled": true, "dhcp": true, "auto-dns": network.dns.is_empty()}),
        (false, false) => json!({"enabled": true, "dhcp": false, "address": addresses}),
        (false, true) => return json!({"enabled": false}),
    };
    if !ipv4 {
        settings["autoconf"] = json!(automatic);
    }
    settings
}

/// The kernel's name for a bonding mode, or for the default one.
pub fn bond_mode(given: Option<&str>) -> Result<&'static str, Invalid> {
    let given = given.unwrap_or("active-backup").trim().to_ascii_lowercase();
    let name = if given == "lacp" { "802.3ad" } else { &given };
    let by_number = name.parse().ok().and_then(|number: usize| BOND_MODES.get(number));
    by_number.or(BOND_MODES.iter().find(|mode| **mode == name)).copied().ok_or_else(|| {
        Invalid(format!("\"{}\" is not a bonding mode; use one of {}", one_line(name, 40), BOND_MODES.join(", ")))
    })
}

/// A physical interface.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Port {
    Mac(Mac),
    Name(String),
}

impl Port {
    fn interface(&self) -> Value {
        match self {
            Self::Name(name) => json!({"name": name, "type": "ethernet"}),
            // The name is only the profile's: the device keeps the one that the kernel gave it.
            Self::Mac(mac) => json!({
                "name": format!("nic{}", mac.as_str().replace(':', "")),
                "type": "ethernet",
                "identifier": "mac-address",
                "mac-address": mac,
            }),
        }
    }
}

impl std::str::FromStr for Port {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let is_name = text.len() <= NAME_LIMIT
            && text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        match text.parse() {
            Ok(mac) => Ok(Self::Mac(mac)),
            Err(_) if is_name && text != BOND && text != "lo" => Ok(Self::Name(text.to_owned())),
            Err(_) => Err(Invalid(format!(
                "\"{}\" is not a MAC address or the name of a physical interface, such as eno1; bonds and VLANs have \
                 fields of their own",
                one_line(text, 40)
            ))),
        }
    }
}
