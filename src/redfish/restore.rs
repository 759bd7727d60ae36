//! The settings that a boot changes on a BMC, and changing them back.

use serde_json::{Value, json};
use url::Url;

use super::Bmc;
use super::boot::{is_alike, nested};
use super::boot_override::HTTP_URI;
use super::error::{Cause, Result};
use super::resource::{Loose, Resource, same_path};
use crate::model::bmc_notes::{BmcNotes, SlotSetting};
use crate::model::failure::Explain;

const VERIFY: &str = "VerifyCertificate";
const EJECT_POLICY: &str = "EjectPolicy";

/// The live system reads its CD long after our logout, and more than once.
pub(super) fn ejects_by_itself(slot: &Resource) -> bool {
    ["Session", "Timed", "AfterUse"].iter().any(|policy| slot.at(EJECT_POLICY).is(policy))
}

impl Bmc {
    /// Takes up what earlier conversations left.
    pub fn recall(&mut self, notes: BmcNotes) {
        self.slot.take_if(|_| notes.detour.is_some());
        self.notes = notes;
    }

    /// To be kept for the next conversation.
    pub fn notes(&self) -> &BmcNotes {
        &self.notes
    }

    /// What has to be set in a slot before it gets an image.
    fn adjustments(&self, slot: &Resource, is_https: bool) -> Vec<(&'static str, Value)> {
        let verifies = slot.at(VERIFY).flag() == Some(true) && !self.client.profile.media.keep_verification;
        let all =
            [(VERIFY, json!(false), verifies && is_https), (EJECT_POLICY, json!("Persistent"), ejects_by_itself(slot))];
        all.into_iter().filter(|(.., is_needed)| *is_needed).map(|(property, value, _)| (property, value)).collect()
    }

    pub(super) fn note_slot_settings(&mut self, slot: &Resource, is_https: bool) {
        for (property, _) in self.adjustments(slot, is_https) {
            if !self.notes.changed.iter().any(|it| same_path(&it.slot, &slot.path) && it.property == property) {
                let was = slot.at(property).flag().map_or(slot.at(property).clone(), Value::from);
                self.notes.changed.push(SlotSetting { slot: slot.path.clone(), property: property.into(), was });
            }
        }
    }

    pub(super) async fn adjust_slot(&mut self, slot: &Resource, url: &Url) -> Result<()> {
        self.note_slot_settings(slot, url.scheme() == "https");
        for (property, value) in self.adjustments(slot, url.scheme() == "https") {
            // If this is refused the insert may still work, and will say so if not.
            self.client.patch(slot, nested(property, value)).await?;
        }
        Ok(())
    }

    /// It holds a secret, and would outlast the override.
    pub(super) async fn clear_http_uri(&mut self) -> Result<()> {
        const DOING: &str = "clear the HTTP boot URL";
        let is_set = |resource: &Resource| resource.at("Boot").at(HTTP_URI).text().is_some();
        let settings = self.read_settings().await?.filter(|it| it.at("Boot").get(HTTP_URI).is_some());
        let is_staged = settings.is_some();
        for resource in settings.into_iter().chain([self.system.clone()]).filter(is_set) {
            let is_copy = is_staged && resource.path == self.system.path;
            let outcome = match self.set(DOING, resource.clone(), &json!({"Boot": {HTTP_URI: ""}})).await {
                Err(error) if error.is_local() => self.set(DOING, resource, &json!({"Boot": {HTTP_URI: null}})).await,
                outcome => outcome,
            };
            match outcome {
                // The System shows what its last boot took from the settings, and may be read-only.
                Err(error) if is_copy && !error.is_transient() => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Returns what the BMC refused to change back.
    pub(super) async fn restore_settings(&mut self) -> Result<Vec<String>> {
        let mut outcomes = Vec::new();
        for SlotSetting { slot, property, was } in self.notes.changed.clone() {
            let body = nested(&property, was);
            if let Some(slot) = self.client.get_if_there(&slot).await?.filter(|slot| !is_alike(&slot.body, &body)) {
                outcomes.push(self.set(&format!("change the slot's {property} back"), slot, &body).await);
            }
        }
        let profile = self.client.profile.clone();
        if let Some(switch) = profile.media.switch_back.as_ref().filter(|_| self.notes.media_was_off) {
            outcomes.push(self.manager_action("switch remote media off again", switch).await);
        }
        let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
        if let Some(passing) = errors.iter().find(|error| error.is_transient() && error.cause != Cause::Internal) {
            return Err(passing.clone());
        }
        (self.notes.changed, self.notes.media_was_off) = (Vec::new(), false);
        Ok(errors.iter().map(ToString::to_string).collect())
    }
}
