//! Turns a host's block devices into whole disks, and says which could be written.

use std::collections::HashMap;

use comfy_table::{Table, presets};

use super::saved::Saved;
use crate::model::disk::{Disk, DiskHints};
use crate::model::host_report::{BlockDevice, CheckIn};
use crate::model::text::one_line;

const TABLE_ROWS: usize = 64;

/// Models that only a BMC or its flash cards present.
const BMC_MODELS: [&str; 8] =
    ["virtual cd", "virtual floppy", "virtual flash", "virtual hdisk", "idsdm", "lrwpl", "lcdrive", "secupd"];
/// Words that mean a BMC on a USB device. Elsewhere "virtual" is a RAID volume or a hypervisor's disk.
const BMC_USB_WORDS: [&str; 8] = ["virtual", "idrac", "ilo", "ipmi", "aten", "openbmc", "vflash", "gadget"];

pub(super) struct Seen<'a> {
    pub disk: Disk,
    /// The multipath device if there is one, else the first path.
    device: &'a BlockDevice,
    /// How many devices lead to it.
    pub paths: usize,
}

pub(super) fn seen(check_in: &CheckIn) -> Vec<Seen<'_>> {
    let mut links: HashMap<&str, Vec<String>> = HashMap::new();
    for (link, device) in &check_in.links {
        links.entry(device).or_default().push(one_line(link, 300));
    }
    let mut disks: Vec<Seen> = Vec::new();
    let mut targets: HashMap<String, usize> = HashMap::new();
    for path in check_in.block_devices.iter().filter(|device| is_hardware(device)) {
        let map = path.children.iter().find(|child| is(child, "mpath"));
        let device = map.unwrap_or(path);
        let own_links = links.remove(device.kname.as_deref().unwrap_or(&device.name)).unwrap_or_default();
        let target = match (map, path.wwn.as_deref().map(bare_wwn)) {
            (Some(map), _) => Some(map.name.clone()),
            (None, Some(wwn)) if wwn.contains(|digit| digit != '0') => {
                Some(format!("{wwn} {:?} {}", path.serial, path.size))
            }
            _ => None,
        };
        let index = target.map_or(disks.len(), |target| *targets.entry(target).or_insert(disks.len()));
        if let Some(first) = disks.get_mut(index) {
            first.paths += 1;
            first.disk.links.extend(own_links.into_iter().chain(map.is_none().then(|| one_line(&path.name, 100))));
            continue;
        }
        // Older lsblk does not know a virtio disk's serial, but udev does.
        let virtio_serial = || own_links.iter().find_map(|link| link.strip_prefix("/dev/disk/by-id/virtio-"));
        let disk = Disk {
            name: one_line(&device.name, 100),
            size_bytes: device.size,
            model: path.model.clone(),
            vendor: path.vendor.clone(),
            serial: path.serial.as_deref().or_else(virtio_serial).map(str::to_owned),
            wwn: path.wwn.clone(),
            hctl: path.hctl.clone().filter(|_| map.is_none()),
            transport: path.tran.clone(),
            rotational: path.rota,
            links: own_links,
        };
        disks.push(Seen { disk, device, paths: 1 });
    }
    disks
}

fn is(device: &BlockDevice, kind: &str) -> bool {
    device.kind.as_deref() == Some(kind)
}

fn is_hardware(device: &BlockDevice) -> bool {
    let in_memory = ["/dev/zram", "/dev/ram", "/dev/nbd"].iter().any(|prefix| device.name.starts_with(prefix));
    (is(device, "disk") || is(device, "rom")) && !in_memory
}

fn anywhere(device: &BlockDevice, test: &impl Fn(&BlockDevice) -> bool) -> bool {
    find(device, test).is_some()
}

fn find<'a>(device: &'a BlockDevice, test: &impl Fn(&BlockDevice) -> bool) -> Option<&'a BlockDevice> {
    test(device).then_some(device).or_else(|| device.children.iter().find_map(|child| find(child, test)))
}

/// Whether `path`, as an Ignition config gives it, would lead to `device`.
pub(super) fn leads_to(path: &str, device: &BlockDevice, check_in: &CheckIn) -> bool {
    let by = |folder, own: &Option<String>| own.is_some() && path.strip_prefix(folder) == own.as_deref();
    let target = check_in.links.get(path).map_or(path, String::as_str);
    device.name == target
        || device.kname.as_deref() == Some(target)
        || by("/dev/disk/by-label/", &device.label)
        || by("/dev/disk/by-partlabel/", &device.partlabel)
}

