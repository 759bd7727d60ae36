//! What a BMC says about its server.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::bmc::Fingerprint;
use super::boot_method::BootMethod;
use super::disk::{Disk, DiskHints};
use super::network::Mac;
use super::text::{Invalid, joined};

/// A server as its BMC describes it. Any fact may be missing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Machine {
    /// The BMC's resolved address and the System's path, which identify a machine that has no UUID.
    pub endpoint: String,
    /// The certificate that the BMC showed.
    pub fingerprint: Option<Fingerprint>,
    /// The System UUID in lower case; absent when the BMC gives none or a placeholder.
    pub uuid: Option<String>,
    pub serial: Option<String>,
    /// Dell's service tag, which is what the firmware and the label on the case call the serial number.
    pub sku: Option<String>,
    pub vendor: Option<String>,
    pub model: Option<String>,
    pub bmc_model: Option<String>,
    pub bmc_firmware: Option<String>,
    pub power: Power,
    pub secure_boot: Option<bool>,
    pub architecture: Option<Architecture>,
    /// The sockets that are filled.
    pub cpus: Option<u32>,
    pub cpu_model: Option<String>,
    /// Of all sockets, not counting threads.
    pub cores: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub bios: Option<String>,
    pub macs: Vec<Mac>,
    /// The same ports, with what else is known of them.
    pub nics: Vec<Nic>,
    /// RAID volumes stand in for their members, as the host will see them.
    pub drives: Vec<Drive>,
    /// The profile that would be used.
    pub profile: String,
    /// The path of the virtual media slot that would be used.
    pub slot: String,
    /// The boot targets that could mean the virtual CD, beginning with the one that is used.
    pub boot_targets: Vec<String>,
    /// Those that the BMC offers.
    pub boot_methods: Vec<BootMethod>,
}

impl Machine {
    /// "Dell PowerEdge R650 (serial ABC1234)".
    pub fn describe(&self) -> String {
        let name: Vec<_> = [&self.vendor, &self.model].into_iter().flatten().map(String::as_str).collect();
        let name = if name.is_empty() { "a machine".to_owned() } else { name.join(" ") };
        match (&self.serial, &self.sku) {
            (Some(serial), Some(sku)) if serial != sku => format!("{name} (serial {serial}, SKU {sku})"),
            (Some(serial), _) | (_, Some(serial)) => format!("{name} (serial {serial})"),
            (None, None) => format!("{name} (no serial)"),
        }
    }

    /// The one on the case, which for Dell is the service tag.
    pub fn label_serial(&self) -> Option<&str> {
        self.sku.as_deref().or(self.serial.as_deref())
    }

    /// "2 × Xeon Gold 6338, 64 cores".
    pub fn processors(&self) -> Option<String> {
        let model = self.cpu_model.as_deref();
        let sockets =
            self.cpus.map(|count| format!("{count} × {}", model.unwrap_or("CPU"))).or(model.map(str::to_owned));
        let facts = joined(sockets.into_iter().chain(self.cores.map(|cores| format!("{cores} cores"))));
        (!facts.is_empty()).then_some(facts)
    }

    pub fn memory(&self) -> Option<String> {
        self.memory_bytes.map(gibibytes)
    }

    /// What to try if the machine did not start from its virtual CD.
    pub fn other_boot_targets(&self) -> Option<String> {
        let [used, others @ ..] = self.boot_targets.as_slice() else { return None };
        let next = others.first()?;
        Some(format!(
            "It was told to boot {used}, but on this BMC the virtual CD may be {}: pick one with the profile's \
             boot.targets, such as \"profile_overrides\": {{\"boot\": {{\"targets\": [\"{next}\"]}}}} under bmc.",
            others.join(" or ")
        ))
    }

    /// Whether `serial` is this machine's serial number or service tag.
    pub fn has_serial(&self, serial: &str) -> bool {
        [&self.serial, &self.sku].into_iter().flatten().any(|own| same_serial(own, serial))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Power {
    On,
    Off,
    /// Changing, or not reported. Guards treat it as on.
    #[default]
    Unknown,
}

impl Power {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::On => "on",
            Self::Off => "off",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Nic {
    pub name: String,
    pub mac: Mac,
    /// Null if that is not reported, as by many BMCs while the machine is off.
    pub link: Option<Link>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    Up,
    Down,
}

impl std::fmt::Display for Nic {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let link = self.link.map_or("", |link| if link == Link::Up { ", link up" } else { ", link down" });
        write!(formatter, "{} ({}{link})", self.mac, self.name)
    }
}

/// A machine as the live system of a rehearsal found it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SeenByLinux {
    pub seen_at: jiff::Timestamp,
    pub threads: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub disks: Vec<Disk>,
    pub nics: Vec<Nic>,
}

impl SeenByLinux {
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let threads = self.threads.map(|threads| ("Threads", threads.to_string()));
        let memory = self.memory_bytes.map(|bytes| ("Memory", gibibytes(bytes)));
        let disks = self.disks.iter().map(|disk| ("Disk", disk.to_string()));
        let nics = self.nics.iter().map(|nic| ("Interface", nic.to_string()));
        threads.into_iter().chain(memory).chain(disks).chain(nics).collect()
    }
}

