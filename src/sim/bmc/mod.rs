//! A simulated BMC. It serves a made-up or recorded tree, behaves on writes as its vendor is reported to, and boots
//! the ISO only if that BMC would. It shares no code and no profile with the client.

mod boot;
mod boot_override;
mod login;
mod media;
mod port;
mod quirk;
mod read;
mod server;
mod shared;
mod spec;
mod state;
mod tree;
mod vendor;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use parking_lot::{Mutex, MutexGuard};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rustls::ServerConfig;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

pub use self::quirk::{Naming, PolicyChange, Quirk};
pub use self::shared::Faults;
use self::shared::{Link, Shared};
pub use self::spec::BmcSpec;
pub use self::state::Booted;
use self::state::State;
use self::tree::Tree;
pub use self::vendor::Vendor;
use super::gate::Gate;
use crate::crypto::authority::Authority;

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
        let listener = port::bind((spec.listen, spec.port).into()).await?;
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
