//! What the nmstate library would accept, and then turn into a keyfile that means something else or into gigabytes.

use serde_json::Value;

use crate::model::text::{Invalid, one_line};

/// The library expands every range, at some 350 bytes for each id. This allows eight ports that trunk every VLAN.
const TRUNKED_VLAN_LIMIT: u64 = 32_768;
const HIGHEST_VLAN: u64 = 4095;
/// The library makes an entry for each, mentioned or not.
const VIRTUAL_FUNCTION_LIMIT: u64 = 4096;

/// Refuses text that no escaping can keep in its place in a keyfile.
pub(super) fn check_text(document: &Value) -> Result<(), Invalid> {
    let control = || Err(Invalid::new("a value contains a line break or another control character"));
    match document {
        Value::String(text) if text.contains(char::is_control) => control(),
        Value::Array(items) => items.iter().try_for_each(|item| match item {
            Value::String(text) if text.contains(';') => Err(Invalid::new("an item of a list contains a semicolon")),
            _ => check_text(item),
        }),
        Value::Object(map) => map.iter().try_for_each(|(key, item)| match key {
            _ if key.contains(char::is_control) => control(),
            _ if key.contains(['=', '[', ']', '\\']) || key.trim() != key => {
                Err(Invalid(format!("\"{}\" cannot be the name of a setting", one_line(key, 60))))
            }
            _ => check_text(item),
        }),
        _ => Ok(()),
    }
}

/// `state` is the document as the library writes it back, where every number, flag and key has one spelling.
pub(super) fn check_meaning(state: &Value) -> Result<(), Invalid> {
    let interfaces = || state["interfaces"].as_array().into_iter().flatten();
    for interface in interfaces().filter(|interface| is_up(interface)) {
        for name in ["ipv4", "ipv6"] {
            let family = &interface[name];
            let has_addresses = family["address"].as_array().is_some_and(|addresses| !addresses.is_empty());
            if family["enabled"].is_null() && (has_addresses || family["dhcp"] == true || family["autoconf"] == true) {
                let interface = one_line(interface["name"].as_str().unwrap_or_default(), 40);
                return Err(Invalid(format!("{name} of {interface} would be turned off; add `enabled: true` to it")));
            }
        }
    }
    match trunked_vlans(state)? {
        0..=TRUNKED_VLAN_LIMIT => {}
        count => {
            return Err(Invalid(format!(
                "its ports trunk {count} VLANs in all, and the limit is {TRUNKED_VLAN_LIMIT}; list only those in use"
            )));
        }
    }
    match interfaces().map(virtual_functions).sum() {
        0..=VIRTUAL_FUNCTION_LIMIT => Ok(()),
        count => {
            Err(Invalid(format!("it has {count} SR-IOV functions in all, and the limit is {VIRTUAL_FUNCTION_LIMIT}")))
        }
    }
}

pub(super) fn is_up(interface: &Value) -> bool {
    interface["state"].as_str().is_none_or(|state| state == "up")
}

fn trunked_vlans(value: &Value) -> Result<u64, Invalid> {
    match (value, value["id-range"]["min"].as_u64(), value["id-range"]["max"].as_u64()) {
        (_, Some(min), Some(max)) if min > max || max > HIGHEST_VLAN => {
            Err(Invalid(format!("{min} to {max} is not a range of VLAN ids")))
        }
        (_, Some(min), Some(max)) => Ok(max - min + 1),
        (Value::Array(items), ..) => items.iter().map(trunked_vlans).sum(),
        (Value::Object(map), ..) => map.values().map(trunked_vlans).sum(),
        _ => Ok(0),
    }
}

fn virtual_functions(interface: &Value) -> u64 {
    let settings = &interface["ethernet"]["sr-iov"];
    let mentioned = settings["vfs"].as_array().into_iter().flatten().filter_map(|function| function["id"].as_u64());
    mentioned.map(|id| id + 1).chain(settings["total-vfs"].as_u64()).max().unwrap_or_default()
}
