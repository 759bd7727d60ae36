//! Carries out one enrollment's next action.

use jiff::Timestamp;

use super::checks::{self, Verdict};
use super::decide::{self, Action, Evidence, Seen};
use super::{amend, booting, chores, overdue, prepare, reload, update};
use crate::model::enrollment::{Enrollment, State, Step};
use crate::model::host::Host;
use crate::model::id::Id;
use crate::model::page::MAX_PAGE_SIZE;
use crate::model::retry::Retry;
use crate::registry::Service;
use crate::registry::logins::Purpose;
use crate::runtime::error::WorkError;
use crate::runtime::workers::Next;
use crate::store::{StoreError, Stored, retry_on_conflict};

/// Also says whether the enrollment is no longer in flight, so that another may be let in.
pub async fn tick(service: &Service, id: &Id) -> Result<(Next, bool), StoreError> {
    let Some(mut enrollment) = service.store.get::<Enrollment>(id.as_str()).await? else {
        return Ok((Next::WhenWoken, true));
    };
    let seen = observe(service, &enrollment).await;
    let now = Timestamp::now();
    let outcome = match decide::next(&enrollment, &seen, now) {
        Action::Wait(until) => {
            let until = until.map(|until| until.duration_since(now).unsigned_abs());
            // Nothing announces that a cluster can be read again.
            let recheck = seen.problem.map(|_| service.tuning.first_retry * 5);
            let next = until.into_iter().chain(recheck).min().map_or(Next::WhenWoken, Next::After);
            return Ok((next, !enrollment.is_in_flight()));
        }
        Action::Check => Box::pin(check(service, &mut enrollment)).await,
        Action::Boot => Box::pin(booting::drive(service, &mut enrollment)).await,
        Action::Decorate => Box::pin(decorate(service, &enrollment)).await,
        Action::Tidy(chore) => Ok(Box::pin(chores::tidy(service, &enrollment, chore)).await?),
        Action::Learn(evidence) => Ok(learn(service, id, evidence).await?),
        Action::GiveUp => Ok(give_up(service, &enrollment, &seen).await?),
        Action::Finish => Ok(amend(service, &enrollment, |current| current.finish(now)).await.map(drop)?),
        Action::Close => Ok(amend(service, &enrollment, |current| current.closed = true).await.map(drop)?),
        Action::DropMedia => Ok(amend(service, &enrollment, |current| current.media = None).await.map(drop)?),
    };
    if let Err(error) = outcome {
        amend(service, &enrollment, |current| suffer(service, current, &error)).await?;
    }
    Ok((Next::Now, !enrollment.is_in_flight()))
}

/// A lasting fault ends the enrollment before the permit. After it, only the deadline does.
pub fn suffer(service: &Service, enrollment: &mut Enrollment, error: &WorkError) {
    let now = Timestamp::now();
    if !error.transient && matches!(enrollment.state, State::Checking | State::Booting) {
        return enrollment.fail(error.failure.clone(), now);
    }
    let earlier = enrollment.delay.take();
    if earlier.as_ref().is_none_or(|earlier| earlier.failure.code != error.failure.code) {
        enrollment.note("enrollment.delayed", format!("trying again: {}", error.failure.message));
    }
    enrollment.delay = Some(Retry::after(earlier.as_ref(), error.failure.clone(), service.tuning.step_backoff(), now));
}

async fn observe(service: &Service, enrollment: &Enrollment) -> Seen {
    if !enrollment.is_due_to_join() {
        return Seen::default();
    }
    let look = async {
        let mirror = service.cluster(&enrollment.request.cluster).await?.api.mirror();
        mirror.synced().await?;
        let name = enrollment.request.hostname.as_str();
        Ok(Seen { node: mirror.node(name), csrs: mirror.csrs_for(name), problem: None })
    };
    look.await.unwrap_or_else(|error: WorkError| Seen { problem: Some(error.failure), ..Seen::default() })
}

async fn check(service: &Service, enrollment: &mut Stored<Enrollment>) -> Result<(), WorkError> {
    let (report, verdict) = checks::examine(service, enrollment, Purpose::Enroll).await;
    match verdict {
        Verdict::Stop(error) => Err(error),
        Verdict::Go(preparation) => {
            retry_on_conflict(|| async {
                let Some(current) = reload(service, enrollment).await? else { return Ok(()) };
                prepare::begin_booting(service, current, &preparation, report.warnings()).await
            })
            .await
        }
        Verdict::Download(image) => {
            if enrollment.step != Step::DownloadingImage {
                let Some(next) =
                    amend(service, enrollment, |current| current.take_step(Step::DownloadingImage)).await?
                else {
                    return Ok(());
                };
                *enrollment = next;
            }
            service.download_image(image).await?;
            amend(service, enrollment, |current| {
                current.take_step(Step::Checks);
                current.restart_clock(Timestamp::now());
            })
            .await?;
            Ok(())
        }
    }
}

async fn learn(service: &Service, id: &Id, evidence: Evidence) -> Result<(), StoreError> {
    retry_on_conflict(|| async {
        let current = service.store.get::<Enrollment>(id.as_str()).await?;
        let Some(mut enrollment) = current.filter(|current| current.is_due_to_join()) else { return Ok(()) };
        let mut host = None;
        match evidence {
            Evidence::ClientCsr { at } => enrollment.client_csr_seen(at, Timestamp::now()),
            Evidence::ClientIssued => {
                enrollment.progress.client_issued = true;
                enrollment.saw("csr.issued", "the client certificate was issued", Timestamp::now());
                enrollment.take_step(Step::AwaitingNode);
                if let Some(id) = &enrollment.host {
                    host = service.store.get::<Host>(id.as_str()).await?;
                }
            }
            Evidence::ServingIssued => {
                enrollment.progress.serving_issued = true;
                enrollment.saw("csr.issued", "the serving certificate was issued", Timestamp::now());
            }
        }
        let mut commit = service.store.begin();
        commit.put_enrollment(&mut enrollment);
        if let Some(host) = &mut host {
            // A machine that was booted by hand and showed no UUID need not be the one on record.
            if host.identity == enrollment.written_machine() {
                host.identity_was_its_node = Some(true);
            }
            (host.admitted, host.disk) = (true, enrollment.disk().cloned());
            commit.put_host(host);
        }
        commit.finish().await
    })
    .await
}

async fn decorate(service: &Service, enrollment: &Enrollment) -> Result<(), WorkError> {
    let (api, marks) = (service.cluster(&enrollment.request.cluster).await?.api, enrollment.marks());
    api.decorate_node(enrollment.request.hostname.as_str(), &marks.labels, &marks.taints).await?;
    update(service, &enrollment.id, |current| {
        (current.progress.decorated, current.delay) = (true, None);
        current.note("node.labelled", "set the Node's labels and taints");
        true
    })
    .await?;
    Ok(())
}

async fn give_up(service: &Service, enrollment: &Enrollment, seen: &Seen) -> Result<(), StoreError> {
    let (cluster, name) = (std::slice::from_ref(&enrollment.request.cluster), enrollment.request.hostname.as_str());
    let held = service.store.held_csrs(cluster, Some(name), None, MAX_PAGE_SIZE).await?.map(|csr| csr.record).items;
    amend(service, enrollment, |current| current.fail(overdue::diagnose(current, seen, &held), Timestamp::now()))
        .await?;
    Ok(())
}
