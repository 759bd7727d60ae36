//! Checks a host's network settings and fills them in from its cluster's subnets.

use std::net::IpAddr;

use ipnet::IpNet;

use super::keyfiles::{self, Port, bond_mode};
use super::lists::{distinct, each, too_long};
use crate::model::names::Name;
use crate::model::network::{HostAddress, Network, Subnet};
use crate::model::request::EnrollmentRequest;
use crate::model::text::{FieldError, Invalid, one_line};

const MTU_RANGE: std::ops::RangeInclusive<u32> = 576..=65535;
const IPV6_MIN_MTU: u32 = 1280;

pub(super) fn problems(network: &Network) -> Vec<FieldError> {
    let mut problems = shared_problems("network", network);
    problems.extend(each("network.addresses", &network.addresses, check_address));
    problems.extend(each("network.gateways", &network.gateways, |gateway| check_unicast(*gateway)));
    if distinct(network.gateways.iter().map(IpAddr::is_ipv4)).len() < network.gateways.len() {
        problems.push(FieldError::new("network.gateways", "give at most one for IPv4 and one for IPv6"));
    }
    if let Some(Err(invalid)) = network.node_ip_hint.map(check_unicast) {
        problems.push(invalid.at("network.node_ip_hint"));
    }
    if network.dhcp && (!network.addresses.is_empty() || !network.gateways.is_empty() || network.nmstate.is_some()) {
        problems.push(FieldError::new("network.dhcp", "give either this, or static addresses, gateways or nmstate"));
    }
    if network.nmstate.is_some() {
        if has_simple_fields(network) {
            let message = "only node_ip_hint and ntp_servers may stand beside it; move the rest into the document";
            problems.push(FieldError::new("network.nmstate", message));
        }
        problems.extend(keyfiles::generate(network).err());
    }
    problems
}

pub(super) fn subnet_problems(subnets: &[Subnet]) -> Vec<FieldError> {
    let mut problems = Vec::new();
    for (index, subnet) in subnets.iter().enumerate() {
        let field = format!("subnets[{index}]");
        problems.extend(shared_problems(&field, &defaults(subnet)));
        if subnets.iter().take(index).any(|earlier| earlier.cidr.trunc() == subnet.cidr.trunc()) {
            problems.push(FieldError::new(format!("{field}.cidr"), format!("{} is listed twice", subnet.cidr)));
        }
        if let Some(gateway) = subnet.gateway.filter(|gateway| !reaches(subnet.cidr, *gateway)) {
            problems.push(FieldError::new(format!("{field}.gateway"), format!("{gateway} is not in {}", subnet.cidr)));
        }
    }
    problems
}

/// The checks for fields that a host and a subnet both have.
fn shared_problems(parent: &str, network: &Network) -> Vec<FieldError> {
    let field = |name: &str| format!("{parent}.{name}");
    let ports = network.bond.as_ref().map_or(&[][..], |bond| &bond.ports);
    let mut problems = too_long([
        (&field("dns"), network.dns.len()),
        (&field("ntp_servers"), network.ntp_servers.len()),
        (&field("bond.ports"), ports.len()),
    ]);
    if !problems.is_empty() {
        return problems;
    }
    problems.extend(each(&field("dns"), &network.dns, |server| check_unicast(*server)));
    problems.extend(each(&field("ntp_servers"), &network.ntp_servers, |server| check_server(server)));
    problems.extend(each(&field("bond.ports"), ports, |port| port.parse::<Port>().map(drop)));
    let mut refuse = |name, message: &str| problems.push(FieldError::new(field(name), message));
    if let Some(Err(invalid)) = network.interface.as_deref().map(str::parse::<Port>) {
        refuse("interface", &invalid.0);
    }
    if let Some(bond) = &network.bond {
        let ports: Vec<Port> = ports.iter().filter_map(|port| port.parse().ok()).collect();
        if network.interface.is_some() {
            refuse("bond", "give either an interface or a bond");
        }
        if bond.ports.is_empty() || distinct(&ports).len() < ports.len() {
            refuse("bond.ports", "list each of the bond's ports once");
        }
        if let Err(invalid) = bond_mode(bond.mode.as_deref()) {
            refuse("bond.mode", &invalid.0);
        }
    }
    if network.vlan.is_some_and(|id| id > 4094) {
        refuse("vlan", "a VLAN id is 1 to 4094, or 0 for none");
    }
    if network.mtu.is_some_and(|mtu| !MTU_RANGE.contains(&mtu)) {
        refuse("mtu", &format!("an MTU is {} to {}", MTU_RANGE.start(), MTU_RANGE.end()));
    }
    problems
}

