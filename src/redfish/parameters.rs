//! What goes with the image's URL in an insert.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use url::Url;

use super::fault::Fault;
use super::profile::{Media, Parameter};
use super::resource::{Loose, has};
use super::slot::Slot;

/// Each is added at most once and dropped at most once, so learning ends.
pub(super) struct Parameters {
    /// All that we have a value for.
    values: BTreeMap<String, Value>,
    sent: BTreeSet<String>,
    ever_sent: BTreeSet<String>,
    has_guessed: bool,
}

impl Parameters {
    pub fn new(slot: &Slot, url: &Url, media: &Media) -> Self {
        let offered = slot.allowed.iter().filter(|(name, allowed)| *name != "Image" && allowed.len() == 1);
        let mut values: BTreeMap<_, _> = offered.map(|(name, allowed)| (name.clone(), json!(allowed[0]))).collect();
        for parameter in Parameter::ALL {
            let (usual, allowed) = (usual_value(parameter, slot, url), slot.allowed.get(parameter.name()));
            let is_allowed = usual.as_str().zip(allowed).is_none_or(|(usual, allowed)| has(allowed, usual));
            if is_allowed || !values.contains_key(parameter.name()) {
                values.insert(parameter.name().to_owned(), usual);
            }
        }
        let required = values.keys().filter(|name| has(&slot.required, name)).cloned();
        let sent: BTreeSet<_> = media.parameters.iter().map(|it| it.name().to_owned()).chain(required).collect();
        Self { values, ever_sent: sent.clone(), sent, has_guessed: false }
    }

    pub fn add(&mut self, parameters: &[Parameter]) -> bool {
        self.add_named(parameters.iter().map(|parameter| parameter.name().to_owned()))
    }

    fn add_named(&mut self, names: impl Iterator<Item = String>) -> bool {
        let new: Vec<_> = names.filter(|name| self.ever_sent.insert(name.clone())).collect();
        self.sent.extend(new.iter().cloned());
        !new.is_empty()
    }

    pub fn has(&self, parameter: Parameter) -> bool {
        self.sent.contains(parameter.name())
    }

    /// Whether the refusal suggests other parameters.
    pub fn learn(&mut self, fault: &Fault) -> bool {
        use Parameter::{Inserted, Password, TransferMethod, TransferProtocolType, UserName, WriteProtected};
        let mut named: Vec<_> = self.values.keys().filter(|name| fault.names(name)).cloned().collect();
        let login = [UserName, Password].map(|parameter| parameter.name().to_owned());
        if login.iter().any(|name| named.contains(name)) {
            named.extend(login);
        }
        if !named.is_empty() {
            let before = self.sent.len();
            if !self.add_named(named.iter().cloned()) {
                self.sent.retain(|name| !named.contains(name));
            }
            return self.sent.len() != before;
        }
        // The BMC does not say what it dislikes, so the other extreme gets one try.
        if fault.status != Some(400) || std::mem::replace(&mut self.has_guessed, true) {
            return false;
        }
        !std::mem::take(&mut self.sent).is_empty()
            || self.add(&[Inserted, WriteProtected, TransferProtocolType, TransferMethod])
    }

    /// The profile's fields outrank ours, and are never dropped.
    pub fn body(&self, url: &Url, mut body: Map<String, Value>, media: &Media) -> Value {
        body.extend(
            self.values.iter().filter(|(name, _)| self.sent.contains(*name)).map(|(k, v)| (k.clone(), v.clone())),
        );
        body.extend(media.fields.clone());
        body.insert("Image".into(), url.as_str().into());
        Value::Object(body)
    }
}

fn usual_value(parameter: Parameter, slot: &Slot, url: &Url) -> Value {
    match parameter {
        Parameter::Inserted | Parameter::WriteProtected => json!(true),
        Parameter::TransferProtocolType => json!(url.scheme().to_ascii_uppercase()),
        Parameter::TransferMethod => json!("Stream"),
        // Demanded even for an open URL.
        Parameter::UserName | Parameter::Password => json!("none"),
        Parameter::EjectPolicy => json!("Persistent"),
        Parameter::MediaType => {
            let listed = slot.allowed.get(parameter.name()).filter(|allowed| !allowed.is_empty()).cloned();
            let types = listed.unwrap_or_else(|| slot.resource.at("MediaTypes").texts());
            json!(if has(&types, "DVD") && !has(&types, "CD") { "DVD" } else { "CD" })
        }
    }
}
