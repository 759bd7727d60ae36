//! Runs on the leader: forgets old events, and moves records to the newest key.

use jiff::Timestamp;

use super::Service;
use crate::model::event::Event;
use crate::store::{Store, StoreError};

/// Never returns.
pub async fn run(service: &Service) {
    loop {
        let oldest = Timestamp::now() - service.tuning.event_retention;
        if let Err(error) = service.store.forget_events_before(oldest).await {
            tracing::warn!(%error, "cannot forget old events");
        }
        if let Err(error) = move_to_newest_key(&service.store).await {
            tracing::warn!(%error, "cannot move records to the newest key");
        }
        tokio::time::sleep(service.tuning.upkeep_interval()).await;
    }
}

/// Returns the number of records moved.
pub async fn move_to_newest_key(store: &Store) -> Result<usize, StoreError> {
    let count = store.reseal().await?;
    if count > 0 {
        let message = format!("encrypted {count} records with the key {}", store.key_id());
        store.begin().event(Event::new("key.rotated", message)).finish().await?;
    }
    Ok(count)
}
