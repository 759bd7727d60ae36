//! Switching a machine off and on.

use serde_json::json;

use super::Bmc;
use super::discover::RESET;
use super::error::{BmcError, Cause, Result};
use super::patience::RECENT;
use super::resource::{Action, Loose, Resource, has};
use crate::model::machine::Power;
use crate::model::text::one_line;

const CHANGE_SECONDS: u16 = 90;
/// How long a request whose reply was lost gets to take effect before it is repeated.
const LOST_SECONDS: u16 = 15;

pub(super) fn state_of(system: &Resource) -> Power {
    match system.at("PowerState") {
        state if state.is("On") => Power::On,
        state if state.is("Off") => Power::Off,
        _ => Power::Unknown,
    }
}

impl Bmc {
    pub async fn power(&mut self) -> Result<Power> {
        let outcome = self.read_system().await;
        self.counted(outcome).map(|()| self.machine.power)
    }

    /// Cuts the power, without a shutdown.
    pub async fn power_off(&mut self) -> Result<()> {
        // A machine whose BMC cannot be made to offer media is left running.
        let outcome = self.switch_media_on().await;
        self.counted(outcome)?;
        let outcome = self.set_power(Power::Off, "power off", ["ForceOff", "GracefulShutdown"], "PoweringOff").await;
        self.counted(outcome)
    }

    pub async fn power_on(&mut self) -> Result<()> {
        let outcome = self.set_power(Power::On, "power on", ["On", "ForceOn"], "PoweringOn").await;
        self.counted(outcome)
    }

    pub(super) fn reset_action(&self) -> Result<Action<'_>> {
        let message = || format!("{} has no reset action, so it cannot be powered on and off", self.system.path);
        self.system.action(RESET).ok_or_else(|| BmcError::new(Cause::NoSystem, message()))
    }

    async fn set_power(
        &mut self,
        wanted: Power,
        doing: &str,
        types: [&'static str; 2],
        on_its_way: &str,
    ) -> Result<()> {
        if [wanted, Power::Unknown].contains(&self.machine.power) || self.system_read_at.elapsed() > RECENT {
            self.read_system().await?;
        }
        let changing = self.system.at("PowerState").is(on_its_way);
        if self.machine.power == wanted || (changing && self.await_power(wanted, CHANGE_SECONDS).await?) {
            return Ok(());
        }
        let mut types = self.reset_types(types)?.into_iter().peekable();
        let (mut retries, mut was_ignored, mut first_refusal) = (self.client.patience.retries(), false, None);
        while let Some(reset_type) = types.peek() {
            let (target, body) = (self.reset_action()?.target, json!({"ResetType": reset_type}));
            // If this call is cancelled, the next must not trust the old reading.
            self.machine.power = Power::Unknown;
            let fault = self.client.post(&target, body).await?;
            let seconds = fault.as_ref().map_or(CHANGE_SECONDS, |fault| if fault.is_lost() { LOST_SECONDS } else { 0 });
            if self.await_power(wanted, seconds).await? {
                return Ok(());
            }
            match fault {
                None if std::mem::replace(&mut was_ignored, true) => break,
                None => {}
                Some(_) if self.system.at("PowerState").is(on_its_way) => {
                    if self.await_power(wanted, CHANGE_SECONDS).await? {
                        return Ok(());
                    }
                    break;
                }
                Some(fault) if fault.is_unexplained() => {
                    first_refusal.get_or_insert(self.client.explain(doing, &fault));
                    types.next();
                }
                Some(fault) => self.client.wait_out(doing, &fault, &mut retries).await?,
            }
        }
        let state = one_line(&self.system.at("PowerState").text().unwrap_or("not reported".into()), 40);
        let message = format!("the BMC took the request to {doing}, but the power state is still {state}");
        Err(first_refusal.unwrap_or(BmcError::new(Cause::Unconfirmed, message)))
    }

    /// The power button toggles, so it is pressed only where nothing else is offered and the state is known.
    fn reset_types(&self, usual: [&'static str; 2]) -> Result<Vec<&'static str>> {
        let offered = self.reset_action()?.details.at("ResetType@Redfish.AllowableValues").texts();
        let types: Vec<_> = usual.into_iter().filter(|reset_type| has(&offered, reset_type)).collect();
        Ok(match types.is_empty() {
            true if has(&offered, "PushPowerButton") && self.machine.power != Power::Unknown => vec!["PushPowerButton"],
            true => usual.to_vec(),
            false => types,
        })
    }

    async fn await_power(&mut self, wanted: Power, seconds: u16) -> Result<bool> {
        let mut polls = self.client.patience.polls();
        while self.power().await? != wanted {
            if !polls.within(seconds, None).await {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
