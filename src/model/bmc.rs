//! How to reach a host's BMC.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::bmc_address::BmcAddress;
use super::boot_method::BootMethod;
use super::names::Name;
use super::secret::Secret;
use super::serde_defaults::is_default;
use super::text::{FieldError, Invalid, checked_string};

/// A BMC and the login for it: either `username` and `password`, or the name of a stored `credential`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BmcRequest {
    pub address: BmcAddress,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<Secret>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<Name>,
    /// A profile to use instead of the one that recognises the BMC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Name>,
    /// Settings laid over the profile, with the keys of a profile file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub profile_overrides: Option<serde_json::Map<String, serde_json::Value>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: BmcTls,
    #[serde(default, skip_serializing_if = "is_default")]
    pub boot: BootMethod,
}

impl BmcRequest {
    pub fn at(address: BmcAddress) -> Self {
        Self {
            address,
            username: None,
            password: None,
            credential: None,
            profile: None,
            profile_overrides: None,
            tls: BmcTls::Pin,
            boot: BootMethod::VirtualMedia,
        }
    }

    pub fn problems(&self) -> Vec<FieldError> {
        let tls = match &self.tls {
            BmcTls::Fingerprint(_) | BmcTls::Ca(_) if !self.address.is_https() => Some(Invalid::new(TLS_NEEDS_HTTPS)),
            BmcTls::Ca(pem) => ca_certificates(pem).err(),
            _ => None,
        };
        self.login_problem().into_iter().chain(tls.map(|problem| problem.at("bmc.tls"))).collect()
    }

    fn login_problem(&self) -> Option<FieldError> {
        let problem = match (&self.credential, &self.username, &self.password) {
            (Some(_), None, None) | (None, Some(_), Some(_)) => return None,
            (Some(_), _, _) => ("bmc.credential", "give either a credential or a username and password, not both"),
            (None, None, None) => ("bmc.credential", "name a stored credential, or give a username and password"),
            (None, None, Some(_)) => ("bmc.username", "a password needs a username"),
            (None, Some(_), None) => ("bmc.password", "a username needs a password"),
        };
        Some(FieldError::new(problem.0, problem.1))
    }
}

/// How the BMC's certificate is judged: `"pin"`, `"insecure"`, `{"fingerprint": "…"}` or `{"ca": "<PEM>"}`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum BmcTls {
    /// Trust the certificate seen first, and only that one from then on.
    #[default]
    Pin,
    Fingerprint(Fingerprint),
    Ca(String),
    Insecure,
}

impl BmcTls {
    /// Whether a person has said which certificate to trust.
    pub fn is_chosen(&self) -> bool {
        matches!(self, Self::Fingerprint(_) | Self::Ca(_))
    }
}

pub const TLS_NEEDS_HTTPS: &str = "a fingerprint or CA was given, but the BMC's address is plain HTTP";

/// The certificates of `BmcTls::Ca`: at least one.
pub fn ca_certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Invalid> {
    let lines: Vec<_> = pem.trim_start_matches('\u{feff}').lines().map(str::trim).collect();
    let certificates = CertificateDer::pem_slice_iter(lines.join("\n").as_bytes()).collect::<Result<Vec<_>, _>>();
    let refusal = || Invalid::new("the CA must be one or more PEM certificates (-----BEGIN CERTIFICATE-----)");
    certificates.ok().filter(|certificates| !certificates.is_empty()).ok_or_else(refusal)
}

checked_string! {
    /// The SHA-256 of a certificate, as 64 hex digits. Colons and a `sha256:` prefix are accepted.
    Fingerprint, check_fingerprint
}

fn check_fingerprint(text: &str) -> Result<String, Invalid> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.trim_start_matches("sha256:").trim_start_matches("sha256 fingerprint=").replace([':', ' '], "");
    if digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        Ok(digits)
    } else {
        Err(Invalid::new("a fingerprint is the certificate's SHA-256: 64 hex digits, with or without colons"))
    }
}
