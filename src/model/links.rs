//! A host's network as its keyfiles set it up. Reading those, and not the request, gives one answer for the simple
//! fields, a subnet's defaults and nmstate.

use std::net::IpAddr;

use super::host_setup::HostSetup;
use super::network::HostAddress;
use super::text::{joined, one_line};

#[derive(Debug, Default)]
pub struct Links {
    /// Those that get an address.
    links: Vec<Link>,
    has_keyfiles: bool,
    /// The live system's `ip=` arguments, which stand in for keyfiles.
    arguments: Vec<String>,
}

#[derive(Debug, Default)]
struct Link {
    name: String,
    addresses: Vec<HostAddress>,
    gateways: Vec<IpAddr>,
    automatic_v4: bool,
    automatic_v6: bool,
}

impl Links {
    pub fn of(setup: &HostSetup) -> Self {
        let links = setup.keyfiles.iter().map(|(_, text)| Link::read(text));
        let arguments = setup.live_kernel_args.iter().map(ToString::to_string);
        Self {
            links: links.filter(|link| link.is_automatic() || !link.addresses.is_empty()).collect(),
            has_keyfiles: !setup.keyfiles.is_empty(),
            arguments: arguments.filter(|argument| argument.starts_with("ip=")).collect(),
        }
    }

    /// Whether nothing is configured, so that every interface tries DHCP.
    pub fn is_unconfigured(&self) -> bool {
        !self.has_keyfiles && self.arguments.is_empty()
    }

    pub fn static_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.links.iter().flat_map(|link| &link.addresses).map(|address| address.ip)
    }

    /// Whether an interface is told to ask for an address of the same family.
    pub fn asks_for_one_like(&self, ip: IpAddr) -> bool {
        self.links.iter().any(|link| if ip.is_ipv4() { link.automatic_v4 } else { link.automatic_v6 })
    }
}

impl std::fmt::Display for Links {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts: Vec<_> = self.links.iter().map(Link::describe).chain(self.arguments.iter().cloned()).collect();
        match parts.as_slice() {
            [] if self.has_keyfiles => formatter.pad("no address on the interfaces that are named"),
            [] => formatter.pad("DHCP"),
            parts => formatter.pad(&one_line(&parts.join("; "), 400)),
        }
    }
}

impl Link {
    fn read(keyfile: &str) -> Self {
        let (mut link, mut section, mut names) = (Self::default(), "", [None; 3]);
        for line in keyfile.lines() {
            let Some((key, value)) = line.split_once('=') else {
                section = line.trim_matches(['[', ']']);
                continue;
            };
            let mut parts = value.split(',');
            match (section, key.trim_end_matches(|c: char| c.is_ascii_digit())) {
                ("connection", "interface-name") => names[0] = Some(value),
                ("ethernet", "mac-address") => names[1] = Some(value),
                ("connection", "id") => names[2] = Some(value),
                ("ipv4", "method") => link.automatic_v4 = value == "auto",
                ("ipv6", "method") => link.automatic_v6 = matches!(value, "auto" | "dhcp"),
                ("ipv4" | "ipv6", "address") => {
                    link.addresses.extend(parts.next().and_then(|it| it.parse::<HostAddress>().ok()))
                }
                ("ipv4" | "ipv6", "route") if matches!(parts.next(), Some("0.0.0.0/0" | "::/0")) => {
                    link.gateways.extend(parts.next().and_then(|it| it.parse::<IpAddr>().ok()));
                }
                _ => {}
            }
        }
        link.name = names.into_iter().flatten().next().unwrap_or_default().to_owned();
        link
    }

    fn is_automatic(&self) -> bool {
        self.automatic_v4 || self.automatic_v6
    }

    fn describe(&self) -> String {
        let addresses =
            self.addresses.iter().map(ToString::to_string).chain(self.is_automatic().then(|| "DHCP".into()));
        let via = if self.gateways.is_empty() { String::new() } else { format!(" via {}", joined(&self.gateways)) };
        format!("{} {}{via}", self.name, joined(addresses))
    }
}
