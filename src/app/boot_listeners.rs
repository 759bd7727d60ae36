//! Opening the boot listeners, and working out the URLs at which others reach them.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, ensure};
use tokio::net::TcpListener;
use url::{Host, Url};

use super::settings::Boot;
use crate::enrollment::Enrollment;
use crate::net::serve;
use crate::registry::BootUrls;
use crate::store::{Store, StoreError};

const HTTP_PORT: u16 = 8081;
const HTTPS_PORT: u16 = 8443;

pub struct BootListeners {
    pub http: TcpListener,
    pub https: TcpListener,
    pub urls: BootUrls,
}

impl BootListeners {
    /// `None` until the settings say how machines reach us.
    pub fn open(settings: &Boot) -> anyhow::Result<Option<Self>> {
        if settings.advertise.is_none() && settings.media_url.is_empty() && settings.host_url.is_none() {
            return Ok(None);
        }
        let http = bind(settings, settings.boot_listen, HTTP_PORT, "--boot-listen")?;
        let https = bind(settings, settings.boot_tls_listen, HTTPS_PORT, "--boot-tls-listen")?;
        let urls = urls(settings, http.local_addr()?.port(), https.local_addr()?.port())?;
        Ok(Some(Self { http, https, urls }))
    }

    /// The names that the HTTPS listener's certificate must carry: today's, and those in ISOs that were made before the
    /// advertised address changed.
    pub async fn certificate_names(&self, store: &Store) -> Result<Vec<String>, StoreError> {
        let mut urls: Vec<_> = self.urls.media_https.iter().chain([&self.urls.host]).cloned().collect();
        for id in store.enrollments_with_work().await? {
            let Some(enrollment) = store.get_if_sound::<Enrollment>(id.as_str()).await? else { continue };
            urls.extend(enrollment.prepared.clone().map(|prepared| prepared.callback_url));
            urls.extend(enrollment.media.clone().and_then(|media| media.links.https));
        }
        let names: BTreeSet<_> = urls.iter().filter_map(Url::host_str).collect();
        Ok(names.into_iter().map(|host| host.trim_matches(['[', ']']).to_owned()).collect())
    }
}

pub fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    serve::listen(address).with_context(|| format!("cannot listen on {address} ({flag})"))
}

fn bind(settings: &Boot, given: Option<SocketAddr>, port: u16, flag: &str) -> anyhow::Result<TcpListener> {
    let is_direct = settings.media_url.is_empty() && settings.host_url.is_none() && settings.firmware_url.is_none();
    let address = match (given, &settings.advertise) {
        (Some(given), _) => given,
        (None, Some(Host::Ipv4(ip))) if is_direct && ip.is_loopback() => (*ip, port).into(),
        (None, Some(Host::Ipv6(ip))) if is_direct && ip.is_loopback() => (*ip, port).into(),
        // The IPv6 wildcard takes IPv4 too, but not every machine has IPv6.
        (None, _) => match serve::listen((Ipv6Addr::UNSPECIFIED, port).into()) {
            Ok(listener) => return Ok(listener),
            Err(_) => (IpAddr::from(Ipv4Addr::UNSPECIFIED), port).into(),
        },
    };
    listen(address, flag)
}

fn urls(settings: &Boot, http_port: u16, https_port: u16) -> anyhow::Result<BootUrls> {
    let advertised = |scheme, port| {
        settings.advertise.as_ref().map(|host| Url::parse(&format!("{scheme}://{host}:{port}/"))).transpose()
    };
    let given = |scheme| {
        let mut urls = settings.media_url.iter().filter(|url| url.scheme() == scheme);
        let first = urls.next().cloned();
        ensure!(urls.next().is_none(), "--media-url takes at most one {scheme} URL");
        Ok(first)
    };
    let (direct_http, direct_https) = (advertised("http", http_port)?, advertised("https", https_port)?);
    let host = settings.host_url.clone().or(direct_https.clone()).or(given("https")?);
    let host = host.context("hosts need an HTTPS URL for their ignition: add --host-url or --advertise")?;
    ensure!(host.scheme() == "https", "--host-url must be https://, as the ignition holds the cluster's secrets");
    let firmware = settings.firmware_url.clone().or(direct_http.clone()).or(given("http")?);
    ensure!(firmware.iter().all(|url| url.scheme() == "http"), "--firmware-url must be http://");
    // BMCs that were given a URL of their own cannot be assumed to reach the advertised one.
    let (media_http, media_https) = match settings.media_url.is_empty() {
        true => (direct_http, direct_https.or(Some(host.clone()))),
        false => (given("http")?, given("https")?),
    };
    Ok(BootUrls { media_http, media_https, host, firmware })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        boot: Boot,
    }

    fn urls_for(flags: &str) -> anyhow::Result<[String; 3]> {
        let urls = urls(&Flags::parse_from(["serve"].into_iter().chain(flags.split(' '))).boot, 8081, 8443)?;
        Ok([urls.media_http, urls.media_https, Some(urls.host)].map(|url| url.map(String::from).unwrap_or_default()))
    }

    #[test]
    fn the_advertised_host_gives_every_url() {
        let expected = ["http://[fd00::5]:8081/", "https://[fd00::5]:8443/", "https://[fd00::5]:8443/"];
        assert_eq!(urls_for("--advertise fd00::5").unwrap(), expected);
    }

    #[test]
    fn a_media_url_replaces_the_advertised_ones_for_bmcs_only() {
        let urls = urls_for("--advertise 192.0.2.1 --media-url http://198.51.100.1:30080").unwrap();
        assert_eq!(urls, ["http://198.51.100.1:30080/", "", "https://192.0.2.1:8443/"]);
    }

    #[test]
    fn ignition_is_never_offered_over_plain_http() {
        assert!(urls_for("--host-url http://192.0.2.1").unwrap_err().to_string().contains("https"));
        assert!(urls_for("--media-url http://192.0.2.1").unwrap_err().to_string().contains("--host-url"));
    }
}
