//! How a request names a disk.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::model::serde_defaults::is_default;
use crate::model::text::{Invalid, one_line};

const HINT_LIMIT: usize = 200;
const BY_PATH: &str = "/dev/disk/by-path/";

/// Facts that together pick exactly one disk. Metal3's spellings are accepted too.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub struct DiskHints {
    #[serde(alias = "deviceName", alias = "device_name", skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(alias = "byPath", skip_serializing_if = "Option::is_none")]
    pub by_path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wwn: Option<String>,
    #[serde(alias = "wwnWithExtension", skip_serializing_if = "Option::is_none")]
    pub wwn_with_extension: Option<String>,
    #[serde(alias = "wwnVendorExtension", skip_serializing_if = "Option::is_none")]
    pub wwn_vendor_extension: Option<String>,
    #[serde(alias = "serialNumber", alias = "serial_number", skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hctl: Option<String>,
    #[serde(alias = "minSizeGigabytes", skip_serializing_if = "Option::is_none")]
    pub min_size_gigabytes: Option<u64>,
    #[serde(alias = "maxSizeGigabytes", skip_serializing_if = "Option::is_none")]
    pub max_size_gigabytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotational: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pick: Option<Pick>,
}

/// Which of the disks that match is meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pick {
    Smallest,
}

impl DiskHints {
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }

    pub fn goes_by_size(&self) -> bool {
        self.min_size_gigabytes.is_some() || self.max_size_gigabytes.is_some() || self.pick.is_some()
    }

    /// In whole GiB, rounded down.
    pub fn allows_size(&self, bytes: u64) -> bool {
        (self.min_size_gigabytes.unwrap_or(0)..=self.max_size_gigabytes.unwrap_or(u64::MAX)).contains(&(bytes >> 30))
    }

    /// Applies `pick` to the disks that match. Two makers' disks of one nominal size differ by a few sectors, so
    /// all within 1% of the smallest are a tie.
    pub fn narrow<T>(&self, matching: &mut Vec<T>, size: impl Fn(&T) -> u64) {
        if let Some(least) = matching.iter().map(&size).min().filter(|_| self.pick == Some(Pick::Smallest)) {
            matching.retain(|disk| size(disk) - least <= least / 100);
        }
    }

    /// The path, when nothing else is asked of the disk.
    pub fn path_only(&self) -> Option<&str> {
        self.path.as_deref().filter(|_| Self { path: None, ..self.clone() }.is_empty())
    }

    /// The hints in their one spelling, or what is wrong with them.
    pub fn checked(self) -> Result<Self, Invalid> {
        let hints = Self {
            path: tidy("path", self.path)?,
            by_path: tidy("by_path", self.by_path)?
                .map(|name| if name.starts_with('/') { name } else { format!("{BY_PATH}{name}") }),
            wwn: tidy("wwn", self.wwn)?,
            wwn_with_extension: tidy("wwn_with_extension", self.wwn_with_extension)?,
            wwn_vendor_extension: tidy("wwn_vendor_extension", self.wwn_vendor_extension)?,
            serial: tidy("serial", self.serial)?,
            model: tidy("model", self.model)?,
            vendor: tidy("vendor", self.vendor)?,
            hctl: tidy("hctl", self.hctl)?,
            min_size_gigabytes: self.min_size_gigabytes.filter(|size| *size > 0),
            ..self
        };
        if hints.max_size_gigabytes.is_some_and(|most| most < hints.min_size_gigabytes.unwrap_or(1)) {
            return Err(Invalid::new("max_size_gigabytes must be at least 1, and no less than min_size_gigabytes"));
        }
        [&hints.path, &hints.by_path].into_iter().flatten().try_for_each(|path| check_path(path))?;
        if hints.by_path.as_ref().is_some_and(|path| !path.starts_with(BY_PATH)) {
            return Err(Invalid(format!("by_path must be a name in {BY_PATH}")));
        }
        let is_hctl = |text: &str| text.split(':').count() == 4 && text.split(':').all(|n| n.parse::<u64>().is_ok());
        if hints.hctl.as_deref().is_some_and(|text| !is_hctl(text)) {
            return Err(Invalid::new("hctl must be four numbers, such as 0:2:0:0"));
        }
        Ok(hints)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), Invalid> {
        let text = || value.to_owned();
        let repeated = match key.trim().to_ascii_lowercase().replace(['_', '-'], "").as_str() {
            "path" | "devicename" => self.path.replace(text()).is_some(),
            "bypath" => self.by_path.replace(text()).is_some(),
            "wwn" => self.wwn.replace(text()).is_some(),
            "wwnwithextension" => self.wwn_with_extension.replace(text()).is_some(),
            "wwnvendorextension" => self.wwn_vendor_extension.replace(text()).is_some(),
            "serial" | "serialnumber" => self.serial.replace(text()).is_some(),
            "model" => self.model.replace(text()).is_some(),
            "vendor" => self.vendor.replace(text()).is_some(),
            "hctl" => self.hctl.replace(text()).is_some(),
            "minsizegigabytes" => {
                let size = value.trim().parse().map_err(|_| Invalid::new("min_size_gigabytes must be a whole number"));
                self.min_size_gigabytes.replace(size?).is_some()
            }
            "maxsizegigabytes" => {
                let size = value.trim().parse().map_err(|_| Invalid::new("max_size_gigabytes must be a whole number"));
                self.max_size_gigabytes.replace(size?).is_some()
            }
            "pick" if value.trim().eq_ignore_ascii_case("smallest") => self.pick.replace(Pick::Smallest).is_some(),
            "pick" => return Err(Invalid::new("pick must be smallest")),
            "rotational" => {
                let spins = value.trim().to_ascii_lowercase().parse();
                self.rotational.replace(spins.map_err(|_| Invalid::new("rotational must be true or false"))?).is_some()
            }
            _ => {
                return Err(Invalid(format!(
                    "\"{}\" is not a disk hint; use path, by_path, wwn, wwn_with_extension, wwn_vendor_extension, \
                     serial, model, vendor, hctl, min_size_gigabytes, max_size_gigabytes, rotational or pick",
                    one_line(key, 40)
                )));
            }
        };
        if repeated { Err(Invalid(format!("{} is given twice", one_line(key, 40)))) } else { Ok(()) }
    }
}

