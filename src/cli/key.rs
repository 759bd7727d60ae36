//! `rackjoin key`.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::output;
use crate::app::settings::Storage;
use crate::app::storage::{explained, read_text, write_secret};
use crate::crypto::seal::Key;
use crate::model::secret::Secret;
use crate::registry::upkeep::move_to_newest_key;
use crate::store::keys;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new key
    Generate,
    /// Show the keys in the key file, and how many records are under each
    List(Storage),
    /// Put a new key first in the key file and encrypt every record with it; stop the service first
    Rotate(Storage),
}

pub async fn run(command: Command, json: bool) -> anyhow::Result<()> {
    match command {
        Command::Generate if json => output::print_json(&json!({"key": Key::generate().expose()})),
        Command::Generate => output::print(Key::generate().expose()),
        Command::List(storage) => list(&storage, json).await,
        Command::Rotate(storage) => {
            rotate(&storage).await?;
            list(&storage, json).await
        }
    }
}

async fn list(storage: &Storage, json: bool) -> anyhow::Result<()> {
    let key = storage.existing_key()?;
    let mut usage = keys::usage(storage.database_url()?.expose()).await.map_err(explained)?;
    let role = |id: &str| if id == key.id() { "encrypts" } else { "decrypts" };
    let mut rows: Vec<_> = key.ids().map(|id| (id.to_owned(), role(id), usage.remove(id).unwrap_or(0))).collect();
    rows.extend(usage.into_iter().map(|(id, records)| (id, "missing", records)));
    if json {
        let items: Vec<_> = rows.iter().map(|(id, role, n)| json!({"id": id, "role": role, "records": n})).collect();
        return output::print_json(&json!({"items": items, "next": null}));
    }
    let rows = rows.into_iter().map(|(id, role, records)| vec![id, role.to_owned(), records.to_string()]);
    output::print_table(&["KEY", "ROLE", "RECORDS"], rows)
}

/// The old keys stay in the file: they open a rotation that was cut short, and older backups.
async fn rotate(storage: &Storage) -> anyhow::Result<()> {
    let untouched = storage.open_stopped().await?;
    let path = storage.key_file()?.canonicalize()?;
    let before = path.metadata()?;
    write_secret(&path, &Secret::new(format!("{}\n{}", Key::generate().expose(), read_text(&path)?.trim())))?;
    // Under sudo, the service's own user must still be able to read it.
    std::os::unix::fs::chown(&path, Some(before.uid()), Some(before.gid()))?;
    std::fs::set_permissions(&path, before.permissions())?;
    untouched.close().await;
    drop(untouched);
    let store = storage.open_stopped().await?;
    move_to_newest_key(&store).await.map_err(explained)?;
    store.close().await;
    Ok(())
}
