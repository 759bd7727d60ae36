//! What all of the work shares: the store, the outside systems, and the things that an admin registers with them.

pub mod clusters;
pub mod credentials;
pub mod diagnosis;
pub mod expiry;
pub mod followers;
pub mod images;
pub mod logins;
pub mod metrics;
pub mod snag;
pub mod upkeep;
pub mod vitals;
pub mod webhooks;
pub mod workers;

use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use url::Url;

use crate::crypto::authority::Authority;
use crate::image::Library;
use crate::model::enrollment::Limits;
use crate::net::outbound::Outbound;
use crate::redfish::Bmcs;
use crate::store::Store;

pub struct Service {
    pub store: Store,
    pub clusters: clusters::Connections,
    pub library: Arc<Library>,
    pub bmcs: Bmcs,
    pub logins: logins::Turns,
    pub outbound: Outbound,
    /// Signs the boot listener's certificate.
    pub authority: Authority,
    /// Absent until the service is told how machines reach it.
    pub boot_urls: Option<BootUrls>,
    pub tuning: Tuning,
    pub vitals: vitals::Vitals,
}

/// Base URLs of the boot listeners as others see them, each ending in a slash.
#[derive(Debug, Clone, PartialEq)]
pub struct BootUrls {
    pub media_http: Option<Url>,
    pub media_https: Option<Url>,
    pub host: Url,
}

#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    /// For requests that set none of their own.
    pub limits: Limits,
    pub max_in_flight: u32,
    /// The wait after a first setback. Later waits double.
    pub first_retry: Duration,
    pub event_retention: SignedDuration,
}

impl Tuning {
    /// Someone is waiting, so the waits stay short.
    pub fn step_backoff(&self) -> (SignedDuration, SignedDuration) {
        self.backoff(30)
    }

    pub fn clean_up_backoff(&self) -> (SignedDuration, SignedDuration) {
        self.backoff(300)
    }

    /// For chores that nobody waits for.
    pub fn upkeep_interval(&self) -> Duration {
        self.first_retry * 600
    }

    fn backoff(&self, growth: i32) -> (SignedDuration, SignedDuration) {
        let first = SignedDuration::try_from(self.first_retry).unwrap_or(SignedDuration::from_secs(1));
        (first, first.saturating_mul(growth))
    }
}
