//! The URLs of one host's ISO.

use serde::{Deserialize, Serialize};
use url::Url;

/// Where a BMC can read one ISO. Whoever knows these can read it too.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct MediaUrls {
    pub http: Option<Url>,
    pub https: Option<Url>,
}

impl MediaUrls {
    pub fn all(&self) -> impl Iterator<Item = &Url> {
        self.http.iter().chain(&self.https)
    }
}

impl From<Url> for MediaUrls {
    fn from(url: Url) -> Self {
        match url.scheme() {
            "https" => Self { http: None, https: Some(url) },
            _ => Self { http: Some(url), https: None },
        }
    }
}

impl std::fmt::Debug for MediaUrls {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.all().map(Url::scheme)).finish()
    }
}
