//! Hosts as a reader found them, and the checks that every format shares.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::LazyLock;

use serde_json::Value;

use super::defaults::{Defaults, Outranked};
use super::duplicates::Duplicates;
use super::role::{IN_CONTROL_PLANE, is_control_plane_label};
use super::weight::{self, MAX_WEIGHT};
use super::{MAX_HOSTS, MAX_IMPORTED_HOSTS, Problem, Problems};
use crate::model::bmc_address::BmcAddress;
use crate::model::names::{Hostname, Name};
use crate::model::request::EnrollmentRequest;
use crate::model::text::{FieldError, Invalid, is_within, one_line};

/// Stands for a request's cluster and hostname until they are known.
pub(super) const UNNAMED: &str = "unnamed";
const MAX_NOTES: usize = 1000;
const NO_CLUSTER: &str = "no cluster is named; add it to the file, or give the cluster option (--cluster)";
pub(super) const NO_BMC: &str = "the BMC's address is missing; give it or the serial of a discovered machine, or allow \
    hosts without a BMC (--without-bmc)";
const NO_LOGIN: &str =
    "there is no BMC login; add a username and password to the file, or name a stored credential (--credential)";

static BLANK: LazyLock<EnrollmentRequest> = LazyLock::new(|| {
    EnrollmentRequest::new(UNNAMED.parse().expect("a valid name"), UNNAMED.parse().expect("a valid hostname"))
});

static BLANK_WEIGHT: LazyLock<usize> = LazyLock::new(|| weight::of(&*BLANK));

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Demand {
    Complete,
    /// The cluster and the login may be missing.
    Partial,
}

/// What the file calls the request's fields, by dotted path.
#[derive(Default)]
pub(super) struct Spelling {
    pub names: BTreeMap<&'static str, String>,
    pub are_columns: bool,
}

pub(super) struct Draft {
    pub place: String,
    pub cluster: Option<Name>,
    pub hostname: Option<Hostname>,
    pub request: EnrollmentRequest,
    /// The file gave `force_power_off`, so no option changes it.
    pub decided_power_off: bool,
    /// Likewise for `bmc.boot`.
    pub decided_boot: bool,
    /// Nothing could be read, and a fault says why.
    unreadable: bool,
    faults: Vec<FieldError>,
    spelling: Rc<Spelling>,
}

impl Draft {
    pub fn new(place: String, spelling: Rc<Spelling>) -> Self {
        let (request, faults) = (BLANK.clone(), Vec::new());
        Self {
            place,
            cluster: None,
            hostname: None,
            request,
            decided_power_off: false,
            decided_boot: false,
            unreadable: false,
            faults,
            spelling,
        }
    }

    pub fn unreadable(place: String, message: impl Into<String>) -> Self {
        let faults = vec![FieldError::new("", message)];
        Self { unreadable: true, faults, ..Self::new(place, Rc::default()) }
    }

    pub fn fault(&mut self, field: &str, message: impl Display) {
        self.faults.push(FieldError::new(field, message.to_string()));
    }

    /// The value, or `None` with the error recorded.
    pub fn keep<T>(&mut self, field: &str, outcome: Result<T, impl Display>) -> Option<T> {
        outcome.map_err(|error| self.fault(field, error)).ok()
    }

    /// Whether `field`, or anything under it, has been found wrong already.
    pub fn has_fault(&self, field: &str) -> bool {
        self.unreadable || self.faults.iter().any(|fault| is_within(&fault.field, field))
    }

    /// In a table that has passwords, any cell that is out of place may be one.
    pub fn may_quote(&self) -> bool {
        !self.spelling.names.contains_key("bmc.password")
    }

    pub fn shown(mut self) -> Value {
        if let Some(bmc) = &mut self.request.bmc {
            bmc.password = None;
        }
        let mut shown = serde_json::json!(self.request);
        if let (Some(fields), None) = (shown.as_object_mut(), self.cluster) {
            fields.remove("cluster");
        }
        shown
    }

    fn lacks_cluster(&self) -> bool {
        self.cluster.is_none() && !self.has_fault("cluster")
    }

    fn lacks_login(&self) -> bool {
        let bmc = self.request.bmc.as_ref();
        bmc.is_some_and(|bmc| bmc.credential.is_none() && bmc.password.is_none()) && !self.has_fault("bmc")
    }

    fn check(&mut self) {
        match &self.hostname {
            Some(hostname) => self.request.hostname = hostname.clone(),
            None if self.has_fault("hostname") => {}
            None => self.fault("hostname", "the hostname is missing"),
        }
        if let Some(cluster) = &self.cluster {
            self.request.cluster = cluster.clone();
        }
        let request = &self.request;
        let mut found = crate::model::node::problems(&request.labels, &request.taints);
        found.extend(crate::ignition::problems(request));
        found.extend(crate::model::kernel_arg::problems(&request.kernel_args, &request.live_kernel_args));
        found.extend(request.bmc.iter().filter(|bmc| bmc.password.is_some()).flat_map(|bmc| bmc.problems()));
        // What could not be read was left out, and its absence is not a second mistake.
        found.retain(|error| !self.has_fault(error.field.split(['.', '[']).next().unwrap_or_default()));
        for FieldError { message, .. } in found.iter_mut().filter(|_| !self.may_quote()) {
            if let (Some(first), Some(last)) = (message.find('"'), message.rfind('"')) {
                message.replace_range(first..=last, "the value");
            }
        }
        self.faults.append(&mut found);
    }

