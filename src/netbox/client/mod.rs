//! NetBox's REST API.

mod write_back;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use http::StatusCode;
use http::header::{ACCEPT, AUTHORIZATION, HeaderMap, LOCATION};
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

pub use self::write_back::EnrollmentResult;
use super::wiring::{Interface, IpAddress};
use super::{Device, NetBoxError};
use crate::model::names::Hostname;
use crate::model::source::{NetBoxAccess, SourceSpec};
use crate::model::text::one_line;
use crate::net::outbound::{BodyError, Outbound, read_limited};

const DEVICES: &str = "dcim/devices";
const PAGE_SIZE: &str = "250";
/// Keeps a request line under the 4,094 bytes that gunicorn allows.
const IDS_PER_REQUEST: usize = 100;
/// Likewise, for labels of up to 63 bytes.
const NAMES_PER_REQUEST: usize = 25;
const MAX_OBJECTS: usize = 100_000;
const MAX_REPLY_BYTES: usize = 32 << 20;
const TIMEOUT: Duration = Duration::from_secs(120);

type Query = Vec<(String, String)>;

fn pair(key: &str, value: impl ToString) -> (String, String) {
    (key.to_owned(), value.to_string())
}

#[derive(Deserialize)]
struct Listing<T> {
    count: Option<u64>,
    next: Option<String>,
    results: Vec<T>,
}

/// Serves any number of sources.
pub struct NetBox(reqwest::Client);

impl NetBox {
    pub fn new(outbound: &Outbound) -> Result<Self, NetBoxError> {
        Ok(Self(outbound.client()?.redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT).build()?))
    }

    /// The devices that match the filter and have the status that enrolls: all of them, or those among `only`.
    pub async fn devices(&self, source: &SourceSpec, only: Option<&[u64]>) -> Result<Vec<Device>, NetBoxError> {
        let query = to_enroll(source);
        let has_ids = has_condition(&query, "id");
        let found: Vec<Value> = match only.filter(|_| !has_ids) {
            Some(ids) => self.list_by(&source.netbox, DEVICES, &query, "id", ids).await?,
            None => self.list(&source.netbox, DEVICES, &query).await?,
        };
        let wanted: Option<BTreeSet<&u64>> = only.map(|ids| ids.iter().collect());
        let mut devices = distinct(source, found);
        devices.retain(|device| wanted.as_ref().is_none_or(|ids| ids.contains(&device.id)));
        if !devices.is_empty() {
            self.check_filter(source).await?;
        }
        Ok(devices)
    }

    /// Those of [`Self::devices`] that could have one of these hostnames, and perhaps some more.
    pub async fn namesakes(&self, source: &SourceSpec, hostnames: &[Hostname]) -> Result<Vec<Device>, NetBoxError> {
        const STARTS_WITH: &str = "name__isw";
        let query = to_enroll(source);
        if has_condition(&query, STARTS_WITH) && !hostnames.is_empty() {
            return Ok(distinct(source, self.list(&source.netbox, DEVICES, &query).await?));
        }
        let mut found = Vec::new();
        for some in hostnames.chunks(NAMES_PER_REQUEST) {
            // A device's name may lack the domain.
            let labels = some.iter().filter_map(|hostname| hostname.as_str().split('.').next());
            let query: Query = query.iter().cloned().chain(labels.map(|label| pair(STARTS_WITH, label))).collect();
            found.extend(self.list::<Value>(&source.netbox, DEVICES, &query).await?);
        }
        Ok(distinct(source, found))
    }

    /// Adds the interfaces that lead to the devices' primary addresses.
    pub async fn wire(&self, access: &NetBoxAccess, devices: &mut [Device]) -> Result<(), NetBoxError> {
        let mut addressed: Vec<&mut Device> =
            devices.iter_mut().filter(|device| !device.primary_ips().is_empty()).collect();
        for devices in addressed.chunks_mut(IDS_PER_REQUEST) {
            let ids: Vec<u64> = devices.iter().map(|device| device.id).collect();
            let ips: Vec<u64> = devices.iter().flat_map(|device| device.primary_ips()).collect();
            let (interfaces, ips): (Vec<Interface>, Vec<IpAddress>) = tokio::try_join!(
                self.list_by(access, "dcim/interfaces", &[], "device_id", &ids),
                self.list_by(access, "ipam/ip-addresses", &[], "id", &ips),
            )?;
            devices.iter_mut().for_each(|device| device.wire(&interfaces, &ips));
        }
        Ok(())
    }

    /// NetBox ignores a parameter that it does not know, so `rol=worker` would select every device. A parameter is
    /// known if some value of it is refused or leaves a device out.
    pub async fn check_filter(&self, source: &SourceSpec) -> Result<(), NetBoxError> {
        let access = &source.netbox;
        let everything = self.count(access, Vec::new()).await?;
        let mut tried = BTreeSet::new();
        for (key, value) in source.devices.filter.pairs().into_iter().filter(|(key, _)| tried.insert(key.clone())) {
            let mut known = everything == 0;
            for probe in probes(&key, &value) {
                known = known
                    || match self.count(access, vec![probe]).await {
                        Err(error) if error.has_status(StatusCode::BAD_REQUEST) => true,
                        count => count? < everything,
                    };
            }
            if !known {
                return Err(NetBoxError::UnknownFilter(one_line(&key, 60)));
            }
        }
        Ok(())
    }

    async fn count(&self, access: &NetBoxAccess, mut query: Query) -> Result<u64, NetBoxError> {
        query.extend([pair("limit", 1), pair("brief", "true")]);
        let (_, listing): (_, Listing<Value>) =
            self.send(access, self.0.get(access.endpoint(DEVICES)).query(&query)).await?;
        listing.count.ok_or_else(|| NetBoxError::Unexpected("a list has no count".into()))
    }

    async fn list_by<T: DeserializeOwned>(
        &self,
        access: &NetBoxAccess,
        path: &str,
        query: &[(String, String)],
        key: &str,
        ids: &[u64],
    ) -> Result<Vec<T>, NetBoxError> {
        let mut all = Vec::new();
        for ids in ids.chunks(IDS_PER_REQUEST) {
            let query: Query = query.iter().cloned().chain(ids.iter().map(|id| pair(key, id))).collect();
            all.extend(self.list(access, path, &query).await?);
        }
        Ok(all)
    }

    async fn list<T: DeserializeOwned>(
        &self,
        access: &NetBoxAccess,
        path: &str,
        query: &[(String, String)],
    ) -> Result<Vec<T>, NetBoxError> {
        let (mut all, mut position, mut visited) = (Vec::new(), Query::new(), BTreeSet::new());
        loop {
            let request =
                self.0.get(access.endpoint(path)).query(query).query(&[("limit", PAGE_SIZE), ("ordering", "id")]);
            let (_, page): (_, Listing<T>) = self.send(access, request.query(&position)).await?;
            let is_empty = page.results.is_empty();
            all.extend(page.results);
            if all.len() > MAX_OBJECTS || page.count.is_some_and(|count| count > MAX_OBJECTS as u64) {
                return Err(NetBoxError::TooMany(MAX_OBJECTS));
            }
            let Some(next) = page.next.filter(|_| !is_empty) else {
                return Ok(all);
            };
            // Only the position is taken from the link. Its origin may be a proxy's mistake, or anyone's.
            position = access.url.url().join(&next).iter().flat_map(position_in).collect();
            if position.is_empty() || !visited.insert(position.clone()) {
                return Err(NetBoxError::Unexpected("the link to the next page does not lead on".into()));
            }
        }
    }

    async fn send<T: DeserializeOwned>(
        &self,
        access: &NetBoxAccess,
        request: RequestBuilder,
    ) -> Result<(HeaderMap, T), NetBoxError> {
        let token = access.bare_token();
        let request = match token.starts_with("nbt_") {
            true => request.bearer_auth(token),
            false => request.header(AUTHORIZATION, format!("Token {token}")),
        };
        let request = request.header(ACCEPT, "application/json").build()?;
        let (shown, url) = (format!("{} {}", request.method(), request.url().path()), request.url().clone());
        let reply = self.0.execute(request).await?;
        let (status, headers) = (reply.status(), reply.headers().clone());
        if status.is_redirection() {
            let target = headers.get(LOCATION).and_then(|target| url.join(target.to_str().ok()?).ok());
            let target = target.map_or("another address".into(), |url| url.origin().ascii_serialization() + url.path());
            return Err(NetBoxError::Redirected(one_line(&target, 200)));
        }
        let body = read_limited(reply, MAX_REPLY_BYTES).await.map_err(|error| match error {
            BodyError::TooLarge(_) => NetBoxError::Unexpected(error.to_string()),
            BodyError::Broken(cause) => NetBoxError::Unreachable(cause),
        })?;
        if !status.is_success() {
            let detail = match serde_json::from_slice::<Value>(&body) {
                Ok(json) => json["detail"].as_str().map_or_else(|| json.to_string(), str::to_owned),
                Err(_) => "the reply is not JSON".to_owned(),
            };
            return Err(NetBoxError::Refused {
                request: shown,
                status,
                detail: one_line(&detail.replace(token, "…"), 300),
            });
        }
        let unexpected = |error: serde_json::Error| {
            NetBoxError::Unexpected(format!(
                "{shown} gave something else at line {}, column {}",
                error.line(),
                error.column()
            ))
        };
        Ok((headers, serde_json::from_slice(&body).map_err(unexpected)?))
    }
}

