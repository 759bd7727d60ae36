//! Makes one host's copy of a pool's ignition. What is not changed passes through as raw JSON, unread.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::config::{PRIVATE, PUBLIC, common_files, contents, file, script, unit};
use super::{Callback, IgnitionError, kubeconfig};
use crate::model::host_setup::HostSetup;
use crate::model::secret::Secret;
use crate::model::text::one_line;

type Object = BTreeMap<String, Box<RawValue>>;

/// With no `bootstrap_token`, the cluster's shared certificate stays.
pub fn personalize(
    payload: &[u8],
    setup: &HostSetup,
    callback: &Callback,
    bootstrap_token: Option<&Secret>,
) -> Result<Vec<u8>, IgnitionError> {
    let mut payload = Payload::parse(payload)?;
    if let Some(token) = bootstrap_token {
        payload.use_token(token.expose())?;
    }
    payload.add_files(installed_files(setup, callback))?;
    let mut reporter = unit!("rackjoin-first-boot.service");
    reporter["enabled"] = json!(true);
    payload.units.put(&reporter)?;
    payload.add_ssh_keys(&setup.ssh_keys)?;
    payload.into_bytes()
}

/// Succeeds only if `personalize` will.
pub fn check_payload(payload: &[u8]) -> Result<(), IgnitionError> {
    let mut payload = Payload::parse(payload)?;
    payload.use_token("")?;
    payload.core_user().map(drop)
}

fn installed_files(setup: &HostSetup, callback: &Callback) -> Vec<Value> {
    let mut files = common_files(setup, callback);
    files.push(script!("rackjoin-first-boot"));
    // CoreOS drops the keyfiles that the installer copied if the config has any of its own.
    for (name, text) in &setup.keyfiles {
        files.push(file(&format!("/etc/NetworkManager/system-connections/{name}"), PRIVATE, text));
    }
    if let Some(address) = setup.node_ip_hint {
        files.push(file("/etc/default/nodeip-configuration", PUBLIC, &format!("NODEIP_HINT={address}\n")));
    }
    if !setup.ntp_servers.is_empty() {
        let servers: String = setup.ntp_servers.iter().map(|server| format!("server {server} iburst\n")).collect();
        files.push(file("/etc/chrony.conf", PUBLIC, &(servers + include_str!("host/chrony.conf"))));
    }
    files
}

struct Payload {
    root: Object,
    storage: Object,
    systemd: Object,
    passwd: Object,
    files: List,
    links: List,
    directories: List,
    units: List,
    users: List,
}

impl Payload {
    fn parse(bytes: &[u8]) -> Result<Self, IgnitionError> {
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
        Ok(Self {
            files: List::take(&mut storage, "files")?,
            links: List::take(&mut storage, "links")?,
            directories: List::take(&mut storage, "directories")?,
            units: List::take(&mut systemd, "units")?,
            users: List::take(&mut passwd, "users")?,
            root,
            storage,
            systemd,
            passwd,
        })
    }

    fn use_token(&mut self, token: &str) -> Result<(), IgnitionError> {
        let original = self.files.get(kubeconfig::PATH).ok_or(IgnitionError::Kubeconfig("is missing"))?;
        let original: Value = read(original, "the kubeconfig's entry")?;
        let replacement = contents(&kubeconfig::with_token(&original["contents"], token)?);
        // A copy under another path would leak the certificate just the same.
        let source = &original["contents"]["source"];
        let length = source.as_str().map_or(0, str::len);
        for (path, raw) in self.files.entries.iter_mut().filter(|(_, raw)| raw.get().len() > length) {
            let mut entry: Object = read(raw, "a file")?;
            let own: Value = take(&mut entry, "contents")?;
            if path == kubeconfig::PATH || own["source"] == *source {
                entry.remove("append");
                entry.insert("contents".to_owned(), write(&replacement)?);
                entry.insert("mode".to_owned(), write(&PRIVATE)?);
                *raw = write(&entry)?;
            }
        }
        Ok(())
    }