/// The request's network with the subnets' defaults filled in, and a prefix length on every address.
pub(super) fn resolve(request: &EnrollmentRequest, subnets: &[Subnet]) -> Result<Network, FieldError> {
    let subnet_of = |ip: IpAddr| {
        subnets.iter().filter(|subnet| subnet.cidr.contains(&ip)).max_by_key(|subnet| subnet.cidr.prefix_len())
    };
    let mut network = request.network.clone();
    if network.ntp_servers.is_empty() {
        let given = network.addresses.iter().chain(&request.addresses).map(|address| address.ip);
        let own = given.chain(network.nmstate.iter().flat_map(keyfiles::static_addresses));
        network.ntp_servers = own.filter_map(subnet_of).flat_map(|subnet| subnet.ntp_servers.clone()).collect();
    }
    if network.nmstate.is_some() {
        return Ok(network);
    }

    let mut field = "network.addresses";
    if network.addresses.is_empty() && !network.dhcp {
        // A declared address is also configured when there is a sign that no DHCP server will hand it out.
        let is_static = |address: &&HostAddress| {
            network.gateways.iter().any(|gateway| gateway.is_ipv4() == address.ip.is_ipv4())
                || subnet_of(address.ip).is_some_and(Subnet::is_static)
        };
        network.addresses = request.addresses.iter().filter(is_static).copied().collect();
        field = "addresses";
    }
    for address in &mut network.addresses {
        let inherited = || subnet_of(address.ip).map(|subnet| subnet.cidr.prefix_len());
        let prefix = address.prefix.or_else(inherited).ok_or_else(|| {
            let example = if address.ip.is_ipv4() { 24 } else { 64 };
            FieldError::new(
                field,
                format!(
                    "{address} is in none of the cluster's subnets; add its prefix length, as in {address}/{example}"
                ),
            )
        })?;
        address.prefix = Some(prefix);
        check_address(address).map_err(|invalid| invalid.at(field))?;
    }
    let own_subnets: Vec<_> = network.addresses.iter().filter_map(|address| subnet_of(address.ip)).collect();
    inherit(&mut network, &own_subnets)?;
    check_whole(&network)?;
    Ok(network)
}

fn inherit(network: &mut Network, subnets: &[&Subnet]) -> Result<(), FieldError> {
    /// The value on which the subnets that have one agree.
    fn agreed<T: PartialEq>(field: &str, mut values: impl Iterator<Item = T>) -> Result<Option<T>, FieldError> {
        let first = values.next();
        if values.any(|value| Some(value) != first) {
            let message = "the subnets of the host's addresses disagree on this; give it here, or use nmstate";
            return Err(FieldError::new(field, message));
        }
        Ok(first)
    }
    if network.interface.is_none() && network.bond.is_none() {
        let links = subnets.iter().map(|subnet| (subnet.interface.clone(), subnet.bond.clone()));
        let link = agreed("network.interface", links.filter(|link| *link != (None, None)))?;
        (network.interface, network.bond) = link.unwrap_or_default();
    }
    if network.vlan.is_none() {
        network.vlan = agreed("network.vlan", subnets.iter().filter_map(|subnet| subnet.vlan))?;
    }
    if network.mtu.is_none() {
        network.mtu = agreed("network.mtu", subnets.iter().filter_map(|subnet| subnet.mtu))?;
    }
    if network.dns.is_empty() {
        let usable = |server: &IpAddr| has_family(network, *server);
        network.dns = distinct(subnets.iter().flat_map(|subnet| subnet.dns.iter().copied()).filter(usable));
    }
    for gateway in subnets.iter().filter_map(|subnet| subnet.gateway) {
        if !network.gateways.iter().any(|own| own.is_ipv4() == gateway.is_ipv4()) {
            network.gateways.push(gateway);
        }
    }
    Ok(())
}

