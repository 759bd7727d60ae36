//! The resources that do not change: recorded, or made up in the shape of a vendor's.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{BmcSpec, Quirk, Vendor};

pub(super) const ROOT: &str = "/redfish/v1";

pub(super) struct Tree {
    pub resources: BTreeMap<String, Value>,
    /// By target: the resource that lists the action, and the last part of the action's name.
    pub actions: HashMap<String, (String, String)>,
    /// The System that is really there.
    pub system: String,
    pub sessions: Option<String>,
}

pub(super) fn link(path: impl AsRef<str>) -> Value {
    json!({"@odata.id": path.as_ref()})
}

pub(super) fn path_of(link: &Value) -> Option<&str> {
    Some(link["@odata.id"].as_str()?.trim_end_matches('/'))
}

pub(super) fn collection(paths: impl IntoIterator<Item = String>) -> Value {
    let members: Vec<_> = paths.into_iter().map(link).collect();
    json!({"Members@odata.count": members.len(), "Members": members})
}

impl Tree {
    /// Machines of one kind share a tree, which keeps a large rack small.
    pub(super) fn of(spec: &BmcSpec) -> Arc<Self> {
        static PLAIN: LazyLock<Mutex<HashMap<Vendor, Arc<Tree>>>> = LazyLock::new(Mutex::default);
        match &spec.recording {
            Some(resources) => Self::index(resources.clone()),
            None if spec.quirks.is_empty() => {
                PLAIN.lock().entry(spec.vendor).or_insert_with(|| Self::index(make_up(spec))).clone()
            }
            None => Self::index(make_up(spec)),
        }
    }

    fn index(mut resources: BTreeMap<String, Value>) -> Arc<Self> {
        fn find(owner: &str, value: &Value, actions: &mut HashMap<String, (String, String)>) {
            for (key, inner) in value.as_object().into_iter().flatten() {
                if let (Some(target), Some(name)) = (inner["target"].as_str(), key.rsplit('.').next()) {
                    actions.insert(target.trim_end_matches('/').into(), (owner.into(), name.into()));
                }
                find(owner, inner, actions);
            }
        }
        resources.retain(|_, body| body.is_object());
        let mut actions = HashMap::new();
        resources.iter().for_each(|(path, body)| find(path, body, &mut actions));
        let system = resources.iter().find(|(_, body)| body["Actions"].get("#ComputerSystem.Reset").is_some());
        let system = system.map(|(path, _)| path.clone()).unwrap_or_default();
        let sessions = resources.get(ROOT).and_then(|root| path_of(&root["Links"]["Sessions"])).map(str::to_owned);
        Arc::new(Self { resources, actions, system, sessions })
    }

    pub(super) fn get(&self, path: &str) -> &Value {
        self.resources.get(path).unwrap_or(&Value::Null)
    }

    pub(super) fn is_slot(&self, path: &str) -> bool {
        let in_collection = |(parent, _): (&str, _)| parent.ends_with("/VirtualMedia") || parent.ends_with("/VM1");
        path.rsplit_once('/').is_some_and(in_collection)
            && !path.ends_with("/CfgCD")
            && self.resources.contains_key(path)
    }

    pub(super) fn settings(&self) -> Option<&str> {
        path_of(&self.get(&self.system)["@Redfish.Settings"]["SettingsObject"])
    }
}

fn action(owner: &str, name: &str) -> Value {
    json!({"target": format!("{owner}/Actions/{name}")})
}

struct Maker<'a> {
    spec: &'a BmcSpec,
    resources: BTreeMap<String, Value>,
    system: String,
    manager: String,
}

fn make_up(spec: &BmcSpec) -> BTreeMap<String, Value> {
    let names = spec.vendor.names();
    let (system, manager) = (format!("{ROOT}/Systems/{}", names.system), format!("{ROOT}/Managers/{}", names.manager));
    let mut maker = Maker { spec, resources: BTreeMap::new(), system, manager };
    maker.root();
    maker.system();
    maker.manager();
    maker.media();
    maker.resources
}

