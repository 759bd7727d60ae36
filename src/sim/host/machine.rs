//! The machine's power cycle, and what outlasts a restart.

use std::net::IpAddr;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use url::Url;

use super::installed::System;
use super::loader::Source;
use super::spec::{HostFaults, HostSpec, SimDisk, Stage};
use crate::model::host_report::Dmi;
use crate::sim::bmc::{Booted, SimBmc};

pub(super) struct Machine {
    pub bmc: SimBmc,
    pub spec: HostSpec,
    pub state: watch::Sender<State>,
}

pub(super) struct State {
    pub stage: Stage,
    pub hold: Option<Stage>,
    pub problem: Option<String>,
    pub faults: HostFaults,
    pub disks: Vec<SimDisk>,
    /// What the firmware boots from disk.
    pub system: Option<System>,
    pub boot_script: Option<Url>,
    pub installs: Vec<String>,
    pub wipes: Vec<String>,
    /// Those of the last order.
    pub cleared: Vec<String>,
    pub kernel_args: Vec<String>,
}

impl State {
    pub fn new(spec: &HostSpec) -> Self {
        Self {
            stage: Stage::Off,
            hold: None,
            problem: None,
            faults: spec.faults.clone(),
            disks: spec.disks.clone(),
            system: None,
            boot_script: None,
            installs: Vec::new(),
            wipes: Vec::new(),
            cleared: Vec::new(),
            kernel_args: Vec::new(),
        }
    }
}

/// Why a boot went no further.
pub(super) type Problem = String;

enum Boot {
    Off,
    Disk,
    VirtualMedia(Url),
    Http(Url),
    Pxe,
    ByHand(Url),
}

impl From<&Booted> for Boot {
    fn from(booted: &Booted) -> Self {
        match booted {
            Booted::Off => Self::Off,
            Booted::Disk => Self::Disk,
            Booted::Http { url } => Self::Http(url.clone()),
            Booted::Pxe => Self::Pxe,
            Booted::Cd { url } => Self::VirtualMedia(url.clone()),
        }
    }
}

impl Machine {
    pub async fn run(
        self: Arc<Self>,
        mut boots: watch::Receiver<(u64, Booted)>,
        mut by_hand: mpsc::UnboundedReceiver<Url>,
    ) {
        let mut boot = Boot::from(&boots.borrow_and_update().1);
        loop {
            // Boxed, so that a machine that is off or done holds no memory for a boot.
            let running = async {
                if let Err(problem) = Box::pin(self.boot(boot)).await {
                    self.state.send_modify(|state| (state.stage, state.problem) = (Stage::Stuck, Some(problem)));
                }
                std::future::pending().await
            };
            boot = tokio::select! {
                biased;
                Ok(()) = boots.changed() => Boot::from(&boots.borrow_and_update().1),
                Some(url) = by_hand.recv() => Boot::ByHand(url),
                never = running => never,
            };
        }
    }

    async fn boot(&self, boot: Boot) -> Result<(), Problem> {
        self.state.send_modify(|state| (state.stage, state.problem) = (Stage::Off, None));
        match boot {
            Boot::Off => {}
            Boot::Disk => self.run_installed().await?,
            Boot::VirtualMedia(url) => {
                self.run_live(Source::Cd(&url), || self.bmc.inserted().is_some()).await?;
                if self.faults().boots_cd_again {
                    self.bmc.boot_from_cd_again()
                } else {
                    self.bmc.reboot()
                };
            }
            Boot::Http(url) => {
                self.run_live(Source::Http(&url), || true).await?;
                self.bmc.reboot();
            }
            Boot::Pxe => {
                let script = self.state.borrow().boot_script.clone();
                if let Some(script) = &script {
                    self.run_live(Source::Ipxe(script), || true).await?;
                }
                self.run_installed().await?;
            }
            Boot::ByHand(url) => {
                self.run_live(Source::Cd(&url), || true).await?;
                if self.faults().boots_cd_again {
                    self.run_live(Source::Cd(&url), || true).await?;
                }
                self.run_installed().await?;
            }
        }
        Ok(())
    }

    /// Returns once the machine is not held at `stage`.
    pub async fn enter(&self, stage: Stage) {
        self.state.send_modify(|state| state.stage = stage);
        self.until(|state| state.hold != Some(stage)).await;
    }

    pub async fn take_time(&self) {
        // Even a sleep of zero waits for the timer's next tick.
        if !self.spec.pace.stage.is_zero() {
            tokio::time::sleep(self.spec.pace.stage).await;
        }
    }

    pub async fn until(&self, condition: impl FnMut(&State) -> bool) {
        // It fails only without a sender, which `self` holds.
        let _ = self.state.subscribe().wait_for(condition).await;
    }

    pub fn faults(&self) -> HostFaults {
        self.state.borrow().faults.clone()
    }

    pub fn dmi(&self) -> Dmi {
        let (uuid, serial) = if self.faults().other_identity {
            ("0badc0de-0000-4000-8000-000000000001", "STRANGER")
        } else {
            (self.bmc.spec().uuid.as_str(), self.bmc.spec().serial.as_str())
        };
        let product_uuid = (!self.faults().hides_uuid).then(|| uuid.to_lowercase());
        Dmi { product_uuid, product_serial: Some(serial.to_owned()), ..Dmi::default() }
    }

    /// The static addresses in `keyfiles`, or else those from DHCP.
    pub fn addresses<'a>(&self, keyfiles: impl Iterator<Item = &'a str>) -> Vec<IpAddr> {
        let address = |line: &str| line.strip_prefix("address")?.split(['=', '/']).nth(1)?.parse().ok();
        let configured: Vec<_> = keyfiles.flat_map(str::lines).filter_map(address).collect();
        if configured.is_empty() { self.spec.addresses.clone() } else { configured }
    }
}
