//! Which of a listener's connections may stay.
//!
//! A connection is *known* once it has had a successful reply, which on a boot listener takes a secret URL. Until then
//! it is a *stranger*. A full listener never turns a newcomer away: it drops the connection that it will miss least.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

/// How long a stranger may take over its TLS handshake and a request's head.
pub(super) const STRANGER_PATIENCE: Duration = Duration::from_secs(60);
/// A BMC mounts its ISO and then reads nothing until the server's firmware has started, which can take half an hour.
pub(super) const KNOWN_PATIENCE: Duration = Duration::from_secs(2 * 3600);

pub(super) struct Crowd {
    capacity: usize,
    room: Arc<Semaphore>,
    clients: Mutex<HashMap<u64, Arc<Client>>>,
    admitted: AtomicU64,
    opened: Instant,
}

pub(super) struct Client {
    pub(super) address: SocketAddr,
    known: AtomicBool,
    /// A handler is working on its request.
    waiting: AtomicBool,
    /// Microseconds after `opened`.
    last_progress: AtomicU64,
    opened: Instant,
    dismissed: Notify,
}

/// One connection's share of the capacity.
pub(super) struct Place {
    number: u64,
    client: Arc<Client>,
    crowd: Arc<Crowd>,
    _room: Option<OwnedSemaphorePermit>,
}

impl Crowd {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        let room = Arc::new(Semaphore::new(capacity));
        Arc::new(Self { capacity, room, clients: Mutex::default(), admitted: 0.into(), opened: Instant::now() })
    }

    /// When full, waits only for the dropped connection to close.
    pub(super) async fn admit(self: &Arc<Self>, address: SocketAddr) -> Place {
        if self.room.available_permits() == 0 {
            self.dismiss_one();
        }
        let room = self.room.clone().acquire_owned().await.ok();
        let client = Arc::new(Client {
            address,
            known: false.into(),
            waiting: false.into(),
            last_progress: 0.into(),
            opened: self.opened,
            dismissed: Notify::new(),
        });
        client.progressed();
        let number = self.admitted.fetch_add(1, Relaxed);
        self.clients.lock().insert(number, client.clone());
        Place { number, client, crowd: self.clone(), _room: room }
    }

    /// Strangers go first, but keep a quarter of the places, or newcomers would only push each other out. Within its
    /// kind, the address with the most connections loses its quietest.
    fn dismiss_one(&self) {
        let clients = self.clients.lock();
        let (known, strangers): (Vec<_>, Vec<_>) = clients.iter().partition(|(_, client)| client.known.load(Relaxed));
        let candidates = if strangers.len() > self.capacity / 4 || known.is_empty() { strangers } else { known };
        let mut shares: HashMap<IpAddr, usize> = HashMap::new();
        for (_, client) in &candidates {
            *shares.entry(client.address.ip()).or_default() += 1;
        }
        let least_missed = candidates.into_iter().min_by_key(|(number, client)| {
            (Reverse(shares.get(&client.address.ip())), client.last_progress.load(Relaxed), **number)
        });
        if let Some((_, client)) = least_missed {
            tracing::debug!(peer = %client.address, "the listener is full; dropping a connection");
            client.dismissed.notify_one();
        }
    }
}

impl Client {
    pub(super) fn asked(&self) {
        self.waiting.store(true, Relaxed);
        self.progressed();
    }

    pub(super) fn answered(&self, successfully: bool) {
        self.progressed();
        self.known.fetch_or(successfully, Relaxed);
        self.waiting.store(false, Relaxed);
    }

    pub(super) fn progressed(&self) {
        self.last_progress.store(self.opened.elapsed().as_micros() as u64, Relaxed);
    }

    async fn outstayed(&self) {
        loop {
            let is_trusted = self.known.load(Relaxed) || self.waiting.load(Relaxed);
            let patience = if is_trusted { KNOWN_PATIENCE } else { STRANGER_PATIENCE };
            let deadline = self.opened + Duration::from_micros(self.last_progress.load(Relaxed)) + patience;
            let now = Instant::now();
            if deadline <= now {
                return;
            }
            // The deadline comes closer again when a stranger's request fails.
            tokio::time::sleep_until(deadline.min(now + STRANGER_PATIENCE)).await;
        }
    }
}

impl Place {
    pub(super) fn client(&self) -> &Client {
        &self.client
    }

    /// Runs `conversation` until it ends, has been quiet for too long, or must make room.
    pub(super) async fn hold_during(&self, conversation: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = self.client.dismissed.notified() => {}
            () = conversation => {}
            () = self.client.outstayed() => {}
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.crowd.clients.lock().remove(&self.number);
    }
}
