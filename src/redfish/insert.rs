//! Putting an ISO in a slot, learning from each refusal what this BMC wants.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use url::{Position, Url};

use super::Bmc;
use super::error::{BmcError, Cause, Result};
use super::fault::Fault;
use super::media::{Whose, mount_action};
use super::patience::RECENT;
use super::profile::{InsertMethod, Meaning, Parameter};
use super::resource::{Loose, Resource, has, last_segment, meaningful};
use super::slot::{INSERT, Slot, is_occupied};
use crate::model::media_urls::MediaUrls;

const DOING: &str = "insert the ISO";
const MOUNT_SECONDS: u16 = 60;
const LOST_SECONDS: u16 = 15;
const OTHER_SLOT_LIMIT: usize = 8;

/// Why one URL did not go into one slot.
struct Miss {
    error: BmcError,
    scope: Scope,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    /// The slot takes no URL at all.
    Slot,
    /// The BMC takes no URL of this scheme.
    Scheme,
    Unknown,
    /// The BMC tried the URL and could not read it.
    Url,
}

/// The optional parameters to send. Each is added at most once and dropped at most once, so learning ends.
struct Parameters {
    sent: BTreeSet<Parameter>,
    ever_sent: BTreeSet<Parameter>,
    has_guessed: bool,
}

impl Parameters {
    fn new(sent: BTreeSet<Parameter>) -> Self {
        Self { ever_sent: sent.clone(), sent, has_guessed: false }
    }

    fn add(&mut self, parameters: impl IntoIterator<Item = Parameter>) -> bool {
        let new: Vec<_> = parameters.into_iter().filter(|parameter| self.ever_sent.insert(*parameter)).collect();
        self.sent.extend(&new);
        !new.is_empty()
    }

    /// Whether the refusal suggests other parameters.
    fn learn(&mut self, fault: &Fault) -> bool {
        let mut named: Vec<_> = Parameter::ALL.into_iter().filter(|parameter| fault.names(parameter.name())).collect();
        if named.iter().any(|parameter| matches!(parameter, Parameter::UserName | Parameter::Password)) {
            named.extend([Parameter::UserName, Parameter::Password]);
        }
        if !named.is_empty() {
            let before = self.sent.len();
            if !self.add(named.clone()) {
                self.sent.retain(|parameter| !named.contains(parameter));
            }
            return self.sent.len() != before;
        }
        // The BMC does not say what it dislikes, so the other extreme gets one try.
        if fault.status != Some(400) || std::mem::replace(&mut self.has_guessed, true) {
            return false;
        }
        use Parameter::{Inserted, TransferMethod, TransferProtocolType, WriteProtected};
        !std::mem::take(&mut self.sent).is_empty()
            || self.add([Inserted, WriteProtected, TransferProtocolType, TransferMethod])
    }

    fn body(&self, url: &Url, mut body: Map<String, Value>) -> Value {
        body.insert("Image".into(), url.as_str().into());
        body.extend(self.sent.iter().map(|parameter| {
            let value = match parameter {
                Parameter::Inserted | Parameter::WriteProtected => json!(true),
                Parameter::TransferProtocolType => json!(url.scheme().to_ascii_uppercase()),
                Parameter::TransferMethod => json!("Stream"),
                // Demanded even for an open URL.
                Parameter::UserName | Parameter::Password => json!("none"),
            };
            (parameter.name().to_owned(), value)
        }));
        Value::Object(body)
    }
}

impl Bmc {
    /// Mounts the ISO afresh, even if the slot already shows it: what a slot shows can be stale.
    pub async fn insert(&mut self, urls: &MediaUrls) -> Result<()> {
        self.keep_secret(urls);
        let hint = self.client.profile.media.insert_hint.clone();
        let outcome = self.insert_anywhere(urls).await;
        self.counted(outcome).map_err(|error| match error.cause {
            Cause::Refused | Cause::Unconfirmed | Cause::Internal => error.or_hint(hint.as_deref()),
            _ => error,
        })
    }