/// An empty hint is refused, not dropped: an unset variable in a script must not widen the match.
fn tidy(name: &str, hint: Option<String>) -> Result<Option<String>, Invalid> {
    let Some(hint) = hint else { return Ok(None) };
    match hint.trim() {
        text if !text.contains(char::is_alphanumeric) => Err(Invalid(format!("{name} is empty"))),
        text if text.len() > HINT_LIMIT => Err(Invalid(format!("{name} is longer than {HINT_LIMIT} characters"))),
        text if text.contains(char::is_control) => Err(Invalid(format!("{name} contains a control character"))),
        text => Ok(Some(text.to_owned())),
    }
}

fn check_path(path: &str) -> Result<(), Invalid> {
    static PARTITION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^/dev/((sd|vd|xvd|hd)[a-z]+|(nvme[0-9]+n|mmcblk)[0-9]+p|disk/.*-part)[0-9]+$").expect("a constant")
    });
    let Some(rest) = path.strip_prefix("/dev/") else {
        return Err(Invalid(format!("\"{path}\" is not a device path such as /dev/sda or /dev/disk/by-id/…")));
    };
    if let Some(bad) = rest.chars().find(|c| !c.is_ascii_alphanumeric() && !"-_.:/=+@".contains(*c)) {
        return Err(Invalid(format!("a device path cannot contain {bad:?}")));
    }
    if rest.split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err(Invalid(format!("\"{path}\" is not a plain path to a device")));
    }
    if PARTITION.is_match(path) {
        return Err(Invalid(format!("{path} is a partition; name the whole disk")));
    }
    Ok(())
}

/// `/dev/…`, or hints such as `model=PM893,min_size_gigabytes=400`.
impl std::str::FromStr for DiskHints {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        if text.starts_with('/') || !text.contains('=') {
            return Self { path: Some(text.to_owned()), ..Self::default() }.checked();
        }
        let mut hints = Self::default();
        for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
            let (key, value) = pair
                .split_once('=')
                .ok_or_else(|| Invalid(format!("\"{}\" is not of the form hint=value", one_line(pair, 40))))?;
            hints.set(key, value)?;
        }
        hints.checked()
    }
}

impl fmt::Display for DiskHints {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = self.path_only() {
            return formatter.pad(path);
        }
        let hints = [
            ("path", &self.path),
            ("by_path", &self.by_path),
            ("wwn", &self.wwn),
            ("wwn_with_extension", &self.wwn_with_extension),
            ("wwn_vendor_extension", &self.wwn_vendor_extension),
            ("serial", &self.serial),
            ("model", &self.model),
            ("vendor", &self.vendor),
            ("hctl", &self.hctl),
            ("min_size_gigabytes", &self.min_size_gigabytes.map(|size| size.to_string())),
            ("max_size_gigabytes", &self.max_size_gigabytes.map(|size| size.to_string())),
            ("rotational", &self.rotational.map(|spins| spins.to_string())),
            ("pick", &self.pick.map(|Pick::Smallest| "smallest".to_owned())),
        ];
        let pairs: Vec<_> =
            hints.iter().filter_map(|(key, value)| Some(format!("{key}={}", value.as_ref()?))).collect();
        formatter.pad(&pairs.join(","))
    }
}

impl Serialize for DiskHints {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for DiskHints {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct PathOrHints;

        impl<'de> de::Visitor<'de> for PathOrHints {
            type Value = DiskHints;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a device path or an object of disk hints")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<DiskHints, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<DiskHints, A::Error> {
                DiskHints::deserialize(MapAccessDeserializer::new(map))?.checked().map_err(de::Error::custom)
            }
        }

        deserializer.deserialize_any(PathOrHints)
    }
}

