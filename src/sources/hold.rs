//! A restored database does not know which devices were enrolled after the backup, so its sources wait for a person.

use std::collections::HashMap;

use crate::access::Caller;
use crate::model::code::Code;
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::names::Name;
use crate::netbox::Device;
use crate::sources::store::{Source, SourceDevice};
use crate::store::{Store, StoreError, Stored, retry_on_conflict};

pub const NEEDS_PERSON: &str = "it may have been enrolled after the backup that was restored, so pull it by hand";

pub fn explanation() -> Failure {
    Failure::new(
        Code::SourceHeld,
        "webhooks and timed pulls are held, since a staged device may have been enrolled after the restored backup",
        "Change the status of every device that is in use, then run `rackjoin source pull`.",
    )
}

/// Also drops the webhooks that were waiting when the backup was made, since they may have been acted on after it.
pub async fn after_restore(store: &Store) -> Result<(), StoreError> {
    let mut commit = store.begin();
    for mut source in store.all::<Source>().await? {
        for device in store.due_devices(&source.spec.name).await? {
            commit.delete(&device);
        }
        source.is_held = true;
        let message = format!("the source {} enrolls nothing by itself until a person pulls it", source.spec.name);
        commit.put(&mut source).event(Event::new("source.held", message));
    }
    commit.finish().await
}

/// Follows a person's pull. Those of the `staged` devices that it passed over go on waiting for one.
pub async fn lift(store: &Store, name: &Name, staged: &[Device], caller: &Caller) -> Result<(), StoreError> {
    retry_on_conflict(|| async {
        let Some(mut source) = store.get::<Source>(name.as_str()).await?.filter(|it| it.is_held) else { return Ok(()) };
        let mut known: HashMap<_, _> =
            store.all_source_devices(name).await?.into_iter().map(|it| (it.id, it)).collect();
        let mut commit = store.begin();
        for device in staged {
            let mut record =
                known.remove(&device.id).unwrap_or_else(|| Stored::new(SourceDevice::new(name, device.id)));
            if !record.is_settled() {
                (record.needs_person, record.due) = (true, true);
                commit.put(&mut record);
            }
        }
        source.is_held = false;
        let event = Event::new("source.resumed", format!("the source {name} enrolls by itself again")).by(caller);
        commit.put(&mut source).event(event).finish().await
    })
    .await
}
