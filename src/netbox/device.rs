//! From a device to an enrollment request, or to a list of what it lacks.

use std::collections::BTreeSet;

use serde_json::Value;

use super::wiring::{self, Interface, IpAddress};
use crate::model::bmc::BmcRequest;
use crate::model::bmc_address::BmcAddress;
use crate::model::boot_method::BootMethod;
use crate::model::disk::DiskHints;
use crate::model::names::{Hostname, Name};
use crate::model::network::{HostAddress, Network};
use crate::model::request::EnrollmentRequest;
use crate::model::source::{FieldMapping, Mapping, SourceSettings};
use crate::model::text::one_line;

const PRIMARY_IPS: [&str; 2] = ["primary_ip4", "primary_ip6"];

#[derive(Debug, Clone)]
pub struct Device {
    pub id: u64,
    /// Kept whole, since a source may map any field.
    fields: Value,
    network: Result<Network, String>,
}

impl Device {
    pub(super) fn new(fields: Value) -> Option<Self> {
        Some(Self { id: fields["id"].as_u64()?, fields, network: Ok(Network::default()) })
    }

    pub fn name(&self) -> Option<String> {
        self.text("name").map(|name| one_line(&name, 100))
    }

    pub(super) fn status(&self) -> Option<&str> {
        self.fields["status"]["value"].as_str()
    }

    pub(super) fn primary_ips(&self) -> Vec<u64> {
        PRIMARY_IPS.iter().filter_map(|field| self.fields[field]["id"].as_u64()).collect()
    }

    pub(super) fn wire(&mut self, interfaces: &[Interface], ips: &[IpAddress]) {
        self.network = wiring::network(self.id, &self.primary_ips(), interfaces, ips);
    }

    /// The request never forces a power-off: a running machine is enrolled only if NetBox has its serial.
    pub fn request(&self, source: &SourceSettings) -> Result<EnrollmentRequest, Vec<String>> {
        let mut lacks = Vec::new();
        let hostname = keep(&mut lacks, self.hostname(source.domain.as_ref()));
        let address = keep(&mut lacks, self.bmc_address(source.bmc_field.as_deref()));
        let boot = keep(&mut lacks, self.boot_method(source)).unwrap_or_default();
        let cluster = keep(&mut lacks, self.map(&source.cluster, "cluster"));
        let credential = keep(&mut lacks, self.map(&source.credential, "credential"));
        let node_pool = source.node_pool.as_ref().and_then(|pool| keep(&mut lacks, self.map(pool, "pool")));
        let mut network = keep(&mut lacks, self.network.clone()).unwrap_or_default();
        network.bond.iter_mut().for_each(|bond| bond.mode = Some(source.bond_mode.clone()));
        let (Some(hostname), Some(address), Some(cluster), []) = (hostname, address, cluster, lacks.as_slice()) else {
            return Err(lacks);
        };
        let addresses = PRIMARY_IPS.iter().filter_map(|field| self.text(field)?.parse::<HostAddress>().ok());
        Ok(EnrollmentRequest {
            bmc: Some(BmcRequest { credential, boot, ..BmcRequest::at(address) }),
            install_disk: self.install_disk(source),
            node_pool,
            image: source.image.clone(),
            serial: self.text("serial"),
            addresses: addresses.map(|address| HostAddress { prefix: None, ..address }).collect(),
            network,
            ..EnrollmentRequest::new(cluster, hostname)
        })
    }

    /// Its cluster and hostname, whatever else it lacks.
    pub fn node_name(&self, source: &SourceSettings) -> Option<(Name, Hostname)> {
        self.map(&source.cluster, "cluster").ok().zip(self.hostname(source.domain.as_ref()).ok())
    }

    fn hostname(&self, domain: Option<&Name>) -> Result<Hostname, String> {
        let name = self.text("name").ok_or("it has no name")?;
        let whole = domain.filter(|_| !name.contains('.')).map_or(name.clone(), |domain| format!("{name}.{domain}"));
        whole.parse().map_err(|error| format!("its name is not a hostname: {error}"))
    }

    fn bmc_address(&self, field: Option<&str>) -> Result<BmcAddress, String> {
        let text = field.and_then(|field| self.text(field)).or_else(|| self.text("oob_ip")).ok_or_else(|| {
            format!("it has no out-of-band IP{}", field.map(|field| format!(" and no {field}")).unwrap_or_default())
        })?;
        BmcAddress::ignoring_prefix(&text).map_err(|error| format!("its BMC's address cannot be used: {error}"))
    }

    fn boot_method(&self, source: &SourceSettings) -> Result<BootMethod, String> {
        let own = source.boot_field.as_ref().and_then(|field| Some((field, self.text(field)?)));
        own.map_or(Ok(source.boot), |(field, text)| text.parse().map_err(|error| format!("in its {field}, {error}")))
    }

    fn install_disk(&self, source: &SourceSettings) -> Option<DiskHints> {
        let names = ["device_type.slug", "device_type.model"].into_iter().filter_map(|field| self.text(field));
        let mut names = names.chain(["*".to_owned()]);
        let disks = &source.install_disks;
        names.find_map(|name| {
            disks.iter().find(|(key, _)| key.eq_ignore_ascii_case(&name)).map(|(_, disk)| disk.clone())
        })
    }

    fn map(&self, mapping: &Mapping, what: &str) -> Result<Name, String> {
        let FieldMapping { field, values, default } = match mapping {
            Mapping::Fixed(name) => return Ok(name.clone()),
            Mapping::FromField(rule) => rule,
        };
        let found = self.texts(field);
        let names: BTreeSet<Name> = if values.is_empty() {
            let names = found.iter().map(|text| text.parse()).collect::<Result<_, _>>();
            names.map_err(|error| format!("its {field} cannot name a {what}: {error}"))?
        } else {
            let matching = values.iter().filter(|(value, _)| found.iter().any(|text| text.eq_ignore_ascii_case(value)));
            matching.map(|(_, name)| name.clone()).collect()
        };
        match (names.first().or(default.as_ref()), names.len()) {
            (_, 2..) => Err(format!("its {field} names more than one {what}")),
            (Some(name), _) => Ok(name.clone()),
            (None, _) if found.is_empty() => Err(format!("it has no {field}, which names its {what}")),
            (None, _) => {
                Err(format!("the source maps no {what} to its {field} \"{}\"", one_line(&found.join(", "), 100)))
            }
        }
    }

    fn text(&self, path: &str) -> Option<String> {
        self.texts(path).into_iter().next()
    }

    /// The values at a dotted path, which may lead through a list such as `tags`.
    fn texts(&self, path: &str) -> Vec<String> {
        let mut values = vec![&self.fields];
        for key in path.split('.') {
            let children = values.iter().filter_map(|value| value.get(key));
            values = children
                .flat_map(|child| child.as_array().map_or(std::slice::from_ref(child), Vec::as_slice))
                .collect();
        }
        values.into_iter().filter_map(text_of).collect()
    }
}

/// A related object stands for its slug, or failing that for whatever else identifies it.
fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => ["slug", "value", "address", "name"].iter().find_map(|key| text_of(value.get(key)?)),
    }
}

fn keep<T>(lacks: &mut Vec<String>, outcome: Result<T, String>) -> Option<T> {
    outcome.map_err(|lack| lacks.push(lack)).ok()
}
