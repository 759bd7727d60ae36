//! The ISOs being served. A BMC reads one in thousands of ranges, so a range costs no query.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::audience::{Admission, Audience};
use super::meter::{Reader, Reading};
use super::range::Served;
use crate::crypto::sha256;
use crate::enrollment::host_calls::CallError;
use crate::enrollment::{Enrollment, update};
use crate::image::HostIso;
use crate::model::failure::Explain;
use crate::model::id::Id;
use crate::registry::Service;
use crate::safety::MachineRecord;
use crate::store::StoreError;
use crate::store::tables::StoredOverlay;

/// How soon the first and the last read show in the record.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// Covers a change that another replica made and this one never heard of.
const TRUSTED_FOR: Duration = Duration::from_secs(30);
/// How long a range waits to learn that its URL has ended, before it is served anyway.
const RECHECK_PATIENCE: Duration = Duration::from_secs(3);
/// A BMC that gets a 503 gives up its mount, so a late reply is better.
const FIRST_READ_PATIENCE: Duration = Duration::from_secs(10);
/// An ISO that nobody reads leaves memory, and comes back from the store.
const IDLE_LIMIT: Duration = Duration::from_secs(600);
/// One that has ended leaves sooner: this long after a change to its enrollment, the record is read again.
const CHANGED_LIMIT: Duration = Duration::from_secs(10);

/// Of the secret in an ISO's URL.
type Hash = [u8; 32];

struct Entry {
    served: Arc<Served>,
    enrollment: Id,
    attempt: u32,
    expires_at: Timestamp,
    checked: Instant,
    is_stale: bool,
    changed: Option<Instant>,
    reader: Reader,
    audience: Audience,
}

impl Entry {
    fn note_change(&mut self) {
        self.is_stale = true;
        self.changed.get_or_insert_with(Instant::now);
    }
}

#[derive(Default)]
struct Entries {
    by_hash: HashMap<Hash, Entry>,
    hash_by_enrollment: HashMap<String, Hash>,
    /// Entries that are no longer served, until their last bytes are counted.
    ended: Vec<Entry>,
}

impl Entries {
    fn is_empty(&self) -> bool {
        self.by_hash.is_empty() && self.ended.is_empty()
    }

    fn end(&mut self, hash: &Hash) {
        self.ended.extend(self.by_hash.remove(hash));
    }
}

/// Bytes that are not in the record yet, by enrollment and attempt.
type Reads = HashMap<(Id, u32), u64>;

pub struct ServedIsos {
    service: Arc<Service>,
    entries: Mutex<Entries>,
    loaded: Notify,
}

impl ServedIsos {
    pub fn new(service: Arc<Service>) -> Self {
        Self { service, entries: Mutex::default(), loaded: Notify::new() }
    }

    pub async fn get(&self, secret: &str, peer: IpAddr) -> Result<Arc<Served>, CallError> {
        let hash = sha256(secret);
        self.refresh(secret, hash).await?;
        let (admission, served, id, attempt) = {
            let mut entries = self.entries.lock();
            let entry = entries.by_hash.get_mut(&hash).ok_or(CallError::Dead)?;
            match entry.audience.admit(peer) {
                Admission::Serve => return Ok(entry.served.clone()),
                other => (other, entry.served.clone(), entry.enrollment.clone(), entry.attempt),
            }
        };
        let note = |enrollment: &mut Enrollment| match &admission {
            Admission::Close(addresses) => enrollment.iso_read_by_its_bmc(attempt, addresses),
            _ => {
                enrollment.warn(format!("{peer} asked for the ISO and was refused, as only its BMC may read it"));
                Ok(())
            }
        };
        if admission != (Admission::Refuse { is_first: false })
            && !matches!(tokio::time::timeout(RECHECK_PATIENCE, update(&self.service, &id, note)).await, Ok(Ok(_)))
        {
            tracing::warn!(enrollment = %id, "cannot record who reads the ISO");
        }
        if matches!(admission, Admission::Refuse { .. }) { Err(CallError::Dead) } else { Ok(served) }
    }

    /// Leaves the ISO among the entries, if it is to be served.
    async fn refresh(&self, secret: &str, hash: Hash) -> Result<(), CallError> {
        let known = match self.entries.lock().by_hash.get_mut(&hash) {
            Some(entry) if !entry.is_stale && entry.checked.elapsed() < TRUSTED_FOR => return Ok(()),
            // Reads that arrive meanwhile go on as before, and so do all of them while the database is away.
            Some(entry) => {
                (entry.is_stale, entry.checked) = (false, Instant::now());
                Some(entry.expires_at)
            }
            None => None,
        };
        let patience = if known.is_some() { RECHECK_PATIENCE } else { FIRST_READ_PATIENCE };
        let found = tokio::time::timeout(patience, self.service.store.enrollment_by_media_secret(secret)).await;
        let now = self.service.clock.now();
        match (found, known) {
            (Ok(Ok(Some(enrollment))), known) if enrollment.live_media(now).is_some() => match known {
                Some(_) => {
                    self.entries.lock().by_hash.entry(hash).and_modify(|entry| entry.audience.follow(&enrollment));
                    Ok(())
                }
                None => self.load(hash, &enrollment).await,
            },
            (Ok(Err(_)) | Err(_), None) => Err(CallError::NotYet),
            (Ok(Err(_)) | Err(_), Some(expires_at)) if now < expires_at => Ok(()),
            _ => {
                self.entries.lock().end(&hash);
                Err(CallError::Dead)
            }
        }
    }

