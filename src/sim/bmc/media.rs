//! Virtual media, as each vendor's BMC handles it.

use serde_json::{Value, json};
use url::Url;

use super::state::{A_WHILE, Answer, Call, Effect, Outcome, State};
use super::{Naming, PolicyChange, Quirk, Vendor};

/// An iDRAC has been seen to fail on a URL of about 300 characters.
const DELL_URL_LIMIT: usize = 255;

impl State {
    /// One drive can be listed twice, under the System and under the Manager.
    pub(super) fn slot_id(&self, path: &str) -> String {
        match (self.spec.vendor.is_dell(), path.rsplit('/').next().unwrap_or_default()) {
            (true, "CD") => "1".into(),
            (true, "RemovableDisk") => "2".into(),
            (_, id) => id.into(),
        }
    }

    pub(super) fn cd(&self) -> Option<Url> {
        let is_optical = |id: &str| {
            let mut slots =
                self.tree.resources.iter().filter(|(path, _)| self.tree.is_slot(path) && self.slot_id(path) == id);
            slots.all(|(_, slot)| {
                slot["MediaTypes"].as_array().is_none_or(|types| types.iter().any(|kind| kind == "CD" || kind == "DVD"))
            })
        };
        let boots = |id: &str| match self.spec.vendor {
            vendor if vendor.is_dell() && !self.has(Quirk::ConsoleSlot) => id == "1",
            Vendor::Grace => id == "USB1",
            _ => id != "CdElsewhere" && is_optical(id),
        };
        self.media.iter().find(|(id, _)| boots(id)).map(|(_, url)| url.clone())
    }

    pub(super) fn eject_policy(&self) -> Option<Value> {
        let has_one = self.spec.all_quirks().any(|quirk| matches!(quirk, Quirk::EjectsAtLogout(_)));
        has_one.then(|| self.stored.get("EjectPolicy").cloned().unwrap_or(json!("Session")))
    }

    fn lingering(&self, id: &str) -> Option<&Url> {
        let (url, at) = self.ejected.get(id).filter(|_| self.has(Quirk::SlowEject))?;
        (self.requests < at + A_WHILE).then_some(url)
    }

    pub(super) fn show_slot(&self, path: &str, slot: &mut Value) {
        let id = self.slot_id(path);
        let image = self.media.get(&id).or_else(|| self.lingering(&id));
        let name = |url: &Url| json!(url.path().rsplit('/').next());
        let nothing = if self.has(Quirk::NoneForEmpty) {
            json!("None")
        } else if self.spec.vendor.is_ilo() {
            json!("")
        } else {
            Value::Null
        };
        let shown = image.filter(|_| !self.has(Quirk::HidesImage));
        slot["Inserted"] = json!(image.is_some());
        slot["Image"] =
            shown.map(|url| json!(url)).or(self.stored["Noted"].get(&id).cloned()).unwrap_or(nothing.clone());
        slot["ImageName"] = shown.map_or(nothing, name);
        if slot.get("ConnectedVia").is_some() {
            slot["ConnectedVia"] = json!(if image.is_some() { "URI" } else { "NotConnected" });
        }
        if let Some((old, _)) = self.ejected.get(&id).filter(|_| image.is_none() && self.has(Quirk::NameSurvivesEject))
        {
            (slot["ImageName"], slot["Inserted"]) = (name(old), json!(true));
        }
        if self.has(Quirk::VerifiesCertificate) {
            slot["VerifyCertificate"] = json!(self.stored["VerifyCertificate"] != false);
        }
        if let Some(policy) = self.eject_policy() {
            slot["EjectPolicy"] = policy;
        }
        if self.spec.vendor == Vendor::Ilo5 {
            slot["Oem"]["Hpe"]["BootOnNextServerReset"] = json!(self.boots_cd_once);
        }
        if self.has(Quirk::ActionsFollowState) {
            let eject =
                json!({"#VirtualMedia.EjectMedia": {"target": format!("{path}/Actions/VirtualMedia.EjectMedia")}});
            match (image, slot["Actions"].as_object_mut()) {
                (None, Some(actions)) => drop(actions.remove("#VirtualMedia.EjectMedia")),
                _ => slot["Actions"] = eject,
            }
        }
    }

    pub(super) fn licence_refusal(&self) -> Answer {
        match self.spec.vendor {
            vendor if vendor.is_ilo() => self.refuse(400, "LicenseKeyRequired", ""),
            vendor if vendor.is_supermicro() => {
                self.refuse(403, "OemLicenseNotPassed", "Not licensed to perform this request.")
            }
            _ => self.refuse(403, "GeneralError", "The feature needs a license that is not installed."),
        }
    }

