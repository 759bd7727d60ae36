//! The ways people spell a BMC's address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use url::{Host, Url};

use super::network::HostAddress;
use super::text::{Invalid, checked_string, one_line};

checked_string! {
    /// Where a BMC answers: a host, or a URL that may end in the path of one System. Metal3's Redfish schemes are
    /// accepted. It is kept as `https://host[:port][/redfish/v1/Systems/ID]`.
    BmcAddress, check
}

const LENGTH_LIMIT: usize = 512;
const SYSTEMS: &str = "/redfish/v1/Systems";
const REDFISH_SCHEMES: [&str; 7] = [
    "redfish",
    "redfish-virtualmedia",
    "redfish-uefihttp",
    "idrac-redfish",
    "idrac-virtualmedia",
    "ilo5-redfish",
    "ilo5-virtualmedia",
];
const OTHER_PROTOCOLS: [&str; 8] = ["ipmi", "libvirt", "idrac", "irmc", "ibmc", "ilo4", "ilo4-virtualmedia", "ilo5"];

impl BmcAddress {
    /// Also takes an IP address with the prefix length that address management systems put on it.
    pub fn ignoring_prefix(text: &str) -> Result<Self, Invalid> {
        text.parse::<HostAddress>().map_or_else(|_| text.parse(), |address| address.ip.to_string().parse())
    }

    pub fn is_https(&self) -> bool {
        self.0.starts_with("https:")
    }

    /// A name or an IP address, without brackets.
    pub fn host(&self) -> &str {
        self.host_and_port().0.trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.host_and_port().1.unwrap_or(if self.is_https() { 443 } else { 80 })
    }

    /// The host, if it is an IP address and not a name.
    pub fn ip(&self) -> Option<IpAddr> {
        self.host().parse::<IpAddr>().ok().map(|address| address.to_canonical())
    }

    /// `host:port`, always with the port.
    pub fn authority(&self) -> String {
        format!("{}:{}", self.host_and_port().0, self.port())
    }

    /// The System, if the address names one.
    pub fn system_path(&self) -> Option<&str> {
        self.0.find(SYSTEMS).and_then(|start| self.0.get(start..))
    }

    fn host_and_port(&self) -> (&str, Option<u16>) {
        let authority = self.0.split('/').nth(2).unwrap_or_default();
        let with_port = authority.rsplit_once(':').and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
        with_port.unwrap_or((authority, None))
    }
}

fn check(text: &str) -> Result<String, Invalid> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    if text.is_empty() {
        return Err(Invalid::new("the address is empty"));
    }
    // The first checks quote nothing, because what they find may be a password.
    if text.contains('@') {
        return Err(Invalid::new("the address holds a login; give the username and password separately"));
    }
    if text.len() > LENGTH_LIMIT {
        return Err(Invalid(format!("the address is longer than {LENGTH_LIMIT} characters")));
    }
    if text.contains(|c: char| c.is_whitespace() || c.is_control() || matches!(c, '?' | '#' | '\\')) {
        return Err(Invalid::new("the address cannot contain spaces, '?', '#' or '\\'"));
    }
    let (scheme, rest) = match text.split_once("://") {
        Some((scheme, rest)) => (transport(&scheme.to_ascii_lowercase())?, rest),
        None => ("https", text),
    };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    Ok(format!("{}{}", origin(scheme, authority)?, system(path)?))
}

fn transport(scheme: &str) -> Result<&'static str, Invalid> {
    let (driver, transport) = scheme.split_once('+').unwrap_or((scheme, "https"));
    match (driver, transport) {
        _ if scheme == "http" => Ok("http"),
        _ if scheme == "https" => Ok("https"),
        (_, "http") if REDFISH_SCHEMES.contains(&driver) => Ok("http"),
        (_, "https") if REDFISH_SCHEMES.contains(&driver) => Ok("https"),
        _ if OTHER_PROTOCOLS.contains(&driver) => Err(Invalid(format!(
            "{driver}:// is not Redfish, which virtual media needs; if the BMC also speaks Redfish, give its host alone"
        ))),
        _ => Err(Invalid(format!(
            "the scheme \"{}\" is not known; give the host alone, or use https:// or redfish-virtualmedia://",
            one_line(scheme, 40)
        ))),
    }
}

fn origin(scheme: &str, authority: &str) -> Result<String, Invalid> {
    if authority.contains('%') {
        return Err(Invalid::new("an IPv6 zone cannot be used; give the BMC a routed address"));
    }
    // Scripts that serve both families put brackets round either.
    let authority = match authority.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, port)) if host.parse::<Ipv4Addr>().is_ok() && (port.is_empty() || port.starts_with(':')) => {
            format!("{host}{port}")
        }
        _ => authority.parse::<Ipv6Addr>().map_or(authority.to_owned(), |address| format!("[{address}]")),
    };
    let url = Url::parse(&format!("{scheme}://{authority}/"))
        .map_err(|error| Invalid(format!("the address is not a host or host:port ({error})")))?;
    let is_name = |name: &str| {
        let is_label =
            |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        name.strip_suffix('.').unwrap_or(name).split('.').all(is_label)
    };
    match url.host() {
        _ if url.port() == Some(0) || authority.ends_with(':') => Err(Invalid::new("the port must be from 1 to 65535")),
        // URLs read 010 as octal and fill in missing parts, which would quietly name another machine.
        Some(Host::Ipv4(address)) if authority.split(':').next() != Some(&address.to_string()) => {
            Err(Invalid::new("an IPv4 address is four decimal numbers without leading zeros"))
        }
        Some(Host::Domain(name)) if !is_name(name) => {
            Err(Invalid(format!("\"{}\" is not a host name", one_line(name, 80))))
        }
        _ => Ok(url.origin().ascii_serialization()),
    }
}

