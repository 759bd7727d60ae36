//! The steps of a boot that differ by boot method. Power is the same for all of them.

use super::Bmc;
use super::boot_override::{HTTP_URI, TARGET, offered_targets};
use super::error::{BmcError, Cause, Result};
use super::resource::has;
use crate::model::boot_method::BootMethod;
use crate::model::failure::Explain;
use crate::model::media_urls::MediaUrls;
use crate::model::text::{joined, one_line};

const HTTP_TARGET: &str = "UefiHttp";
const PXE_TARGET: &str = "Pxe";

fn network_target(method: BootMethod) -> Option<&'static str> {
    match method {
        BootMethod::Http => Some(HTTP_TARGET),
        BootMethod::Ipxe => Some(PXE_TARGET),
        BootMethod::VirtualMedia | BootMethod::Manual => None,
    }
}

impl Bmc {
    /// Finds what would stop a boot, while nothing has been touched.
    pub async fn check_can_boot(&mut self) -> Result<()> {
        self.reset_action()?;
        let error = match self.check_method(self.method).await {
            Err(error) if !error.is_transient() => error,
            outcome => return outcome,
        };
        let Ok(others) = self.offered_methods().await else { return Err(error) };
        Err(error
            .adding(&format!("the boot methods that it offers are {}", joined(others)))
            .advising("Or choose one of those methods, as bmc.boot (--boot)."))
    }

    async fn check_method(&mut self, method: BootMethod) -> Result<()> {
        let Some(target) = network_target(method) else {
            if method == BootMethod::VirtualMedia {
                self.check_media().await?;
                self.check_boot_target()?;
            }
            return Ok(());
        };
        let needed = if method == BootMethod::Http { HTTP_URI } else { TARGET };
        let (mut offered, mut has_property) =
            (offered_targets(&self.system), self.system.at("Boot").get(needed).is_some());
        if (!has_property || !has(&offered, target))
            && let Some(settings) = self.read_settings().await?
        {
            offered.extend(offered_targets(&settings));
            has_property |= settings.at("Boot").get(needed).is_some();
        }
        let lack = match has_property {
            false => format!("it has no {needed}"),
            true if offered.is_empty() || has(&offered, target) => return Ok(()),
            true => format!("it has no boot target {target}"),
        };
        Err(BmcError::new(Cause::MethodUnsupported, format!("the BMC cannot boot by {method}: {lack}")))
    }

    pub(super) async fn offered_methods(&mut self) -> Result<Vec<BootMethod>> {
        let mut offered = Vec::new();
        for method in BootMethod::ALL.into_iter().filter(|_| self.reset_action().is_ok()).collect::<Vec<_>>() {
            match self.check_method(method).await {
                Ok(()) => offered.push(method),
                Err(error) if error.is_transient() && !error.is_local() => return Err(error),
                Err(_) => {}
            }
        }
        if self.method != BootMethod::VirtualMedia {
            (self.machine.slot, self.machine.boot_targets, self.slot) = (String::new(), Vec::new(), None);
        }
        Ok(offered)
    }

    /// Whether it can be booted from one of these.
    pub fn check_urls(&self, urls: &MediaUrls) -> Result<()> {
        let schemes = self.client.profile.media.schemes.iter().map(|scheme| scheme.name());
        let taken: Vec<_> = match self.method {
            BootMethod::VirtualMedia => {
                schemes.filter(|it| self.slot.as_ref().is_none_or(|slot| slot.takes(it))).collect()
            }
            // Firmware would have to trust our CA, and most cannot agree on a cipher with us.
            BootMethod::Http | BootMethod::Ipxe => vec!["http"],
            BootMethod::Manual => return Ok(()),
        };
        if urls.all().any(|url| taken.contains(&url.scheme())) {
            return Ok(());
        }
        let (method, taken) = (self.method, joined(taken));
        let message = format!("the ISO is offered over {urls:?}, but to boot by {method} this machine needs {taken}");
        Err(BmcError::new(Cause::SchemeUnsupported, message))
    }

