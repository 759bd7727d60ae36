//! From the form's fields to a request.

use crate::model::bmc::{BmcRequest, BmcTls};
use crate::model::kernel_arg::KernelArg;
use crate::model::network::{Bond, Network};
use crate::model::request::EnrollmentRequest;
use crate::web::form::Form;

/// `earlier` is the request that was last checked. It supplies the password, which no page repeats.
pub fn read(form: &mut Form, earlier: Option<&EnrollmentRequest>) -> Option<EnrollmentRequest> {
    let (cluster, hostname) = (form.required("cluster"), form.required("hostname"));
    let machine = form.text("machine");
    if machine.is_some() && (form.flag("bmc.address") || form.flag("manual_boot")) {
        form.reject("machine", "a machine on record has its own BMC; empty either this or the BMC's fields");
    }
    let mut bmc = if form.flag("manual_boot") || machine.is_some() { None } else { read_bmc(form) };
    if let Some((bmc, earlier)) = bmc.as_mut().zip(earlier.and_then(|request| request.bmc.as_ref()))
        && (&bmc.address, &bmc.username, &bmc.password) == (&earlier.address, &earlier.username, &None)
    {
        bmc.password = earlier.password.clone();
    }
    let (node_pool, install_disk) = (form.optional("node_pool"), form.optional("install_disk"));
    let (addresses, network) = (form.list("addresses"), read_network(form));
    let (labels, taints) = (form.labels("labels"), form.list("taints"));
    let (iso, ignore_checks) = (form.optional("iso"), form.list("ignore_checks"));
    let kernel_args = form.with("kernel_args", KernelArg::split).unwrap_or_default();
    let live_kernel_args = form.with("live_kernel_args", KernelArg::split).unwrap_or_default();
    form.sound(EnrollmentRequest {
        machine,
        bmc,
        node_pool,
        install_disk,
        addresses,
        network,
        labels,
        taints,
        ignore_checks,
        kernel_args,
        live_kernel_args,
        iso,
        image: form.text("image"),
        serial: form.text("serial"),
        ssh_keys: form.lines("ssh_keys"),
        ..EnrollmentRequest::new(cluster?, hostname?)
    })
}

/// A stored credential outranks a typed login, whose fields the script hides.
pub fn read_bmc(form: &mut Form) -> Option<BmcRequest> {
    let (address, credential) = (form.required("bmc.address"), form.optional("bmc.credential"));
    let (profile, tls) = (form.optional("bmc.profile"), read_tls(form).unwrap_or_default());
    let (username, password) = match credential {
        Some(_) => (None, None),
        None => (form.required("bmc.username"), form.secret("bmc.password")),
    };
    let boot = form.optional("bmc.boot").unwrap_or_default();
    Some(BmcRequest { username, password, credential, profile, tls, boot, ..BmcRequest::at(address?) })
}

pub fn read_tls(form: &mut Form) -> Option<BmcTls> {
    form.with("bmc.tls", |text| match text.to_ascii_lowercase().as_str() {
        "pin" => Ok(BmcTls::Pin),
        "insecure" => Ok(BmcTls::Insecure),
        lower if lower.contains("-----begin") => Ok(BmcTls::Ca(text.to_owned())),
        _ => text.parse().map(BmcTls::Fingerprint),
    })
}

/// The short form on a host's pages: a tick for DHCP, or a document. `None` if neither is given.
pub fn read_host_network(form: &mut Form) -> Option<Network> {
    if form.flag("dhcp") && form.flag("network") {
        form.reject("dhcp", "choose either DHCP or the network below");
    }
    form.document("network").or(form.flag("dhcp").then(Network::by_dhcp))
}

pub fn read_network(form: &mut Form) -> Network {
    let bond = Bond { ports: form.list("network.bond.ports"), mode: form.text("network.bond.mode") };
    Network {
        dhcp: form.flag("network.dhcp"),
        addresses: form.list("network.addresses"),
        gateways: form.list("network.gateways"),
        dns: form.list("network.dns"),
        interface: form.text("network.interface"),
        bond: Some(bond).filter(|bond| *bond != Bond::default()),
        vlan: form.number("network.vlan"),
        mtu: form.number("network.mtu"),
        nmstate: form.document("network.nmstate"),
        ntp_servers: form.list("network.ntp_servers"),
        node_ip_hint: form.optional("network.node_ip_hint"),
    }
}