fn check_whole(network: &Network) -> Result<(), FieldError> {
    let refuse = |field: &str, message: String| Err(FieldError::new(format!("network.{field}"), message));
    if has_simple_fields(network) && network.interface.is_none() && network.bond.is_none() {
        let message = "name the interface to configure, by MAC address or name, here or in the cluster's subnet";
        return refuse("interface", message.to_owned());
    }
    let nets: Vec<_> =
        network.addresses.iter().filter_map(|address| IpNet::new(address.ip, address.prefix?).ok()).collect();
    if distinct(nets.iter().map(IpNet::addr)).len() < nets.len() {
        return refuse("addresses", "an address is listed twice".to_owned());
    }
    for gateway in &network.gateways {
        if nets.iter().any(|net| net.addr() == *gateway) {
            return refuse("gateways", format!("{gateway} is the host's own address"));
        }
        if !nets.iter().any(|net| reaches(*net, *gateway)) {
            return refuse("gateways", format!("{gateway} is not in the network of any static address of the host"));
        }
    }
    if let Some(server) = network.dns.iter().find(|server| !nets.is_empty() && !has_family(network, **server)) {
        return refuse("dns", format!("the host has no address of the same family as {server}"));
    }
    if network.mtu.is_some_and(|mtu| mtu < IPV6_MIN_MTU) && nets.iter().any(|net| net.addr().is_ipv6()) {
        return refuse("mtu", format!("IPv6 needs at least {IPV6_MIN_MTU}"));
    }
    Ok(())
}

fn defaults(subnet: &Subnet) -> Network {
    let Subnet { cidr: _, gateway, dns, interface, bond, vlan, mtu, ntp_servers } = subnet.clone();
    Network { gateways: Vec::from_iter(gateway), dns, interface, bond, vlan, mtu, ntp_servers, ..Network::default() }
}

fn has_simple_fields(network: &Network) -> bool {
    let vlan = network.vlan.filter(|id| *id != 0);
    Network { dhcp: false, nmstate: None, node_ip_hint: None, ntp_servers: Vec::new(), vlan, ..network.clone() }
        != Network::default()
}

fn has_family(network: &Network, other: IpAddr) -> bool {
    network.addresses.iter().any(|address| address.ip.is_ipv4() == other.is_ipv4())
}

/// A host route has no neighbours, so its gateway is taken to be on the link.
fn reaches(net: IpNet, gateway: IpAddr) -> bool {
    let link_local = matches!(gateway, IpAddr::V6(gateway) if gateway.is_unicast_link_local());
    let on_link = link_local || net.prefix_len() == net.max_prefix_len();
    net.contains(&gateway) || (on_link && net.addr().is_ipv4() == gateway.is_ipv4())
}

pub(super) fn check_address(address: &HostAddress) -> Result<(), Invalid> {
    check_unicast(address.ip)?;
    match address.prefix.map(|prefix| IpNet::new(address.ip, prefix)) {
        Some(Ok(IpNet::V4(net))) if net.prefix_len() < 31 && [net.network(), net.broadcast()].contains(&net.addr()) => {
            Err(Invalid(format!("{address} is the network's own or broadcast address, not a host's")))
        }
        Some(Ok(net)) if net.prefix_len() > 0 => Ok(()),
        Some(_) => Err(Invalid(format!("{address} has an impossible prefix length"))),
        None => Ok(()),
    }
}

fn check_unicast(ip: IpAddr) -> Result<(), Invalid> {
    if ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || ip == std::net::Ipv4Addr::BROADCAST {
        return Err(Invalid(format!("{ip} cannot be the address of a machine on a network")));
    }
    Ok(())
}

fn check_server(text: &str) -> Result<(), Invalid> {
    if text.trim().parse::<IpAddr>().is_ok() || text.trim().trim_end_matches('.').parse::<Name>().is_ok() {
        return Ok(());
    }
    Err(Invalid(format!("\"{}\" is not a host name or an IP address", one_line(text, 60))))
}