    /// Fails if a restart would apply someone's BIOS changes. Gives a warning if the BMC will never show them.
    pub async fn check_nothing_is_staged(&mut self) -> Result<Option<String>> {
        match self.staged_bios_settings().await {
            Ok(names) if names.is_empty() => Ok(None),
            Ok(names) => {
                let names = one_line(&names.join(", "), 200);
                let message = format!("the next restart would apply BIOS changes that someone has staged: {names}");
                Err(BmcError::new(Cause::ChangesPending, message))
            }
            Err(error) if error.cause == Cause::NotFound => Ok(None),
            Err(error) if error.is_transient() => Err(error
                .adding("so it is not known whether BIOS changes are staged")
                .advising("If that lasts, ignore the check `staged_changes`.")),
            Err(error) if error.is_local() => Ok(Some(format!("staged BIOS changes could not be looked for: {error}"))),
            Err(error) => Err(error),
        }
    }

    /// A vendor's way of booting once that refuses while changes are staged then makes way for the next.
    pub fn accept_staged_changes(&mut self) {
        self.accepts_staged_changes = true;
    }

    /// Notes what a boot may change, so that it can be stored before it is changed.
    pub async fn foresee_changes(&mut self) -> Result<()> {
        if let Some(target) = network_target(self.method) {
            self.notes.network_target = Some(target.into());
        } else if self.method == BootMethod::VirtualMedia && self.media_is_off {
            self.notes.media_was_off = true;
        } else if self.method == BootMethod::VirtualMedia {
            let slot = self.slot().await?;
            self.note_slot_settings(&slot.resource, true);
        }
        Ok(())
    }

    /// Empties the slot that we need, whatever is in it.
    pub async fn eject(&mut self) -> Result<()> {
        let outcome = self.empty_our_slot().await;
        self.counted(outcome)
    }

    pub async fn insert(&mut self, urls: &MediaUrls) -> Result<()> {
        self.keep_secret(urls);
        let outcome = self.mount(urls).await;
        self.counted(outcome)
    }

    /// Whether a person has mounted that very ISO, in a slot that we can boot.
    pub async fn is_mounted(&mut self, urls: &MediaUrls) -> Result<bool> {
        self.keep_secret(urls);
        let outcome = self.holds(urls).await.map(|holds| holds && self.check_boot_target().is_ok());
        self.counted(outcome)
    }

    /// Makes the next boot, and only that one, start the live system.
    pub async fn boot_once(&mut self, urls: &MediaUrls) -> Result<()> {
        self.keep_secret(urls);
        let outcome = match network_target(self.method) {
            Some(target) => {
                self.notes.network_target = Some(target.into());
                self.boot_network_once(target, urls.http.as_ref().filter(|_| target == HTTP_TARGET)).await
            }
            None => self.boot_cd_once().await,
        };
        self.counted(outcome)
    }

    /// Undoes a boot, by whatever method. Returns what the BMC refused to change back.
    pub async fn release(&mut self, urls: &MediaUrls) -> Result<Vec<String>> {
        self.keep_secret(urls);
        let ejected = self.eject_ours(urls).await;
        self.finish_release(ejected).await
    }

    /// The same for a boot whose URLs are not known. It may have been cut short before it could note its slot.
    pub async fn release_unknown(&mut self) -> Result<Vec<String>> {
        let ejected = match (&self.notes.network_target, &self.notes.detour) {
            (Some(_), _) => Ok(()),
            (None, Some(_)) => self.empty_our_slot().await,
            (None, None) => self.eject_likeliest().await,
        };
        self.finish_release(ejected).await
    }

    async fn finish_release(&mut self, ejected: Result<()>) -> Result<Vec<String>> {
        let ejected = match ejected {
            Err(error) if error.cause == Cause::Unreachable => return self.counted(Err(error)),
            // Virtual media that does not work may be why another method was used.
            Err(error) if error.is_local() && self.method != BootMethod::VirtualMedia => Ok(()),
            ejected => ejected,
        };
        let outcome = async {
            // A slot that will not empty makes it all the more important that the machine does not boot from it.
            let cleared = self.clear_override().await;
            ejected.and(cleared)?;
            if self.notes.network_target.as_deref() == Some(HTTP_TARGET) {
                self.clear_http_uri().await?;
            }
            self.notes.network_target = None;
            self.restore_settings().await
        };
        let outcome = outcome.await;
        self.counted(outcome)
    }
}
