//! Answering a GET: the tree's resource, with the present state laid over it.

use serde_json::{Value, json};

use super::state::{A_WHILE, Answer, Call, Outcome, State};
use super::tree::{ROOT, collection, link};
use super::{Quirk, Vendor};
use crate::model::machine::{Architecture, Drive};

impl State {
    pub(super) fn get(&mut self, call: &Call) -> Outcome {
        let path = call.path.as_str();
        if let Some(id) = path.strip_prefix("/redfish/v1/TaskService/Tasks/") {
            return self.task(id);
        }
        if self.has(Quirk::StorageNeedsLicence) && path.ends_with("/Storage") {
            return Err(self.licence_refusal());
        }
        let is_neighbour = path.ends_with("/Systems/other") || path.ends_with("/Chassis/enclosure");
        for quirk in self.spec.quirks.iter().filter(|_| is_neighbour) {
            if let Quirk::NeighbourAnswers(status) = quirk {
                return Err(Answer::new(*status, Value::Null));
            }
        }
        let mut body = self.resource(path).ok_or_else(|| self.not_found(path))?;
        if body["Members"].is_array() && (self.has(Quirk::Paged) || self.has(Quirk::EndlessPages)) {
            let skip: usize = call.query.strip_prefix("$skip=").and_then(|skip| skip.parse().ok()).unwrap_or(0);
            let next = skip.saturating_add(1);
            if body["Members"].get(next).is_some() || self.has(Quirk::EndlessPages) {
                body["Members@odata.nextLink"] = json!(format!("{path}?$skip={next}"));
            }
            body["Members"] = body["Members"].get(skip).into_iter().cloned().collect();
        }
        if let Some(actions) = body.get_mut("Actions").and_then(Value::as_object_mut) {
            actions.values_mut().filter(|_| self.has(Quirk::BlankActions)).for_each(|action| *action = json!({}));
            actions.retain(|_, _| !self.has(Quirk::EmptyActions));
        }
        if self.has(Quirk::OddTypes) {
            distort(&mut body);
        }
        let etag = self.etag(path);
        body["@odata.etag"] = json!(etag);
        let answer = Answer::new(200, body);
        Ok(match etag.filter(|_| !self.has(Quirk::EtagInBodyOnly)) {
            Some(etag) => answer.with("ETag", etag),
            None => answer,
        })
    }

    fn task(&self, id: &str) -> Outcome {
        let task = id.parse().ok().and_then(|id: usize| self.tasks.get(id)).ok_or_else(|| self.not_found(id))?;
        match task.due.saturating_sub(self.requests) {
            0 if task.fails && self.has(Quirk::ImportCompletesWithErrors) => {
                let job = json!({"Dell": {"JobState": "CompletedWithErrors"}});
                let task =
                    json!({"TaskState": "Completed", "TaskStatus": "Warning", "Messages": [task.message], "Oem": job});
                Ok(Answer::new(200, task))
            }
            0 => {
                let state = if task.fails { "Exception" } else { "Completed" };
                Ok(Answer::new(200, json!({"TaskState": state, "Messages": [task.message]})))
            }
            left if left > A_WHILE && self.has(Quirk::SlowTasks) => Err(self.not_found(id)),
            _ => Ok(Answer::new(200, json!({"TaskState": "Running"})).with("Retry-After", "10")),
        }
    }

    fn resource(&self, path: &str) -> Option<Value> {
        let tree = &self.tree;
        let mounted = self.media.get("CD1").filter(|_| self.spec.vendor == Vendor::SupermicroX10);
        if path.ends_with("/VM1/CD1") {
            return mounted.map(|url| json!({"Id": "CD1", "Image": url, "Inserted": true, "ConnectedVia": "URI"}));
        }
        let Some(mut body) = tree.resources.get(path).cloned() else {
            return self.part(path.strip_prefix(&tree.system)?).filter(|_| self.spec.recording.is_none());
        };
        let media_is_off = self.has(Quirk::RemoteMediaOff)
            && self.stored["RemoteMediaOnAt"].as_u64().is_none_or(|at| at as usize > self.requests);
        match path {
            _ if path == tree.system => self.show_system(&mut body),
            _ if body["PowerState"].is_string() && self.has(Quirk::SharedSerial) => {
                body["SerialNumber"] = json!(self.spec.serial);
            }
            _ if tree.is_slot(path) => self.show_slot(path, &mut body),
            _ if self.override_path() == path => self.boot.show(&mut body, false),
            _ if path.ends_with("/VM1") && mounted.is_some() => body["Members"] = json!([link(format!("{path}/CD1"))]),
            _ if path.ends_with("/VirtualMedia") && media_is_off => body = collection([]),
            _ if path.ends_with("/CfgCD") => body["Path"] = self.stored["Path"].clone(),
            _ if path.ends_with("/BootConfig") => {
                body["BootDevice"] = json!(if self.boots_cd_once { "Cd" } else { "None" });
                body["NextBootOnlyEnabled"] = json!(true);
            }
            _ => {}
        }
        if self.override_path() == path && body["Boot"].get("HttpBootUri").is_some() {
            body["Boot"]["HttpBootUri"] = self.stored["HttpBootUri"].clone();
        }
        Some(body)
    }

