//! What can go wrong in talking to NetBox.

use http::StatusCode;

use crate::model::code::Code;
use crate::model::failure::{Explain, with_causes};
use crate::model::text::one_line;

#[derive(Debug, thiserror::Error)]
pub enum NetBoxError {
    #[error("NetBox cannot be reached: {0}")]
    Unreachable(String),
    #[error("NetBox answered {status} to {request}: {detail}")]
    Refused { request: String, status: StatusCode, detail: String },
    #[error("NetBox redirects to {0}, where the token is not sent")]
    Redirected(String),
    #[error("the reply is not NetBox's: {0}")]
    Unexpected(String),
    #[error(
        "NetBox ignores the filter's condition \"{key}\", so the filter would match more devices than meant{remark}"
    )]
    UnknownFilter { key: String, remark: &'static str },
    #[error("the saved filter \"{name}\" {why}")]
    SavedFilter { name: String, why: &'static str },
    #[error("the filter matches more than the limit of {0} objects")]
    TooMany(usize),
}

impl NetBoxError {
    pub(super) fn ignored_condition(key: &str, values: &[String]) -> Self {
        let is_misspelt_flag = |value: &String| {
            ["1", "0", "yes", "no", "on", "off", "true", "false"].contains(&value.to_ascii_lowercase().as_str())
                && !["true", "True", "false", "False"].contains(&value.as_str())
        };
        let remark = match () {
            () if values.iter().any(is_misspelt_flag) => "; for yes or no, write true or false",
            () if key.starts_with("cf_") && key.contains("__") => {
                "; a custom field has such lookups only if its filter logic is Exact"
            }
            () => "",
        };
        Self::UnknownFilter { key: one_line(key, 60), remark }
    }

    pub(super) fn has_status(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }
}

impl Explain for NetBoxError {
    fn code(&self) -> Code {
        match self {
            _ if self.is_transient() => Code::NetboxUnreachable,
            Self::Refused { status: StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, .. } => Code::NetboxForbidden,
            Self::Refused { status: StatusCode::BAD_REQUEST, .. } => Code::NetboxRefused,
            Self::UnknownFilter { .. } | Self::SavedFilter { .. } | Self::TooMany(_) => Code::NetboxFilter,
            _ => Code::NetboxWrongUrl,
        }
    }

    fn hint(&self) -> String {
        match self.code() {
            Code::NetboxUnreachable => {
                "Check that NetBox is up, the proxy settings, and that rackjoin trusts NetBox's CA."
            }
            Code::NetboxForbidden => {
                "The token must be valid, and may view devices, interfaces, IP addresses and journal entries, change \
                 devices and add journal entries."
            }
            Code::NetboxRefused => "Check the source's filter and statuses against NetBox's message.",
            Code::NetboxFilter => "Try the filter in NetBox's device list, and copy it from the address bar.",
            _ => "Give the source the URL of NetBox's home page, with the scheme and host that need no redirect.",
        }
        .to_owned()
    }

    fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
            Self::Refused { status, .. } => status.is_server_error() || matches!(status.as_u16(), 408 | 412 | 429),
            _ => false,
        }
    }
}

impl From<reqwest::Error> for NetBoxError {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(with_causes(&error.without_url()))
    }
}
