//! Making the next boot, and only that one, start from the virtual CD.

use serde_json::{Map, Value};

use super::Bmc;
use super::error::{BmcError, Cause, Result};
use super::profile::{BootMethod, ManagerAction, Meaning, OemResource};
use super::resource::Loose;

pub(super) const DOING: &str = "set the one-time boot";

impl Bmc {
    /// Tries the profile's methods in order, going on to the next only if one is not offered or not understood.
    pub async fn boot_once(&mut self) -> Result<()> {
        let outcome = self.boot_by_any_method().await;
        self.counted(outcome)
    }

    async fn boot_by_any_method(&mut self) -> Result<()> {
        let profile = self.client.profile.clone();
        let mut refusal = None;
        for method in &profile.boot.methods {
            let outcome = match (method, &profile.boot.action, &profile.boot.resource) {
                (BootMethod::Override, _, _) => self.boot_by_override().await,
                (BootMethod::Action, Some(action), _) => self.manager_action(DOING, action).await,
                (BootMethod::Resource, _, Some(resource)) => self.boot_by_resource(resource).await,
                _ => continue,
            };
            match outcome {
                Err(error) if error.cause == Cause::NoCdBoot => refusal = refusal.or(Some(error)),
                Err(error) if matches!(error.cause, Cause::Refused | Cause::NotFound | Cause::Unconfirmed) => {
                    refusal = refusal.filter(|first| first.cause != Cause::NoCdBoot).or(Some(error));
                }
                outcome => return outcome,
            }
        }
        Err(refusal.unwrap_or(BmcError::new(Cause::BadProfile, "the profile has no usable boot.methods")))
    }

    pub(super) fn check_boot_target(&self) -> Result<()> {
        let boot = &self.client.profile.boot;
        let is_offered = |method: &BootMethod| match method {
            BootMethod::Override => self.cd_targets().is_ok(),
            BootMethod::Action => boot.action.as_ref().is_some_and(|own| self.manager.action(&own.action).is_some()),
            BootMethod::Resource => {
                boot.resource.as_ref().is_some_and(|own| self.system.find_link(&own.link).is_some())
            }
        };
        if boot.methods.iter().any(is_offered) {
            return Ok(());
        }
        self.cd_targets()?;
        let message = format!("the BMC offers none of the boot.methods of the profile {}", self.client.profile.name);
        Err(BmcError::new(Cause::NoCdBoot, message)
            .or_hint(Some("Update the BMC's firmware, or name another profile.")))
    }

    /// Runs an action of the Manager to the end of its task, which is the only word on its outcome.
    pub(super) async fn manager_action(&mut self, doing: &str, own: &ManagerAction) -> Result<()> {
        let Some(target) = self.manager.action(&own.action).map(|action| action.target) else {
            return Err(BmcError::new(Cause::NoCdBoot, format!("cannot {doing}: the BMC has no {}", own.action)));
        };
        // The id goes into text of an unknown kind, such as XML, so it may hold nothing that would need escaping.
        let id = self.manager.id().replace(|c: char| !c.is_ascii_alphanumeric() && !".-_:".contains(c), "");
        let fill = |value: &Value| value.as_str().map_or(value.clone(), |text| text.replace("{manager}", &id).into());
        let body: Map<_, _> = own.body.iter().map(|(key, value)| (key.clone(), fill(value))).collect();
        let mut retries = self.client.patience.retries();
        while let Some(fault) = self.client.post(&target, Value::Object(body.clone())).await? {
            if fault.meaning() == Some(Meaning::NoChange) {
                break;
            }
            self.client.wait_out(doing, &fault, &mut retries).await?;
        }
        Ok(())
    }

    async fn boot_by_resource(&mut self, own: &OemResource) -> Result<()> {
        let Some(path) = self.system.find_link(&own.link) else {
            return Err(BmcError::new(Cause::NoCdBoot, format!("cannot {DOING}: the BMC has no {}", own.link)));
        };
        let mut retries = self.client.patience.retries();
        let mut resource = self.client.get(&path).await?;
        loop {
            let fault = self.client.patch(&resource, Value::Object(own.body.clone())).await?;
            resource = self.client.get(&path).await?;
            match fault {
                _ if own.body.iter().all(|(key, value)| is_alike(resource.at(key), value)) => return Ok(()),
                Some(fault) => self.client.wait_out(DOING, &fault, &mut retries).await?,
                None => return Err(unconfirmed(DOING, &path)),
            }
        }
    }
}

pub(super) fn unconfirmed(doing: &str, path: &str) -> BmcError {
    BmcError::new(Cause::Unconfirmed, format!("the BMC took the request to {doing}, but {path} does not show it"))
}

fn is_alike(shown: &Value, written: &Value) -> bool {
    match written {
        Value::Bool(flag) => shown.flag() == Some(*flag),
        Value::String(text) => shown.is(text),
        Value::Object(fields) => fields.iter().all(|(key, value)| is_alike(shown.at(key), value)),
        _ => shown == written,
    }
}
