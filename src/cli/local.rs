//! How a client finds a service on the same machine, and its token.

use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::app::settings::Settings;
use crate::app::storage::{ADMIN_TOKEN_FILE, create_private_dir, default_data_dir, read_secret};
use crate::model::secret::Secret;

#[derive(Serialize, Deserialize)]
pub struct LocalService {
    pub url: Url,
    data_dir: PathBuf,
}

/// A note for clients, which counts only while its service holds the lock on it.
pub struct Announcement {
    notes: Vec<(PathBuf, File)>,
}

impl Announcement {
    /// The note goes in the service's own data directory, and in the default one for clients that are told nothing.
    pub fn make(url: &Url, settings: &Settings) -> anyhow::Result<Self> {
        let data_dir = std::path::absolute(settings.storage.data_dir()?)?;
        let text = serde_json::to_vec(&LocalService { url: url.clone(), data_dir: data_dir.clone() })?;
        let post = |data_dir: PathBuf| -> anyhow::Result<_> {
            let folder = data_dir.join("running");
            create_private_dir(&folder)?;
            let path = folder.join(format!("{}.json", url.port_or_known_default().unwrap_or_default()));
            let mut file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&path)?;
            file.try_lock()?;
            file.set_len(0)?;
            file.write_all(&text)?;
            Ok((path, file))
        };
        // A read-only home, as in a container, only means that clients must be told.
        Ok(Self {
            notes: [data_dir].into_iter().chain(default_data_dir()).filter_map(|folder| post(folder).ok()).collect(),
        })
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        self.notes.iter().for_each(|(path, _)| drop(std::fs::remove_file(path)));
    }
}

impl LocalService {
    /// Those that run from `RACKJOIN_DATA_DIR`, or if that is unset, all of this user's.
    pub fn running() -> Vec<Self> {
        let data_dir = std::env::var_os("RACKJOIN_DATA_DIR").map(PathBuf::from).or_else(|| default_data_dir().ok());
        let notes = data_dir.and_then(|data_dir| std::fs::read_dir(data_dir.join("running")).ok());
        let read = |path: PathBuf| {
            let (mut file, mut text) = (File::open(path).ok()?, String::new());
            file.read_to_string(&mut text).ok()?;
            let is_alive = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
            serde_json::from_str(&text).ok().filter(|_| is_alive)
        };
        notes.into_iter().flatten().filter_map(|entry| read(entry.ok()?.path())).collect()
    }

    pub fn is_at(&self, url: &Url) -> bool {
        let same_host = url.host() == self.url.host() || url.host_str() == Some("localhost") && is_loopback(&self.url);
        same_host && url.scheme() == self.url.scheme() && url.port() == self.url.port()
    }

    pub fn token(&self) -> anyhow::Result<Option<Secret>> {
        match std::env::var("RACKJOIN_ADMIN_TOKEN") {
            Ok(token) => Ok(Some(Secret::new(token))),
            Err(_) => read_secret(&self.data_dir.join(ADMIN_TOKEN_FILE)),
        }
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(ip)) => ip.is_loopback(),
        Some(url::Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    }
}
