//! A server: a simulated BMC and the machine behind it. The machine learns everything as a real one does, from the ISO
//! that it boots and the URLs in it.

mod cdrom;
mod config;
mod installed;
mod live;
mod loader;
mod machine;
mod power_cycle;
mod probes;
mod spec;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use self::machine::{Machine, State};
pub use self::spec::{HostFaults, HostSpec, Pace, SimDisk, Stage};
use super::bmc::{BmcSpec, SimBmc};
use super::kubelet::Kubelet;
use crate::model::bmc::BmcRequest;
use crate::model::disk::DiskHints;
use crate::model::names::Name;
use crate::model::request::EnrollmentRequest;
use crate::model::secret::Secret;

/// Stops when dropped.
pub struct SimServer {
    machine: Arc<Machine>,
    by_hand: mpsc::UnboundedSender<Url>,
    _running: AbortOnDropHandle<()>,
}

impl SimServer {
    /// The BMC lists the host's disks, whatever `bmc.drives` says.
    pub async fn start(mut bmc: BmcSpec, host: HostSpec) -> io::Result<Self> {
        bmc.drives = host.disks.iter().chain(&host.hidden_drives).map(SimDisk::drive).collect();
        let state = watch::Sender::new(State::new(&host));
        let machine = Arc::new(Machine { bmc: SimBmc::start(bmc).await?, spec: host, state });
        let (by_hand, isos) = mpsc::unbounded_channel();
        let running = tokio::spawn(machine.clone().run(machine.bmc.boots(), isos));
        Ok(Self { machine, by_hand, _running: AbortOnDropHandle::new(running) })
    }

    pub fn bmc(&self) -> &SimBmc {
        &self.machine.bmc
    }

    pub fn spec(&self) -> &HostSpec {
        &self.machine.spec
    }

    /// A request that enrolls this server, with its login, its serial and its first disk.
    pub fn request(&self, cluster: &Name) -> EnrollmentRequest {
        let bmc = self.bmc().spec();
        let address = self.bmc().address().parse().expect("a simulated BMC's address is valid");
        let disk = |disk: &SimDisk| DiskHints { serial: Some(disk.serial.clone()), ..DiskHints::default() };
        EnrollmentRequest {
            bmc: Some(BmcRequest {
                username: Some(bmc.username.clone()),
                password: Some(Secret::new(&bmc.password)),
                ..BmcRequest::at(address)
            }),
            serial: Some(bmc.serial.clone()),
            install_disk: self.spec().disks.first().map(disk),
            ..EnrollmentRequest::new(cluster.clone(), self.spec().hostname.clone())
        }
    }

    /// A person restarts the machine from this ISO, without the BMC.
    pub fn boot_iso(&self, url: Url) {
        // The receiver lives as long as `self`.
        let _ = self.by_hand.send(url);
    }

    /// The site's DHCP gives it iPXE, with this script.
    pub fn chain_to(&self, script: Url) {
        self.machine.state.send_modify(|state| state.boot_script = Some(script));
    }

    /// The serial of the disk for each time that the installer began to write.
    pub fn installs(&self) -> Vec<String> {
        self.machine.state.borrow().installs.clone()
    }

    /// The serials of the disks that it has wiped or erased, besides those that it installed on.
    pub fn wipes(&self) -> Vec<String> {
        self.machine.state.borrow().wipes.clone()
    }

    /// The devices of the install disk that it last wiped before the installer ran.
    pub fn cleared(&self) -> Vec<String> {
        self.machine.state.borrow().cleared.clone()
    }

    /// What its last order added to the installed system's kernel line.
    pub fn ordered_kernel_args(&self) -> Vec<String> {
        self.machine.state.borrow().kernel_args.clone()
    }

    /// `/etc/default/nodeip-configuration` in the ignition that it installed.
    pub fn installed_node_ip_file(&self) -> Option<String> {
        self.machine.state.borrow().system.as_ref()?.node_ip_file.clone()
    }

    pub fn stage(&self) -> Stage {
        self.machine.state.borrow().stage
    }

    /// What its console would show, while it is `Stuck`.
    pub fn problem(&self) -> Option<String> {
        self.machine.state.borrow().problem.clone()
    }

    /// The installed system's kubelet, once it has joined.
    pub fn kubelet(&self) -> Option<Kubelet> {
        self.machine.state.borrow().system.as_ref()?.kubelet.clone()
    }

    /// The bootstrap kubeconfig in the ignition that it installed.
    pub fn installed_kubeconfig(&self) -> Option<String> {
        self.machine.state.borrow().system.as_ref()?.kubeconfig.clone()
    }

    pub fn set_faults(&self, faults: HostFaults) {
        self.machine.state.send_modify(|state| state.faults = faults);
    }

    /// Makes it wait at the start of `stage`, and lets it go on from any other.
    pub fn hold_at(&self, stage: Stage) {
        self.machine.state.send_modify(|state| state.hold = Some(stage));
    }

    pub fn release(&self) {
        self.machine.state.send_modify(|state| state.hold = None);
    }

    /// Waits until it is at `stage`. A stage that it is not held at may pass unseen.
    pub async fn reached(&self, stage: Stage) {
        let reached = tokio::time::timeout(Duration::from_secs(120), self.machine.until(|state| state.stage == stage));
        assert!(reached.await.is_ok(), "at {:?}, not {stage:?}: {:?}", self.stage(), self.problem());
    }
}
