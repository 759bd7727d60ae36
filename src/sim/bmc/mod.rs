//! A simulated BMC. It serves a made-up or recorded tree, behaves on writes as its vendor is reported to, and boots
//! the ISO only if that BMC would. It shares no code and no profile with the client.

mod boot;

mod login;
mod media;
mod quirk;
mod read;
mod server;
mod state;
mod tree;
mod vendor;

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rustls::ServerConfig;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

pub use self::quirk::{Naming, PolicyChange, Quirk};
use self::state::State;
use self::tree::Tree;
pub use self::vendor::Vendor;
use super::gate::Gate;
use crate::crypto::authority::Authority;
use crate::model::machine::{Architecture, Drive};
use crate::model::network::Mac;

#[derive(Debug, Clone)]
pub struct BmcSpec {
    pub vendor: Vendor,
    /// In addition to the vendor's own.
    pub quirks: Vec<Quirk>,
    pub uuid: String,
    pub serial: String,
    pub username: String,
    pub password: String,
    pub powered_on: bool,
    pub listen: IpAddr,
    /// 0 for any that is free.
    pub port: u16,
    pub architecture: Architecture,
    pub drives: Vec<Drive>,
    pub macs: Vec<Mac>,
    /// What is in the slots at the start, by slot id.
    pub media: Vec<(String, Url)>,
    /// Served in place of a made-up tree, and of the identity and parts above.
    pub recording: Option<BTreeMap<String, Value>>,
    /// In place of the certificate that all simulated BMCs share.
    pub tls: Option<Arc<ServerConfig>>,
}

impl BmcSpec {
    /// A machine that is off, and whose identifiers no other `index` has.
    pub fn new(vendor: Vendor, index: u32) -> Self {
        Self {
            vendor,
            quirks: Vec::new(),
            uuid: format!("5ac00000-0000-4000-8000-{index:012x}"),
            serial: format!("SIM{index:07}"),
            username: "admin".into(),
            password: format!("simulated-{index}-password"),
            powered_on: false,
            listen: Ipv4Addr::LOCALHOST.into(),
            port: 0,
            architecture: Architecture::X86_64,
            drives: vec![Drive {
                name: Some("Drive 0".into()),
                model: Some("Simulated SSD".into()),
                serial: Some(format!("DISK{index:07}")),
                wwn: Some(format!("0x5000{index:012x}")),
                size_bytes: Some(480_103_981_056),
                rotational: Some(false),
                is_volume: false,
            }],
            macs: format!("0200{index:08x}").parse().into_iter().collect(),
            media: Vec::new(),
            recording: None,
            tls: None,
        }
    }

    /// A running machine from the output of `rackjoin bmc record`, which behaves as its vendor's do.
    pub fn recorded(json: &[u8]) -> serde_json::Result<Self> {
        let resources = serde_json::from_slice(json)?;
        Ok(Self { powered_on: true, ..Self::new(Vendor::of(&resources), 0) }.serving(resources))
    }

    pub fn serving(self, resources: BTreeMap<String, Value>) -> Self {
        Self { recording: Some(resources), ..self }
    }

    pub fn with(mut self, quirk: Quirk) -> Self {
        self.quirks.push(quirk);
        self
    }

    fn all_quirks(&self) -> impl Iterator<Item = Quirk> {
        self.vendor.quirks().iter().chain(&self.quirks).copied()
    }