    fn add_files(&mut self, files: Vec<Value>) -> Result<(), IgnitionError> {
        for file in files {
            let path = self.files.put(&file)?;
            self.links.remove(&path);
            self.directories.remove(&path);
        }
        Ok(())
    }

    fn core_user(&self) -> Result<CoreUser, IgnitionError> {
        self.users.get("core").map_or(Ok(CoreUser::default()), |raw| read(raw, "the user core"))
    }

    fn add_ssh_keys(&mut self, keys: &[String]) -> Result<(), IgnitionError> {
        if keys.is_empty() {
            return Ok(());
        }
        let mut core = self.core_user()?;
        core.rest.insert("name".to_owned(), json!("core"));
        let own = core.keys.get_or_insert_default();
        for key in keys {
            // Ignition refuses a config that lists a key twice.
            if !own.iter().any(|own| own.trim() == key) {
                own.push(key.clone());
            }
        }
        self.users.put(&core).map(drop)
    }

    fn into_bytes(mut self) -> Result<Vec<u8>, IgnitionError> {
        self.files.restore(&mut self.storage)?;
        self.links.restore(&mut self.storage)?;
        self.directories.restore(&mut self.storage)?;
        self.units.restore(&mut self.systemd)?;
        self.users.restore(&mut self.passwd)?;
        for (name, section) in [("storage", self.storage), ("systemd", self.systemd), ("passwd", self.passwd)] {
            self.root.insert(name.to_owned(), write(&section)?);
        }
        Ok(Box::<str>::from(write(&self.root)?).into_boxed_bytes().into_vec())
    }
}

#[derive(Default, Serialize, Deserialize)]
struct CoreUser {
    #[serde(rename = "sshAuthorizedKeys")]
    keys: Option<Vec<String>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// One of a config's lists, whose entries are told apart by their path or name.
struct List {
    name: &'static str,
    entries: Vec<(String, Box<RawValue>)>,
}

impl List {
    fn take(section: &mut Object, name: &'static str) -> Result<Self, IgnitionError> {
        let entries: Vec<Box<RawValue>> = take(section, name)?;
        let entries = entries.into_iter().map(|raw| Ok((Self::key(&raw, name)?, raw)));
        Ok(Self { name, entries: entries.collect::<Result<_, _>>()? })
    }

    fn key(entry: &RawValue, list: &str) -> Result<String, IgnitionError> {
        #[derive(Deserialize)]
        struct Keys {
            path: Option<String>,
            name: Option<String>,
        }
        let keys: Keys = read(entry, list)?;
        Ok(keys.path.or(keys.name).unwrap_or_default())
    }

    fn get(&self, key: &str) -> Option<&RawValue> {
        self.entries.iter().rfind(|(own, _)| own == key).map(|(_, raw)| &**raw)
    }

    fn remove(&mut self, key: &str) {
        self.entries.retain(|(own, _)| own != key);
    }

    /// Adds `entry` in place of any with the same key, which it returns.
    fn put(&mut self, entry: &impl Serialize) -> Result<String, IgnitionError> {
        let raw = write(entry)?;
        let key = Self::key(&raw, self.name)?;
        self.remove(&key);
        self.entries.push((key.clone(), raw));
        Ok(key)
    }

    fn restore(self, section: &mut Object) -> Result<(), IgnitionError> {
        if !self.entries.is_empty() {
            let entries: Vec<_> = self.entries.iter().map(|(_, raw)| raw).collect();
            section.insert(self.name.to_owned(), write(&entries)?);
        }
        Ok(())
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

fn write(value: &impl Serialize) -> Result<Box<RawValue>, IgnitionError> {
    to_raw_value(value).map_err(|_| IgnitionError::Malformed("it cannot be written as JSON".to_owned()))
}
