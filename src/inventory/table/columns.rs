//! The names that people and NetBox give to columns.

use std::collections::HashMap;
use std::sync::LazyLock;

use Column::*;

use crate::inventory::role::letters;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Column {
    Hostname,
    Domain,
    Cluster,
    Pool,
    Image,
    IsoKind,
    Serial,
    Role,
    Status,
    Bmc,
    Username,
    Password,
    Credential,
    Profile,
    Fingerprint,
    BootMethod,
    Disk,
    DiskWwn,
    DiskSerial,
    DiskModel,
    Address,
    StaticAddress,
    Prefix,
    Gateway,
    Dns,
    Mac,
    Interface,
    BondPorts,
    BondMode,
    Vlan,
    Mtu,
    Labels,
    Taints,
    KernelArgs,
    ForcePowerOff,
}

/// Each column's field in a request, and its names in lower case without punctuation. A name after `|` counts only
/// when the table has none from before it: "Name" is the hostname unless there is a "Hostname".
const NAMES: &[(Column, &str, &str)] = &[
    (Hostname, "hostname", "fqdn | hostname nodename | name host devicename servername | node device server"),
    (Domain, "hostname.domain", "domain dnsdomain domainname"),
    (Cluster, "cluster", "hostedcluster | cluster clustername"),
    (Pool, "node_pool", "nodepool | pool"),
    (Image, "image", "image iso"),
    (IsoKind, "iso", "isokind"),
    (Serial, "serial", "serial serialnumber serialno sn | servicetag"),
    (Role, "role", "role roles devicerole noderole hostrole serverrole clusterrole"),
    (Status, "status", "status devicestatus hoststatus serverstatus state lifecycle"),
    (Bmc, "bmc.address", ""),
    (Username, "bmc.username", "| username user login"),
    (Password, "bmc.password", "| password passwd pass pwd"),
    (Credential, "bmc.credential", "| credential credentials"),
    (Profile, "bmc.profile", ""),
    (Fingerprint, "bmc.tls", "| fingerprint"),
    (BootMethod, "bmc.boot", "bootmethod"),
    (
        Disk,
        "install_disk",
        "installdisk installdevice installdev rootdisk rootdevice bootdisk osdisk targetdisk | disk",
    ),
    (DiskWwn, "install_disk.wwn", "diskwwn installdiskwwn | wwn"),
    (DiskSerial, "install_disk.serial", "diskserial diskserialnumber installdiskserial"),
    (DiskModel, "install_disk.model", "diskmodel installdiskmodel"),
    (
        Address,
        "addresses",
        "ip ips ipaddress ipaddresses ipv4 ipv6 ipv4address ipv6address primaryip primaryip4 primaryip6 primaryipv4 \
         primaryipv6 hostip nodeip | address addresses",
    ),
    (StaticAddress, "network.addresses", "staticip staticaddress staticipaddress networkaddresses"),
    (Prefix, "network.prefix", "prefixlength netmask subnetmask | prefix mask"),
    (Gateway, "network.gateways", "gateway gateways gw defaultgateway ipv4gateway ipv6gateway"),
    (Dns, "network.dns", "dnsserver dnsservers nameserver nameservers dns1 dns2 | dns"),
    (Mac, "network.interface", "mac macaddress bootmac bootmacaddress | nicmac hostmac"),
    (Interface, "network.interface", "interface nic"),
    (BondPorts, "network.bond", "bondports bondmembers bondinterfaces"),
    (BondMode, "network.bond.mode", "bondmode"),
    (Vlan, "network.vlan", "vlan vlanid"),
    (Mtu, "network.mtu", "mtu"),
    (Labels, "labels", "labels nodelabels"),
    (Taints, "taints", "taints nodetaints"),
    (KernelArgs, "kernel_args", "kernelargs kernelarguments kargs"),
    (ForcePowerOff, "force_power_off", "forcepoweroff"),
];

/// A BMC's columns are one of these words and then one of `BMC_PARTS`. A management address may also be the host's.
const BMC_WORDS: &str = "bmc oob outofband ipmi idrac drac ilo xcc imm cimc irmc redfish | mgmt management";
const BMC_PARTS: &[(Column, &str)] = &[
    (Bmc, "ip address ipaddress addr ipv4 ipv4address url | host hostname fqdn"),
    (Username, "username user login"),
    (Password, "password passwd pass pwd pw"),
    (Credential, "credential credentials"),
    (Profile, "profile"),
    (Fingerprint, "fingerprint"),
    (BootMethod, "boot bootmethod"),
];