impl Seen<'_> {
    pub fn is_mapped(&self) -> bool {
        is(self.device, "mpath")
    }

    pub fn holds_data(&self) -> bool {
        self.device.fstype.is_some() || !self.device.children.is_empty()
    }

    /// A mirrored CoreOS install shows its `boot` filesystem only once the array is assembled, as it is at boot.
    pub fn has_boot_filesystem(&self) -> bool {
        anywhere(self.device, &|device| match (device.fstype.as_deref(), device.label.as_deref()) {
            (Some("linux_raid_member"), Some(label)) => label.ends_with("md-boot"),
            (_, label) => label == Some("boot"),
        })
    }

    /// Itself or anything on it.
    pub fn find(&self, test: &impl Fn(&BlockDevice) -> bool) -> Option<&BlockDevice> {
        find(self.device, test)
    }

    /// An active array or volume. Neither wipefs nor the installer would write below it.
    pub fn holder(&self) -> Option<&BlockDevice> {
        self.find(&|device| device.kind.as_deref().is_some_and(|kind| !["disk", "part", "mpath"].contains(&kind)))
    }

    /// Its partitions, then itself: a partition's signature would outlive the table and could be found again. The table
    /// stays if the installer is to look in it for partitions to save.
    pub fn devices(&self, saved: &Saved) -> Vec<String> {
        let partitions = self.device.children.iter().filter(|child| is(child, "part") && !saved.may_keep(child));
        partitions.chain(saved.is_empty().then_some(self.device)).map(|device| device.name.clone()).collect()
    }

    fn is_of_bmc(&self) -> bool {
        let usb = self.disk.transport.as_deref() == Some("usb");
        let label =
            words(&[&self.disk.vendor, &self.disk.model].map(|part| part.as_deref().unwrap_or_default()).join(" "));
        BMC_MODELS.iter().any(|model| label.contains(model))
            || (usb && label.split(' ').any(|word| BMC_USB_WORDS.contains(&word)))
    }

    /// Whether it is a CD or a BMC's medium, which holds none of the machine's data.
    pub fn is_medium(&self) -> bool {
        is(self.device, "rom") || self.is_of_bmc() && self.device.size == 0
    }

    /// Whether it is reached over a storage network, so that other machines may use it too.
    pub fn is_remote(&self) -> bool {
        let is_fabric = |word: &str| ["fc", "fcoe", "iscsi", "tcp", "rdma"].contains(&word);
        let paths = self.disk.links.iter().filter_map(|link| link.strip_prefix("/dev/disk/by-path/"));
        self.paths > 1
            || self.is_mapped()
            || self.disk.transport.as_deref().is_some_and(is_fabric)
            || paths.flat_map(|path| path.split('-')).any(is_fabric)
    }

    /// Why it cannot be written, given the hints that would pick it.
    pub fn objection(&self, hints: &DiskHints) -> Option<&'static str> {
        let (usb, named) = (self.disk.transport.as_deref() == Some("usb"), names_a_disk(hints));
        [
            (is(self.device, "rom"), "optical"),
            (self.is_of_bmc(), "BMC virtual media"),
            (self.device.name.starts_with("/dev/pmem"), "memory, such as the firmware's RAM disk"),
            (self.device.ro, "read-only"),
            (self.device.size == 0, "empty"),
            (anywhere(self.device, &|device| device.mountpoint.is_some()), "mounted"),
            (usb && !named, "USB, used only when named"),
            (self.disk.name.starts_with("/dev/mmcblk") && !named, "SD card, used only when named"),
        ]
        .into_iter()
        .find_map(|(applies, objection)| applies.then_some(objection))
    }

    pub fn notes(&self, hints: &DiskHints) -> Vec<String> {
        let contents = if self.has_boot_filesystem() { "has a boot filesystem" } else { "has data" };
        let paths = format!("{} paths", self.paths);
        let notes = [self.objection(hints), self.holds_data().then_some(contents), (self.paths > 1).then_some(&paths)];
        notes.into_iter().flatten().map(str::to_owned).collect()
    }

    pub fn matches(&self, hints: &DiskHints) -> bool {
        let disk = &self.disk;
        let wwn = disk.wwn.as_deref().map(bare_wwn);
        let wwn = wwn.as_deref();
        // Only a name of NAA type 6 has a vendor extension. Volumes of one RAID controller differ in nothing else.
        let halves = wwn.filter(|wwn| wwn.len() == 32 && wwn.starts_with('6')).and_then(|wwn| wwn.split_at_checked(16));
        let is_wwn = |hint: &str, own: Option<&str>| own == Some(&bare_wwn(hint));
        let is_path = |path: &str| {
            disk.name == path
                || self.device.kname.as_deref() == Some(path)
                || disk.links.iter().any(|link| link == path)
        };
        let within =
            |hint: &str, own: &Option<String>| own.as_ref().is_some_and(|own| words(own).contains(&words(hint)));
        hints.path.as_deref().is_none_or(is_path)
            && hints.by_path.as_deref().is_none_or(is_path)
            && hints.wwn.as_deref().is_none_or(|hint| is_wwn(hint, wwn) || is_wwn(hint, halves.map(|halves| halves.0)))
            && hints.wwn_with_extension.as_deref().is_none_or(|hint| is_wwn(hint, wwn))
            && hints.wwn_vendor_extension.as_deref().is_none_or(|hint| is_wwn(hint, halves.map(|halves| halves.1)))
            && hints.serial.as_deref().is_none_or(|hint| disk.serial.as_deref().map(words) == Some(words(hint)))
            && hints.model.as_deref().is_none_or(|hint| within(hint, &disk.model))
            && hints.vendor.as_deref().is_none_or(|hint| within(hint, &disk.vendor))
            && hints.hctl.as_ref().is_none_or(|hint| disk.hctl.as_ref() == Some(hint))
            && hints.allows_size(disk.size_bytes)
            && hints.rotational.is_none_or(|spins| disk.rotational == spins)
    }
}

