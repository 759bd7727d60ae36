//! A host's network, for sites without DHCP.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::de::value::{SeqAccessDeserializer, StrDeserializer};
use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

use super::serde_defaults::is_default;
use super::text::{Invalid, checked_string, one_line};

/// Either the simple fields or `nmstate`. Empty means DHCP, or the defaults of the cluster's subnet.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// Says that the addresses come from DHCP, whatever the cluster's subnets hold.
    #[serde(skip_serializing_if = "is_default")]
    pub dhcp: bool,
    /// Static addresses, each with its prefix length unless a subnet of the cluster gives it.
    #[schema(value_type = Vec<String>)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<HostAddress>,
    /// At most one for each address family. `gateway` is accepted too.
    #[schema(value_type = Vec<String>)]
    #[serde(alias = "gateway", deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub gateways: Vec<IpAddr>,
    #[schema(value_type = Vec<String>)]
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub dns: Vec<IpAddr>,
    /// The interface, by MAC address or name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bond: Option<Bond>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    /// A whole nmstate document, as an object.
    #[schema(value_type = Option<Object>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nmstate: Option<serde_json::Value>,
    /// An address in the network from which the kubelet should take the node's IP.
    #[schema(value_type = Option<String>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_ip_hint: Option<IpAddr>,
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub ntp_servers: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Bond {
    /// Each by MAC address or name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<String>,
    /// A Linux bonding mode such as `802.3ad`. The default, `active-backup`, needs nothing of the switch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
}

/// What every host with an address in `cidr` gets, unless its request says otherwise.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Subnet {
    #[schema(value_type = String)]
    pub cidr: IpNet,
    #[schema(value_type = Option<String>)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<IpAddr>,
    #[schema(value_type = Vec<String>)]
    #[serde(default, deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub dns: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interface: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bond: Option<Bond>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    #[serde(default, deserialize_with = "one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub ntp_servers: Vec<String>,
}

impl Network {
    pub fn by_dhcp() -> Self {
        Self { dhcp: true, ..Self::default() }
    }
}

impl Subnet {
    /// Whether the addresses in it are configured, rather than left to DHCP.
    pub fn is_static(&self) -> bool {
        let Self { cidr: _, ntp_servers: _, gateway, dns, interface, bond, vlan, mtu } = self;
        let has_link = interface.is_some() || bond.is_some() || vlan.is_some_and(|id| id != 0) || mtu.is_some();
        has_link || gateway.is_some() || !dns.is_empty()
    }
}

/// Takes a lone string for a list of one.
fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    struct OneOrMany<T>(std::marker::PhantomData<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for OneOrMany<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("a string or a list of strings")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(StrDeserializer::<E>::new(text.trim()))?])
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }
    }

    deserializer.deserialize_any(OneOrMany(std::marker::PhantomData))
}

/// An IP address, with or without a prefix length.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostAddress {
    pub ip: IpAddr,
    pub prefix: Option<u8>,
}

impl HostAddress {
    /// Without a prefix length, the address stands for itself.
    pub fn network(self) -> IpNet {
        self.prefix.and_then(|prefix| IpNet::new(self.ip, prefix).ok()).unwrap_or(self.ip.into()).trunc()
    }
}

impl std::str::FromStr for HostAddress {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let with_prefix = text.parse().map(|net: IpNet| Self { ip: net.addr(), prefix: Some(net.prefix_len()) });
        with_prefix.or_else(|_| text.parse().map(|ip| Self { ip, prefix: None })).map_err(|_| {
            Invalid(format!("\"{}\" is not an IP address such as 192.0.2.11 or 192.0.2.11/24", one_line(text, 60)))
        })
    }
}

impl std::fmt::Display for HostAddress {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.prefix {
            Some(prefix) => write!(formatter, "{}/{prefix}", self.ip),
            None => self.ip.fmt(formatter),
        }
    }
}

impl TryFrom<String> for HostAddress {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<HostAddress> for String {
    fn from(address: HostAddress) -> Self {
        address.to_string()
    }
}

/// A network in CIDR form, or one address standing for itself.
pub fn parse_network(text: &str) -> Result<IpNet, Invalid> {
    text.parse().map(HostAddress::network)
}

checked_string! {
    /// A MAC address in lower case with colons. Dashes, dots and bare digits are accepted.
    Mac, check_mac
}

fn check_mac(text: &str) -> Result<String, Invalid> {
    let mut bytes = [0; 6];
    hex::decode_to_slice(text.trim().replace([':', '-', '.'], ""), &mut bytes)
        .map_err(|_| Invalid(format!("\"{}\" is not a MAC address such as 52:54:00:12:34:56", one_line(text, 40))))?;
    Ok(bytes.map(|byte| format!("{byte:02x}")).join(":"))
}