    async fn load(&self, hash: Hash, enrollment: &Enrollment) -> Result<(), CallError> {
        let (prepared, media) = enrollment.prepared.as_ref().zip(enrollment.media.as_ref()).ok_or(CallError::Dead)?;
        let image = self.service.obtain_image(&prepared.image).await?.ok_or(CallError::NotYet)?;
        let stored = self.service.store.get::<StoredOverlay>(enrollment.id.as_str()).await?.ok_or(CallError::Dead)?;
        let overlay = serde_json::from_value(stored.record.overlay).map_err(|error| StoreError::Unreadable {
            place: format!("overlays/{}", enrollment.id),
            cause: format!("{:?}", error.classify()),
        })?;
        let iso = HostIso::new(&image, overlay).inspect_err(|error| tracing::error!(%error, "cannot map an image"));
        let served = Arc::new(Served::new(iso.map_err(|_| CallError::NotYet)?, media.created_at.into()));
        let machine = match enrollment.machine.as_ref().filter(|_| enrollment.uses_bmc()) {
            Some(id) => self.service.store.get::<MachineRecord>(id.as_str()).await?,
            None => None,
        };
        let audience = Audience::of(enrollment, machine.as_ref().and_then(|it| Some(it.bmc()?.address.host()))).await;
        let audience = audience.ok_or(CallError::NotYet)?;
        let mut entries = self.entries.lock();
        entries.hash_by_enrollment.insert(enrollment.id.to_string(), hash);
        entries.by_hash.entry(hash).or_insert(Entry {
            served,
            enrollment: enrollment.id.clone(),
            attempt: enrollment.attempt,
            expires_at: media.expires_at,
            checked: Instant::now(),
            is_stale: false,
            changed: None,
            reader: Reader::default(),
            audience,
        });
        self.loaded.notify_one();
        Ok(())
    }

    /// Never returns. Runs on every replica.
    pub async fn maintain(&self) {
        tokio::join!(self.follow_changes(), self.tend_entries());
    }

    async fn follow_changes(&self) {
        let mut changes = self.service.store.changes();
        loop {
            let change = changes.next().await;
            let Entries { by_hash, hash_by_enrollment, .. } = &mut *self.entries.lock();
            match change.key_of::<Enrollment>() {
                Some(id) => hash_by_enrollment
                    .get(id)
                    .and_then(|hash| by_hash.get_mut(hash))
                    .into_iter()
                    .for_each(Entry::note_change),
                None if change.may_concern::<Enrollment>() => by_hash.values_mut().for_each(Entry::note_change),
                None => {}
            }
        }
    }

    async fn tend_entries(&self) {
        let mut reads = Reads::new();
        loop {
            let changed = self.look_at_entries(&mut reads);
            let records = join_all(std::mem::take(&mut reads).into_iter().map(|read| self.record(read)));
            let checks = join_all(changed.into_iter().map(|(hash, id)| self.drop_if_ended(hash, id)));
            reads.extend(tokio::join!(records, checks).0.into_iter().flatten());
            if reads.is_empty() && self.entries.lock().is_empty() {
                self.loaded.notified().await;
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }

    /// Adds to `reads`, and returns the ISOs that may have ended.
    fn look_at_entries(&self, reads: &mut Reads) -> Vec<(Hash, Id)> {
        let Entries { by_hash, hash_by_enrollment, ended } = &mut *self.entries.lock();
        let mut count = |entry: &Entry, Reading { fresh, to_record }| {
            self.service.vitals.iso_bytes.inc_by(fresh);
            if to_record > 0 {
                *reads.entry((entry.enrollment.clone(), entry.attempt)).or_default() += to_record;
            }
        };
        let mut changed = Vec::new();
        for (hash, entry) in by_hash.iter_mut() {
            let reading = entry.reader.look(&entry.served.meter);
            count(entry, reading);
            if entry.changed.take_if(|changed| changed.elapsed() > CHANGED_LIMIT).is_some() {
                changed.push((*hash, entry.enrollment.clone()));
            }
        }
        let idle = by_hash.extract_if(|_, entry| entry.reader.is_quiet() && entry.checked.elapsed() > IDLE_LIMIT);
        for mut entry in idle.map(|(_, entry)| entry).chain(std::mem::take(ended)) {
            let reading = entry.reader.last_look(&entry.served.meter);
            count(&entry, reading);
        }
        hash_by_enrollment.retain(|_, hash| by_hash.contains_key(hash));
        changed
    }

    async fn drop_if_ended(&self, hash: Hash, id: Id) {
        let found = self.service.store.get::<Enrollment>(id.as_str()).await;
        let mut entries = self.entries.lock();
        let Some(entry) = entries.by_hash.get_mut(&hash) else { return };
        let Ok(found) = found else {
            entry.changed.get_or_insert_with(Instant::now);
            return;
        };
        match found.as_ref().and_then(|enrollment| enrollment.live_media(self.service.clock.now())) {
            Some(media) if sha256(media.secret.expose()) == hash => entry.expires_at = media.expires_at,
            _ => entries.end(&hash),
        }
    }

    /// Hands the bytes back if they are to be tried again: they may be the only sign that the BMC reached us.
    async fn record(&self, ((id, attempt), bytes): ((Id, u32), u64)) -> Option<((Id, u32), u64)> {
        let add = |enrollment: &mut Enrollment| enrollment.iso_read(attempt, bytes, self.service.clock.now());
        let error = update(&self.service, &id, add).await.err()?;
        tracing::debug!(%error, enrollment = %id, "cannot record reads of the ISO");
        error.is_transient().then_some(((id, attempt), bytes))
    }
}
