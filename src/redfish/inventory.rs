//! What the BMC knows of the machine's parts. Whatever is missing is a warning.

use serde_json::Value;

use super::Bmc;
use super::client::Client;
use super::discover::{count, fact};
use super::error::Result;
use super::resource::{Loose, Resource, meaningful, same_path};
use crate::model::boot_method::BootMethod;
use crate::model::failure::Explain;
use crate::model::machine::{Architecture, Drive, Link, Machine, Nic};
use crate::model::network::Mac;
use crate::model::text::one_line;

const READ_LIMIT: usize = 400;

impl Bmc {
    /// They tell a machine with no UUID from a sibling that shows the same serial.
    pub(super) async fn read_macs(&mut self) {
        let mut reader = Reader::new(&mut self.client);
        self.machine.macs = reader.nics(&self.system).await.into_iter().map(|nic| nic.mac).collect();
        let is_needed = self.machine.macs.is_empty() && (self.machine.serial.is_some() || self.machine.sku.is_some());
        self.serials.cut_short_by = self.serials.cut_short_by.take().or(reader.passing_error.filter(|_| is_needed));
    }

    /// The machine with its processors, interfaces, drives and Secure Boot state, and warnings.
    pub async fn inventory(&mut self) -> (Machine, Vec<String>) {
        self.machine.boot_methods = self.offered_methods().await.unwrap_or_default();
        let assumed = self.client.profile.inventory.architecture;
        let mut reader = Reader::new(&mut self.client);
        let mut machine = self.machine.clone();
        machine.secure_boot = reader.secure_boot(&self.system).await;
        reader.conclude("Secure Boot state", machine.secure_boot.is_some());
        let (architecture, processor) = reader.processors(&self.system).await;
        machine.architecture = architecture.or(assumed);
        machine.cpu_model = fact(&processor, "Model").or_else(|| fact(&self.system, "ProcessorSummary/Model"));
        // The sockets of one board hold processors of one kind.
        let by_socket = || count(processor.at("TotalCores"))?.checked_mul(machine.cpus?);
        machine.cores = by_socket().or_else(|| count(self.system.at("ProcessorSummary/CoreCount")));
        reader.conclude("processor architecture", machine.architecture.is_some());
        machine.nics = reader.nics(&self.system).await;
        machine.macs = machine.nics.iter().map(|nic| nic.mac.clone()).collect();
        reader.conclude("MAC addresses", !machine.macs.is_empty());
        machine.drives = reader.drives(&self.system).await;
        reader.conclude("drives", !machine.drives.is_empty());
        let has_serial = machine.serial.is_some() || machine.sku.is_some() || !self.serials.shared.is_empty();
        reader.conclude("serial number", has_serial);
        let mut warnings = reader.warnings;
        warnings.extend(self.serials.shared.iter().map(|serial| {
            format!("the serial {serial} belongs to an enclosure of several machines, so it cannot confirm this one")
        }));
        warnings.extend(self.check_serial_was_compared().err().map(|error| error.to_string()));
        if self.media_is_off && self.method == BootMethod::VirtualMedia {
            warnings.push("the BMC's remote media is off, and will be switched on for the boot".into());
        }
        if self.system.at("Boot/BootSourceOverrideMode").is("Legacy")
            && self.client.profile.boot.mode.forced().is_none()
        {
            warnings.push("the BMC's boot override mode is Legacy; the profile's boot.mode can make it UEFI".into());
        }
        (machine, warnings)
    }

    /// Some BMCs list only the staged attributes, others all of them.
    pub(super) async fn staged_bios_settings(&mut self) -> Result<Vec<String>> {
        let Some(path) = self.system.at("Bios").link() else { return Ok(Vec::new()) };
        let current = self.client.glance(&path).await?;
        let Some(path) = current.at("@Redfish.Settings/SettingsObject").link() else { return Ok(Vec::new()) };
        let (staged, current) = (self.client.glance(&path).await?, current.at("Attributes"));
        let changes = staged.at("Attributes").as_object().into_iter().flatten().filter(|(name, value)| {
            !value.is_null() && current.get(*name).is_some_and(|now| !now.is_null() && now != *value)
        });
        Ok(changes.map(|(name, _)| name.clone()).collect())
    }
}

