//! The records of the hardware, and the only way to act on it. The rule itself is in `safety`.

mod control;
mod identify;
mod job;
mod nodes;
mod store;

pub use self::control::{Control, ControlError};
pub use self::identify::{Identified, identify};
pub use self::job::{Job, busy_with, supervise};
pub use self::nodes::search_nodes;
use crate::model::machine::Machine;
use crate::registry::Service;
use crate::safety::Sighting;
use crate::store::{Store, StoreError, retry_on_conflict};

/// Puts a machine on record that its BMC has described, whatever becomes of the job that looked.
pub async fn record(service: &Service, seen: &Sighting, hardware: &Machine) -> Result<(), StoreError> {
    if seen.serial_doubt.is_some() {
        return Ok(());
    }
    retry_on_conflict(|| async {
        let Identified { mut machine, seen, .. } =
            identify(None, service.store.machines_like(seen).await?, seen.clone(), true);
        machine.describe(&seen, hardware, service.clock.now());
        service.store.begin().put(&mut machine).finish().await
    })
    .await
}

/// A machine that the backup shows as started by us may have been put to other use since.
pub async fn after_restore(store: &Store) -> Result<(), StoreError> {
    let mut cursor = None;
    loop {
        let mut page = store.machines(cursor.as_deref()).await?;
        let mut commit = store.begin();
        for machine in &mut page.items {
            if machine.note_restore() {
                commit.put(machine);
            }
        }
        commit.finish().await?;
        cursor = page.next;
        if cursor.is_none() {
            return Ok(());
        }
    }
}
