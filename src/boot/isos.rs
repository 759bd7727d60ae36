//! The ISOs being served. A BMC reads one in thousands of ranges, so a range costs no query.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::meter::{Reader, Reading};
use super::range::Served;
use crate::crypto::sha256;
use crate::enrollment::host_calls::CallError;
use crate::enrollment::update;
use crate::image::HostIso;
use crate::model::enrollment::{Enrollment, State};
use crate::model::id::Id;
use crate::service::Service;
use crate::store::StoreError;
use crate::store::tables::StoredOverlay;

/// How soon the first and the last read show in the record.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// Covers a change that another replica made and this one never heard of.
const TRUSTED_FOR: Duration = Duration::from_secs(30);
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
    checked: Instant,
    is_stale: bool,
    changed: Option<Instant>,
    reader: Reader,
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
}

#[derive(Default)]
struct Due {
    /// An enrollment, its attempt, and bytes to add.
    reads: Vec<(Id, u32, u64)>,
    /// By hash, the ISOs that may have ended.
    changed: Vec<(Hash, Id)>,
}

pub struct ServedIsos {
    service: Arc<Service>,
    entries: Mutex<Entries>,
    stocked: Notify,
}

impl ServedIsos {
    pub fn new(service: Arc<Service>) -> Self {
        Self { service, entries: Mutex::default(), stocked: Notify::new() }
    }

    pub async fn get(&self, secret: &str) -> Result<Arc<Served>, CallError> {
        let hash = sha256(secret);
        let known = match self.entries.lock().by_hash.get_mut(&hash) {
            Some(entry) if !entry.is_stale && entry.checked.elapsed() < TRUSTED_FOR => return Ok(entry.served.clone()),
            // Reads that arrive meanwhile go on as before, and so do all of them while the database is away.
            Some(entry) => {
                (entry.is_stale, entry.checked) = (false, Instant::now());
                Some(entry.served.clone())
            }
            None => None,
        };
        let lookup = self.service.store.enrollment_by_media_secret(secret);
        let found = match (&known, tokio::time::timeout(Duration::from_secs(3), lookup).await) {
            (_, Ok(Ok(found))) => found,
            (Some(served), _) => return Ok(served.clone()),
            (None, _) => return Err(CallError::NotYet),
        };
        match (found.filter(|enrollment| enrollment.live_media(Timestamp::now()).is_some()), known) {
            (Some(_), Some(served)) => Ok(served),
            (Some(enrollment), None) => self.stock(hash, &enrollment).await,
            (None, _) => {
                self.entries.lock().by_hash.remove(&hash);
                Err(CallError::Dead)
            }
        }
    }

    async fn stock(&self, hash: Hash, enrollment: &Enrollment) -> Result<Arc<Served>, CallError> {
        let (prepared, media) = enrollment.prepared.as_ref().zip(enrollment.media.as_ref()).ok_or(CallError::Dead)?;
        let image = self.service.obtain_image(&prepared.image).await?.ok_or(CallError::NotYet)?;
        let stored = self.service.store.get::<StoredOverlay>(enrollment.id.as_str()).await?.ok_or(CallError::Dead)?;
        let overlay = serde_json::from_value(stored.record.overlay).map_err(|error| StoreError::Unreadable {
            place: format!("overlays/{}", enrollment.id),
            cause: format!("{:?}", error.classify()),
        })?;
        let iso = HostIso::new(&image, overlay).inspect_err(|error| tracing::error!(%error, "cannot map an image"));
        let served = Arc::new(Served::new(iso.map_err(|_| CallError::NotYet)?, media.created_at.into()));
        let mut entries = self.entries.lock();
        entries.hash_by_enrollment.insert(enrollment.id.to_string(), hash);
        let entry = entries.by_hash.entry(hash).or_insert(Entry {
            served,
            enrollment: enrollment.id.clone(),
            attempt: enrollment.attempt,
            checked: Instant::now(),
            is_stale: false,
            changed: None,
            reader: Reader::default(),
        });
        self.stocked.notify_one();
        Ok(entry.served.clone())
    }

    /// Never returns. Runs on every replica.
    pub async fn maintain(&self) {
        tokio::join!(self.follow_changes(), self.tend_entries());
    }

    async fn follow_changes(&self) {
        let mut changes = self.service.store.changes();
        loop {
            let change = changes.next().await;
            let Entries { by_hash, hash_by_enrollment } = &mut *self.entries.lock();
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
        loop {
            if self.entries.lock().by_hash.is_empty() {
                self.stocked.notified().await;
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
            let Due { reads, changed } = self.look_at_entries();
            join_all(reads.into_iter().map(|(id, attempt, bytes)| self.record(id, attempt, bytes))).await;
            join_all(changed.into_iter().map(|(hash, id)| self.drop_if_ended(hash, id))).await;
        }
    }

    fn look_at_entries(&self) -> Due {
        let Entries { by_hash, hash_by_enrollment } = &mut *self.entries.lock();
        let mut due = Due::default();
        by_hash.retain(|hash, entry| {
            let Reading { fresh, to_record } = entry.reader.look(&entry.served.meter);
            self.service.vitals.iso_bytes.inc_by(fresh);
            if to_record > 0 {
                due.reads.push((entry.enrollment.clone(), entry.attempt, to_record));
            }
            if entry.changed.take_if(|changed| changed.elapsed() > CHANGED_LIMIT).is_some() {
                due.changed.push((*hash, entry.enrollment.clone()));
            }
            fresh > 0 || entry.checked.elapsed() < IDLE_LIMIT
        });
        hash_by_enrollment.retain(|_, hash| by_hash.contains_key(hash));
        due
    }

    async fn drop_if_ended(&self, hash: Hash, id: Id) {
        let Ok(found) = self.service.store.get::<Enrollment>(id.as_str()).await else { return };
        let media = found.as_ref().and_then(|enrollment| enrollment.live_media(Timestamp::now()));
        if media.is_none_or(|media| sha256(media.secret.expose()) != hash) {
            self.entries.lock().by_hash.remove(&hash);
        }
    }

    async fn record(&self, id: Id, attempt: u32, bytes: u64) {
        let add = |enrollment: &mut Enrollment| {
            if enrollment.state == State::Booting && enrollment.progress.iso_bytes_read == 0 {
                enrollment.saw("iso.read", "the ISO is being read", Timestamp::now());
            }
            enrollment.progress.iso_bytes_read += bytes;
            enrollment.attempt == attempt
        };
        if let Err(error) = update(&self.service, &id, add).await {
            tracing::debug!(%error, enrollment = %id, "cannot record reads of the ISO");
        }
    }
}
