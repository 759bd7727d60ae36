//! Two entries of one file that name the same host.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use super::draft::Draft;
use crate::model::names::Name;
use crate::model::network::Mac;
use crate::model::text::one_line;

/// What kind of value, the cluster within which it must be unique (if not everywhere), and the value.
type Key = (&'static str, Option<Name>, String);

/// The place where each value was first seen.
#[derive(Default)]
pub(super) struct Duplicates(HashMap<Key, Rc<str>>);

impl Duplicates {
    pub fn check(&mut self, draft: &mut Draft) {
        let place: Rc<str> = draft.place.as_str().into();
        for (field, key) in keys(draft) {
            match self.0.entry(key) {
                Entry::Vacant(entry) => drop(entry.insert(place.clone())),
                Entry::Occupied(first) if !Rc::ptr_eq(first.get(), &place) => {
                    let (kind, _, value) = first.key();
                    let value = if draft.may_quote() { one_line(value, 120) } else { "it".to_owned() };
                    draft.fault(field, format!("duplicate {kind}: {} also has {value}", first.get()));
                }
                Entry::Occupied(_) => {}
            }
        }
    }
}

fn keys(draft: &Draft) -> Vec<(&'static str, Key)> {
    let Draft { request, cluster, hostname, .. } = draft;
    let network = &request.network;
    let mut keys = Vec::new();
    keys.extend(hostname.iter().map(|name| ("hostname", ("hostname", cluster.clone(), name.to_string()))));
    keys.extend(request.bmc.iter().map(|bmc| ("bmc.address", ("BMC address", None, bmc.address.to_string()))));
    keys.extend(
        request
            .serial
            .iter()
            .chain(&request.machine)
            .map(|serial| ("serial", ("serial", None, serial.trim().to_uppercase()))),
    );
    for (field, addresses) in [("addresses", &request.addresses), ("network.addresses", &network.addresses)] {
        keys.extend(addresses.iter().map(|address| (field, ("address", cluster.clone(), address.ip.to_string()))));
    }
    let interface = network.interface.iter().map(|name| ("network.interface", name));
    let ports = network.bond.iter().flat_map(|bond| &bond.ports).map(|name| ("network.bond.ports", name));
    for (field, name) in interface.chain(ports) {
        keys.extend(name.parse::<Mac>().map(|mac| (field, ("MAC address", None, mac.to_string()))));
    }
    keys
}
