//! An erasure is an enrollment up to the permit. Its live system then erases disks, and its machine is powered off.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Enrollment, Illegal, Origin, Transition, require};
use crate::hosts::machine_lookup::bind_to;
use crate::live::{Permit, PermitHolder};
use crate::model::code::Code;
use crate::model::disk::Disk;
use crate::model::erasure::{DiskResult, DiskSelection, EraseMethod, ErasedDisk};
use crate::model::failure::Failure;
use crate::model::host_report::{DiskReport, EraseReport};
use crate::model::host_setup::HostSetup;
use crate::model::request::{EnrollmentRequest, Limits};
use crate::model::state::{State, Step};
use crate::model::text::listed;
use crate::safety::{Act, Approval, MachineRecord};

/// The live system may run from its CD for as long as the disks take.
const MEDIA_AFTER_REPORT: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Erasure {
    pub method: EraseMethod,
    pub selection: DiskSelection,
    pub setup: HostSetup,
    /// The machine when it was asked for, for the lasting record.
    pub description: String,
    pub serial: Option<String>,
    /// Every disk that the live system showed, from the permit on.
    pub disks: Vec<ErasedDisk>,
    /// That of the removed host. It counts among all disks, however it is attached.
    pub install_disk: Option<Disk>,
    /// Whether it ends a removal, which leaves the machine a spare.
    pub frees_machine: bool,
}

impl Erasure {
    pub fn new(method: EraseMethod, selection: DiskSelection, setup: HostSetup) -> Self {
        Self {
            method,
            selection,
            setup,
            description: String::new(),
            serial: None,
            disks: Vec::new(),
            install_disk: None,
            frees_machine: false,
        }
    }

    /// A request under names that stand for no host. One machine has one name, and so one erasure at a time.
    pub fn request_for(machine: &MachineRecord) -> EnrollmentRequest {
        let hostname = format!("erasing-{}", machine.id()).parse().expect("an id makes a valid hostname");
        let mut request = EnrollmentRequest::new("none".parse().expect("a valid name"), hostname);
        bind_to(machine, &mut request);
        request
    }

    pub fn devices(&self) -> Vec<String> {
        self.chosen_disks().map(|disk| disk.name.clone()).collect()
    }

    pub(super) fn chosen_disks(&self) -> impl Iterator<Item = &Disk> {
        self.with_result(DiskResult::Erasing).map(|it| &it.disk)
    }

    fn with_result(&self, result: DiskResult) -> impl Iterator<Item = &ErasedDisk> {
        self.disks.iter().filter(move |disk| disk.result == result)
    }

    fn take_in(&mut self, report: &DiskReport) {
        let is_its = |it: &&mut ErasedDisk| it.result == DiskResult::Erasing && it.disk.name == report.device;
        let Some(disk) = self.disks.iter_mut().find(is_its) else { return };
        (disk.method, disk.bytes_done) = (report.method, report.bytes_done.min(disk.disk.size_bytes));
        (disk.result, disk.reason) = match (&report.problem, report.verified, self.method) {
            (Some(problem), ..) => (DiskResult::NotErased, Some(problem.clone())),
            (None, true, EraseMethod::Full) => (DiskResult::Erased, None),
            (None, true, EraseMethod::Quick) => (DiskResult::SignaturesRemoved, None),
            (None, false, _) => (DiskResult::Erasing, None),
        };
    }

    /// What was not seen to its end is not erased.
    pub(super) fn give_up(&mut self) {
        for disk in self.disks.iter_mut().filter(|disk| disk.result == DiskResult::Erasing) {
            (disk.result, disk.reason) = (DiskResult::NotErased, Some("it was not finished".to_owned()));
        }
    }
}