impl PartialSchema for DiskHints {
    fn schema() -> RefOr<Schema> {
        use utoipa::openapi::schema::{AdditionalProperties, ObjectBuilder, OneOfBuilder, Type};
        let field = |kind, description: &str| ObjectBuilder::new().schema_type(kind).description(Some(description));
        let hints = [
            ("path", Type::String, "A device, or a link in /dev/disk/by-id or /dev/disk/by-path."),
            ("by_path", Type::String, "A name in /dev/disk/by-path."),
            ("wwn", Type::String, "The World Wide Name, with or without its vendor extension."),
            ("wwn_with_extension", Type::String, "The whole World Wide Name."),
            ("wwn_vendor_extension", Type::String, "The last 16 digits of a 32-digit World Wide Name."),
            ("serial", Type::String, "The disk's serial number."),
            ("model", Type::String, "Part of the model's name."),
            ("vendor", Type::String, "Part of the vendor's name."),
            ("hctl", Type::String, "A SCSI address such as 0:2:0:0."),
            ("min_size_gigabytes", Type::Integer, "The least size, in GiB."),
            ("max_size_gigabytes", Type::Integer, "The greatest size, in GiB."),
            ("rotational", Type::Boolean, "Whether the disk spins."),
            ("pick", Type::String, "`smallest`, of the disks that match. Sizes within 1% are a tie, which is refused."),
        ];
        let object = ObjectBuilder::new().additional_properties(Some(AdditionalProperties::FreeForm(false)));
        let object =
            hints.into_iter().fold(object, |object, (name, kind, text)| object.property(name, field(kind, text)));
        let either = OneOfBuilder::new()
            .item(field(Type::String, "A device path, short for `{\"path\": …}`."))
            .item(object)
            .description(Some("Facts that together pick exactly one disk. Metal3's spellings are accepted too."));
        RefOr::T(Schema::OneOf(either.build()))
    }
}

impl ToSchema for DiskHints {}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_gives_the_same_hints() {
        let text = "path=/dev/sda,by_path=/dev/disk/by-path/pci-0:1,wwn=1,wwn_with_extension=2,wwn_vendor_extension=3,\
                    serial=S,model=M 1,vendor=V,hctl=0:2:0:0,min_size_gigabytes=9,max_size_gigabytes=10,rotational=false,\
                    pick=smallest";
        let hints: DiskHints = text.parse().unwrap();
        assert_eq!(hints.to_string(), text);
        let metal3 = json!({"deviceName": " /dev/sda", "by_path": "pci-0:1", "wwn": "1", "wwnWithExtension": "2",
            "wwnVendorExtension": "3", "serialNumber": "S", "model": "M 1", "vendor": "V", "hctl": "0:2:0:0",
            "minSizeGigabytes": 9, "maxSizeGigabytes": 10, "rotational": false, "pick": "smallest"});
        assert_eq!(serde_json::from_value::<DiskHints>(metal3).unwrap(), hints);

        let ours = json!(hints);
        let keys = |object: &serde_json::Value| {
            object.as_object().unwrap().keys().cloned().collect::<std::collections::BTreeSet<_>>()
        };
        assert_eq!(keys(&json!(DiskHints::schema())["oneOf"][1]["properties"]), keys(&ours));
        assert_eq!(serde_json::from_value::<DiskHints>(ours).unwrap(), hints);
    }

    #[test]
    fn a_string_is_a_path() {
        let hints: DiskHints = serde_json::from_value(json!("/dev/nvme0n1")).unwrap();
        assert_eq!(hints.path_only(), Some("/dev/nvme0n1"));
        assert_eq!(json!(hints), json!({"path": "/dev/nvme0n1"}));
        assert_eq!("path=/dev/sda, Serial = S1".parse::<DiskHints>().unwrap().path_only(), None);
    }

    #[test]
    fn bad_hints_are_refused_with_the_cause() {
        for (input, cause) in [
            (json!("sda"), "not a device path"),
            (json!(""), "empty"),
            (json!("/dev/sda quiet"), "' '"),
            (json!("/dev/sda;reboot"), "';'"),
            (json!("/dev/../etc/passwd"), "plain path"),
            (json!("/dev/sda1"), "partition"),
            (json!("/dev/nvme0n1p2"), "partition"),
            (json!("/dev/disk/by-id/wwn-0x5-part3"), "partition"),
            (json!("wwn=1,wwn=2"), "twice"),
            (json!("pick=largest"), "smallest"),
            (json!({"max_size_gigabytes": 0}), "at least 1"),
            (json!("min_size_gigabytes=9,max_size_gigabytes=8"), "no less than"),
            (json!("size=1"), "not a disk hint"),
            (json!({"serial": " "}), "serial is empty"),
            (json!({"model": "a\nb"}), "control"),
            (json!({"hctl": "0:0"}), "four numbers"),
            (json!({"by_path": "/dev/sda"}), "by-path"),
            (json!({"wnn": "1"}), "unknown field"),
            (json!(7), "a device path or an object"),
        ] {
            let error = serde_json::from_value::<DiskHints>(input.clone()).unwrap_err().to_string();
            assert!(error.contains(cause), "{input}: {error}");
        }
    }
}