fn gibibytes(bytes: u64) -> String {
    format!("{:.0} GiB", bytes as f64 / f64::from(1 << 30))
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Drive {
    pub name: Option<String>,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub wwn: Option<String>,
    pub size_bytes: Option<u64>,
    pub rotational: Option<bool>,
    pub is_volume: bool,
}

impl Drive {
    /// "480 GB, Samsung PM893, serial=S6EK".
    pub fn describe(&self) -> String {
        let size = self.size_bytes.map(|size_bytes| Disk { size_bytes, ..Disk::default() }.size());
        let facts = [size, self.model.clone().or(self.name.clone()), self.hints().map(|hints| hints.to_string())];
        Some(joined(facts.into_iter().flatten())).filter(|text| !text.is_empty()).unwrap_or_else(|| "unnamed".into())
    }

    /// What tells this drive from others. A RAID volume's serial is often its controller's, and a drive's WWN is often
    /// one of its ports'.
    pub fn hints(&self) -> Option<DiskHints> {
        let by_wwn = self.wwn.clone().map(|wwn| DiskHints { wwn: Some(wwn), ..DiskHints::default() });
        let by_serial = self.serial.clone().map(|serial| DiskHints { serial: Some(serial), ..DiskHints::default() });
        if self.is_volume { by_wwn.or(by_serial) } else { by_serial.or(by_wwn) }?.checked().ok()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    X86_64,
    Aarch64,
    Ppc64le,
    S390x,
}

impl Architecture {
    /// The name that CoreOS uses.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::Ppc64le => "ppc64le",
            Self::S390x => "s390x",
        }
    }
}

impl std::fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(self.as_str())
    }
}

/// Takes both CoreOS's names and Kubernetes's.
impl std::str::FromStr for Architecture {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim().to_ascii_lowercase().as_str() {
            "x86_64" | "amd64" => Ok(Self::X86_64),
            "aarch64" | "arm64" => Ok(Self::Aarch64),
            "ppc64le" => Ok(Self::Ppc64le),
            "s390x" => Ok(Self::S390x),
            _ => Err(Invalid::new("the architecture must be x86_64, aarch64, ppc64le or s390x")),
        }
    }
}

/// A serial number without its padding, or `None` for what firmware says when nobody has set one.
pub fn real_serial(text: &str) -> Option<&str> {
    const PLACEHOLDERS: [&str; 17] = [
        "tobefilledbyoem",
        "defaultstring",
        "notspecified",
        "notavailable",
        "notapplicable",
        "notsettable",
        "notset",
        "none",
        "na",
        "null",
        "unknown",
        "empty",
        "oem",
        "0123456789",
        "123456789",
        "1234567890",
        "01234567890123456789ab",
    ];
    let bare: String = text.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase()).collect();
    let filler = ['0', 'f', 'x'].into_iter().any(|filler| bare.chars().all(|c| c == filler));
    (!filler && !PLACEHOLDERS.contains(&bare.as_str()) && !bare.ends_with("serialnumber")).then(|| text.trim())
}

/// Whether two serial numbers are the same real one. A placeholder matches nothing, not even itself.
pub fn same_serial(one: &str, other: &str) -> bool {
    real_serial(one).is_some_and(|one| one.eq_ignore_ascii_case(other.trim()))
}

/// A System UUID in its one spelling, or `None` for the placeholders that unprogrammed boards report.
pub fn system_uuid(text: &str) -> Option<String> {
    const BOARD_DEFAULT: uuid::Uuid = uuid::uuid!("03000200-0400-0500-0006-000700080009");
    let uuid = uuid::Uuid::parse_str(text.trim()).ok()?;
    let placeholder = uuid.is_nil() || uuid.is_max() || uuid == BOARD_DEFAULT || swapped(uuid) == BOARD_DEFAULT;
    (!placeholder).then(|| uuid.to_string())
}

/// The same for both byte orders of a System UUID: a BMC and the kernel can disagree about its first three fields.
pub fn uuid_key(text: &str) -> Option<String> {
    let uuid = uuid::Uuid::parse_str(&system_uuid(text)?).ok()?;
    Some(uuid.min(swapped(uuid)).to_string())
}

fn swapped(uuid: uuid::Uuid) -> uuid::Uuid {
    uuid::Uuid::from_bytes_le(uuid.into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_byte_orders_and_cases_give_one_key() {
        let key = uuid_key("4C4C4544-0042-3510-8052-B4C04F4E4433");
        assert!(key.is_some());
        assert_eq!(key, uuid_key("44454c4c-4200-1035-8052-b4c04f4e4433"));
        assert_ne!(key, uuid_key("44454c4c-4200-1035-8052-b4c04f4e4434"));
    }

    #[test]
    fn a_placeholder_is_no_machines_serial() {
        let with = |serial: &str| Machine { serial: Some(serial.into()), ..Machine::default() };
        assert!(with("S889914X ").has_serial(" s889914x"));
        for text in ["Not Set", "FFFFFFFF", "xxxx-xxxx", "Chassis Serial Number", "01234567890123456789AB", " "] {
            assert!(!with(text).has_serial(text), "{text}");
        }
    }

    #[test]
    fn placeholders_identify_nothing() {
        for text in ["", "Not Settable", "00000000-0000-0000-0000-000000000000", "03000200-0400-0500-0006-000700080009"]
        {
            assert_eq!(system_uuid(text), None, "{text}");
        }
    }
}