    pub(super) fn patch_slot(&mut self, call: &Call) -> Outcome {
        if let Some(verify) = call.body.get("VerifyCertificate") {
            self.stored["VerifyCertificate"] = verify.clone();
            return Answer::done();
        }
        if let Some(policy) = call.body.get("EjectPolicy") {
            if !self.has(Quirk::EjectsAtLogout(Some(PolicyChange::ByPatch))) {
                return Err(self.refuse(400, "PropertyNotWritable", "The property EjectPolicy is read-only."));
            }
            self.stored["EjectPolicy"] = policy.clone();
            return Answer::done();
        }
        if let Some(once) = call.body["Oem"]["Hpe"]["BootOnNextServerReset"].as_bool() {
            self.boots_cd_once = once;
            return Answer::done();
        }
        let takes_patch = match self.spec.vendor {
            Vendor::Xcc => self.slot_id(&call.path).starts_with("EXT"),
            vendor => vendor.is_ilo(),
        };
        match call.body.get("Image") {
            _ if !takes_patch => Err(self.not_allowed()),
            Some(Value::Null) => self.eject(&call.path, call),
            _ => self.insert(&call.path, call),
        }
    }

    pub(super) fn insert(&mut self, slot: &str, call: &Call) -> Outcome {
        let id = self.slot_id(slot);
        if self.has(Quirk::ConsoleSlot) && id == "CD0" || ["Slot_0", "Slot_1"].contains(&id.as_str()) {
            return Err(self.refuse(400, "GeneralError", "This device is reserved for the console."));
        }
        if self.has(Quirk::UselessSlots) && id != "CD2" {
            return Err(self.not_allowed());
        }
        self.check_parameters(&call.body)?;
        let url = call.body["Image"].as_str().and_then(|image| Url::parse(image).ok());
        let url = url.ok_or_else(|| self.refuse(400, "ActionParameterMissing", "The parameter Image is missing."))?;
        let needs_inserted = self.has(Quirk::MountsOnlyIfInserted) || self.spec.vendor == Vendor::Xcc;
        if needs_inserted && call.body["Inserted"] != true {
            self.stored["Noted"][&id] = json!(url);
            return Answer::done();
        }
        self.stored["Noted"] = Value::Null;
        if self.has(Quirk::EjectsAtLogout(Some(PolicyChange::WithInsert))) {
            self.stored["EjectPolicy"] = call.body.get("EjectPolicy").cloned().unwrap_or(json!("Session"));
        }
        self.mount(id, url, call.image_is_readable)
    }

    fn check_parameters(&self, body: &Value) -> Result<(), Answer> {
        let optional = body.as_object().into_iter().flatten().map(|(name, _)| name).find(|name| *name != "Image");
        if let Some(name) = optional.filter(|_| self.has(Quirk::RefusesOptionalParameters)) {
            let mut message = self.message("PropertyUnknown", "A property is not known.");
            message["MessageArgs"] = json!([name]);
            return Err(self.refuse_with(400, message));
        }
        for quirk in self.spec.all_quirks() {
            let (name, naming) = match quirk {
                Quirk::Requires(name, naming) if body.get(name).is_none() => (name, naming),
                Quirk::AdvertisesRequiredProtocol if body["TransferProtocolType"] != "HTTPS" => {
                    return Err(self.refuse(409, "GeneralError", "No."));
                }
                _ => continue,
            };
            let mut message = self.message("GeneralError", "The request is not complete.");
            match naming {
                Naming::RelatedProperties => message["RelatedProperties"] = json!([format!("#/{name}")]),
                Naming::MessageArgs => message["MessageArgs"] = json!(["VirtualMedia.InsertMedia", name]),
                Naming::Text => message["Message"] = json!(format!("'{name}' property which is mandatory is missing.")),
                Naming::Nowhere => {}
            }
            return Err(self.refuse_with(400, message));
        }
        Ok(())
    }