/// Whether the hints name a disk, rather than describe a kind of disk.
pub(super) fn names_a_disk(hints: &DiskHints) -> bool {
    names_hardware(hints) || hints.path.is_some() || hints.by_path.is_some() || hints.hctl.is_some()
}

/// Whether the hints name one piece of hardware, wherever it is plugged in.
pub(super) fn names_hardware(hints: &DiskHints) -> bool {
    [&hints.wwn, &hints.wwn_with_extension, &hints.wwn_vendor_extension, &hints.serial]
        .iter()
        .any(|hint| hint.is_some())
        || hints.path.as_ref().is_some_and(|path| path.starts_with("/dev/disk/by-id/"))
}

/// BMCs, udev and labels write one name as `0x5000…`, `naa.5000…` or `50:00:…`.
pub(super) fn bare_wwn(text: &str) -> String {
    let text = text.to_ascii_lowercase();
    let digits =
        ["wwn-", "0x", "naa.", "eui."].iter().fold(text.as_str(), |text, prefix| text.trim_start_matches(prefix));
    digits.replace([':', '-', ' '], "")
}

/// Some versions of lsblk print udev's spelling, which has underscores for spaces.
fn words(text: &str) -> String {
    text.to_lowercase().replace('_', " ").split_whitespace().collect::<Vec<_>>().join(" ")
}

pub(super) fn table(disks: &[Seen], hints: &DiskHints) -> String {
    if disks.is_empty() {
        return "The live system sees no disks at all.".to_owned();
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["DISK", "SIZE", "TYPE", "MODEL", "SERIAL", "WWN", "HCTL", "NOTES"]);
    for seen in disks.iter().take(TABLE_ROWS) {
        let disk = &seen.disk;
        let cell = |fact: &Option<String>| one_line(fact.as_deref().unwrap_or("-"), 60);
        table.add_row([
            disk.name.clone(),
            disk.size(),
            (if disk.rotational { "HDD" } else { "SSD" }).to_owned(),
            cell(&disk.model),
            cell(&disk.serial),
            cell(&disk.wwn),
            cell(&disk.hctl),
            seen.notes(hints).join("; "),
        ]);
    }
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    match disks.len().saturating_sub(TABLE_ROWS) {
        0 => table.trim_fmt(),
        more => format!("{}\nand {more} more", table.trim_fmt()),
    }
}