    async fn insert_anywhere(&mut self, urls: &MediaUrls) -> Result<()> {
        if self.slot_empty_at.is_none_or(|seen| seen.elapsed() > RECENT) {
            self.empty_our_slot().await?;
        }
        self.slot_empty_at = None;
        let first = self.slot().await?;
        let Some(mut miss) = self.insert_into(&first, urls).await? else { return Ok(()) };
        if matches!(miss.scope, Scope::Scheme | Scope::Url) {
            return Err(miss.error);
        }
        let mut others = self.other_slots().await?;
        let is_anothers = |slot: &Slot| is_occupied(&slot.resource) && urls.whose(&slot.resource) != Whose::Ours;
        others.sort_by_key(|slot| (is_anothers(slot), !is_occupied(&slot.resource)));
        for mut slot in others.into_iter().take(OTHER_SLOT_LIMIT) {
            // Someone else's medium is ejected only when it is certain that no slot before it can take ours.
            if is_anothers(&slot) && miss.scope != Scope::Slot {
                let id = last_segment(&slot.resource.path);
                return Err(miss.error.adding(&format!("slot {id} holds another image and was left alone")));
            }
            let is_full = is_occupied(&slot.resource);
            self.use_slot(slot.clone());
            if is_full {
                self.empty_our_slot().await?;
                self.slot_empty_at = None;
                slot.resource = self.read_slot(&slot).await?;
            }
            self.learn_parameters(&mut slot).await?;
            match self.insert_into(&slot, urls).await? {
                None => return Ok(()),
                Some(next) if next.scope > miss.scope => miss = next,
                Some(_) => {}
            }
            self.use_slot(first.clone());
            if miss.scope == Scope::Url {
                break;
            }
        }
        Err(miss.error)
    }

    async fn insert_into(&mut self, slot: &Slot, urls: &MediaUrls) -> Result<Option<Miss>> {
        let profile = self.client.profile.clone();
        let in_order =
            profile.media.schemes.iter().filter_map(|scheme| urls.all().find(|url| url.scheme() == scheme.name()));
        let mut worst: Option<Miss> = None;
        for url in in_order.filter(|url| slot.takes(url.scheme())).collect::<Vec<_>>() {
            match self.insert_url(slot, url).await? {
                None => return Ok(None),
                Some(miss) if miss.scope == Scope::Slot => return Ok(Some(miss)),
                Some(miss) if worst.as_ref().is_none_or(|worst| miss.scope > worst.scope) => worst = Some(miss),
                Some(_) => {}
            }
        }
        let message = format!("the ISO is offered over {urls:?}, which this BMC or its profile does not take");
        Ok(worst.or(Some(Miss { error: BmcError::new(Cause::SchemeUnsupported, message), scope: Scope::Scheme })))
    }

