//! The steps of a boot, which depend on its method, and what is seen of it before the live system calls.

use std::net::IpAddr;

use jiff::Timestamp;

use super::{Enrollment, Illegal, Transition, require};
use crate::live::Release;
use crate::model::boot_method::BootMethod;
use crate::model::code::Code;
use crate::model::failure::Failure;
use crate::model::iso_kind::IsoChoice;
use crate::model::state::{State, Step};

const BMC_STEPS: [Step; 7] =
    [Step::PowerOff, Step::Eject, Step::AwaitingMount, Step::Insert, Step::BootOnce, Step::PowerOn, Step::AwaitingHost];

impl Enrollment {
    /// `None` without a BMC.
    pub fn boot_method(&self) -> Option<BootMethod> {
        self.request.bmc.as_ref().map(|bmc| self.prepared.as_ref().map_or(bmc.boot, |prepared| prepared.boot))
    }

    pub fn is_booted_by_hand(&self) -> bool {
        matches!(self.boot_method(), None | Some(BootMethod::Manual))
    }

    pub fn was_started_by_hand(&self) -> bool {
        !self.uses_bmc() || self.progress.started_by_hand
    }

    pub fn awaits_a_person(&self) -> bool {
        self.is_booted_by_hand() && matches!(self.step, Step::AwaitingMount | Step::AwaitingHost)
    }

    pub fn iso(&self) -> Option<&IsoChoice> {
        self.prepared.as_ref()?.iso.as_ref()
    }

    pub(super) fn step_after(&self, step: Step) -> Option<Step> {
        let method = self.boot_method()?;
        let is_taken = |next: &Step| match next {
            Step::Eject => method == BootMethod::VirtualMedia || self.cleanup.release.is_some(),
            Step::AwaitingMount => method == BootMethod::Manual,
            Step::Insert => method == BootMethod::VirtualMedia,
            _ => true,
        };
        BMC_STEPS.into_iter().skip_while(|earlier| *earlier != step).skip(1).find(is_taken)
    }

    /// Moves to the next step at the BMC, first recording what that step will leave to clean up.
    pub fn pass_bmc_step(&mut self, now: Timestamp) -> Transition {
        let next = self.step_after(self.step).filter(|_| self.state == State::Booting && self.takedown_due().is_none());
        let next = next.ok_or(Illegal("it has no step to take at its BMC"))?;
        if self.step == Step::Eject {
            self.status.cleanup.release = None;
        }
        if matches!(next, Step::Insert | Step::BootOnce) {
            self.note_release();
        }
        // A host must not be blamed for the time that a slow BMC used up.
        if next == Step::AwaitingHost {
            self.restart_clock(now);
        }
        self.status.cleanup.power_on &= self.takedown().is_some();
        self.take_step(next);
        Ok(())
    }

    fn note_release(&mut self) {
        if let Some(media) = &self.media {
            self.status.cleanup.release = Some(Release { links: media.links.clone(), due: None });
        }
    }

    pub fn look_for_mount_at(&mut self, at: Timestamp) -> Transition {
        require(self.state == State::Booting && self.step == Step::AwaitingMount, "it is not waiting for a mount")?;
        (self.status.progress.next_look, self.status.delay) = (Some(at), None);
        Ok(())
    }

    /// A console's media does not show in the BMC's slots, so whoever uses it starts the machine too.
    pub fn started_by_hand(&mut self, is_mounted: bool) -> Transition {
        require(self.state == State::Booting && self.step == Step::AwaitingMount, "it is not waiting for a mount")?;
        if is_mounted {
            self.note_release();
        }
        self.status.progress.started_by_hand = true;
        self.take_step(Step::AwaitingHost);
        Ok(())
    }

    pub fn awaits_ipxe(&self) -> bool {
        self.boot_method() == Some(BootMethod::Ipxe) && self.is_armed() && !self.progress.checked_in
    }

    /// Takes the first address that asks for the host's, and fails at a second. Illegal if nothing is new.
    pub fn ipxe_asked(&mut self, peer: IpAddr, now: Timestamp) -> Transition {
        require(self.awaits_ipxe(), "it is not waiting for iPXE")?;
        let media = self.status.media.as_mut().ok_or(Illegal("its files are no longer served"))?;
        let Some(first) = media.readers.first().copied() else {
            media.readers = vec![peer];
            self.saw("host.ipxe_asked", format!("iPXE asked for its script, from {peer}"), now);
            return Ok(());
        };
        require(first != peer, "that address is on record")?;
        let failure = Failure::new(
            Code::IpxeSecondAddress,
            format!("both {first} and {peer} asked for this host's iPXE script"),
            "Find out whose they are: a machine that tries a second port, or one that uses this host's UUID, MAC \
             address or serial. Nothing was written, and what was served no longer works. Then retry.",
        );
        self.fail(failure, now)
    }

    pub fn rootfs_asked(&mut self, attempt: u32, now: Timestamp) -> Transition {
        require(self.attempt == attempt && !self.progress.rootfs_asked, "that is nothing new")?;
        self.status.progress.rootfs_asked = true;
        self.rootfs_read(attempt, 0, now)
    }

    pub fn rootfs_read(&mut self, attempt: u32, bytes: u64, now: Timestamp) -> Transition {
        require(self.attempt == attempt, "that was an earlier attempt's root file system")?;
        if self.state == State::Booting && !self.progress.checked_in {
            self.saw("rootfs.read", "the host asked for its root file system", now);
        }
        self.status.progress.rootfs_bytes_read += bytes;
        Ok(())
    }

    /// Whether the host started on its minimal ISO and did not get the rest.
    pub fn lacks_rootfs(&self) -> bool {
        let progress = &self.progress;
        let has_run = progress.checked_in || progress.trouble.is_some();
        let is_waiting = self.state == State::Booting && self.step == Step::AwaitingHost && !has_run;
        is_waiting
            && progress.iso_bytes_read > 0
            && self.iso().is_some_and(|it| progress.rootfs_bytes_read < it.rootfs_size)
    }

    /// Starts over with the full ISO, which needs no network so early. It keeps its place among those in flight.
    pub fn fall_back_to_full_iso(&mut self, now: Timestamp) -> Transition {
        require(self.lacks_rootfs(), "its minimal ISO is not what failed")?;
        require(self.prepared.as_ref().is_some_and(|prepared| prepared.may_fall_back), "that ISO was asked for")?;
        // Should the checks fail this time, the machine is left as a cancel would leave it.
        self.status.cleanup.power_off |= self.takedown().is_none();
        self.revive_old_node();
        self.status.needs_full_iso = true;
        self.forget_attempt(now);
        self.warn("the host did not get its root file system, so it is booted again, with the full ISO".into());
        self.enter(State::Checking, Step::Checks, now);
        Ok(())
    }
}
