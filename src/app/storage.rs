//! The data directory: what appears there on first start, and opening the database with its key.

use std::fs::DirBuilder;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::settings::Storage;
use super::upgrade;
use crate::access::tokens;
use crate::crypto::authority::Authority;
use crate::crypto::seal::Key;
use crate::model::code::Code;
use crate::model::failure::{Explain, Failure};
use crate::model::secret::Secret;
use crate::model::token::Token;
use crate::store::backup::BackupError;
use crate::store::tables::Installation;
use crate::store::{CommitHook, Database, Store, StoreError, Stored, keys};

pub const ADMIN_TOKEN_FILE: &str = "admin-token";

/// `$XDG_DATA_HOME/rackjoin`.
pub fn default_data_dir() -> anyhow::Result<PathBuf> {
    let base = std::env::var_os("XDG_DATA_HOME").filter(|base| !base.is_empty()).map(PathBuf::from);
    let base = base.or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    Ok(base.context("there is no home directory; give --data-dir")?.join("rackjoin"))
}

impl Storage {
    pub fn data_dir(&self) -> anyhow::Result<PathBuf> {
        self.data_dir.clone().map_or_else(default_data_dir, Ok)
    }

    pub fn key_file(&self) -> anyhow::Result<PathBuf> {
        self.key_file.clone().map_or_else(|| Ok(self.data_dir()?.join("key")), Ok)
    }

    pub fn database_url(&self) -> anyhow::Result<Secret> {
        let default = || Ok(Secret::new(Database::sqlite_url(&self.data_dir()?.join("rackjoin.db"))));
        match (&self.database_url, &self.ca_file) {
            (Some(url), Some(ca_file)) => Ok(Secret::new(Database::url_trusting(url.expose(), ca_file))),
            (url, _) => url.clone().map_or_else(default, Ok),
        }
    }

    /// Creates the data directory, and a key if the database is empty and has none.
    pub async fn open(&self, hook: Option<CommitHook>) -> anyhow::Result<Store> {
        create_private_dir(&self.data_dir()?)?;
        let (url, path) = (self.database_url()?, self.key_file()?);
        let has_key = read_secret(&path)?.is_some();
        if let Some(file) = Database::emptied_file(url.expose()).filter(|_| has_key) {
            return Err(emptied(&file, &path).into());
        }
        let database = Database::connect(url.expose()).await.map_err(explained)?;
        match (database.is_empty().await.map_err(explained)?, has_key) {
            (true, false) => write_secret(&path, &Key::generate())?,
            (true, true) if self.data_dir()?.join("images").exists() => tracing::warn!(
                "the data directory was used before, but the database is empty, so this starts a new installation; \
                 if that is not meant, check --database-url or restore a backup"
            ),
            _ => {}
        }
        upgrade::open(database, self.existing_key()?, hook).await.map_err(explained)
    }

    pub fn existing_key(&self) -> anyhow::Result<Key> {
        let path = self.key_file()?;
        let Some(text) = read_secret(&path)? else {
            bail!(
                "the data is encrypted, but its key {} is missing\nhint: Restore that file, or name it with \
                 --key-file. Nothing was altered.",
                path.display()
            )
        };
        Key::parse(&text).with_context(|| format!("the key file {}", path.display()))
    }

    /// For commands that must have an existing database to themselves.
    pub async fn open_stopped(&self) -> anyhow::Result<Store> {
        let (key, url) = (self.existing_key()?, self.database_url()?);
        if keys::usage(url.expose()).await.map_err(explained)?.is_empty() {
            return Err(explained(BackupError::Empty));
        }
        let database = Database::connect(url.expose()).await.map_err(explained)?;
        let store = upgrade::open(database, key, None).await.map_err(explained)?;
        ensure!(
            !store.is_leased().await.map_err(explained)?,
            "another rackjoin is using the database\nhint: Stop every replica. One that was killed counts for ten \
             seconds more."
        );
        Ok(store)
    }
}

/// Starting afresh would forget which machines are nodes, and leave their certificates to expire.
fn emptied(database: &Path, key: &Path) -> Failure {
    Failure::new(
        Code::DatabaseDamaged,
        format!("the database {} has lost its contents, but its key {} is there", database.display(), key.display()),
        "Move that file aside. Then run `rackjoin restore` with a backup, or start again for a new installation. \
         Nothing was altered.",
    )
}

pub fn explained(error: impl Explain) -> anyhow::Error {
    error.failure().into()
}

/// The CA that all replicas share. The first to start makes it.
pub async fn authority(store: &Store) -> anyhow::Result<Authority> {
    loop {
        if let Some(installation) = store.get::<Installation>(Installation::KEY).await.map_err(explained)? {
            return Ok(installation.record.authority);
        }
        let mut installation = Stored::new(Installation {
            authority: Authority::generate("rackjoin CA")?,
            format: Installation::FORMAT,
            restored: None,
        });
        match store.begin().put(&mut installation).finish().await {
            Ok(()) | Err(StoreError::Conflict) => {}
            Err(error) => return Err(explained(error)),
        }
    }
}

/// A given token always becomes `admin`. Without one, a token is generated only while there is none at all.
pub async fn ensure_admin_token(store: &Store, data_dir: &Path, given: Option<&Secret>) -> anyhow::Result<()> {
    let path = data_dir.join(ADMIN_TOKEN_FILE);
    let token = match given {
        Some(given) => Secret::new(given.expose().trim()),
        None if !store.all::<Token>().await.map_err(explained)?.is_empty() => return Ok(()),
        None => {
            let token = tokens::generate();
            write_secret(&path, &token)?;
            tracing::info!("the admin token is in {}", path.display());
            token
        }
    };
    let is_usable = !token.expose().is_empty() && token.expose().bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_usable, "RACKJOIN_ADMIN_TOKEN must be printable ASCII with no spaces, and not empty");
    Ok(tokens::install_admin(store, &token).await?)
}

pub fn create_private_dir(path: &Path) -> anyhow::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot create {}", path.display()))
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// `None` if there is no such file.
pub fn read_secret(path: &Path) -> anyhow::Result<Option<Secret>> {
    match read_text(path) {
        Ok(text) => Ok(Some(Secret::new(text.trim()))),
        Err(error)
            if error.downcast_ref().is_some_and(|error: &std::io::Error| error.kind() == ErrorKind::NotFound) =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// For its owner alone, whole or not at all, and on disk before anything comes to depend on it.
pub fn write_secret(path: &Path, secret: &Secret) -> anyhow::Result<()> {
    let write = || -> std::io::Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", secret.expose())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        std::fs::File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
