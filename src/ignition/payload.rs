//! A pool's ignition, parsed once for all its hosts. What is not changed passes through as raw JSON, unread.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::IgnitionError;
use super::config::{PRIVATE, contents, decode_contents};
use super::kubeconfig::{self, Kubeconfig};
use crate::model::text::one_line;

type Raw = Arc<RawValue>;
type Object = BTreeMap<String, Raw>;

/// A clone shares the text, so a host's own copy costs little until it is serialized.
#[derive(Clone)]
pub struct Payload {
    root: Object,
    storage: Object,
    systemd: Object,
    passwd: Object,
    files: List,
    links: List,
    directories: List,
    units: List,
    users: List,
    core_user: CoreUser,
    kubeconfig: Arc<Kubeconfig>,
    /// Where in `files` it is. A copy under another path would leak the shared certificate just the same.
    kubeconfig_places: Vec<usize>,
}

impl Payload {
    /// Refuses whatever would later keep a host from getting its copy.
    pub fn parse(bytes: &[u8]) -> Result<Self, IgnitionError> {
        let mut root: Object = serde_json::from_slice(bytes).map_err(|error| {
            IgnitionError::Malformed(format!("not a JSON object (line {}, column {})", error.line(), error.column()))
        })?;
        let header: Value = root.get("ignition").map_or(Ok(Value::Null), |raw| read(raw, "ignition"))?;
        match header["version"].as_str() {
            Some(version) if version.starts_with("3.") => {}
            Some(version) => return Err(IgnitionError::Version(one_line(version, 20))),
            None => return Err(IgnitionError::Malformed("ignition.version is missing".to_owned())),
        }
        // Ignition would discard everything beside it, our additions included.
        if header["config"]["replace"]["source"].is_string() {
            return Err(IgnitionError::Pointer);
        }
        let mut storage = take(&mut root, "storage")?;
        let mut systemd = take(&mut root, "systemd")?;
        let mut passwd = take(&mut root, "passwd")?;
        let (files, users) = (List::take(&mut storage, "files")?, List::take(&mut passwd, "users")?);
        let (kubeconfig, kubeconfig_places) = find_kubeconfig(&files)?;
        Ok(Self {
            core_user: users.get("core").map_or(Ok(CoreUser::default()), |raw| read(raw, "the user core"))?,
            links: List::take(&mut storage, "links")?,
            directories: List::take(&mut storage, "directories")?,
            units: List::take(&mut systemd, "units")?,
            kubeconfig: Arc::new(kubeconfig),
            kubeconfig_places,
            files,
            users,
            root,
            storage,
            systemd,
            passwd,
        })
    }

    pub(super) fn api_server(&self) -> Option<&str> {
        self.kubeconfig.server()
    }

    /// Those of its files and links.
    pub(super) fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.entries.iter().chain(&self.links.entries).map(|(path, _)| &**path)
    }

    /// Only if it is inline and nothing is appended to it.
    pub(super) fn file_text(&self, path: &str) -> Option<String> {
        let entry: Value = read(self.files.get(path)?, "a file").ok()?;
        decode_contents(&entry["contents"]).filter(|_| entry["append"].as_array().is_none_or(Vec::is_empty))
    }

    pub(super) fn unit_text(&self, name: &str) -> Option<String> {
        read::<Value>(self.units.get(name)?, "a unit").ok()?["contents"].as_str().map(str::to_owned)
    }

    /// A list such as `luks`. One of the wrong shape is Ignition's to refuse.
    pub(super) fn storage_list(&self, name: &str) -> Vec<Value> {
        self.storage.get(name).and_then(|raw| read(raw, name).ok()).unwrap_or_default()
    }

    pub(super) fn merges_others(&self) -> bool {
        let header = self.root.get("ignition").and_then(|raw| read::<Value>(raw, "ignition").ok());
        header.is_some_and(|header| header["config"]["merge"].as_array().is_some_and(|others| !others.is_empty()))
    }

    /// A copy with `token` in place of the cluster's shared certificate. Call it before any file is added.
    pub(super) fn with_token(&self, token: &str) -> Result<Self, IgnitionError> {
        let (mut copy, replacement) = (self.clone(), write(&contents(&self.kubeconfig.with_token(token)?))?);
        for &place in &self.kubeconfig_places {
            let (_, raw) = &mut copy.files.entries[place];
            let mut entry: Object = read(raw, "a file")?;
            entry.remove("append");
            entry.insert("contents".to_owned(), replacement.clone());
            entry.insert("mode".to_owned(), write(&PRIVATE)?);
            *raw = write(&entry)?;
        }
        Ok(copy)
    }

    /// In place of whatever has its path.
    pub(super) fn add_file(&mut self, file: &Value) -> Result<(), IgnitionError> {
        let path = self.files.put(file)?;
        self.links.remove(&path);
        self.directories.remove(&path);
        Ok(())
    }

    pub(super) fn add_unit(&mut self, unit: &Value) -> Result<(), IgnitionError> {
        self.units.put(unit).map(drop)
    }

    pub(super) fn add_ssh_keys(&mut self, keys: &[String]) -> Result<(), IgnitionError> {
        if keys.is_empty() {
            return Ok(());
        }
        self.core_user.rest.insert("name".to_owned(), json!("core"));
        let own = self.core_user.keys.get_or_insert_default();
        for key in keys {
            // Ignition refuses a config that lists a key twice.
            if !own.iter().any(|own| own.trim() == key) {
                own.push(key.clone());
            }
        }
        self.users.put(&self.core_user).map(drop)
    }
}