    async fn insert_url(&mut self, slot: &Slot, url: &Url) -> Result<Option<Miss>> {
        let (profile, ours) = (self.client.profile.clone(), MediaUrls::from(url.clone()));
        let mut state = slot.resource.clone();
        // The slot was found full, and lists other actions now that it is empty.
        if is_occupied(&state) {
            state = self.read_slot(slot).await?;
        }
        if url.scheme() == "https"
            && state.at("VerifyCertificate").flag() == Some(true)
            && !profile.media.keep_verification
        {
            // If this is refused the insert may still work, and will say so if not.
            self.client.patch(&state, json!({"VerifyCertificate": false})).await?;
        }
        let required = Parameter::ALL.into_iter().filter(|parameter| has(&slot.required, parameter.name()));
        let mut parameters = Parameters::new(profile.media.parameters.iter().copied().chain(required).collect());
        let mut by_patch = profile.media.insert == InsertMethod::Patch
            || (slot.shown_in.is_none() && self.insert_action(&state).is_none());
        let (mut retries, mut refused_action) = (self.client.patience.retries(), None);
        loop {
            if by_patch {
                parameters.add([Parameter::Inserted, Parameter::WriteProtected]);
            }
            let fault = self.send_insert(slot, &state, url, &parameters, by_patch).await?;
            let seconds = fault.as_ref().map_or(MOUNT_SECONDS, |fault| if fault.is_lost() { LOST_SECONDS } else { 0 });
            state = self.await_slot(slot, seconds, is_occupied).await?;
            let whose = is_occupied(&state).then(|| ours.whose(&state));
            let may_have_worked =
                |fault: &Fault| fault.is_lost() || (fault.meaning().is_none() && whose == Some(Whose::Ours));
            if matches!(whose, Some(Whose::Ours | Whose::Hidden)) && fault.as_ref().is_none_or(may_have_worked) {
                return Ok(None);
            }
            let Some(fault) = fault else {
                let only_noted = whose.is_none() && meaningful(state.at("Image")).is_some();
                if only_noted && parameters.add([Parameter::Inserted]) {
                    continue;
                }
                let result = if whose.is_some() { "shows another image" } else { "stays empty" };
                let message = format!("the BMC took the request to {DOING}, but {} {result}", slot.resource.path);
                let hint = "The BMC may be unable to reach the ISO's URL: check its route, firewall, DNS and own log.";
                let error = BmcError::new(Cause::Unconfirmed, message).or_hint(whose.is_none().then_some(hint));
                return if whose.is_some() { Err(error) } else { Ok(Some(Miss { error, scope: Scope::Url })) };
            };
            let mut error = self.client.explain(DOING, &fault);
            let about_protocol = fault.meaning() == Some(Meaning::BadValue) && fault.names("TransferProtocolType");
            let scope = match fault.meaning() {
                _ if whose.is_some() || fault.meaning() == Some(Meaning::Occupied) => {
                    if !retries.within(fault.retry_seconds().max(3), fault.retry_after).await {
                        return Err(error);
                    }
                    // Its own failure says nothing: the slot may be empty already.
                    self.send_eject(slot, &state).await?;
                    state = self.await_slot(slot, LOST_SECONDS, |state| !is_occupied(state)).await?;
                    continue;
                }
                _ if about_protocol && parameters.sent.contains(&Parameter::TransferProtocolType) => {
                    error.cause = Cause::SchemeUnsupported;
                    Scope::Scheme
                }
                Some(Meaning::SchemeUnsupported) => Scope::Scheme,
                _ if retries.within(fault.retry_seconds(), fault.retry_after).await => continue,
                Some(Meaning::MediaUnreachable) => Scope::Url,
                Some(Meaning::NotSupported | Meaning::UseSettings) => Scope::Slot,
                None if matches!(fault.status, Some(404 | 405 | 501)) => Scope::Slot,
                _ if fault.is_unexplained() && slot.shown_in.is_none() && parameters.learn(&fault) => continue,
                _ if fault.is_unexplained() || error.cause == Cause::Internal => Scope::Unknown,
                _ => return Err(error),
            };
            if scope == Scope::Slot && !by_patch && slot.shown_in.is_none() {
                (by_patch, refused_action) = (true, Some(error));
                continue;
            }
            return Ok(Some(match refused_action {
                Some(error) if matches!(scope, Scope::Slot | Scope::Unknown) => Miss { error, scope: Scope::Slot },
                _ => Miss { error, scope },
            }));
        }
    }

    /// The standard action if the slot has it, or else one of the profile's, with the start of its body.
    fn insert_action(&self, slot: &Resource) -> Option<(String, Map<String, Value>)> {
        let mut pairs = self.client.profile.media.actions.iter();
        let own = || pairs.find_map(|pair| Some((slot.action(&pair.insert)?.target, pair.insert_body.clone())));
        slot.action(INSERT).map(|action| (action.target, Map::new())).or_else(own)
    }

    async fn send_insert(
        &mut self,
        slot: &Slot,
        state: &Resource,
        url: &Url,
        parameters: &Parameters,
        by_patch: bool,
    ) -> Result<Option<Fault>> {
        let profile = self.client.profile.clone();
        if let (Some(mount), Some(_)) = (&profile.media.mount, &slot.shown_in) {
            let configuration = self.mount_configuration(slot).await?;
            let place = json!({"Host": url[..Position::BeforePath], "Path": url[Position::BeforePath..]});
            return match self.client.patch(&configuration, place).await? {
                Some(fault) if !fault.is_lost() => Ok(Some(fault)),
                Some(fault) if self.mount_configuration(slot).await?.at("Path") != &url[Position::BeforePath..] => {
                    Ok(Some(fault))
                }
                _ => self.client.post(&mount_action(&configuration, &mount.mount), json!({})).await,
            };
        }
        match self.insert_action(state).filter(|_| !by_patch) {
            Some((target, body)) => self.client.post(&target, parameters.body(url, body)).await,
            None => self.client.patch(state, parameters.body(url, Map::new())).await,
        }
    }
}
