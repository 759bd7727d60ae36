//! Base images, as the API shows them.

use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::failure::Failure;
use super::machine::Architecture;
use super::text::{Invalid, checked_string, one_line};

checked_string! {
    /// A SHA-256 digest as 64 lower-case hex digits.
    Sha256, check_sha256
}

fn check_sha256(text: &str) -> Result<String, Invalid> {
    let lower = text.trim().to_ascii_lowercase();
    let digits = lower.strip_prefix("sha256:").unwrap_or(&lower);
    if digits.len() != 64 || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(Invalid(format!("\"{}\" is not a SHA-256, which has 64 hex digits", one_line(text, 80))));
    }
    Ok(digits.to_owned())
}

/// Where to download an image, and the digest that it must have.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ImageSource {
    /// An `http` or `https` URL. Its login and query are used but never shown.
    #[serde(deserialize_with = "web_url")]
    pub url: Url,
    pub sha256: Sha256,
}

impl ImageSource {
    /// The last part of the URL's path.
    pub fn file_name(&self) -> String {
        match self.url.path().rsplit('/').next() {
            None | Some("") => format!("{}.iso", self.sha256),
            Some(name) => one_line(&percent_encoding::percent_decode_str(name).decode_utf8_lossy(), 255),
        }
    }
}

impl std::fmt::Debug for ImageSource {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} ({})", without_secrets(&self.url), self.sha256)
    }
}

fn web_url<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Url, D::Error> {
    // `Url`'s own `Deserialize` would quote the text, login included, in its error.
    let url = Url::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err(serde::de::Error::custom("the URL must start with http:// or https://")),
    }
}

/// `url` without its login, query and fragment, any of which may hold a secret.
pub fn without_secrets(url: &Url) -> Url {
    let mut shown = url.clone();
    // These fail only for URLs that cannot have a login.
    let _ = shown.set_username("");
    let _ = shown.set_password(None);
    shown.set_query(None);
    shown.set_fragment(None);
    shown
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ImageInfo {
    pub sha256: String,
    /// The name of the file that it came from.
    pub name: String,
    /// In bytes. Zero until a download's server has said.
    pub size: u64,
    pub architecture: Option<Architecture>,
    pub volume_id: Option<String>,
    /// Where it was downloaded from, without login or query.
    pub url: Option<Url>,
    pub state: ImageState,
    pub downloaded_bytes: u64,
    pub error: Option<Failure>,
    /// A newer file has taken its name, so it is used only when asked for by SHA-256.
    pub replaced: bool,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ImageState {
    Ready,
    Downloading,
    Failed,
}

impl std::fmt::Display for ImageState {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(match self {
            Self::Ready => "ready",
            Self::Downloading => "downloading",
            Self::Failed => "failed",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(url: &str) -> Result<ImageSource, serde_json::Error> {
        serde_json::from_value(serde_json::json!({"url": url, "sha256": format!(" SHA256:{} ", "AB".repeat(32))}))
    }

    #[test]
    fn a_source_has_one_digest_spelling_and_hides_its_login() {
        let source = source("https://ann:hunter2@example.com/a/live%20cd.iso?token=hunter2").unwrap();
        assert_eq!(source.file_name(), "live cd.iso");
        assert_eq!(format!("{source:?}"), format!("https://example.com/a/live%20cd.iso ({})", "ab".repeat(32)));
    }

    #[test]
    fn bad_sources_are_refused_without_quoting_the_url() {
        assert!(source("file:///etc/passwd").unwrap_err().to_string().contains("http://"));
        assert!(!source("https://ann:hunter2@exa mple.com/").unwrap_err().to_string().contains("hunter2"));
        assert!("../../etc".parse::<Sha256>().unwrap_err().to_string().contains("64 hex digits"));
    }
}
