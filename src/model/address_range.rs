//! The addresses that many hosts take theirs from.

use std::net::IpAddr;

use ipnet::{IpAddrRange, Ipv4AddrRange, Ipv6AddrRange};

use super::network::HostAddress;
use super::text::{Invalid, checked_string};

checked_string! {
    /// `FIRST-LAST`, with `/PREFIX` unless a subnet of the cluster gives it. A whole network is not accepted, since
    /// routers and other servers are in it.
    AddressRange, check
}

fn check(text: &str) -> Result<String, Invalid> {
    let (first, last) = ends(text)?;
    Ok(format!("{first}-{last}"))
}

fn ends(text: &str) -> Result<(IpAddr, HostAddress), Invalid> {
    let form = || Invalid::new("write it as FIRST-LAST or FIRST-LAST/PREFIX, such as 192.0.2.10-192.0.2.50/24");
    let (first, last) = text.split_once(['-', '–']).ok_or_else(form)?;
    let (first, last): (HostAddress, HostAddress) = first.parse().ok().zip(last.parse().ok()).ok_or_else(form)?;
    let last = HostAddress { prefix: last.prefix.or(first.prefix), ..last };
    if first.ip.is_ipv4() != last.ip.is_ipv4() || first.ip > last.ip {
        return Err(Invalid::new("the last address must follow the first, in the same family"));
    }
    if last.prefix.is_some() && !last.network().contains(&first.ip) || first.prefix.or(last.prefix) != last.prefix {
        return Err(Invalid::new("the first and the last address must be in one network"));
    }
    Ok((first.ip, last))
}

impl AddressRange {
    /// Without an IPv4 network's own address and its broadcast address.
    pub fn addresses(&self) -> impl Iterator<Item = HostAddress> + use<> {
        let (range, prefix) = match ends(&self.0) {
            Ok((IpAddr::V4(first), HostAddress { ip: IpAddr::V4(last), prefix })) => {
                (Some(IpAddrRange::from(Ipv4AddrRange::new(first, last))), prefix)
            }
            Ok((IpAddr::V6(first), HostAddress { ip: IpAddr::V6(last), prefix })) => {
                (Some(Ipv6AddrRange::new(first, last).into()), prefix)
            }
            _ => (None, None),
        };
        range.into_iter().flatten().map(move |ip| HostAddress { ip, prefix }).filter(|address| {
            let network = address.network();
            network.prefix_len() > 30 || ![network.network(), network.broadcast()].contains(&address.ip)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::text::joined;

    #[test]
    fn a_range_gives_its_usable_addresses_with_its_prefix() {
        let read = |text: &str| text.parse::<AddressRange>().map(|range| joined(range.addresses()));
        assert_eq!(read("192.0.2.253 - 192.0.2.255/24").unwrap(), "192.0.2.253/24, 192.0.2.254/24");
        assert_eq!(read("192.0.2.9/24-192.0.2.10").unwrap(), "192.0.2.9/24, 192.0.2.10/24");
        assert_eq!(read("2001:db8::a-2001:db8::b").unwrap(), "2001:db8::a, 2001:db8::b");
        for wrong in ["192.0.2.0/24", "192.0.2.9-20", "192.0.2.9-192.0.2.8", "192.0.2.9-192.0.3.9/24", "192.0.2.9-::1"]
        {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }
}