    fn mount(&mut self, id: String, url: Url, is_readable: Option<bool>) -> Outcome {
        let vendor = self.spec.vendor;
        self.check_slot(&id)?;
        if self.has(Quirk::NfsOnly) || (self.has(Quirk::HttpsOnly) && url.scheme() != "https") {
            return Err(match vendor {
                Vendor::Huawei => self.refuse(400, "FileTransferProtocolMismatch", "The protocol does not match."),
                Vendor::Ami => {
                    let mut message = self.message("ActionParameterValueNotInList", "The value is not acceptable.");
                    message["RelatedProperties"] = json!(["#/TransferProtocolType"]);
                    self.refuse_with(400, message)
                }
                _ => self.refuse(
                    400,
                    "ResourceAtUriInUnknownFormat",
                    &format!("The resource at {url} is in an unknown format."),
                ),
            });
        }
        let distrusts = self.has(Quirk::VerifiesCertificate)
            && self.stored["VerifyCertificate"] != false
            && url.scheme() == "https";
        let fails = self.has(Quirk::CannotFetch)
            || distrusts
            || is_readable == Some(false)
            || (vendor.is_dell() && url.as_str().len() > DELL_URL_LIMIT)
            || (self.has(Quirk::FlakyMount) && self.at_first("mount", 2));
        let failure = fails.then(|| {
            let id = match vendor {
                Vendor::Huawei => "ConnectionFailed",
                _ if vendor.is_dell() => "RAC0720",
                _ => "CouldNotEstablishConnection",
            };
            self.message(id, &format!("No image could be had from {url} (file {}).", url.path()))
        });
        let effect = if self.has(Quirk::IgnoresInsert) { Effect::Nothing } else { Effect::Mount(id, url) };
        match failure {
            _ if self.has(Quirk::InsertIsTask) => Ok(self.start_task(failure.map_or(Ok(effect), Err))),
            Some(message) => Err(self.refuse_with(400, message)),
            None => {
                self.cause(effect, self.has(Quirk::SlowInsert));
                Answer::done()
            }
        }
    }

    fn check_slot(&mut self, id: &str) -> Result<(), Answer> {
        let is_settling = self.has(Quirk::SlowEject)
            && self.ejected.contains_key(id)
            && (self.lingering(id).is_some() || self.at_first("insert after eject", 1));
        let is_full = self.media.contains_key(id)
            || self.scheduled.iter().any(|(_, effect)| matches!(effect, Effect::Mount(slot, _) if slot == id));
        Err(match self.spec.vendor {
            _ if self.has(Quirk::NoLicence) => self.licence_refusal(),
            _ if self.has(Quirk::MediaDisabled) => self.refuse(400, "VirtualMediaIsDisabled", "Virtual media is off."),
            _ if self.has(Quirk::MediaDetached) => self.refuse(500, "VRM0021", "Virtual media is detached or in use."),
            _ if self.has(Quirk::ConsolePluginInTheWay) || is_settling => {
                self.refuse(500, "InternalError", "The request failed.")
            }
            _ if !is_full => return Ok(()),
            vendor if vendor.is_dell() => self.refuse(500, "VRM0012", "The image server is in use."),
            vendor if vendor.is_ilo() => self.refuse(400, "MaxVirtualMediaConnectionEstablished", ""),
            Vendor::Huawei => self.refuse(400, "ConnectionOccupied", "The connection is taken."),
            Vendor::Cisco => self.refuse(400, "GeneralError", "A volume is already mapped here."),
            _ => self.refuse(409, "ResourceInUse", "The slot is in use."),
        })
    }

    pub(super) fn eject(&mut self, slot: &str, call: &Call) -> Outcome {
        if self.has(Quirk::EjectNeedsBody) && !call.body.is_object() {
            return Err(Answer::new(415, Value::Null));
        }
        let id = self.slot_id(slot);
        self.scheduled.retain(|(_, effect)| !matches!(effect, Effect::Mount(slot, _) if *slot == id));
        match self.media.remove(&id) {
            Some(url) => drop(self.ejected.insert(id, (url, self.requests))),
            None if self.spec.vendor.is_dell() || self.spec.vendor.is_ilo() => {
                return Err(self.refuse(500, "GeneralError", "Nothing is connected."));
            }
            None => {}
        }
        if self.has(Quirk::EjectComplains) {
            Err(self.refuse(409, "GeneralError", "Nothing is connected."))
        } else {
            Answer::done()
        }
    }

    pub(super) fn configure_mount(&mut self, call: &Call) -> Outcome {
        let host = call.body["Host"].as_str().filter(|host| host.matches('/').count() == 2);
        let path = call.body["Path"].as_str().filter(|path| path.starts_with('/'));
        let (host, path) =
            host.zip(path).ok_or_else(|| self.refuse(400, "PropertyValueFormatError", "Bad host or path."))?;
        (self.stored["Host"], self.stored["Path"]) = (json!(host), json!(path));
        Answer::done()
    }

    pub(super) fn mount_configured(&mut self) -> Outcome {
        let text = ["Host", "Path"].map(|key| self.stored[key].as_str().unwrap_or_default()).concat();
        let url = Url::parse(&text).map_err(|_| self.refuse(400, "GeneralError", "No image is configured."))?;
        self.mount("CD1".into(), url, None)
    }
}
