//! Where a new node first connects: to its API server and a registry, or to the proxy in front of them.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use url::{Host, Url};

use super::lists::distinct;
use super::payload::Payload;

/// The kubelet and the first pull both read this.
const PROXY_FILE: &str = "/etc/mco/proxy.env";
const REGISTRIES_FILE: &str = "/etc/containers/registries.conf";
const PULLING_UNITS: [&str; 2] = ["machine-config-daemon-pull.service", "machine-config-daemon-firstboot.service"];
/// A host that reaches none tries each several times, so with more than these nothing is probed.
const ENDPOINT_LIMIT: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    /// Such as "mirror".
    pub role: &'static str,
    /// A scheme, a host, a port and a path of ours: never a login.
    pub url: String,
}

pub(super) fn api_server(payload: &Payload) -> Vec<Endpoint> {
    let server = payload.api_server().and_then(|server| Url::parse(server).ok());
    Vec::from_iter(server.and_then(|server| first_hop(payload, "API server", &server, "/readyz")))
}

/// Empty unless every way to the image is known, since one that is left out could be the one that works.
pub(super) fn registry(payload: &Payload) -> Vec<Endpoint> {
    let endpoints = || {
        let mut endpoints = Vec::new();
        for (role, source) in sources(payload, &first_image(payload)?)? {
            let host = source.location.split('/').next()?;
            let host = if host == "docker.io" { "registry-1.docker.io" } else { host };
            for scheme in ["https"].into_iter().chain(source.insecure.then_some("http")) {
                endpoints.push(first_hop(payload, role, &Url::parse(&format!("{scheme}://{host}")).ok()?, "/v2/")?);
            }
        }
        Some(distinct(endpoints)).filter(|endpoints| endpoints.len() <= ENDPOINT_LIMIT)
    };
    endpoints().unwrap_or_default()
}

fn first_image(payload: &Payload) -> Option<String> {
    PULLING_UNITS.iter().filter_map(|name| payload.unit_text(name)).find_map(|unit| {
        let mut words = unit.split(|c: char| c.is_whitespace() || "'\"".contains(c));
        words.find(|word| word.contains("@sha256:") && word.contains('/')).map(str::to_owned)
    })
}

/// A table of containers-registries.conf(5).
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Registry {
    prefix: String,
    location: String,
    insecure: bool,
    blocked: bool,
    mirror: Vec<Registry>,
}

impl Registry {
    fn pattern(&self) -> &str {
        if self.prefix.is_empty() { &self.location } else { &self.prefix }
    }

    fn covers(&self, image: &str) -> bool {
        match self.pattern().strip_prefix('*') {
            Some(domain) => image.split(['/', ':']).next().is_some_and(|host| host.ends_with(domain)),
            None => image.strip_prefix(self.pattern()).is_some_and(|rest| rest.starts_with(['/', '@', ':'])),
        }
    }
}

/// The mirrors, then the registry itself. The longest matching prefix decides, and of equals the last.
fn sources(payload: &Payload, image: &str) -> Option<Vec<(&'static str, Registry)>> {
    #[derive(Deserialize)]
    struct File {
        #[serde(default)]
        registry: Vec<Registry>,
    }
    let is_config = |path: &&str| path.starts_with(REGISTRIES_FILE) && path.ends_with(".conf");
    let mut paths: Vec<_> = payload.paths().filter(is_config).collect();
    paths.sort_unstable();
    let mut tables = Vec::new();
    for path in paths {
        tables.extend(toml::from_str::<File>(&payload.file_text(path)?).ok()?.registry);
    }
    let table = tables.into_iter().filter(|table| table.covers(image)).max_by_key(|table| table.pattern().len());
    let mut table = table.unwrap_or_default();
    let mut sources: Vec<_> = table.mirror.drain(..).map(|mirror| ("mirror", mirror)).collect();
    if table.location.is_empty() {
        image.clone_into(&mut table.location);
    }
    sources.extend((!table.blocked).then_some(("registry", table)));
    Some(sources)
}

/// Of a proxy only its own port is tried, since going through it could need its password.
fn first_hop(payload: &Payload, role: &'static str, target: &Url, path: &str) -> Option<Endpoint> {
    let settings = match payload.paths().any(|path| path == PROXY_FILE) {
        true => payload.file_text(PROXY_FILE)?,
        false => String::new(),
    };
    let setting = |name: &str| {
        let value = settings.lines().rev().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='));
        value.unwrap_or_default().trim_matches(['"', '\''])
    };
    let proxy = setting(if target.scheme() == "https" { "HTTPS_PROXY" } else { "HTTP_PROXY" });
    let (role, url, path) = match proxy {
        _ if proxy.is_empty() || is_exempt(setting("NO_PROXY"), target) => (role, target.clone(), path),
        _ if proxy.contains("://") => ("proxy", Url::parse(proxy).ok()?, "/"),
        _ => ("proxy", Url::parse(&format!("http://{proxy}")).ok()?, "/"),
    };
    // A bare `#`, `?` or `/` in a password ends the authority early, and the login would be read as the host.
    let is_misread = role == "proxy" && url[url::Position::BeforePath..].contains('@');
    let is_usable = ["http", "https"].contains(&url.scheme()) && url.has_host() && !is_misread;
    is_usable.then(|| Endpoint { role, url: format!("{}{path}", url.origin().ascii_serialization()) })
}

/// As Go reads `NO_PROXY`.
fn is_exempt(list: &str, target: &Url) -> bool {
    let address = match target.host() {
        Some(Host::Ipv4(address)) => Some(IpAddr::V4(address)),
        Some(Host::Ipv6(address)) => Some(IpAddr::V6(address)),
        _ => None,
    };
    let name = target.host_str().unwrap_or_default();
    let port = format!(":{}", target.port_or_known_default().unwrap_or_default());
    let matches = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
            return address.is_some_and(|address| network.contains(&address));
        }
        let entry = entry.strip_suffix(&port).unwrap_or(entry);
        match entry.trim_start_matches('*') {
            "" => entry == "*",
            domain if domain.starts_with('.') => name.ends_with(domain),
            domain => name.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')),
        }
    };
    name == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || list.to_ascii_lowercase().split(',').map(str::trim).any(matches)
}
