//! A profile's `errors`: how to read a BMC's refusals.

use serde::Deserialize;

use crate::redfish::error::Cause;

/// What some of a BMC's errors mean.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(default)]
    pub ids: Vec<String>,
    #[serde(default)]
    pub texts: Vec<String>,
    pub means: Meaning,
    retry_seconds: Option<u16>,
    pub hint: Option<String>,
}

impl Rule {
    pub fn meaning_instead(&self, means: Meaning) -> Self {
        Self { means, retry_seconds: None, hint: None, ..self.clone() }
    }

    pub fn retry_seconds(&self) -> u16 {
        const LONGEST: u16 = 1800;
        let usual = match self.means {
            Meaning::JobRunning => 540,
            Meaning::Busy => 90,
            Meaning::Occupied => 10,
            _ => 0,
        };
        self.retry_seconds.unwrap_or(usual).min(LONGEST)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meaning {
    Busy,
    JobRunning,
    Occupied,
    NoChange,
    BadValue,
    NotSupported,
    NeedsEtag,
    UseSettings,
    SchemeUnsupported,
    MediaUnreachable,
    MediaDisabled,
    LicenceMissing,
    ChangesPending,
    LoginRejected,
    PasswordChangeRequired,
    Forbidden,
    Failed,
}

impl Meaning {
    /// The same words mean something else in answer to a read, a reset or an override.
    pub(in crate::redfish) fn is_about_media(self) -> bool {
        matches!(self, Self::Occupied | Self::SchemeUnsupported | Self::MediaUnreachable)
    }

    /// `None` for a meaning that only steers the next request.
    pub(in crate::redfish) fn cause(self) -> Option<Cause> {
        Some(match self {
            Self::Busy => Cause::Busy,
            Self::JobRunning => Cause::JobRunning,
            Self::Occupied => Cause::MediaInUse,
            Self::SchemeUnsupported => Cause::SchemeUnsupported,
            Self::MediaUnreachable => Cause::MediaUnreachable,
            Self::MediaDisabled => Cause::MediaDisabled,
            Self::LicenceMissing => Cause::LicenceMissing,
            Self::ChangesPending => Cause::ChangesPending,
            Self::LoginRejected => Cause::LoginRejected,
            Self::PasswordChangeRequired => Cause::PasswordChangeRequired,
            Self::Forbidden => Cause::Forbidden,
            Self::Failed => Cause::Refused,
            Self::NoChange | Self::BadValue | Self::NotSupported | Self::NeedsEtag | Self::UseSettings => return None,
        })
    }
}

pub(super) fn rules<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Rule>, D::Error> {
    let rules = Vec::<Rule>::deserialize(deserializer)?;
    let is_blank = |rule: &Rule| rule.texts.iter().any(|text| text.trim().is_empty());
    match rules.iter().any(|rule| is_blank(rule) || (rule.ids.is_empty() && rule.texts.is_empty())) {
        true => Err(serde::de::Error::custom("each of errors needs ids or texts, and no text may be blank")),
        false => Ok(rules),
    }
}
