//! The machines as a spreadsheet.

use super::view::MachineView;
use crate::model::spreadsheet::{csv, text};
use crate::model::text::joined;

const HEADER: [&str; 21] = [
    "serial",
    "state",
    "hostname",
    "cluster",
    "bmc",
    "vendor",
    "model",
    "cpus",
    "cpu_model",
    "cores",
    "memory_gib",
    "drives",
    "macs",
    "bios",
    "bmc_firmware",
    "boot_methods",
    "power",
    "machine_labels",
    "uuid",
    "id",
    "seen_at",
];

pub fn spreadsheet(machines: &[MachineView]) -> Vec<u8> {
    let line = |it: &MachineView| {
        let (hardware, host) = (&it.hardware, it.host.as_ref());
        [
            text(it.serial.as_ref()),
            it.state.to_string(),
            text(host.map(|host| &host.hostname)),
            text(host.map(|host| &host.cluster)),
            text(it.bmc.as_ref().map(|bmc| &bmc.address)),
            text(it.vendor.as_ref()),
            text(it.model.as_ref()),
            text(hardware.cpus),
            text(hardware.cpu_model.as_ref()),
            text(hardware.cores),
            text(hardware.memory_bytes.map(|bytes| bytes >> 30)),
            it.disks().join(" | "),
            joined(&hardware.macs),
            text(hardware.bios.as_ref()),
            text(hardware.bmc_firmware.as_ref()),
            joined(&hardware.boot_methods),
            it.power.as_str().to_owned(),
            it.label_text(),
            text(it.uuid.as_ref()),
            it.id.to_string(),
            text(it.seen_at.map(|at| at.strftime("%Y-%m-%dT%H:%M:%SZ"))),
        ]
    };
    csv(HEADER, machines.iter().map(line))
}