    fn problems(&self) -> impl Iterator<Item = Problem> {
        self.faults.iter().map(|FieldError { field, message }| {
            let names = self.spelling.names.iter().rev();
            let name = names.filter(|(known, _)| is_within(field, known)).map(|(_, name)| name.clone()).next();
            let (column, renamed) = if self.spelling.are_columns { (name, None) } else { (None, name) };
            let field = renamed.or_else(|| Some(field.clone())).filter(|field| !field.is_empty());
            Problem { place: Some(self.place.clone()), column, field, message: message.clone() }
        })
    }
}

pub(super) struct Reading {
    pub drafts: Vec<Draft>,
    pub notes: Vec<String>,
    /// Mistakes that are no one host's.
    problems: Problems,
    /// How much more the hosts may weigh. A preview runs in no service, and has no limit.
    room: Option<usize>,
}

fn spend(room: &mut Option<usize>, weight: impl FnOnce() -> usize) -> Result<(), Problem> {
    let Some(room) = room else { return Ok(()) };
    *room = room.checked_sub(weight()).ok_or_else(|| {
        let limit = MAX_WEIGHT >> 20;
        Problem::new(format!(
            "the hosts' settings and mistakes take more than the limit of {limit} MiB; split the file"
        ))
    })?;
    Ok(())
}

impl Reading {
    pub fn new(demand: Demand) -> Self {
        let room = (demand == Demand::Complete).then_some(MAX_WEIGHT);
        Self { drafts: Vec::new(), notes: Vec::new(), problems: Problems::default(), room }
    }

    pub fn add(&mut self, draft: Draft) -> Result<(), Problem> {
        if draft.request.labels.iter().any(|(key, value)| is_control_plane_label(key, value)) {
            let place = named(&draft.place, draft.hostname.as_ref().map(Hostname::as_str));
            self.skip(&place, &format!("{IN_CONTROL_PLANE}, by its labels"));
            return Ok(());
        }
        let limit = if self.room.is_some() { MAX_IMPORTED_HOSTS } else { MAX_HOSTS };
        if self.drafts.len() == limit {
            return Err(Problem::new(format!(
                "the file has more hosts than fit; split it into files of at most {limit} hosts"
            )));
        }
        spend(&mut self.room, || {
            weight::of(&draft.request).saturating_sub(*BLANK_WEIGHT) + weight::of_faults(&draft.faults)
        })?;
        self.drafts.push(draft);
        Ok(())
    }

    pub fn note(&mut self, note: String) {
        match self.notes.len() {
            ..MAX_NOTES => self.notes.push(note),
            MAX_NOTES => self.notes.push("further notes are left out".into()),
            _ => {}
        }
    }

    pub fn refuse(&mut self, problem: Problem) {
        self.problems.extend([problem]);
    }

    pub fn skip(&mut self, place: &str, reason: &str) {
        self.note(format!("{place} is skipped: {reason}"));
    }

    pub fn finish(mut self, defaults: &Defaults, demand: Demand) -> Result<Self, Problems> {
        if self.drafts.is_empty() && self.problems.problems.is_empty() {
            let notes = self.notes.iter().take(5).map(|note| format!("; {note}")).collect::<String>();
            return Err(Problem::new(format!("the file has no hosts to enroll{notes}")).into());
        }
        let (mut outranked, mut duplicates) = (Outranked::new(), Duplicates::default());
        let options = weight::of(defaults).saturating_sub(weight::of(&Defaults::default()));
        for draft in &mut self.drafts {
            let counted = draft.faults.len();
            defaults.apply(draft, &mut outranked);
            draft.check();
            duplicates.check(draft);
            spend(&mut self.room, || options + weight::of_faults(&draft.faults[counted..]))?;
        }
        let mut problems = std::mem::take(&mut self.problems);
        if demand == Demand::Complete && !self.drafts.is_empty() {
            problems.extend(self.require("cluster", Draft::lacks_cluster, NO_CLUSTER));
            problems.extend(self.require("bmc.password", Draft::lacks_login, NO_LOGIN));
        }
        problems.extend(self.drafts.iter().flat_map(Draft::problems));
        for (option, hosts) in outranked {
            self.notes.push(format!("the file's own {option} outranks the option for {hosts} of its hosts"));
        }
        if problems.problems.is_empty() { Ok(self) } else { Err(problems) }
    }

    /// What every host lacks is said once.
    fn require(&mut self, field: &str, lacks: fn(&Draft) -> bool, message: &str) -> Option<Problem> {
        if self.drafts.iter().all(lacks) {
            return Some(Problem::new(message));
        }
        self.drafts.iter_mut().filter(|draft| lacks(draft)).for_each(|draft| draft.fault(field, message));
        None
    }
}

/// Such as `row 3 (db-0)`.
pub(super) fn named(place: &str, name: Option<&str>) -> String {
    name.map_or_else(|| place.to_owned(), |name| format!("{place} ({})", one_line(name, 80)))
}

pub(super) fn qualified(hostname: &Hostname, domain: &Name) -> Result<Hostname, Invalid> {
    if hostname.as_str().contains('.') { Ok(hostname.clone()) } else { format!("{hostname}.{domain}").parse() }
}

pub(super) fn bmc_address(text: &str) -> Result<BmcAddress, Invalid> {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || c == ',') {
        return Err(Invalid::new("this is a number, not an address; in a spreadsheet, format the column as text"));
    }
    BmcAddress::ignoring_prefix(text)
}