impl Enrollment {
    /// `request` is from [`Erasure::request_for`].
    pub fn to_erase(
        (machine, request): (&MachineRecord, EnrollmentRequest),
        mut erasure: Erasure,
        (origin, limits): (Origin, Limits),
        now: Timestamp,
    ) -> Self {
        erasure.description = machine.name();
        erasure.serial = machine.hardware().and_then(|it| it.label_serial()).map(str::to_owned);
        erasure.setup.hostname = request.hostname.clone();
        let (actor, method) = (origin.actor.clone(), erasure.method.as_str());
        let message = format!("asked for a {method} erasure of {} in {}", erasure.selection, erasure.description);
        let mut enrollment = Self::new(request, origin, limits, None, now);
        enrollment.status.erasure = Some(Box::new(erasure));
        enrollment.status.machine = Some(machine.id().clone());
        enrollment.events.clear();
        enrollment.note("enrollment.queued", message);
        enrollment.credit(actor);
        enrollment
    }

    pub fn is_erasing(&self) -> bool {
        self.erasure.is_some() && self.state == State::Installing
    }

    pub fn permit_erasure(
        &mut self,
        (approval, holder): (Approval, PermitHolder),
        disks: Vec<ErasedDisk>,
        now: Timestamp,
    ) -> Transition {
        require(approval.act() == Act::Write && *approval.job() == self.id, "that is not its approval to write")?;
        require(self.is_armed() && self.permit.is_none(), "it is not waiting for a live system")?;
        let erasure = self.status.erasure.as_mut().ok_or(Illegal("it is no erasure"))?;
        erasure.disks = disks;
        let chosen = Vec::from_iter(erasure.chosen_disks());
        let message = format!("erasing {}", listed(&chosen));
        self.status.permit = Some(Permit::new(Some(holder), approval.is_identified(), now));
        self.move_to(State::Installing, Step::Writing, &message, now);
        Ok(())
    }

    /// Whether its machine is a spare from now on.
    pub fn frees_machine(&self) -> bool {
        self.state == State::Ready && self.erasure.as_ref().is_some_and(|erasure| erasure.frees_machine)
    }

    /// Any progress gives the erasure its time afresh, so only silence or a hung disk runs out.
    pub fn erasure_reported(&mut self, report: &EraseReport, now: Timestamp) -> Transition {
        let holder = self.permit.as_ref().and_then(|permit| permit.holder.as_ref());
        require(
            self.is_erasing() && holder.is_some_and(|it| it.boot_id == report.boot_id),
            "that boot is not erasing",
        )?;
        self.status.progress.alive_at = Some(now);
        self.saw("host.erasing", "the live system is erasing", now);
        self.status.media.iter_mut().for_each(|media| media.expires_at = now + MEDIA_AFTER_REPORT);
        let erasure = self.status.erasure.as_mut().ok_or(Illegal("it is no erasure"))?;
        let before = erasure.disks.clone();
        report.disks.iter().for_each(|disk| erasure.take_in(disk));
        if !report.finished {
            if erasure.disks != before {
                self.restart_clock(now);
            }
            return Ok(());
        }
        erasure.give_up();
        let failed = Vec::from_iter(erasure.with_result(DiskResult::NotErased).map(|it| it.disk.clone()));
        if !failed.is_empty() {
            let hint = "Erase the machine again, or take such a disk out and destroy it.";
            self.end_with(Failure::new(Code::DiskNotErased, format!("not erased: {}", listed(&failed)), hint), now);
            return Ok(());
        }
        let done = erasure.disks.iter().filter(|disk| disk.result != DiskResult::Kept);
        let done = Vec::from_iter(done.map(|it| format!("{} {}", it.disk, it.result.describe())));
        let message = format!("{}: {}", erasure.description, listed(&done));
        self.conclude(&message, now);
        Ok(())
    }

    pub fn erasure_interrupted(&mut self, now: Timestamp) -> Transition {
        require(self.is_erasing(), "it is not erasing")?;
        let message = "the machine restarted before its disks were erased";
        self.fail(Failure::new(Code::DiskNotErased, message, "Erase it again."), now)
    }
}
