//! Entries of an Ignition config, and the files that both the live and the installed system get.

use std::io::Read;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::Callback;
use crate::model::host_setup::HostSetup;

pub(super) const PUBLIC: u32 = 0o644;
pub(super) const PRIVATE: u32 = 0o600;
pub(super) const PROGRAM: u32 = 0o755;

const DECODED_LIMIT: usize = 1 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');

/// Percent-encoded, since that compresses far better than base64 in the ISO.
pub(super) fn contents(text: &str) -> Value {
    json!({"source": format!("data:,{}", utf8_percent_encode(text, ESCAPED))})
}

pub(super) fn file(path: &str, mode: u32, text: &str) -> Value {
    json!({"path": path, "mode": mode, "overwrite": true, "contents": contents(text)})
}

/// The file entry for a script in `host/`.
macro_rules! script {
    ($name:literal) => {
        $crate::ignition::config::file(
            concat!("/usr/local/bin/", $name),
            $crate::ignition::config::PROGRAM,
            include_str!(concat!("host/", $name)),
        )
    };
}
pub(super) use script;

/// The entry for a unit or drop-in in `host/`.
macro_rules! unit {
    ($name:literal) => {
        serde_json::json!({"name": $name, "contents": include_str!(concat!("host/", $name))})
    };
}
pub(super) use unit;

pub(super) fn common_files(setup: &HostSetup, callback: &Callback) -> Vec<Value> {
    vec![
        file("/etc/hostname", PUBLIC, &format!("{}\n", setup.hostname)),
        file("/etc/rackjoin/ca.pem", PUBLIC, callback.ca_pem),
        script!("rackjoin-post"),
        script!("rackjoin-report"),
    ]
}

/// The text of a file entry's `contents`, if it is inline and no larger than 1 MiB.
pub fn decode_contents(contents: &Value) -> Option<String> {
    let (bytes, _) = data_url::DataUrl::process(contents.get("source")?.as_str()?).ok()?.decode_to_vec().ok()?;
    let reader: Box<dyn Read> = match contents.get("compression").and_then(Value::as_str) {
        None | Some("") => Box::new(bytes.as_slice()),
        Some("gzip") => Box::new(flate2::read::MultiGzDecoder::new(bytes.as_slice())),
        Some(_) => return None,
    };
    std::io::read_to_string(reader.take(DECODED_LIMIT as u64 + 1)).ok().filter(|text| text.len() <= DECODED_LIMIT)
}
