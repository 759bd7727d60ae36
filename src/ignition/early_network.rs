//! A host's network as kernel arguments. CoreOS gives keyfiles to the initramfs on the first boot only, so a disk that
//! is unlocked over the network needs these on every later one. The syntax is that of nm-initrd-generator(8).

use std::net::IpAddr;

use ipnet::IpNet;

use super::lists::distinct;
use super::profiles::{Profile, profiles};
use crate::model::host_setup::HostSetup;
use crate::model::kernel_arg::KernelArg;
use crate::model::text::{Invalid, one_line};

const NETWORK_ARGUMENTS: [&str; 9] =
    ["ip", "ifname", "bond", "team", "bridge", "vlan", "nameserver", "rd.route", "bootdev"];
/// With the request's own, in bytes. CoreOS needs the other half of the kernel's line.
const LINE_LIMIT: usize = 1024;
/// A VLAN on a bridge on a bond of ports is four deep.
const DEPTH_LIMIT: usize = 6;

/// There are none for a host on plain DHCP, which the initramfs tries anyway, or one that has its own.
pub fn early_network_args(setup: &HostSetup) -> Result<Vec<KernelArg>, Invalid> {
    if setup.kernel_args.iter().any(|argument| argument.as_str().starts_with("ip=")) {
        return Ok(Vec::new());
    }
    let mut line = Line { profiles: &profiles(setup), words: Vec::new() };
    for profile in line.profiles.iter().filter(|profile| has_addresses(profile)) {
        let name = line.device(profile, 0)?;
        line.addresses(profile, &name)?;
    }
    if setup.keyfiles.is_empty() {
        let live = setup.live_kernel_args.iter().filter(|argument| is_network_arg(argument));
        line.words.extend(live.map(ToString::to_string));
    }
    let words = distinct(line.words);
    let all = words.iter().map(String::as_str).chain(setup.kernel_args.iter().map(KernelArg::as_str));
    if all.map(|word| word.len() + 1).sum::<usize>() > LINE_LIMIT {
        return Err(Invalid(format!("they would take over {LINE_LIMIT} bytes")));
    }
    words.iter().map(|word| word.parse()).collect()
}

pub fn is_network_arg(argument: &KernelArg) -> bool {
    argument.as_str().split_once('=').is_some_and(|(name, _)| NETWORK_ARGUMENTS.contains(&name))
}

fn is_automatic(profile: &Profile, family: &str) -> bool {
    matches!(profile.get(family, "method"), Some("auto" | "dhcp"))
}

fn has_addresses(profile: &Profile) -> bool {
    let has = |family| is_automatic(profile, family) || profile.get(family, "method") == Some("manual");
    profile.kind() != "loopback" && (has("ipv4") || has("ipv6"))
}

fn mtu_suffix(profile: &Profile) -> String {
    profile.get("ethernet", "mtu").filter(|mtu| *mtu != "0").map(|mtu| format!(":{mtu}")).unwrap_or_default()
}

/// Colons and commas separate an argument's fields, so no field may hold one.
fn plain(text: &str) -> Result<&str, Invalid> {
    match !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c)) {
        true => Ok(text),
        false => Err(Invalid(format!("\"{}\" cannot be part of one", one_line(text, 40)))),
    }
}

fn bracketed(address: impl ToString) -> String {
    let text = address.to_string();
    if text.contains(':') { format!("[{text}]") } else { text }
}

struct Line<'a> {
    profiles: &'a [Profile<'a>],
    words: Vec<String>,
}