    fn has(&self, quirk: Quirk) -> bool {
        self.all_quirks().any(|own| own == quirk)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Booted {
    Off,
    Cd {
        url: Url,
    },
    /// The firmware downloads this, and boots it from memory.
    Http {
        url: Url,
    },
    Pxe,
    Disk,
}

/// Trouble on the way to the BMC.
#[derive(Debug, Clone, Copy, Default)]
pub struct Faults {
    /// Of the requests; half are cut off before the BMC acts, and half after.
    pub drop_percent: u8,
    pub delay: Duration,
    pub seed: u64,
    /// Every request is cut off.
    pub dead: bool,
}

struct Shared {
    spec: Arc<BmcSpec>,
    state: Mutex<State>,
    link: Mutex<Link>,
    is_hung: watch::Sender<bool>,
}

struct Link {
    gate: Gate,
    faults: Faults,
    dice: StdRng,
    hangs_after: Option<&'static str>,
    /// The BMC that answers at this one's address now.
    successor: Option<Arc<Shared>>,
}

/// Stops when dropped.
pub struct SimBmc {
    shared: Arc<Shared>,
    socket: SocketAddr,
    _stop: DropGuard,
}

impl SimBmc {
    pub async fn start(spec: BmcSpec) -> io::Result<Self> {
        static TLS: LazyLock<Result<Arc<ServerConfig>, String>> = LazyLock::new(|| {
            let identity =
                Authority::generate("Simulated BMCs").and_then(|ca| ca.issue_server(&["bmc.invalid".into()]));
            identity.and_then(|identity| identity.server_config()).map_err(|error| error.to_string())
        });
        let tls = spec.tls.clone().map_or_else(|| TLS.clone().map_err(io::Error::other), Ok)?;
        let tls = (!spec.has(Quirk::PlainHttp)).then_some(tls);
        let listener = tokio::net::TcpListener::bind((spec.listen, spec.port)).await?;
        let (socket, stop, spec) = (listener.local_addr()?, CancellationToken::new(), Arc::new(spec));
        let dice = StdRng::seed_from_u64(0);
        let link = Link { gate: Gate::default(), faults: Faults::default(), dice, hangs_after: None, successor: None };
        let state = State::new(spec.clone(), Tree::of(&spec));
        let shared = Arc::new(Shared {
            spec,
            state: Mutex::new(state),
            link: Mutex::new(link),
            is_hung: watch::Sender::new(false),
        });
        tokio::spawn(crate::net::serve::serve(listener, tls, server::router(shared.clone()), stop.clone()));
        Ok(Self { shared, socket, _stop: stop.drop_guard() })
    }

    pub fn address(&self) -> String {
        format!("{}://{}", if self.spec().has(Quirk::PlainHttp) { "http" } else { "https" }, self.socket)
    }

    pub fn socket(&self) -> SocketAddr {
        self.socket
    }

    pub fn spec(&self) -> &BmcSpec {
        &self.shared.spec
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock()
    }

    /// How often the machine has started, and what it runs now.
    pub fn boots(&self) -> watch::Receiver<(u64, Booted)> {
        self.state().boots.subscribe()
    }

    /// The running system restarts. It boots the CD again only if the override really persists.
    pub fn reboot(&self) {
        self.state().restart(false);
    }

    /// Someone starts the machine by hand.
    pub fn press_power_button(&self) {
        let mut state = self.state();
        state.is_on = true;
        state.restart(false);
    }

    /// The running system does nothing about a `GracefulShutdown`. Otherwise it is off a few requests later.
    pub fn ignore_shutdown(&self) {
        self.state().ignores_shutdown = true;
    }

    /// The running system powers itself off.
    pub fn halt(&self) {
        self.state().set_power(false);
    }

    /// A restart under firmware that prefers a CD to the disk.
    pub fn boot_from_cd_again(&self) {
        self.state().restart(true);
    }

    /// The image that the machine sees as its CD.
    pub fn inserted(&self) -> Option<Url> {
        self.state().cd()
    }

    /// The image in each slot that has one, by slot id.
    pub fn media(&self) -> BTreeMap<String, Url> {
        self.state().media.clone()
    }

    /// As a person does on the BMC's own pages.
    pub fn mount_by_hand(&self, slot: &str, url: Url) {
        self.state().media.insert(slot.to_owned(), url);
    }

    /// The value that a setting was last given, such as `VerifyCertificate`, `HttpBootUri` or `RMediaState`.
    pub fn setting(&self, name: &str) -> Value {
        self.state().stored[name].clone()
    }

    /// Every write that was asked for, carried out or not, as `METHOD path`. Logins and logouts are not writes.
    pub fn writes(&self) -> Vec<String> {
        self.state().writes.clone()
    }

    /// The `ResetType` of each reset among the writes.
    pub fn resets(&self) -> Vec<String> {
        self.state().resets.clone()
    }

    pub fn requests(&self) -> usize {
        self.state().requests
    }

    pub fn open_sessions(&self) -> usize {
        self.state().sessions.len()
    }

    pub fn rejected_logins(&self) -> usize {
        self.state().rejected_logins
    }

    /// Also ends the open sessions.
    pub fn set_password(&self, password: &str) {
        let mut state = self.state();
        state.password = password.to_owned();
        state.sessions.clear();
    }

    /// From now on `other` answers at this address, as when a DHCP lease passes on. The certificate stays the same.
    pub fn pass_address_to(&self, other: &Self) {
        self.shared.link.lock().successor = Some(other.shared.clone());
    }

    /// Answers `status` to each write whose path contains `part`, until `recover`.
    pub fn refuse_writes(&self, part: &'static str, status: u16) {
        self.state().refusal = Some((part, status));
    }

    /// Takes connections and answers nothing, until `recover`.
    pub fn hang(&self) {
        self.shared.is_hung.send_replace(true);
    }

    /// Hangs between handling the next request whose path contains `part` and replying to it.
    pub fn hang_after(&self, part: &'static str) {
        self.shared.link.lock().hangs_after = Some(part);
    }

    pub fn is_hung(&self) -> bool {
        *self.shared.is_hung.borrow()
    }

    /// Stops refusing, and answers the requests that have been waiting.
    pub fn recover(&self) {
        self.state().refusal = None;
        self.shared.is_hung.send_replace(false);
    }

    pub fn set_gate(&self, gate: Gate) {
        self.shared.link.lock().gate = gate;
    }

    pub fn set_faults(&self, faults: Faults) {
        let mut link = self.shared.link.lock();
        (link.faults, link.dice) = (faults, StdRng::seed_from_u64(faults.seed));
    }
}
