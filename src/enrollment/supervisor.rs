//! Runs on the leader: lets queued enrollments in, and keeps a worker on each that has work.

use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::sync::Notify;
use tracing::Instrument;

use super::admission;
use super::{amend, worker};
use crate::model::batch::{Batch, Queue};
use crate::model::enrollment::{Enrollment, State, Step};
use crate::model::id::Id;
use crate::registry::Service;
use crate::runtime::followers::wake_on_change;
use crate::runtime::workers::{Next, Workers};
use crate::store::StoreError;

pub struct Supervisor {
    service: Arc<Service>,
    workers: Workers<Id>,
    vacancy: Arc<Notify>,
}

impl Supervisor {
    pub fn new(service: Arc<Service>) -> Self {
        let vacancy = Arc::new(Notify::new());
        let shared = (service.clone(), vacancy.clone());
        let workers = Workers::new(move |id: Id| {
            let (service, vacancy) = shared.clone();
            let span = tracing::info_span!("enrollment", enrollment = %id);
            Box::pin(work(service, vacancy, id).instrument(span))
        });
        Self { service, workers, vacancy }
    }

    pub fn wake(&self, id: Id) {
        self.workers.wake(id);
    }

    /// Never returns. Dropping the supervisor stops its workers.
    pub async fn run(&self) {
        let sweep = || {
            self.vacancy.notify_one();
            self.service.store.enrollments_with_work()
        };
        let follow_enrollments = wake_on_change::<Enrollment, _, _>(&self.service, &self.workers, sweep);
        tokio::join!(follow_enrollments, self.follow_batches(), self.fill_vacancies());
    }

    async fn follow_batches(&self) {
        let mut changes = self.service.store.changes();
        loop {
            if changes.next().await.may_concern::<Batch>() {
                self.vacancy.notify_one();
            }
        }
    }

    async fn fill_vacancies(&self) {
        loop {
            self.vacancy.notified().await;
            while let Err(error) = self.admit().await {
                tracing::warn!(%error, "cannot start queued enrollments");
                tokio::time::sleep(self.service.tuning.first_retry).await;
            }
        }
    }

    async fn admit(&self) -> Result<(), StoreError> {
        let store = &self.service.store;
        let free = i64::from(self.service.tuning.max_in_flight) - store.in_flight().await?;
        let start = |current: &mut Enrollment| current.enter(State::Checking, Step::Checks, Timestamp::now());
        // Someone who enrolls one host should not wait behind a whole rack.
        let singles = store.queued(&Queue::Single, free).await?;
        try_join_all(singles.iter().map(|enrollment| amend(&self.service, enrollment, start))).await?;
        admission::admit(&self.service, free - singles.len() as i64).await
    }
}

async fn work(service: Arc<Service>, vacancy: Arc<Notify>, id: Id) -> Next {
    match worker::tick(&service, &id).await {
        Ok((next, has_made_room)) => {
            if has_made_room {
                vacancy.notify_one();
            }
            next
        }
        Err(error) => {
            tracing::warn!(%error, "cannot go on for now");
            // A failed commit wakes its own worker, so the pause has to be taken here.
            tokio::time::sleep(service.tuning.first_retry).await;
            Next::Now
        }
    }
}
