//! Every way in which an enrollment's state changes. Each leaves its event in `news`.

use jiff::{SignedDuration, Timestamp};

use super::{Enrollment, Limits, Owed, Permit, PermitHolder, Progress, Release, Sign, State, Step};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::host::identity_of;
use crate::model::id::Id;
use crate::model::machine::Power;
use crate::model::request::EnrollmentRequest;

/// A live system runs from its CD. This long after a failure it can still finish, or be looked at over SSH.
const MEDIA_GRACE: SignedDuration = SignedDuration::from_hours(1);
const MAX_WARNINGS: usize = 20;

impl Enrollment {
    pub fn new(request: EnrollmentRequest, limits: Limits, actor: &str, now: Timestamp) -> Self {
        let mut enrollment = Self {
            id: Id::generate(),
            request,
            limits,
            created_at: now,
            created_by: actor.to_owned(),
            scope: None,
            updated_at: now,
            batch: None,
            from_source: None,
            device_forgotten_at: None,
            replaces: None,
            host: None,
            attempt: 1,
            state: State::Queued,
            step: Step::Waiting,
            state_since: now,
            deadline: None,
            error: None,
            delay: None,
            warnings: Vec::new(),
            powered_on: None,
            prepared: None,
            media: None,
            account: None,
            permit: None,
            progress: Progress::default(),
            owed: Owed::default(),
            closed: false,
            superseded_by: None,
            news: Vec::new(),
        };
        enrollment.note("enrollment.queued", Step::Waiting.describe());
        enrollment.credit(actor);
        enrollment
    }

    pub fn note(&mut self, kind: &str, message: impl Into<String>) {
        self.news.push(Event {
            enrollment: Some(self.id.clone()),
            cluster: Some(self.request.cluster.clone()),
            hostname: Some(self.request.hostname.clone()),
            state: Some(self.state),
            step: Some(self.step),
            ..Event::new(kind, message)
        });
    }

