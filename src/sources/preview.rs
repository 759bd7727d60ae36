//! A dry run of a source puts each device that it would enroll through an enrollment's checks.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::{Instant, timeout_at};

use super::{DeviceChecks, DeviceOutcome, DeviceView};
use crate::enrollment::checks::{self, CheckReport};
use crate::enrollment::{Origin, intake};
use crate::model::code::Code;
use crate::model::failure::Failure;
use crate::model::machine::Machine;
use crate::model::request::EnrollmentRequest;
use crate::registry::Service;
use crate::registry::logins::Purpose;

const DEVICES_AT_ONCE: usize = 64;
/// Someone waits for the reply, often behind a proxy that gives up after 30 seconds.
const TIME_FOR_BMCS: Duration = Duration::from_secs(25);
const NOT_REACHED: &str = "there was no time left to check its BMC; its enrollment does that before any change";

/// `origins` has one for each device that would be enrolled, by its id.
pub(super) async fn check(service: &Service, views: &mut [DeviceView], mut origins: HashMap<u64, Origin>) {
    let until = Instant::now() + TIME_FOR_BMCS;
    let mut examinations = Vec::new();
    for (index, view) in views.iter().enumerate() {
        if let Some((request, origin)) = view.request.clone().zip(origins.remove(&view.id)) {
            examinations.push(async move { (index, Box::pin(examine(service, request, origin, until)).await) });
        }
    }
    let reports: Vec<_> = futures::stream::iter(examinations).buffer_unordered(DEVICES_AT_ONCE).collect().await;
    let mut sightings = HashMap::<_, usize>::new();
    for identity in reports.iter().filter_map(|(_, (report, _))| report.identity.clone()) {
        *sightings.entry(identity).or_default() += 1;
    }
    for (index, (report, is_whole)) in reports {
        let is_shared = report.identity.as_ref().and_then(|identity| sightings.get(identity)) > Some(&1);
        let checked = DeviceChecks {
            machine: report.machine.as_ref().map(Machine::describe),
            warnings: report.warnings().chain((!is_whole).then(|| NOT_REACHED.to_owned())).collect(),
            forecast: report.forecast,
            error: report.error.or(is_shared.then(same_machine)),
        };
        let view = &mut views[index];
        if let Some(error) = &checked.error {
            (view.outcome, view.request, view.digest) = (DeviceOutcome::Lacking, None, None);
            view.lacks = vec![error.message.clone()];
        }
        view.checked = Some(checked);
    }
}

/// Also says whether there was time for the BMC. Without it, the checks that need none are still run.
async fn examine(service: &Service, request: EnrollmentRequest, origin: Origin, until: Instant) -> (CheckReport, bool) {
    let run =
        |request| checks::dry_run(service, intake::draft(service, request, origin.clone(), None), Purpose::Survey);
    if Instant::now() < until
        && let Ok(report) = timeout_at(until, Box::pin(run(request.clone()))).await
    {
        return (report, true);
    }
    (Box::pin(run(EnrollmentRequest { bmc: None, ..request })).await, false)
}

fn same_machine() -> Failure {
    Failure::new(
        Code::DuplicateMachine,
        "another device reaches the same machine",
        "Two addresses lead to one BMC, or two boards report one System UUID. Correct one of the devices.",
    )
}