fn system(path: &str) -> Result<String, Invalid> {
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    let is_under_systems =
        parts.iter().zip(["redfish", "v1", "systems"]).all(|(part, own)| part.eq_ignore_ascii_case(own));
    let is_id = |id: &str| {
        id.contains(|c: char| c.is_ascii_alphanumeric())
            && !id.to_ascii_lowercase().contains("%2")
            && id.chars().all(|c| c.is_ascii_alphanumeric() || "-._~:+=,%".contains(c))
    };
    match parts.get(3..) {
        None | Some([]) if is_under_systems => Ok(String::new()),
        // kcli's emulator names a System by its hypervisor and its machine.
        Some(id @ ([_] | [_, _])) if is_under_systems && id.iter().all(|part| is_id(part)) => {
            Ok(format!("{SYSTEMS}/{}", id.join("/")))
        }
        _ => Err(Invalid(format!("the path must be that of one System, such as {SYSTEMS}/1, or be left out"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_has_one_canonical_form() {
        let mut cases: Vec<(String, &str)> = [
            (" BMC.Example.com ", "https://bmc.example.com"),
            ("198.51.100.7:443", "https://198.51.100.7"),
            ("198.51.100.7:8443/redfish/v1/", "https://198.51.100.7:8443"),
            ("HTTP://bmc:80/redfish/v1/Systems/", "http://bmc"),
            ("FD00:0::5", "https://[fd00::5]"),
            ("[198.51.100.7]", "https://198.51.100.7"),
            (
                "redfish://[198.51.100.7]:9000/redfish/v1/Systems/a/b/",
                "https://198.51.100.7:9000/redfish/v1/Systems/a/b",
            ),
            ("redfish-virtualmedia://[fd00::5]:8443/", "https://[fd00::5]:8443"),
            ("bmc//Redfish/V1/systems/System.Embedded.1/", "https://bmc/redfish/v1/Systems/System.Embedded.1"),
        ]
        .map(|(text, canonical)| (text.to_owned(), canonical))
        .into();
        for scheme in REDFISH_SCHEMES {
            cases.push((format!("{scheme}://bmc/redfish/v1/Systems/1"), "https://bmc/redfish/v1/Systems/1"));
            cases.push((format!("{scheme}+https://bmc"), "https://bmc"));
            cases.push((format!("{scheme}+http://bmc:8000"), "http://bmc:8000"));
        }
        for (text, canonical) in cases {
            assert_eq!(text.parse::<BmcAddress>().unwrap().as_str(), canonical, "{text}");
            assert_eq!(canonical.parse::<BmcAddress>().unwrap().as_str(), canonical);
        }
    }

    #[test]
    fn the_parts_are_found_again() {
        for (text, parts) in [
            ("[fd00::5]:8443/redfish/v1/Systems/1", ("fd00::5", 8443, Some("/redfish/v1/Systems/1"))),
            ("fd00::5", ("fd00::5", 443, None)),
            ("http://redfish", ("redfish", 80, None)),
        ] {
            let address: BmcAddress = text.parse().unwrap();
            assert_eq!((address.host(), address.port(), address.system_path()), parts);
        }
    }

    #[test]
    fn bad_addresses_are_refused_with_the_cause_and_no_password() {
        for (text, cause) in [
            ("", "empty"),
            ("ipmi://198.51.100.7", "not Redfish"),
            ("ilo4-virtualmedia://bmc", "not Redfish"),
            ("redfish+ftp://bmc", "not known"),
            ("https://root:hunter2@bmc", "holds a login"),
            ("root:hunter2/x@bmc", "holds a login"),
            ("root:hunter2", "port"),
            ("bmc?password=hunter2", "'?'"),
            ("bmc:0", "port"),
            ("https://", "host"),
            ("a,b", "not a host name"),
            ("010.0.0.1", "leading zeros"),
            ("10.1", "four decimal"),
            ("10.0.0.256", "IPv4"),
            ("[fe80::1%eth0]", "zone"),
            ("10.0.0.1/24", "one System"),
            ("bmc/restgui/start.html", "one System"),
            ("bmc/redfish/v1/Systems/..", "one System"),
            ("bmc/redfish/v1/Systems/1/..", "one System"),
            ("bmc/redfish/v1/Systems/1/Storage/0", "one System"),
            ("[198.51.100.7]1", "host"),
            ("bmc/redfish/v1/Managers/1", "one System"),
        ] {
            let error = text.parse::<BmcAddress>().unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{text:?}: {error}");
        }
    }
}
