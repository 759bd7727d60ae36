//! Reads back the keyfiles that were generated for a host.

use std::collections::BTreeMap;

use crate::model::host_setup::HostSetup;
use crate::model::network::Mac;

/// One keyfile's values, by section and key.
pub(super) struct Profile<'a>(BTreeMap<(&'a str, &'a str), &'a str>);

pub(super) fn profiles(setup: &HostSetup) -> Vec<Profile<'_>> {
    let all = setup.keyfiles.iter().map(|(_, text)| Profile::parse(text));
    all.filter(|profile| profile.get("connection", "autoconnect") != Some("false")).collect()
}

/// The ports of the host's bonds, each by MAC address or else by name.
pub fn bond_ports(setup: &HostSetup) -> Vec<String> {
    let profiles = profiles(setup);
    let bonds = profiles.iter().filter(|profile| profile.kind() == "bond");
    let ports = bonds.flat_map(|bond| profiles.iter().filter(|port| port.is_port_of(bond)));
    ports.filter_map(|port| port.mac().or_else(|| port.name().map(str::to_owned))).collect()
}

/// The MAC addresses by which the host's network picks its ports.
pub fn named_macs(setup: &HostSetup) -> Vec<Mac> {
    profiles(setup).iter().filter_map(|profile| profile.mac()?.parse().ok()).collect()
}

/// What in the host's network needs a program that an initramfs lacks.
pub fn beyond_an_initramfs(setup: &HostSetup) -> Option<&'static str> {
    profiles(setup).iter().find_map(|profile| match profile.kind() {
        kind if kind.starts_with("ovs-") => Some("Open vSwitch"),
        "macsec" => Some("MACsec"),
        "vpn" => Some("IPsec"),
        _ => profile.section("802-1x").next().map(|_| "802.1X"),
    })
}

impl<'a> Profile<'a> {
    fn parse(text: &'a str) -> Self {
        let (mut values, mut section) = (BTreeMap::new(), "");
        for line in text.lines() {
            match line.split_once('=') {
                Some((key, value)) => _ = values.insert((section, key), value),
                None => section = line.trim_matches(['[', ']']),
            }
        }
        Self(values)
    }

    pub fn get(&self, section: &str, key: &str) -> Option<&'a str> {
        self.section(section).find_map(|(own, value)| (own == key).then_some(value))
    }

    pub fn section(&self, section: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter(move |((own, _), _)| *own == section).map(|((_, key), value)| (*key, *value))
    }

    /// The settings named `stem` and a number, such as `address0`.
    pub fn numbered(&self, section: &str, stem: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.section(section).filter(move |(key, _)| key.strip_prefix(stem).is_some_and(|n| n.parse::<u32>().is_ok()))
    }

    pub fn kind(&self) -> &'a str {
        self.get("connection", "type").unwrap_or_default()
    }

    pub fn name(&self) -> Option<&'a str> {
        self.get("connection", "interface-name")
    }

    /// The address by which it picks its device, if it does so.
    pub fn mac(&self) -> Option<String> {
        self.get("ethernet", "mac-address").map(str::to_ascii_lowercase)
    }

    /// Profiles refer to each other by the interface's name or the profile's UUID.
    pub fn is_called(&self, reference: &str) -> bool {
        [self.name(), self.get("connection", "uuid")].contains(&Some(reference))
    }

    pub fn is_port_of(&self, controller: &Profile) -> bool {
        let own = self.get("connection", "master").or(self.get("connection", "controller"));
        own.is_some_and(|own| controller.is_called(own))
    }
}