const LONGEST_HEADER: usize = 80;

static BY_NAME: LazyLock<HashMap<String, (Column, usize)>> = LazyLock::new(|| {
    let mut known = HashMap::new();
    for (column, _, names) in NAMES {
        known.extend(ranked(names).map(|(name, rank)| (name.to_owned(), (*column, rank))));
    }
    for (word, word_rank) in ranked(BMC_WORDS) {
        for (column, parts) in BMC_PARTS {
            known.extend(ranked(parts).map(|(part, rank)| (format!("{word}{part}"), (*column, 2 * word_rank + rank))));
        }
        // Alone, "iDRAC" may as well head a column of versions, and "Management" one of people.
        if word_rank == 0 {
            known.insert(word.to_owned(), (Bmc, 1));
        }
    }
    known
});

impl Column {
    /// The column that a header names, and how far down the order of preference that name is.
    pub fn named(header: &str) -> Option<(Self, usize)> {
        if header.len() > LONGEST_HEADER {
            return None;
        }
        let (name, remark) = header.split_once(['(', '[']).unwrap_or((header, ""));
        let (name, remark) = (letters(name), letters(remark));
        // "IP (BMC)" is the BMC's, while "Serial (optional)" is the serial.
        let of_bmc = !remark.is_empty() && ranked(BMC_WORDS).any(|(word, _)| word == remark);
        BY_NAME.get(&if of_bmc { remark + &name } else { name }).copied()
    }

    /// `Serial` or `Disk`, if a header that is not read looks as if it gave one.
    pub fn resembled_by(header: &str) -> Option<Self> {
        let name = letters(header);
        let has = |parts: &str| parts.split(' ').any(|part| name.contains(part));
        let has_word = |known: &str| {
            let mut words = header.split(|c: char| !c.is_alphabetic() && c != '/');
            words.any(|word| known.split(' ').any(|own| own.eq_ignore_ascii_case(word)))
        };
        let is_a_quantity = has("size count capacity total numberof") || has_word("gb gib tb tib qty bays type");
        if has(
            "disk drive wwn wwid bootdev rootdev installdev osdev targetdev bootvol osvol rootvol installationdev installtarget",
        ) || has_word("ssd hdd nvme lun")
        {
            (!is_a_quantity && !has("driver diskless")).then_some(Disk)
        } else {
            let is_serial =
                has("serial serien serno sernr sernum servicetag svctag chassissn systemsn serversn productsn boardsn")
                    || has_word("sn s/n");
            (is_serial && !has("console baud") && !has_word("port sol")).then_some(Serial)
        }
    }

    /// What a cell should hold, for errors that may not quote it.
    pub fn expects(self) -> &'static str {
        match self {
            Hostname => "a hostname of at most 63 letters, digits, '-' and '.' that is not an IP address or localhost",
            Domain | Cluster | Pool | Credential | Profile => "a name of letters, digits, '-' and '.'",
            Bmc => "a host name, an IP address or a Redfish URL (IPMI has no virtual media)",
            Fingerprint => "a SHA-256 of 64 hex digits",
            Disk => "a path under /dev, or hints such as wwn=0x5000c500a1b2c3d4",
            Address | StaticAddress | Gateway | Dns => "an IP address such as 192.0.2.11 or 192.0.2.11/24",
            BootMethod => "virtual_media, http, ipxe or manual",
            IsoKind => "minimal or full",
            Prefix => "a prefix length or netmask",
            Mac => "a MAC address such as 52:54:00:12:34:56",
            Vlan | Mtu => "a whole number in range, in plain digits",
            Taints => "taints such as key=value:NoSchedule",
            KernelArgs => "kernel arguments with no quotes or shell symbols",
            _ => "one line of text",
        }
    }

    pub fn field(self) -> &'static str {
        NAMES.iter().find(|(column, ..)| *column == self).map_or("", |(_, field, _)| field)
    }
}

fn ranked(names: &str) -> impl Iterator<Item = (&str, usize)> {
    names.split('|').enumerate().flat_map(|(rank, names)| names.split_ascii_whitespace().map(move |name| (name, rank)))
}
