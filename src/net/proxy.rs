//! Which proxy the environment names for a URL. `NO_PROXY` takes every form that kubectl does: the HTTP libraries
//! pass over entries with a port or a wildcard, and so hand the proxy what was meant to stay away from it.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use ipnet::IpNet;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

pub struct Proxies {
    named: Matcher,
    exemptions: Vec<Exemption>,
}

struct Exemption {
    hosts: Hosts,
    port: Option<u16>,
}

enum Hosts {
    All,
    Network(IpNet),
    /// The name, and all below it.
    Domain(String),
    Below(String),
}

impl Proxies {
    pub fn from_env() -> Self {
        let given = |name| std::env::var(name).ok().filter(|list| !list.is_empty());
        Self::new(Matcher::from_env(), &given("NO_PROXY").or_else(|| given("no_proxy")).unwrap_or_default())
    }

    pub fn new(named: Matcher, no_proxy: &str) -> Self {
        Self { named, exemptions: no_proxy.to_lowercase().split(',').filter_map(Exemption::parse).collect() }
    }

    /// With its login, if it has one.
    pub fn for_target(&self, target: &Uri) -> Option<Uri> {
        let host = target.host()?.trim_matches(['[', ']']).trim_end_matches('.').to_lowercase();
        let port = target.port_u16().unwrap_or(if target.scheme_str() == Some("http") { 80 } else { 443 });
        if self.exemptions.iter().any(|exemption| exemption.covers(&host, port)) {
            return None;
        }
        let proxy = self.named.intercept(target)?;
        let login = proxy.basic_auth().and_then(|header| login_of(header.as_bytes())).unwrap_or_default();
        format!("{}://{login}{}", proxy.uri().scheme_str()?, proxy.uri().authority()?).parse().ok()
    }

    pub(super) fn for_reqwest(self) -> reqwest::Proxy {
        reqwest::Proxy::custom(move |url| Some(self.for_target(&url.as_str().parse().ok()?)?.to_string()))
    }
}

/// `user:password@`, from a Basic header.
fn login_of(header: &[u8]) -> Option<String> {
    let login = BASE64_STANDARD.decode(header.strip_prefix(b"Basic ")?).ok()?;
    let parts = login.splitn(2, |byte| *byte == b':').map(|part| percent_encode(part, NON_ALPHANUMERIC).to_string());
    Some(parts.collect::<Vec<_>>().join(":") + "@")
}

impl Exemption {
    fn parse(entry: &str) -> Option<Self> {
        let entry = entry.trim();
        let (host, port) = match entry.rsplit_once(':') {
            // The colons of a bare IPv6 address start no port.
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port.parse().ok()?)),
            _ => (entry, None),
        };
        let host = host.trim_matches(['[', ']']).trim_end_matches('.');
        let ascii = |name: &str| url::Host::parse(name).ok().map(|name| name.to_string());
        let hosts = match (host.parse().or_else(|_| host.parse::<IpAddr>().map(IpNet::from)), host.strip_prefix("*.")) {
            _ if host == "*" => Hosts::All,
            (Ok(network), _) => Hosts::Network(network),
            (_, Some(parent)) => Hosts::Below(ascii(parent)?),
            // As in curl, a leading dot does not leave the name itself out.
            (_, None) => Hosts::Domain(ascii(host.trim_start_matches('.'))?),
        };
        Some(Self { hosts, port })
    }

    fn covers(&self, host: &str, port: u16) -> bool {
        let is_below = |parent: &str| host.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.'));
        self.port.is_none_or(|own| own == port)
            && match &self.hosts {
                Hosts::All => true,
                Hosts::Network(network) => host.parse().is_ok_and(|ip: IpAddr| network.contains(&ip.to_canonical())),
                Hosts::Domain(name) => host == name || is_below(name),
                Hosts::Below(parent) => is_below(parent),
            }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    #[test]
    fn no_proxy_takes_what_kubectl_takes() {
        for (list, target, is_direct) in [
            ("example.com", "https://example.com", true),
            ("other.org, Example.COM ,", "https://api.lab.EXAMPLE.com:6443", true),
            ("example.com", "https://badexample.com", false),
            (".example.com", "https://example.com.", true),
            ("*.example.com", "http://netbox.example.com", true),
            ("*.example.com", "http://example.com", false),
            ("*.example.com:8000", "http://netbox.example.com:8000", true),
            ("netbox.example.com:8000", "http://netbox.example.com:8001", false),
            ("netbox.example.com:443", "https://netbox.example.com", true),
            ("netbox.example.com:443", "http://netbox.example.com", false),
            ("bücher.example", "http://xn--bcher-kva.example", true),
            ("192.0.2.7:6443", "https://192.0.2.7:6443", true),
            ("192.0.2.7:6443", "https://192.0.2.7", false),
            ("192.0.2.9/24", "https://192.0.2.7:6443", true),
            ("192.0.2.0/24", "https://192.0.3.7", false),
            ("2001:db8::/32", "https://[2001:db8::7]:6443", true),
            ("2001:db8::7", "https://[2001:db8:0::7]:6443", true),
            ("[2001:db8::7]", "https://[2001:db8::7]", true),
            ("[2001:db8::7]:6443", "https://[2001:db8::7]:6443", true),
            ("[2001:db8::7]:6443", "https://[2001:db8::7]", false),
            ("a.example,*", "https://192.0.2.7", true),
            (",:443,.,example.com:x", "https://example.com", false),
        ] {
            let proxies = Proxies::new(Matcher::builder().all("proxy.example:3128").build(), list);
            let proxy = proxies.for_target(&target.parse().unwrap()).map(|proxy| proxy.to_string());
            assert_eq!(proxy.as_deref(), (!is_direct).then_some("http://proxy.example:3128/"), "{list} {target}");
        }
    }

    /// Answers one request, and returns its head.
    async fn hear(listener: &TcpListener) -> String {
        let (mut stream, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert!(stream.read_line(&mut head).await.unwrap() > 0);
        }
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        head
    }

    #[tokio::test]
    async fn a_client_gives_the_proxy_its_login_and_nothing_that_is_exempt() {
        let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (proxy, server) = (bind().await, bind().await);
        let address = server.local_addr().unwrap();
        let ask = async |no_proxy: &str| {
            let named = Matcher::builder().all(format!("http://ops:p%40ss@{}", proxy.local_addr().unwrap())).build();
            let client = reqwest::Client::builder().proxy(Proxies::new(named, no_proxy).for_reqwest());
            let request = client.tls_certs_only([]).build().unwrap().get(format!("http://{address}/")).send();
            let heard = async {
                tokio::select! {
                    head = hear(&proxy) => Some(head),
                    _ = hear(&server) => None,
                }
            };
            tokio::join!(request, heard).1
        };
        assert_eq!(ask(&address.to_string()).await, None);
        assert!(ask("127.0.0.1:1").await.unwrap().contains("Basic b3BzOnBAc3M=\r\n"));
    }
}
