//! `rackjoin backup` and `rackjoin restore`.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::json;

use super::output::{self, Usage, local_time};
use crate::app::settings::Storage;
use crate::app::storage::{create_private_dir, explained};
use crate::app::{restore, upgrade};
use crate::store::backup::{self, Summary};
use crate::store::tables::Restored;
use crate::store::{Database, Store, Stored, keys};

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The file to create, or - for standard output
    file: PathBuf,
    #[command(flatten)]
    storage: Storage,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A file from `rackjoin backup`, or - for standard input
    #[arg(required_unless_present = "in_place")]
    file: Option<PathBuf>,
    /// The database was put back by other means, such as a snapshot: only end its unfinished work
    #[arg(long, conflicts_with = "file")]
    in_place: bool,
    #[command(flatten)]
    storage: Storage,
}

pub async fn backup(BackupArgs { file, storage }: BackupArgs, json: bool) -> anyhow::Result<()> {
    let url = storage.database_url()?;
    if storage.key_file.is_some()
        && let Err(error) = check_key(&storage).await
    {
        output::remark(format!("warning: that key file will not open this backup: {error:#}"));
    }
    if file == Path::new("-") {
        ensure!(!std::io::stdout().is_terminal(), Usage("a backup is binary: redirect it, or name a file".into()));
        return backup::write(url.expose(), std::io::stdout()).await.map(drop).map_err(explained);
    }
    ensure!(!file.exists(), "{} exists, and a backup overwrites nothing", file.display());
    let unwritable = || format!("cannot write {}", file.display());
    let folder = std::path::absolute(&file)?.with_file_name("");
    let draft = tempfile::NamedTempFile::new_in(&folder).with_context(unwritable)?;
    let summary = backup::write(url.expose(), draft.as_file()).await.map_err(explained)?;
    draft.as_file().sync_all().with_context(unwritable)?;
    draft.persist_noclobber(&file).with_context(unwritable)?;
    File::open(folder)?.sync_all()?;
    if json {
        return output::print_json(&summary);
    }
    let (rows, file) = (summary.rows, file.display());
    output::print(format!("Wrote {rows} rows to {file}. The key is not in it: keep a copy of the key file elsewhere."))
}

/// A backup needs no key, but is useless without the right one.
async fn check_key(storage: &Storage) -> anyhow::Result<()> {
    let key = storage.existing_key()?;
    // A database that cannot be read fails the backup itself.
    let needed = keys::usage(storage.database_url()?.expose()).await.unwrap_or_default();
    let lacking = needed.into_keys().find(|id| !key.ids().any(|own| own == id));
    lacking.map_or(Ok(()), |id| Err(anyhow::anyhow!("it lacks the key {id}")))
}

pub async fn restore(RestoreArgs { file, storage, .. }: RestoreArgs, json: bool) -> anyhow::Result<()> {
    let (store, summary) = match file {
        Some(file) => load(&storage, &file).await.map(|(store, summary)| (store, Some(summary)))?,
        None => (storage.open_stopped().await?, None),
    };
    if store.get::<Restored>(Restored::KEY).await.map_err(explained)?.is_none() {
        store.begin().put(&mut Stored::new(Restored {})).finish().await.map_err(explained)?;
    }
    let ended = store.unfinished_enrollments().await.map_err(explained)?;
    restore::complete(&store).await.map_err(explained)?;
    store.close().await;
    if json {
        return output::print_json(&json!({"backup": summary, "ended_enrollments": ended}));
    }
    if let Some(Summary { taken_at, rows }) = summary {
        output::print(format!("Restored {rows} rows, as of {}.", local_time(taken_at)))?;
    }
    output::print(format!(
        "Unfinished enrollments ended: {}. Tokens revoked and hosts removed since the backup are back: check them.",
        ended.len()
    ))
}

async fn load(storage: &Storage, file: &Path) -> anyhow::Result<(Store, Summary)> {
    let key = storage.existing_key()?;
    let file: Box<dyn Read> = match file == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => Box::new(File::open(file).with_context(|| format!("cannot read {}", file.display()))?),
    };
    if storage.database_url.is_none() {
        create_private_dir(&storage.data_dir()?)?;
    }
    let database = Database::connect(storage.database_url()?.expose()).await.map_err(explained)?;
    let summary = backup::read(&database, &key, file).await.map_err(explained)?;
    Ok((upgrade::open(database, key, None).await.map_err(explained)?, summary))
}