impl Maker<'_> {
    fn put(&mut self, path: impl Into<String>, mut body: Value) {
        let path: String = path.into();
        body["Id"] = json!(path.rsplit('/').next());
        body["@odata.id"] = json!(path);
        self.resources.insert(path, body);
    }

    fn root(&mut self) {
        let (spec, (brand, oem)) = (self.spec, self.spec.vendor.names().brand);
        let mut root = json!({"RedfishVersion": "1.11.0", "Systems": link(format!("{ROOT}/Systems")), "Managers": link(format!("{ROOT}/Managers"))});
        if !brand.is_empty() {
            root["Vendor"] = json!(brand);
        }
        if !oem.is_empty() {
            root["Oem"][oem] = json!({});
        }
        if !spec.has(Quirk::NoSessions) {
            let sessions = if spec.vendor == Vendor::Idrac8 { "Sessions" } else { "SessionService/Sessions" };
            root["Links"]["Sessions"] = link(format!("{ROOT}/{sessions}"));
        }
        if spec.has(Quirk::HugeRoot) {
            root["Description"] = json!("x".repeat(5 << 20));
        }
        self.put(ROOT, root);

        let (mut systems, mut managers) = (vec![self.system.clone()], vec![self.manager.clone()]);
        if spec.has(Quirk::AcceleratorBoard) {
            systems.insert(0, format!("{ROOT}/Systems/HGX_Baseboard_0"));
            self.put(&systems[0], json!({"PowerState": "On", "SerialNumber": "BOARD1"}));
        }
        if spec.has(Quirk::TwoNodes) {
            let other = format!("{ROOT}/Systems/other");
            self.put(&other, json!({"PowerState": "On", "Actions": {"#ComputerSystem.Reset": action(&other, "ComputerSystem.Reset")}}));
            systems.insert(0, other);
        }
        if spec.has(Quirk::ForeignManager) {
            let other = format!("{ROOT}/Managers/other");
            let servers = [link(format!("{ROOT}/Systems/elsewhere"))];
            self.put(
                &other,
                json!({"VirtualMedia": link(format!("{other}/VirtualMedia")), "Links": {"ManagerForServers": servers}}),
            );
            self.slots(&format!("{other}/VirtualMedia"), &[("CdElsewhere", "CD")]);
            managers.insert(0, other);
        }
        self.put(format!("{ROOT}/Systems"), collection(systems));
        self.put(format!("{ROOT}/Managers"), collection(managers));
    }

    fn system(&mut self) {
        let (spec, path, vendor) = (self.spec, self.system.clone(), self.spec.vendor);
        let mut boot = json!({"BootSourceOverrideTarget": "None", "BootSourceOverrideEnabled": "Disabled"});
        if !matches!(vendor, Vendor::Ilo4 | Vendor::SupermicroX10) && !spec.has(Quirk::Anonymous) {
            boot["BootSourceOverrideMode"] = json!("UEFI");
        }
        let mut targets = vec!["None", "Pxe", "Hdd"];
        targets.extend((!spec.has(Quirk::NoCdTarget)).then_some(if vendor == Vendor::SupermicroX10 {
            "CD/DVD"
        } else {
            "Cd"
        }));
        if spec.has(Quirk::HttpBoot) {
            targets.push("UefiHttp");
            boot["HttpBootUri"] = Value::Null;
        }
        targets.extend(vendor.is_supermicro().then_some("UsbCd"));
        if !spec.has(Quirk::NoAllowableTargets) {
            let key = if vendor == Vendor::Ilo4 {
                "BootSourceOverrideSupported"
            } else {
                "BootSourceOverrideTarget@Redfish.AllowableValues"
            };
            boot[key] = json!(targets);
        }
        let mut reset = action(&path, "ComputerSystem.Reset");
        reset["ResetType@Redfish.AllowableValues"] = match spec.has(Quirk::PowerButtonOnly) {
            true => json!(["PushPowerButton"]),
            false => json!(["On", "ForceOff", "GracefulShutdown", "PushPowerButton"]),
        };
        let mut system = json!({"Boot": boot, "Actions": {"#ComputerSystem.Reset": reset}});
        if !spec.has(Quirk::Anonymous) {
            system["Manufacturer"] = json!(vendor.names().manufacturer);
            system["Model"] = json!(format!("Simulated {vendor:?} server"));
            system["ProcessorSummary"] = json!({"Count": 1});
            system["MemorySummary"] = json!({"TotalSystemMemoryGiB": 256});
            system["BiosVersion"] = json!("1.4.2");
            system["EthernetInterfaces"] = link(format!("{path}/EthernetInterfaces"));
        }
        if !spec.has(Quirk::NoManagedBy) {
            system["Links"]["ManagedBy"] = json!([link(&self.manager)]);
        }
        if spec.has(Quirk::Sled) {
            let (sled, enclosure) = (format!("{ROOT}/Chassis/sled"), format!("{ROOT}/Chassis/enclosure"));
            system["Links"]["Chassis"] = json!([link(&sled)]);
            self.put(sled, json!({"ChassisType": "Sled", "Links": {"ContainedBy": link(&enclosure)}}));
            let serial = if spec.has(Quirk::SharedSerial) { &spec.serial } else { "ENCLOSURE1" };
            self.put(enclosure, json!({"ChassisType": "Enclosure", "SerialNumber": serial}));
        }
        for part in ["SecureBoot", "Bios", "Processors", "Storage"] {
            system[part] = link(format!("{path}/{part}"));
        }
        let staged = format!("{path}/Bios/Settings");
        let attributes = |threads| json!({"Attributes": {"BootMode": "Uefi", "LogicalProc": threads}});
        let mut bios = attributes("Enabled");
        bios["@Redfish.Settings"] = json!({"SettingsObject": link(staged.clone())});
        self.put(format!("{path}/Bios"), bios);
        self.put(staged, attributes(if spec.has(Quirk::BiosChangeStaged) { "Disabled" } else { "Enabled" }));
        self.put(format!("{path}/SecureBoot"), json!({"SecureBootEnable": false}));
        let settings = match () {
            () if spec.has(Quirk::OverrideInSettings) => {
                Some(json!({"BootSourceOverrideTarget": "None", "BootSourceOverrideEnabled": "Disabled"}))
            }
            () if spec.has(Quirk::SettingsWithoutOverride) || spec.has(Quirk::SystemBootReadOnly) => {
                Some(json!({"BootSourceOverrideMode": null}))
            }
            () => None,
        };
        if let Some(boot) = settings {
            system["@Redfish.Settings"]["SettingsObject"] = link(format!("{path}/Settings"));
            self.put(format!("{path}/Settings"), json!({"Boot": boot}));
        }
        if spec.has(Quirk::DeadLinks) {
            system["@Redfish.Settings"]["SettingsObject"] = link(format!("{path}/Gone"));
        }
        if spec.has(Quirk::MediaServiceOff) {
            system["VirtualMediaConfig"]["ServiceEnabled"] = json!(false);
        }
        if spec.has(Quirk::FutureStateOnly) {
            self.put(format!("{path}/SD"), json!({}));
        }
        if vendor == Vendor::Fujitsu {
            let config = format!("{path}/Oem/ts_fujitsu/BootConfig");
            system["Oem"]["ts_fujitsu"]["BootConfig"] = link(&config);
            self.put(config, json!({}));
        }
        self.put(path, system);
    }

    fn manager(&mut self) {
        let (spec, path, names) = (self.spec, self.manager.clone(), self.spec.vendor.names());
        let servers = [link(&self.system)];
        let mut manager = json!({"Model": names.bmc_model, "FirmwareVersion": names.firmware, "Links": {"ManagerForServers": servers}});
        if spec.vendor.is_dell() && !spec.has(Quirk::NoBootAction) {
            let (key, owner) = match spec.vendor {
                Vendor::Idrac10 => ("#OemManager", "OemManager"),
                _ => ("OemManager.v1_1_0#OemManager", "EID_674_Manager"),
            };
            for name in ["ImportSystemConfiguration", "ImportSystemConfigurationPreview"] {
                manager["Actions"]["Oem"][format!("{key}.{name}")] = action(&path, &format!("Oem/{owner}.{name}"));
            }
        }
        if spec.has(Quirk::RemoteMediaOff) {
            manager["Actions"]["Oem"]["#AMIVirtualMedia.EnableRMedia"] =
                action(&path, "Oem/AMIVirtualMedia.EnableRMedia");
        }
        if spec.vendor == Vendor::Ilo5 {
            let edition = if spec.has(Quirk::NoLicence) { "iLO Standard" } else { "iLO Advanced" };
            manager["Oem"]["Hpe"]["License"]["LicenseString"] = json!(edition);
        }
        self.put(path, manager);
    }

    fn media(&mut self) {
        let (spec, vendor) = (self.spec, self.spec.vendor);
        let under_system = matches!(vendor, Vendor::Idrac9 | Vendor::Idrac10);
        let owner = if under_system { self.system.clone() } else { self.manager.clone() };
        let path = format!("{owner}/{}", if vendor == Vendor::SupermicroX10 { "VM1" } else { "VirtualMedia" });
        self.resources.entry(owner).or_default()["VirtualMedia"] = link(&path);
        if vendor == Vendor::SupermicroX10 {
            let config = format!("{path}/CfgCD");
            let actions = json!({"#IsoConfig.Mount": action(&config, "IsoConfig.Mount"), "#IsoConfig.UnMount": action(&config, "IsoConfig.UnMount")});
            self.put(&config, json!({"Actions": actions}));
            return self.put(path, json!({"Oem": {"Supermicro": {"VirtualMediaConfig": link(config)}}}));
        }
        let mut slots = match () {
            () if spec.has(Quirk::ConsoleSlot) => vec![("CD0", "CD"), ("DVD", "DVD")],
            () if spec.has(Quirk::ConsoleSlotsFirst) => {
                vec![("Slot_0", "CD"), ("Slot_1", "CD"), ("Slot_2", "CD"), ("Slot_3", "CD")]
            }
            () if spec.has(Quirk::UselessSlots) => vec![("CD0", "CD"), ("CD1", "CD"), ("CD2", "CD")],
            () => vendor.names().slots.to_vec(),
        };
        slots.retain(|_| !spec.has(Quirk::NoSlots));
        self.slots(&path, &slots);
    }

    fn slots(&mut self, parent: &str, slots: &[(&str, &str)]) {
        let spec = self.spec;
        for (id, types) in slots {
            let path = format!("{parent}/{id}");
            let mut slot =
                json!({"Inserted": false, "ConnectedVia": "NotConnected", "WriteProtected": true, "Image": null});
            if !spec.has(Quirk::NoMediaTypes) {
                slot["MediaTypes"] = types.split(' ').collect();
            }
            let listed = |names: &[&str]| names.iter().map(|name| (format!("#{name}"), action(&path, name))).collect();
            match spec.vendor {
                _ if spec.has(Quirk::UselessSlots) && *id == "CD0" => {}
                Vendor::Xcc => {}
                Vendor::Ilo4 => {
                    slot["Oem"]["Hp"]["Actions"] =
                        listed(&["HpiLOVirtualMedia.InsertVirtualMedia", "HpiLOVirtualMedia.EjectVirtualMedia"]);
                }
                Vendor::Huawei => slot["Oem"]["Huawei"]["Actions"] = listed(&["VirtualMedia.VmmControl"]),
                _ => slot["Actions"] = listed(&["VirtualMedia.InsertMedia", "VirtualMedia.EjectMedia"]),
            }
            if spec.has(Quirk::AdvertisesOnlyNfs) || spec.has(Quirk::AdvertisesRequiredProtocol) {
                let protocols = if spec.has(Quirk::AdvertisesOnlyNfs) { ["NFS", "CIFS"] } else { ["NFS", "HTTPS"] };
                let parameters =
                    [json!({"Name": "TransferProtocolType", "Required": true, "AllowableValues": protocols})];
                slot["Actions"]["#VirtualMedia.InsertMedia"]["@Redfish.ActionInfo"] = json!(format!("{path}/Info"));
                self.put(format!("{path}/Info"), json!({"Parameters": parameters}));
            }
            self.put(path, slot);
        }
        self.put(parent, collection(slots.iter().map(|(id, _)| format!("{parent}/{id}"))));
    }
}
