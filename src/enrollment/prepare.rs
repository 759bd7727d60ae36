//! From passed checks to `booting`: the host's secrets, its overlay, and the claim on its machine.

use jiff::{SignedDuration, Timestamp};
use url::Url;

use super::claim::Claim;
use crate::crypto::random_secret;
use crate::ignition::{self, Callback};
use crate::image::{Customization, Image, Overlay};
use crate::model::cluster::{ClusterSpec, CsrBinding};
use crate::model::cluster_facts::PoolFacts;
use crate::model::enrollment::{Enrollment, Media, Prepared, State, Step};
use crate::model::host::{Marks, identity_of};
use crate::model::host_setup::HostSetup;
use crate::model::machine::Machine;
use crate::model::media_urls::MediaUrls;
use crate::registry::Service;
use crate::runtime::error::WorkError;
use crate::store::Stored;
use crate::store::tables::StoredOverlay;

/// How long the ISO outlives all deadlines when its eject is never read back.
const MEDIA_CAP: SignedDuration = SignedDuration::from_hours(24);

pub struct Preparation {
    prepared: Prepared,
    media: Media,
    overlay: Overlay,
}

/// Builds everything and stores nothing.
pub fn prepare(
    service: &Service,
    enrollment: &Enrollment,
    cluster: &ClusterSpec,
    pool: PoolFacts,
    setup: HostSetup,
    image: &Image,
    machine: Option<Machine>,
) -> Result<Preparation, WorkError> {
    let urls = service.boot_urls.as_ref().ok_or_else(|| {
        WorkError::permanent(
            "not_advertised",
            "the boot listeners are closed, so no machine can reach this service",
            "Start `rackjoin serve` with --advertise and the address at which BMCs and hosts reach it; then retry.",
        )
    })?;
    let (media_secret, callback_secret) = (random_secret(), random_secret());
    let callback_url = below(&urls.host, &format!("h/{}/", callback_secret.expose()));
    let live = ignition::live(&setup, &Callback { base_url: &callback_url, ca_pem: service.authority.certificate() })?;
    if live.needs_installer_config {
        image.require_installer_config()?;
    }
    let overlay = image.overlay(&Customization {
        kernel_args: live.kernel_args,
        live_config: Some(live.config),
        keyfiles: live.keyfiles,
    })?;

    let link = |base: &Option<Url>| base.as_ref().map(|base| below(base, &format!("m/{}.iso", media_secret.expose())));
    let links = MediaUrls { http: link(&urls.media_http), https: link(&urls.media_https) };
    let (now, limits) = (Timestamp::now(), enrollment.limits);
    let allowed = [limits.booting, limits.installing, limits.joining].map(i64::from).iter().sum();
    let expires_at = now + SignedDuration::from_secs(allowed) + MEDIA_CAP;

    let prepared = Prepared {
        pool_marks: Marks::of_pool(&pool),
        pool: pool.name,
        pool_version: pool.version,
        image: image.sha256().to_owned(),
        setup,
        machine,
        csr_binding: cluster.csr_binding,
        callback_secret,
        callback_url,
    };
    Ok(Preparation { prepared, media: Media { secret: media_secret, links, created_at: now, expires_at }, overlay })
}

fn below(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}{path}", base.path()));
    url
}

/// One commit claims the host, stores the overlay and enters `booting`.
pub async fn begin_booting(
    service: &Service,
    mut enrollment: Stored<Enrollment>,
    preparation: &Preparation,
    warnings: impl Iterator<Item = String>,
) -> Result<(), WorkError> {
    let Preparation { prepared, media, overlay } = preparation;
    let identity = prepared.machine.as_ref().map(identity_of);
    let claim = Claim::find(service, &enrollment, identity.as_deref(), &prepared.setup.addresses).await?;
    let now = Timestamp::now();
    (enrollment.prepared, enrollment.media) = (Some(prepared.clone()), Some(media.clone()));
    // What an earlier attempt meant to do with the power must not strike this one.
    (enrollment.owed.power_off, enrollment.owed.power_on) = (false, false);
    enrollment.hurry_clean_up();
    if prepared.csr_binding == CsrBinding::Account {
        enrollment.owed.account = Some(format!("enrollment-{}", enrollment.id));
    }
    warnings.for_each(|warning| enrollment.warn(warning));
    if enrollment.old_node().is_some() && enrollment.request.bmc.is_none() {
        enrollment.warn("with no BMC, the old system runs on until someone boots the machine from the ISO".into());
    }
    enrollment.enter(State::Booting, Step::CreateAccount, now);

    let mut commit = service.store.begin();
    claim.apply(&mut commit, &mut enrollment, now);
    let overlay = StoredOverlay { enrollment: enrollment.id.clone(), overlay: serde_json::json!(overlay) };
    commit.discard::<StoredOverlay>(enrollment.id.as_str()).put(&mut Stored::new(overlay));
    Ok(commit.put_enrollment(&mut enrollment).finish().await?)
}
