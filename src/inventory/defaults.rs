//! Options that supply what a file lacks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::draft::{Draft, qualified};
use super::problems::Problem;
use crate::model::boot_method::BootMethod;
use crate::model::check_name::IgnorableCheck;
use crate::model::disk::DiskHints;
use crate::model::iso_kind::IsoKind;
use crate::model::names::Name;
use crate::model::node::{Labels, Taint};

/// The options are copied into every host, so their size is multiplied by the number of hosts.
const MAX_BYTES: usize = 4096;

/// What each host gets unless the file says otherwise.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = FileDefaults)]
pub struct Defaults {
    pub cluster: Option<Name>,
    pub node_pool: Option<Name>,
    /// For hosts that have neither a password nor a credential in the file.
    pub credential: Option<Name>,
    /// Appended to hostnames that have no dot.
    pub domain: Option<Name>,
    pub image: Option<String>,
    pub iso: Option<IsoKind>,
    pub boot: Option<BootMethod>,
    pub install_disk: Option<DiskHints>,
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// Besides each host's own.
    pub ignore_checks: Vec<IgnorableCheck>,
    pub force_power_off: bool,
    /// Accepts hosts that have no BMC address. A person or a hypervisor boots those.
    pub without_bmc: bool,
    /// Reads table rows whose status says that they are in service, such as Active.
    pub include_active: bool,
}

/// For each option, the number of hosts whose own value in the file outranked it.
pub(super) type Outranked = BTreeMap<&'static str, usize>;

impl Defaults {
    pub(super) fn check(&self) -> Result<(), Problem> {
        match serde_json::to_vec(self) {
            Ok(json) if json.len() <= MAX_BYTES => Ok(()),
            _ => Err(Problem::new(format!("the options are over the limit of {MAX_BYTES} bytes"))),
        }
    }

    pub(super) fn apply(&self, draft: &mut Draft, outranked: &mut Outranked) {
        let request = &mut draft.request;
        let mut own_login = false;
        if let (Some(bmc), Some(_)) = (&mut request.bmc, &self.credential) {
            own_login = bmc.password.is_some() || fill(&mut bmc.credential, &self.credential);
            if bmc.password.is_none() {
                bmc.username = None;
            }
        }
        let mut own_boot = false;
        if let Some((bmc, boot)) = request.bmc.as_mut().zip(self.boot) {
            own_boot = draft.decided_boot && bmc.boot != boot;
            bmc.boot = if draft.decided_boot { bmc.boot } else { boot };
        }
        let lacks_its_method = request.machine.is_some() && (self.boot.is_some() || draft.decided_boot);
        let contests = [
            ("cluster", fill(&mut draft.cluster, &self.cluster)),
            ("pool", fill(&mut request.node_pool, &self.node_pool)),
            ("image", fill(&mut request.image, &self.image)),
            ("ISO", fill(&mut request.iso, &self.iso)),
            ("boot method", own_boot),
            ("disk", fill(&mut request.install_disk, &self.install_disk)),
            ("BMC login", own_login),
        ];
        for (option, _) in contests.into_iter().filter(|(_, lost)| *lost) {
            *outranked.entry(option).or_default() += 1;
        }
        for (key, value) in &self.labels {
            request.labels.entry(key.clone()).or_insert_with(|| value.clone());
        }
        for taint in &self.taints {
            if !request.taints.iter().any(|own| own.replaces(taint)) {
                request.taints.push(taint.clone());
            }
        }
        for check in &self.ignore_checks {
            if !request.ignore_checks.contains(check) {
                request.ignore_checks.push(*check);
            }
        }
        request.force_power_off |= self.force_power_off && !draft.decided_power_off;
        if lacks_its_method {
            draft.fault("bmc.boot", "a machine on record has its own boot method; set it with `machine change --boot`");
        }
        if let (Some(hostname), Some(domain)) = (&draft.hostname, &self.domain) {
            draft.hostname = draft.keep("hostname", qualified(hostname, domain));
        }
    }
}

/// Fills a gap, and says whether a different value was already there.
fn fill<T: Clone + PartialEq>(own: &mut Option<T>, option: &Option<T>) -> bool {
    option.as_ref().is_some_and(|option| own.get_or_insert_with(|| option.clone()) != option)
}