struct Reader<'a> {
    client: &'a mut Client,
    reads_left: usize,
    /// The first thing that went wrong with the present subject.
    failure: Option<String>,
    /// An error that another try may not meet.
    passing_error: Option<super::BmcError>,
    warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    fn new(client: &'a mut Client) -> Self {
        Self { client, reads_left: READ_LIMIT, failure: None, passing_error: None, warnings: Vec::new() }
    }

    fn conclude(&mut self, subject: &str, found: bool) {
        match (self.failure.take(), found) {
            (None, true) => {}
            (None, false) => self.warnings.push(format!("the BMC reports no {subject}")),
            (Some(why), _) => self.warnings.push(format!("the {subject} could not be read in full: {why}")),
        }
    }

    fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        let note = |error: super::BmcError| {
            if !error.is_local() && error.cause != super::error::Cause::Busy {
                self.reads_left = 0;
            }
            self.failure.get_or_insert(error.to_string());
            if error.is_transient() {
                self.passing_error = Some(error);
            }
        };
        outcome.map_err(note).ok()
    }

    async fn read(&mut self, path: Option<String>) -> Option<Resource> {
        let path = path?;
        let Some(left) = self.reads_left.checked_sub(1) else {
            self.failure.get_or_insert(format!("the BMC stopped answering, or has more than {READ_LIMIT} parts"));
            return None;
        };
        self.reads_left = left;
        let outcome = self.client.glance(&path).await;
        self.note(outcome)
    }

    async fn paths(&mut self, link: &Value) -> Vec<String> {
        let Some(collection) = self.read(link.link()).await else { return Vec::new() };
        let outcome = self.client.members(&collection).await;
        self.note(outcome).unwrap_or_default()
    }

    async fn members(&mut self, link: &Value) -> Vec<Resource> {
        let mut members = Vec::new();
        for path in self.paths(link).await {
            members.extend(self.read(Some(path)).await);
        }
        members
    }

    async fn secure_boot(&mut self, system: &Resource) -> Option<bool> {
        let resource = self.read(system.at("SecureBoot").link()).await?;
        resource.at("SecureBootEnable").flag().or_else(|| resource.at("SecureBootCurrentBoot").flag())
    }

    /// Their architecture, and the first one that is there.
    async fn processors(&mut self, system: &Resource) -> (Option<Architecture>, Resource) {
        let (mut found, mut first) = (None, None);
        for path in self.paths(system.at("Processors")).await {
            let Some(processor) = self.read(Some(path)).await else { continue };
            if processor.at("ProcessorType").text().is_some_and(|kind| !kind.eq_ignore_ascii_case("CPU")) {
                continue;
            }
            found = found.or_else(|| architecture(&processor));
            first = first.or(Some(processor).filter(|it| !it.at("Status/State").is("Absent")));
            if found.is_some() && first.is_some() {
                break;
            }
        }
        (found, first.unwrap_or_default())
    }

    async fn nics(&mut self, system: &Resource) -> Vec<Nic> {
        let mut nics: Vec<Nic> = Vec::new();
        for interface in self.members(system.at("EthernetInterfaces")).await {
            // The USB link between the host and its BMC is no network card.
            let leads_to_bmc =
                interface.at("Links/HostInterface").link().is_some() || interface.id().ends_with("Manager");
            let address = |key| meaningful(interface.at(key))?.parse::<Mac>().ok();
            let mac = address("PermanentMACAddress").or_else(|| address("MACAddress"));
            let link = match interface.at("LinkStatus") {
                status if status.is("LinkUp") => Some(Link::Up),
                status => (status.is("LinkDown") || status.is("NoLink")).then_some(Link::Down),
            };
            let mac = mac.filter(|mac| !leads_to_bmc && nics.iter().all(|nic| nic.mac != *mac));
            nics.extend(mac.map(|mac| Nic { name: one_line(&interface.id(), 80), mac, link }));
        }
        nics
    }

    async fn drives(&mut self, system: &Resource) -> Vec<Drive> {
        let (mut drives, mut covered) = (Vec::new(), Vec::<String>::new());
        for storage in self.members(system.at("Storage")).await {
            for volume in self.members(storage.at("Volumes")).await {
                // A drive that is passed through may be listed as a volume too, but says more as a drive.
                let is_raid = meaningful(volume.at("RAIDType")).is_some()
                    || volume.at("VolumeType").text().is_some_and(|kind| kind != "RawDevice");
                if is_raid {
                    covered.extend(volume.at("Links/Drives").links());
                    covered.extend(volume.at("Links/DedicatedSpareDrives").links());
                    drives.extend(drive(&volume.body).map(|drive| Drive { is_volume: true, ..drive }));
                }
            }
            for path in storage.at("Drives").links() {
                if !covered.iter().any(|known| same_path(known, &path)) && self.reads_left > 0 {
                    drives.extend(self.read(Some(path.clone())).await.and_then(|resource| drive(&resource.body)));
                    covered.push(path);
                }
            }
        }
        if drives.is_empty() {
            for controller in self.members(system.at("SimpleStorage")).await {
                let devices = controller.at("Devices").list().iter().take(READ_LIMIT).filter_map(drive);
                drives.extend(devices.filter(|device| !is_virtual_media(device)));
            }
        }
        drives
    }
}