    /// Names who caused the latest event.
    fn credit(&mut self, actor: &str) {
        if let Some(event) = self.news.last_mut() {
            event.actor = Some(actor.to_owned());
        }
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) && self.warnings.len() < MAX_WARNINGS {
            self.note("enrollment.warning", warning.as_str());
            self.warnings.push(warning);
        }
    }

    pub fn saw(&mut self, kind: &str, what: impl Into<String>, now: Timestamp) {
        let what = what.into();
        if self.progress.last_sign.as_ref().is_none_or(|last| last.what != what) {
            self.note(kind, what.as_str());
        }
        self.progress.last_sign = Some(Sign { at: now, what });
    }

    pub fn enter(&mut self, state: State, step: Step, now: Timestamp) {
        self.error = None;
        self.move_to(state, step, step.describe(), now);
    }

    fn move_to(&mut self, state: State, step: Step, message: &str, now: Timestamp) {
        (self.state, self.step, self.state_since, self.delay) = (state, step, now, None);
        self.restart_clock(now);
        self.note(&format!("enrollment.{state}"), message);
    }

    pub fn restart_clock(&mut self, now: Timestamp) {
        let seconds = match self.state {
            State::Checking => Some(self.limits.checking),
            State::Booting => Some(self.limits.booting),
            // With no reports, the install's end is first seen as a CSR.
            State::Installing if !self.request.live_checks => {
                Some(self.limits.installing.saturating_add(self.limits.joining))
            }
            State::Installing => Some(self.limits.installing),
            State::Joining => Some(self.limits.joining),
            _ => None,
        };
        self.deadline = seconds.map(|seconds| now + SignedDuration::from_secs(seconds.into()));
    }

    /// The steps of `booting` that apply to this enrollment, in order.
    pub fn boot_steps(&self) -> impl Iterator<Item = Step> + use<> {
        let (bmc, old_node) = (self.request.bmc.is_some(), self.old_node().is_some());
        [
            (Step::CreateAccount, true),
            (Step::Drain, old_node),
            (Step::PowerOff, bmc),
            (Step::DeleteNode, old_node),
            (Step::Eject, bmc),
            (Step::Insert, bmc),
            (Step::BootOnce, bmc),
            (Step::PowerOn, bmc),
            (Step::AwaitingHost, true),
        ]
        .into_iter()
        .filter_map(|(step, applies)| applies.then_some(step))
    }

    /// Moves to the next step of `booting`, first recording what that step will leave to clean up.
    pub fn advance(&mut self) {
        let Some(step) = self.boot_steps().find(|step| *step > self.step) else { return };
        let identity = self.machine().map(identity_of);
        match (step, identity, &self.media) {
            (Step::Insert, Some(identity), Some(media)) => {
                self.owed.release = Some(Release { links: media.links.clone(), identity, due: None });
            }
            (Step::PowerOn, identity, _) => self.powered_on = identity,
            _ => {}
        }
        self.take_step(step);
    }

    pub fn take_step(&mut self, step: Step) {
        (self.step, self.delay) = (step, None);
        self.note("enrollment.step", step.describe());
    }

    /// Returns false, and changes nothing, unless this is the armed enrollment's first and only permit.
    #[must_use]
    pub fn grant_permit(&mut self, holder: Option<PermitHolder>, now: Timestamp) -> bool {
        if !self.is_armed() || self.permit.is_some() {
            return false;
        }
        self.permit = Some(Permit { granted_at: now, holder, ignition_served_at: None });
        let order = self.permit.as_ref().and_then(|permit| Some(&permit.holder.as_ref()?.order));
        let message = order.map_or(Step::Writing.describe().to_owned(), |order| {
            let wiped: String = order.wipe_disks.iter().map(|disk| format!("; wiping {disk}")).collect();
            format!("writing {}{wiped}", order.disk)
        });
        self.move_to(State::Installing, Step::Writing, &message, now);
        true
    }

    /// The live system is over, whether or not the install is known to have worked.
    pub fn leave_live_system(&mut self, now: Timestamp) {
        if self.state == State::Installing {
            self.enter(State::Joining, Step::FirstBoot, now);
        }
    }

    pub fn installed_system_seen(&mut self, now: Timestamp) {
        // Someone restarted it before we could; do not cut its first boot short.
        if self.owed.power_off {
            (self.owed.power_off, self.owed.power_on) = (false, false);
        }
        if !self.progress.booted_from_disk {
            (self.progress.installed, self.progress.booted_from_disk) = (true, true);
            self.leave_live_system(now);
            self.give_up_media(now, now);
        }
    }

    /// This attempt's own CSR proves the install, even if no report came.
    pub fn client_csr_seen(&mut self, filed_at: Timestamp, now: Timestamp) {
        if self.progress.client_csr_at.is_none() {
            self.progress.client_csr_at = Some(filed_at);
            self.installed_system_seen(now);
            self.saw("csr.filed", "the kubelet asked to join", now);
        }
    }

    /// The live system came up again after the permit. It writes nothing, and the host restarts from its disk.
    pub fn turn_away(&mut self, boot: String, now: Timestamp) {
        if self.progress.client_csr_at.is_some() || self.progress.stray_boots.contains(&boot) {
            return;
        }
        self.saw("host.booted_again", "the host booted the ISO again; nothing was written", now);
        self.progress.stray_boots.push(boot);
        self.leave_live_system(now);
        if self.owed.release.is_some() {
            self.owed.power_off |= !self.owed.power_on;
            self.owed.power_on = true;
            self.give_up_media(now, now);
        } else {
            self.warn("the host booted the ISO again: take the ISO out and restart the host from its disk".into());
        }
    }

    pub fn finish(&mut self, now: Timestamp) {
        self.closed = true;
        self.error = None;
        self.move_to(State::Ready, Step::Done, "the node is Ready and has its serving certificate", now);
    }

    /// A host that holds the permit may still join afterwards, unless `closed` is set first.
    pub fn fail(&mut self, failure: Failure, now: Timestamp) {
        let has_ssh = self.prepared.as_ref().is_some_and(|prepared| !prepared.setup.ssh_keys.is_empty());
        let may_be_installing = self.is_due_to_join() && !self.progress.booted_from_disk;
        let may_be_inspected = has_ssh && self.step >= Step::AwaitingHost && self.progress.iso_bytes_read > 0;
        self.give_up_media(if may_be_installing || may_be_inspected { now + MEDIA_GRACE } else { now }, now);
        self.revive_old_node();
        self.closed |= self.permit.is_none();
        self.move_to(State::Failed, self.step, &failure.message, now);
        self.error = Some(failure);
    }

    /// Why `cancel` would be refused.
    pub fn cancel_obstacle(&self) -> Option<&'static str> {
        // Between approval and issue the signer may be stuck, so a failed enrollment can still be given up.
        let has_joined = self.progress.client_issued || self.progress.client_approved && self.state.is_active();
        has_joined.then_some("the host already has its client certificate, which cannot be revoked")
    }

    pub fn cancel(&mut self, actor: &str, now: Timestamp) {
        self.powered_on = self.left_running(now).cloned();
        let we_started_it = self.step >= Step::PowerOn && self.powered_on.is_some();
        self.owed.power_off |= we_started_it && self.request.bmc.is_some() && self.superseded_by.is_none();
        self.owed.power_on &= self.old_node().is_some();
        self.revive_old_node();
        self.closed = true;
        self.give_up_media(now, now);
        self.hurry_clean_up();
        if self.state != State::Cancelled {
            self.error = None;
            self.move_to(State::Cancelled, self.step, "cancelled", now);
            self.credit(actor);
        }
    }

    /// A reinstall that stops between powering off and deleting the Node starts the old system again.
    fn revive_old_node(&mut self) {
        let may_be_off = self.state == State::Booting && self.step >= Step::PowerOff && self.old_node().is_some();
        if let Some(machine) = self.machine().filter(|machine| may_be_off && machine.power != Power::Off) {
            (self.powered_on, self.owed.power_on) = (Some(identity_of(machine)), true);
        }
    }

    /// Its host is being removed: it can no longer join, and the removal takes over the power and the cordon.
    pub fn yield_to_removal(&mut self, now: Timestamp) {
        self.closed = true;
        if self.state.is_active() {
            self.fail(Failure::new("host_removed", "the host's removal was asked for", "Enroll it afresh."), now);
        }
        (self.owed.power_off, self.owed.power_on, self.owed.uncordon) = (false, false, false);
        self.give_up_media(now, now);
    }

    /// Why `retry` would be refused.
    pub fn retry_obstacle(&self) -> Option<&'static str> {
        match self.state {
            State::Failed if self.error.as_ref().is_some_and(|error| error.code == "restored") => {
                Some("it was ended by a restore, and may have written the disk since the backup")
            }
            State::Failed | State::Cancelled if self.superseded_by.is_some() => {
                Some("a later enrollment has taken its place")
            }
            State::Failed | State::Cancelled if self.permit.is_some() && self.closed => {
                Some("its disk was written and there is nothing left to wait for; only a new enrollment erases again")
            }
            State::Failed | State::Cancelled => None,
            State::Ready => Some("it is ready"),
            _ => Some("it is still running"),
        }
    }

    /// Before the permit this starts over. After it, nothing is erased again: it only waits some more.
    pub fn retry(&mut self, actor: &str, now: Timestamp) {
        self.hurry_clean_up();
        self.note("enrollment.retried", if self.permit.is_some() { "waiting again" } else { "starting over" });
        self.credit(actor);
        if self.permit.is_none() {
            self.powered_on = self.left_running(now).cloned();
            self.give_up_media(now, now);
            (self.prepared, self.media, self.account, self.closed) = (None, None, None, false);
            (self.progress, self.warnings) = Default::default();
            // The old system may have booted and registered again, so it is taken down again.
            if let Some(old) = self.replaces.as_mut().filter(|old| old.node_deleted) {
                // The proof may rest on `admitted`, and must outlast it.
                old.identity_was_its_node = Some(old.proven_identity().is_some());
                (old.node_deleted, old.admitted, old.drain_was_blocked) = (false, false, false);
            }
            self.attempt += 1;
            return self.enter(State::Queued, Step::Waiting, now);
        }
        let left_live_system = self.progress.installed || !self.progress.stray_boots.is_empty();
        if let Some(release) = self.owed.release.as_mut().filter(|release| release.due > Some(now)) {
            release.due = None;
        }
        match (left_live_system, self.progress.client_issued) {
            (false, _) => self.enter(State::Installing, Step::Writing, now),
            (true, false) => self.enter(State::Joining, Step::FirstBoot, now),
            (true, true) => self.enter(State::Joining, Step::AwaitingNode, now),
        }
    }

    /// Another enrollment has claimed this one's machine or name.
    pub fn supersede(&mut self, by: &Id, now: Timestamp) {
        (self.closed, self.superseded_by) = (true, Some(by.clone()));
        self.give_up_media(now, now);
        self.note("enrollment.superseded", format!("enrollment {by} has taken its place"));
    }

    /// The ISO stays served until a BMC's eject is read back; with no BMC involved it simply ends at `due`.
    fn give_up_media(&mut self, due: Timestamp, now: Timestamp) {
        match (&mut self.owed.release, &mut self.media) {
            (Some(release), _) => release.due = Some(release.due.map_or(due, |earlier| earlier.min(due))),
            (None, Some(media)) if due > now => media.expires_at = media.expires_at.min(due),
            (None, media) => *media = None,
        }
    }

    /// Someone has acted, so clean-up that was stuck is worth another try at once.
    pub fn hurry_clean_up(&mut self) {
        (self.owed.bmc_delay, self.owed.cluster_delay) = (None, None);
    }
}
