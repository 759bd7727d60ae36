//! Which disks an erasure takes, how, and what became of each.

use serde::de::value::SeqAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::disk::{Disk, DiskHints};
use super::text::Invalid;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EraseMethod {
    /// An NVMe format where that touches only the named namespace, and otherwise one pass of zeros.
    #[default]
    Full,
    /// Removes partition tables and signatures. The data stays on the disk.
    Quick,
}

impl EraseMethod {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Quick => "quick",
        }
    }

    /// What it does and does not promise.
    pub fn notice(self) -> &'static str {
        match self {
            Self::Full => "Each disk is formatted or overwritten, and checked with markers. No standard is claimed.",
            Self::Quick => "Only signatures are removed. This is not an erase of the data, which can still be read.",
        }
    }
}

impl std::str::FromStr for EraseMethod {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let named = [Self::Full, Self::Quick].into_iter().find(|it| it.as_str().eq_ignore_ascii_case(text.trim()));
        named.ok_or_else(|| Invalid::new("the method is full or quick"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DiskSelection {
    /// Every built-in disk.
    All,
    /// One disk for each.
    Named(Vec<DiskHints>),
}

impl DiskSelection {
    pub fn named_or_all(hints: Vec<DiskHints>) -> Self {
        if hints.is_empty() { Self::All } else { Self::Named(hints) }
    }
}

impl std::fmt::Display for DiskSelection {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::All => formatter.pad("every built-in disk"),
            Self::Named(hints) => formatter.pad(&Vec::from_iter(hints.iter().map(DiskHints::to_string)).join(" and ")),
        }
    }
}

impl Serialize for DiskSelection {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::All => serializer.serialize_str("all"),
            Self::Named(hints) => hints.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for DiskSelection {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AllOrList;

        impl<'de> de::Visitor<'de> for AllOrList {
            type Value = DiskSelection;

            fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.write_str("\"all\" or a list of disk hints")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<DiskSelection, E> {
                (text == "all").then_some(DiskSelection::All).ok_or_else(|| E::custom("give \"all\" or a list"))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<DiskSelection, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list)).map(DiskSelection::Named)
            }
        }

        deserializer.deserialize_any(AllOrList)
    }
}

impl PartialSchema for DiskSelection {
    fn schema() -> RefOr<Schema> {
        use utoipa::openapi::schema::{ArrayBuilder, ObjectBuilder, OneOfBuilder, Type};
        let all = ObjectBuilder::new().schema_type(Type::String).enum_values(Some(["all"]));
        let either = OneOfBuilder::new()
            .item(all)
            .item(ArrayBuilder::new().items(DiskHints::schema()))
            .description(Some("`all` for every built-in disk, or hints for each disk."));
        RefOr::T(Schema::OneOf(either.build()))
    }
}

impl ToSchema for DiskSelection {}

/// What was really done to a disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Technique {
    NvmeFormat,
    NvmeCryptoFormat,
    Overwrite,
    Signatures,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DiskResult {
    Erasing,
    /// No marker was left.
    Erased,
    /// The same after `quick`, which leaves the data.
    SignaturesRemoved,
    NotErased,
    /// It was not asked for, and not touched.
    Kept,
}

impl DiskResult {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Erasing => "erasing",
            Self::Erased => "erased",
            Self::SignaturesRemoved => "signatures removed",
            Self::NotErased => "NOT ERASED",
            Self::Kept => "kept",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ErasedDisk {
    #[serde(flatten)]
    pub disk: Disk,
    pub result: DiskResult,
    pub method: Option<Technique>,
    pub bytes_done: u64,
    /// Why it was not erased.
    pub reason: Option<String>,
}

impl ErasedDisk {
    pub fn new(disk: Disk, result: DiskResult, reason: Option<String>) -> Self {
        Self { disk, result, method: None, bytes_done: 0, reason }
    }

    /// The method and how far it is, or why it was not erased.
    pub fn detail(&self) -> String {
        let method = self.method.map(|method| match method {
            Technique::NvmeFormat => "NVMe format",
            Technique::NvmeCryptoFormat => "NVMe format with crypto erase",
            Technique::Overwrite => "overwrite with zeros",
            Technique::Signatures => "signatures only",
        });
        let percent = u128::from(self.bytes_done) * 100 / u128::from(self.disk.size_bytes.max(1));
        let done = (self.result == DiskResult::Erasing).then(|| format!("{percent}%"));
        super::text::joined(method.map(str::to_owned).into_iter().chain(done).chain(self.reason.clone()))
    }
}