impl Line<'_> {
    /// Adds what makes the profile's device and those below it, and returns its name.
    fn device(&mut self, profile: &Profile, depth: usize) -> Result<String, Invalid> {
        let cannot = |what: &str| Err(Invalid(format!("they cannot describe {}", one_line(what, 80))));
        if ["802-1x", "macsec"].iter().any(|section| profile.section(section).next().is_some()) {
            return cannot("a port that has to log in");
        }
        let name = match profile.mac() {
            Some(mac) => {
                let name = format!("nic{}", plain(&mac.replace(':', ""))?);
                self.words.push(format!("ifname={name}:{mac}"));
                name
            }
            None => plain(profile.name().unwrap_or_default())?.to_owned(),
        };
        match profile.kind() {
            _ if depth > DEPTH_LIMIT => return cannot("so many interfaces on top of each other"),
            "802-3-ethernet" | "ethernet" => {}
            "bond" => {
                let ports = self.ports(profile, depth)?;
                let options =
                    profile.section("bond").map(|(key, value)| Ok(format!("{}={}", plain(key)?, plain(value)?)));
                let options = options.collect::<Result<Vec<_>, Invalid>>()?.join(",");
                self.words.push(format!("bond={name}:{ports}:{options}{}", mtu_suffix(profile)));
            }
            "bridge" if profile.get("bridge", "vlan-filtering") != Some("true") => {
                let ports = self.ports(profile, depth)?;
                self.words.push(format!("bridge={name}:{ports}"));
            }
            "vlan" => {
                // The id is taken from the end of the name.
                let digits = name.rsplit(|c: char| !c.is_ascii_digit()).next();
                if digits != profile.get("vlan", "id") {
                    return cannot(&format!("the VLAN {name}, whose name does not end in its id"));
                }
                let parent = self.parent(profile.get("vlan", "parent").unwrap_or_default(), depth)?;
                self.words.push(format!("vlan={name}:{parent}"));
            }
            kind => return cannot(&format!("{name}, which is of type {kind}")),
        }
        Ok(name)
    }

    fn ports(&mut self, controller: &Profile, depth: usize) -> Result<String, Invalid> {
        let ports = self.profiles.iter().filter(|port| port.is_port_of(controller));
        let names = ports.map(|port| self.device(port, depth + 1)).collect::<Result<Vec<_>, _>>()?;
        if names.is_empty() { Err(Invalid::new("a bond or bridge has no ports")) } else { Ok(names.join(",")) }
    }

    fn parent(&mut self, reference: &str, depth: usize) -> Result<String, Invalid> {
        let Some(parent) = self.profiles.iter().find(|profile| profile.is_called(reference)) else {
            return plain(reference).map(str::to_owned);
        };
        let name = self.device(parent, depth + 1)?;
        // Or an older NetworkManager would wait for DHCP on it.
        if !has_addresses(parent) {
            self.words.push(format!("ip={name}:none{}", mtu_suffix(parent)));
        }
        Ok(name)
    }

    fn addresses(&mut self, profile: &Profile, name: &str) -> Result<(), Invalid> {
        let mtu = mtu_suffix(profile);
        for family in ["ipv4", "ipv6"] {
            let mut gateway = String::new();
            for (key, route) in profile.numbered(family, "route") {
                let options = profile.get(family, &format!("{key}_options")).unwrap_or_default();
                let is_special = |option: &str| {
                    option.starts_with("type=") || option.strip_prefix("table=").is_some_and(|table| table != "254")
                };
                let mut fields = route.split(',');
                let destination = fields.next().and_then(|text| text.parse::<IpNet>().ok());
                let hop = fields.next().and_then(|text| text.parse::<IpAddr>().ok());
                let hop = hop.filter(|hop| !hop.is_unspecified()).map(bracketed).unwrap_or_default();
                match destination.filter(|_| !options.split(',').any(is_special)) {
                    Some(to) if to.prefix_len() == 0 && gateway.is_empty() && !hop.is_empty() => gateway = hop,
                    Some(to) => self.words.push(format!("rd.route={}:{hop}:{name}", bracketed(to))),
                    None => {}
                }
            }
            for (_, address) in profile.numbered(family, "address") {
                let address: IpNet = address.parse().map_err(|_| Invalid::new("an address has no prefix length"))?;
                let mask = match address {
                    IpNet::V4(address) => address.netmask().to_string(),
                    IpNet::V6(address) => address.prefix_len().to_string(),
                };
                self.words.push(format!("ip={}::{gateway}:{mask}::{name}:none{mtu}", bracketed(address.addr())));
            }
            let servers = profile.get(family, "dns").unwrap_or_default().split(';');
            let servers = servers.filter_map(|server| server.parse::<IpAddr>().ok());
            self.words.extend(servers.map(|server| format!("nameserver={}", bracketed(server))));
        }
        // After the static ones, whose `none` turns off a family that has no address.
        let method = match (is_automatic(profile, "ipv4"), is_automatic(profile, "ipv6")) {
            (true, true) => "any",
            (true, false) => "dhcp",
            (false, true) => "auto6",
            (false, false) => return Ok(()),
        };
        self.words.push(format!("ip={name}:{method}{mtu}"));
        Ok(())
    }
}