fn find_kubeconfig(files: &List) -> Result<(Kubeconfig, Vec<usize>), IgnitionError> {
    let original = files.get(kubeconfig::PATH).ok_or(IgnitionError::Kubeconfig("is missing"))?;
    let original: Value = read(original, "the kubeconfig's entry")?;
    let kubeconfig = Kubeconfig::parse(&original["contents"])?;
    let mut places = Vec::new();
    for (place, (path, raw)) in files.entries.iter().enumerate() {
        let own: Value = take(&mut read(raw, "a file")?, "contents")?;
        if &**path == kubeconfig::PATH || own["source"] == original["contents"]["source"] {
            places.push(place);
        }
    }
    Ok((kubeconfig, places))
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.root.iter().try_for_each(|(key, raw)| map.serialize_entry(key, raw))?;
        map.serialize_entry("passwd", &Section(&self.passwd, &[&self.users]))?;
        map.serialize_entry("storage", &Section(&self.storage, &[&self.directories, &self.files, &self.links]))?;
        map.serialize_entry("systemd", &Section(&self.systemd, &[&self.units]))?;
        map.end()
    }
}

/// It is full of secrets.
impl std::fmt::Debug for Payload {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Payload").finish_non_exhaustive()
    }
}

/// An object, with the lists that were taken out of it.
struct Section<'a>(&'a Object, &'a [&'a List]);

impl Serialize for Section<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.0.iter().try_for_each(|(key, raw)| map.serialize_entry(key, raw))?;
        for list in self.1.iter().filter(|list| !list.entries.is_empty()) {
            map.serialize_entry(list.name, &list.entries.iter().map(|(_, raw)| raw).collect::<Vec<_>>())?;
        }
        map.end()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct CoreUser {
    #[serde(rename = "sshAuthorizedKeys")]
    keys: Option<Vec<String>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// One of a config's lists, whose entries are told apart by their path or name.
#[derive(Clone)]
struct List {
    name: &'static str,
    entries: Vec<(Arc<str>, Raw)>,
}

impl List {
    fn take(section: &mut Object, name: &'static str) -> Result<Self, IgnitionError> {
        let entries: Vec<Raw> = take(section, name)?;
        let entries = entries.into_iter().map(|raw| Ok((Self::key(&raw, name)?, raw)));
        Ok(Self { name, entries: entries.collect::<Result<_, _>>()? })
    }

    fn key(entry: &RawValue, list: &str) -> Result<Arc<str>, IgnitionError> {
        #[derive(Deserialize)]
        struct Keys {
            path: Option<String>,
            name: Option<String>,
        }
        let keys: Keys = read(entry, list)?;
        Ok(keys.path.or(keys.name).unwrap_or_default().into())
    }

    fn get(&self, key: &str) -> Option<&RawValue> {
        self.entries.iter().rfind(|(own, _)| &**own == key).map(|(_, raw)| &**raw)
    }

    fn remove(&mut self, key: &str) {
        self.entries.retain(|(own, _)| &**own != key);
    }

    /// Adds `entry` in place of any with the same key, which it returns.
    fn put(&mut self, entry: &impl Serialize) -> Result<Arc<str>, IgnitionError> {
        let raw = write(entry)?;
        let key = Self::key(&raw, self.name)?;
        self.remove(&key);
        self.entries.push((key.clone(), raw));
        Ok(key)
    }
}

/// A missing key and `null` both give the default, as they do in Ignition.
fn take<T: DeserializeOwned + Default>(object: &mut Object, key: &str) -> Result<T, IgnitionError> {
    object.remove(key).map_or(Ok(None), |raw| read(&raw, key)).map(Option::unwrap_or_default)
}

/// Serde's own message is dropped because it can quote a value.
fn read<T: DeserializeOwned>(raw: &RawValue, what: &str) -> Result<T, IgnitionError> {
    serde_json::from_str(raw.get()).map_err(|_| IgnitionError::Malformed(format!("{what} has the wrong shape")))
}

fn write(value: &impl Serialize) -> Result<Raw, IgnitionError> {
    to_raw_value(value).map(Raw::from).map_err(|_| IgnitionError::Malformed("it cannot be written as JSON".to_owned()))
}
