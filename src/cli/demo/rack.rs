//! The demo's simulated servers, and the forms in which it offers the spare ones.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use crate::model::text::joined;
use crate::sim::bmc::{BmcSpec, Quirk, Vendor};
use crate::sim::host::{HostSpec, Pace, SimDisk, SimServer};
use crate::web::Spare;

pub const CREDENTIAL: &str = "demo";
pub const PASSWORD: &str = "simulated";

/// The spares' BMCs have a network of their own, and one port, so that they can be discovered.
const SPARE_NETWORK: Ipv4Addr = Ipv4Addr::new(127, 0, 8, 0);

pub fn spare_network(spares: usize) -> String {
    Ipv4Net::new_assert(SPARE_NETWORK, if spares < 255 { 24 } else { 22 }).to_string()
}

/// The spares come last, and the last of them is faulty.
pub async fn start(hosts: u32, spares: u32, pace: Pace) -> std::io::Result<Vec<SimServer>> {
    let (mut servers, mut port) = (Vec::new(), 0);
    for index in 0..hosts {
        servers.push(server(index, (Ipv4Addr::LOCALHOST, 0).into(), false, pace).await?);
    }
    for number in 1..=spares {
        let socket = (Ipv4Addr::from_bits(SPARE_NETWORK.to_bits() + number), port).into();
        let spare = server(hosts + number - 1, socket, number == spares, pace).await?;
        port = spare.bmc().socket().port();
        servers.push(spare);
    }
    Ok(servers)
}

/// The first few, and the faulty one.
pub fn samples(spares: &[SimServer]) -> impl Iterator<Item = &SimServer> {
    spares.iter().enumerate().filter(|(index, it)| *index < 3 || fault(it).is_some()).map(|(_, it)| it)
}

async fn server(index: u32, socket: SocketAddr, is_faulty: bool, pace: Pace) -> std::io::Result<SimServer> {
    // A stride that shares no factor with the number of vendors visits them all, and mixes the first few.
    let vendor = Vendor::ALL[(index as usize * 5 + 3) % Vendor::ALL.len()];
    let bmc = match is_faulty {
        true => BmcSpec::new(Vendor::Ilo5, index).with(Quirk::NoLicence).with(Quirk::HttpBoot),
        false => BmcSpec::new(vendor, index),
    };
    let mut host = HostSpec::new(index);
    host.pace = Pace { stage: pace.stage * (2 + index % 4) / 4, ..pace };
    if index % 3 == 1 {
        host.disks
            .push(SimDisk { size_bytes: 3_840_755_982_336, ..SimDisk::new("/dev/sdb", &format!("DISK{index:06}B")) });
    }
    SimServer::start(BmcSpec { password: PASSWORD.into(), listen: socket.ip(), port: socket.port(), ..bmc }, host).await
}

fn fault(server: &SimServer) -> Option<&'static str> {
    server
        .bmc()
        .spec()
        .quirks
        .contains(&Quirk::NoLicence)
        .then_some("no licence for virtual media; boots by http or ipxe")
}

pub fn for_the_form(server: &SimServer) -> Spare {
    let disks = if server.spec().disks.len() > 1 { "two drives" } else { "one drive" };
    Spare {
        hostname: server.spec().hostname.to_string(),
        bmc: server.bmc().address(),
        credential: CREDENTIAL.to_owned(),
        note: fault(server).unwrap_or(disks).to_owned(),
    }
}

pub fn as_json(server: &SimServer) -> Value {
    let (bmc, host) = (server.bmc(), server.spec());
    json!({
        "hostname": host.hostname,
        "bmc": bmc.address(),
        "serial": bmc.spec().serial,
        "addresses": host.addresses,
        "disks": host.disks.iter().map(|disk| &disk.serial).collect::<Vec<_>>(),
        "faulty": fault(server).is_some(),
    })
}

pub fn as_row(server: &SimServer) -> Vec<String> {
    let (bmc, disks) = (server.bmc(), joined(server.spec().disks.iter().map(|disk| &disk.name)));
    let note = fault(server).unwrap_or_default();
    vec![bmc.address(), format!("{:?}", bmc.spec().vendor), bmc.spec().serial.clone(), disks, note.to_owned()]
}

/// As a person would keep it in a spreadsheet.
pub fn write_inventory(path: &Path, servers: &[SimServer]) -> anyhow::Result<()> {
    let mut file = csv::Writer::from_path(path)?;
    file.write_record(["Hostname", "BMC", "Credential", "Serial", "Disk"])?;
    for server in servers {
        let (bmc, host) = (server.bmc(), server.spec());
        file.write_record([host.hostname.as_str(), &bmc.address(), CREDENTIAL, &bmc.spec().serial, "/dev/sda"])?;
    }
    Ok(file.flush()?)
}