    fn show_system(&self, body: &mut Value) {
        body["PowerState"] = json!(if self.is_on { "On" } else { "Off" });
        // A staged override does not show here before the boot that uses it.
        if self.override_path() == self.tree.system {
            self.boot.show(body, true);
        }
        if self.spec.recording.is_none() {
            body["UUID"] = json!((!self.has(Quirk::NoUuid)).then(|| self.spec.uuid.to_uppercase()));
            if !self.has(Quirk::Anonymous) {
                body["SerialNumber"] = json!(self.spec.serial);
                body["SKU"] = json!(if self.spec.vendor.is_dell() { &self.spec.serial } else { "P00000-B21" });
            }
        }
    }

    /// The parts of a made-up machine, which are the spec's and so not in the shared tree.
    fn part(&self, under_system: &str) -> Option<Value> {
        let (spec, system) = (&self.spec, &self.tree.system);
        let numbered = |parent: &str, numbers: Vec<usize>| -> Vec<_> {
            numbers.iter().map(|number| format!("{system}/{parent}/{number}")).collect()
        };
        let drives =
            |volumes| (0..spec.drives.len()).filter(|index| spec.drives[*index].is_volume == volumes).collect();
        Some(match under_system.split('/').skip(1).collect::<Vec<_>>()[..] {
            ["EthernetInterfaces"] if self.has(Quirk::DeadLinks) => {
                collection(numbered("EthernetInterfaces", [99].into_iter().chain(0..spec.macs.len()).collect()))
            }
            ["EthernetInterfaces"] => collection(numbered("EthernetInterfaces", (0..spec.macs.len()).collect())),
            ["EthernetInterfaces", id] => {
                let mac = spec.macs.get(id.parse::<usize>().ok()?)?.as_str().to_uppercase();
                json!({"MACAddress": mac, "LinkStatus": if id == "0" { "LinkUp" } else { "LinkDown" }})
            }
            ["Processors"] => collection(numbered("Processors", vec![0])),
            ["Processors", "0"] => {
                let set = match spec.architecture {
                    Architecture::X86_64 => "x86-64",
                    Architecture::Aarch64 => "ARM-A64",
                    Architecture::Ppc64le => "PowerISA",
                    Architecture::S390x => "OEM",
                };
                json!({"ProcessorType": "CPU", "InstructionSet": set, "Model": "Simulated CPU", "TotalCores": 16})
            }
            ["Storage"] => collection(numbered("Storage", vec![0])),
            ["Storage", "0"] => {
                let links: Vec<_> = numbered("Storage/0/Drives", drives(false)).iter().map(link).collect();
                json!({"Drives": links, "Volumes": link(format!("{system}/Storage/0/Volumes"))})
            }
            ["Storage", "0", "Volumes"] => collection(numbered("Storage/0/Volumes", drives(true))),
            ["Storage", "0", "Drives" | "Volumes", id] => drive(spec.drives.get(id.parse::<usize>().ok()?)?),
            _ => return None,
        })
    }
}

fn drive(drive: &Drive) -> Value {
    let identifier = drive.wwn.as_deref().map(|wwn| match wwn.strip_prefix("eui.") {
        Some(digits) => json!({"DurableNameFormat": "EUI", "DurableName": digits}),
        None => json!({"DurableNameFormat": "NAA", "DurableName": wwn.trim_start_matches("0x").to_uppercase()}),
    });
    json!({
        "Name": drive.name, "Model": drive.model, "SerialNumber": drive.serial, "CapacityBytes": drive.size_bytes,
        "MediaType": drive.rotational.map(|spins| if spins { "HDD" } else { "SSD" }),
        "RAIDType": drive.is_volume.then_some("RAID1"), "Identifiers": Vec::from_iter(identifier),
    })
}

fn distort(value: &mut Value) {
    match value {
        Value::Bool(flag) => *value = json!(if *flag { "True" } else { "False" }),
        Value::Number(number) => *value = json!(number.to_string()),
        Value::String(text) if !text.starts_with(ROOT) && text.len() < 3 => {
            *value = text.parse::<u8>().map_or(json!(text), Value::from);
        }
        Value::Array(items) if items.len() == 1 => {
            *value = items.remove(0);
            distort(value);
        }
        Value::Array(items) => items.iter_mut().for_each(distort),
        Value::Object(object) => object.values_mut().for_each(distort),
        _ => {}
    }
}