fn to_enroll(source: &SourceSpec) -> Query {
    source.devices.filter.pairs().into_iter().chain([pair("status", &source.devices.statuses.enroll)]).collect()
}

/// Values of one parameter are alternatives, so adding ours to the filter's own would widen it.
fn has_condition(query: &[(String, String)], key: &str) -> bool {
    query.iter().any(|(other, _)| other == key)
}

/// Each device that has the status that enrolls, once, by id.
fn distinct(source: &SourceSpec, found: Vec<Value>) -> Vec<Device> {
    let devices = found.into_iter().filter_map(Device::new);
    let devices = devices.filter(|device| device.status() == Some(source.devices.statuses.enroll.as_str()));
    devices.map(|device| (device.id, device)).collect::<BTreeMap<_, _>>().into_values().collect()
}

fn position_in(link: &Url) -> Query {
    link.query_pairs().into_owned().filter(|(key, _)| key == "offset" || key == "start").collect()
}

/// Conditions of which at least one narrows the list or is refused, if NetBox knows `key`.
fn probes(key: &str, value: &str) -> Query {
    const NONSENSE: &str = "rackjoin-no-such-value";
    let mut probes = vec![pair(key, value), pair(key, NONSENSE)];
    match value.to_ascii_lowercase().as_str() {
        "true" | "1" => probes.push(pair(key, false)),
        "false" | "0" => probes.push(pair(key, true)),
        _ => {}
    }
    // `name__n` and `name__nic` exclude, so nonsense narrows only their counterparts `name` and `name__ic`.
    match key.rsplit_once("__n") {
        Some((field, "")) => probes.push(pair(field, NONSENSE)),
        Some((field, lookup)) => probes.push(pair(&format!("{field}__{lookup}"), NONSENSE)),
        None => {}
    }
    probes
}