fn architecture(processor: &Resource) -> Option<Architecture> {
    const FAMILIES: [(&str, Architecture); 3] =
        [("x86", Architecture::X86_64), ("arm", Architecture::Aarch64), ("power", Architecture::Ppc64le)];
    ["InstructionSet", "ProcessorArchitecture"].into_iter().find_map(|key| {
        let words = processor.at(key).texts().join(" ").to_ascii_lowercase();
        FAMILIES.into_iter().find(|(family, _)| words.starts_with(family)).map(|(_, architecture)| architecture)
    })
}

/// `None` for an empty bay.
fn drive(body: &Value) -> Option<Drive> {
    let fact = |key| meaningful(body.at(key)).map(|text| one_line(&text, 120));
    let kind = body.at("MediaType");
    let drive = Drive {
        name: fact("Name").or_else(|| fact("Id")),
        model: fact("Model"),
        serial: fact("SerialNumber"),
        wwn: body.at("Identifiers").list().iter().find_map(wwn),
        size_bytes: body.at("CapacityBytes").number().filter(|size| *size > 0),
        rotational: kind.text().map(|_| kind.is("HDD") || kind.is("SMR")),
        is_volume: false,
    };
    let is_there = drive.size_bytes.is_some() || drive.serial.is_some() || drive.model.is_some();
    (is_there && !body.at("Status/State").is("Absent")).then_some(drive)
}

/// Some BMCs list their own CD and disk slots. A RAID volume may be called virtual too, but is not on USB.
fn is_virtual_media(drive: &Drive) -> bool {
    let starts = |text: &Option<String>, word| text.as_ref().is_some_and(|text| text.to_lowercase().starts_with(word));
    starts(&drive.name, "usb") && starts(&drive.model, "virtual")
}

/// In the spelling that Linux uses.
fn wwn(identifier: &Value) -> Option<String> {
    let name = meaningful(identifier.at("DurableName"))?.to_ascii_lowercase();
    let digits = name.trim_start_matches("0x").replace([':', '-'], "");
    let prefix = match identifier.at("DurableNameFormat") {
        format if format.is("NAA") => "0x",
        format if format.is("EUI") || format.is("NGUID") => "eui.",
        _ => return None,
    };
    (digits.len() <= 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| format!("{prefix}{digits}"))
}
