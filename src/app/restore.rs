//! A restored database describes the past. Machines have moved on, so nothing that it meant to do may be done.

use jiff::Timestamp;

use crate::model::event::Event;
use crate::store::tables::{Installation, Restored};
use crate::store::{Store, StoreError};

/// Ends all unfinished work if the database is marked as restored. The mark goes last, so a restore that is cut short
/// is completed at the next start, before any worker runs.
pub async fn complete(store: &Store) -> Result<(), StoreError> {
    if store.get::<Restored>(Restored::KEY).await?.is_none() {
        return Ok(());
    }
    store.begin().skip_event_numbers(Timestamp::now()).finish().await?;
    let ended = crate::enrollment::after_restore(store).await?;
    crate::machines::after_restore(store).await?;
    crate::batches::after_restore(store).await?;
    crate::removal::after_restore(store).await?;
    crate::power::after_restore(store).await?;
    crate::discovery::after_restore(store).await?;
    crate::sources::after_restore(store).await?;
    crate::access::sessions::after_restore(store).await?;
    let message = format!("restored the database, and ended {ended} unfinished enrollments");
    let mut commit = store.begin();
    if let Some(mut installation) = store.get::<Installation>(Installation::KEY).await? {
        installation.restored = Some(store.seq().await?);
        commit.put(&mut installation);
    }
    commit.discard::<Restored>(Restored::KEY).event(Event::new("database.restored", message)).finish().await
}
