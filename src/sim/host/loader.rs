//! From the firmware to a running initramfs: by an ISO or by iPXE, and then the root file system.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, StatusCode, header};
use url::Url;

use super::cdrom::Cdrom;
use super::config::exchange;
use super::machine::Machine;
use crate::image::inspect::{Layout, ReadRange, unpack_archive};

/// A simulated host reads no more of a root file system, however large the image.
const ROOTFS_READ: &str = "bytes=-4194304";

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Cd(&'a Url),
    Http(&'a Url),
    /// The script that the site's DHCP names.
    Ipxe(&'a Url),
}

/// What the boot loader put in memory.
pub(super) struct Loaded {
    pub kernel_line: String,
    /// The host's own archive, by path.
    pub files: BTreeMap<String, Vec<u8>>,
    pub cdrom: Option<Cdrom>,
    /// It came with the ISO or the initrd.
    has_rootfs: bool,
}

impl Loaded {
    pub fn argument(&self, name: &str) -> Option<&str> {
        self.kernel_line.split_whitespace().rev().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    async fn from_iso(iso: &impl ReadRange) -> anyhow::Result<Self> {
        let layout = Layout::read(iso).await?;
        let (files, kernel_line) = (layout.members()?, layout.kernel_args.map(|line| line.current).unwrap_or_default());
        let has_rootfs = kernel_line.contains("coreos.liveiso=");
        ensure!(!has_rootfs || layout.files.rootfs.is_some(), "it is to mount a rootfs.img that it lacks");
        Ok(Self { kernel_line, files, cdrom: None, has_rootfs })
    }
}

impl Machine {
    /// `None` if the firmware goes on to its disk.
    pub(super) async fn load(&self, source: Source<'_>) -> anyhow::Result<Option<Loaded>> {
        // Neither a BMC nor an initramfs has a way to know the service's CA.
        let client = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
        let client = client.redirect(reqwest::redirect::Policy::none()).build()?;
        let loaded = match source {
            Source::Cd(url) => {
                let cdrom = Cdrom::mount(client.clone(), url, self.spec.pace.retry).await?;
                let loaded = Loaded::from_iso(&cdrom).await?;
                Loaded { cdrom: Some(cdrom), ..loaded }
            }
            Source::Http(url) => {
                ensure!(url.scheme() == "http" && url.path().ends_with(".iso"), "HTTP boot takes no such URL");
                Loaded::from_iso(&download(&client, url).await?).await?
            }
            Source::Ipxe(script) => match self.run_ipxe(&client, script.clone()).await? {
                Some(loaded) => loaded,
                None => return Ok(None),
            },
        };
        if !loaded.has_rootfs {
            self.fetch_rootfs(&client, loaded.argument("coreos.live.rootfs_url").context("it has no rootfs")?).await?;
        }
        Ok(Some(loaded))
    }

    async fn fetch_rootfs(&self, client: &Client, url: &str) -> anyhow::Result<()> {
        ensure!(!self.faults().initramfs_lacks_network, "the initramfs has no network");
        let (url, retry) = (Url::parse(url)?, self.spec.pace.retry);
        let head = exchange(|| client.head(url.clone()), usize::MAX, retry).await.map_err(anyhow::Error::msg)?;
        let request = || client.get(url.clone()).header(header::RANGE, ROOTFS_READ);
        let rootfs = exchange(request, usize::MAX, retry).await.map_err(anyhow::Error::msg)?;
        ensure!(head.status() == StatusCode::OK && rootfs.status().is_success(), "the rootfs gave {}", rootfs.status());
        Ok(())
    }

    /// Knows the few commands that a boot needs.
    async fn run_ipxe(&self, client: &Client, mut place: Url) -> anyhow::Result<Option<Loaded>> {
        let (mut kernel_line, mut initrd) = (String::new(), Bytes::new());
        'scripts: loop {
            let script = String::from_utf8(download(client, &place).await?.into())?;
            for command in script.strip_prefix("#!ipxe\n").context("that is no iPXE script")?.lines() {
                let words = command.split(' ').take_while(|word| *word != "||").filter(|word| !word.starts_with("--"));
                let words: Vec<_> = words.map(|word| self.expand(word)).collect();
                match Vec::from_iter(words.iter().map(String::as_str))[..] {
                    ["chain", next] => {
                        place = place.join(next)?;
                        continue 'scripts;
                    }
                    ["kernel", kernel, ref line @ ..] => {
                        download(client, &place.join(kernel)?).await?;
                        kernel_line = line.join(" ");
                    }
                    ["initrd", file] => initrd = download(client, &place.join(file)?).await?,
                    ["boot"] => break 'scripts,
                    ["exit", ..] => return Ok(None),
                    _ => bail!("{command}: command not found"),
                }
            }
            return Ok(None);
        }
        // A simulated initramfs is a few bytes of filler, so what follows after many more is behind a rootfs.
        let archive = |at: usize| initrd[at..].starts_with(b"\x1f\x8b").then(|| unpack_archive(&initrd[at..]).ok())?;
        let found = (0..initrd.len()).step_by(4).find_map(|at| Some((at, archive(at)?)));
        let (offset, files) = found.context("the initrd holds no archive of the host's")?;
        ensure!(!kernel_line.contains("coreos.liveiso="), "the initramfs waits for a CD");
        Ok(Some(Loaded { kernel_line, files, cdrom: None, has_rootfs: offset > 64 }))
    }

    fn expand(&self, word: &str) -> String {
        let (dmi, mac) = (self.dmi(), self.bmc.spec().macs.first().map(ToString::to_string));
        let serial = utf8_percent_encode(&dmi.product_serial.unwrap_or_default(), NON_ALPHANUMERIC).to_string();
        let settings = [
            ("${uuid}", dmi.product_uuid.unwrap_or_default()),
            ("${netX/mac:hexhyp}", mac.unwrap_or_default().replace(':', "-")),
            ("${serial:uristring}", serial),
        ];
        settings.iter().fold(word.to_owned(), |word, (name, value)| word.replace(name, value))
    }
}

/// Firmware tries once.
async fn download(client: &Client, url: &Url) -> anyhow::Result<Bytes> {
    let reply = client.get(url.clone()).send().await.and_then(reqwest::Response::error_for_status);
    Ok(reply.map_err(reqwest::Error::without_url)?.bytes().await.map_err(reqwest::Error::without_url)?)
}
