//! The service is stopped dead before and after each commit, and each write to the BMC or cluster, in turn.

use std::sync::Arc;

use rackjoin::sim::cluster::ClusterOptions;
use rackjoin::sim::gate::Gate;
use rackjoin::store::HookPoint;
use serde_json::json;
use tokio::sync::watch;

use super::{Known, text};
use crate::rig::Rig;

/// A rig whose service may pass only so many more moments.
struct Doomed {
    rig: Rig,
    left: watch::Sender<isize>,
    gate: Gate,
}

impl Doomed {
    async fn new() -> Self {
        let left = watch::Sender::new(isize::MAX);
        let counter = left.clone();
        let passes = move || {
            counter.send_modify(|left| *left -= 1);
            *counter.borrow() >= 0
        };
        let (mut rig, for_commits) = (Rig::stopped(ClusterOptions::default()).await, passes.clone());
        rig.timing.commit_hook = Some(Arc::new(move |point| point == HookPoint::Read || for_commits()));
        let gate = Gate::new(move |_, _| passes());
        rig.cluster().set_gate(gate.clone());
        Self { rig: rig.started().await, left, gate }
    }

    /// Runs `flow` into a crash at `moment`, and then again. False if it has fewer moments than that.
    async fn crashes(&mut self, moment: isize, host: &Known, flow: impl AsyncFn(&Rig)) -> bool {
        host.server.bmc().set_gate(self.gate.clone());
        self.rig.cluster().add_pod(&host.name, "web", false);
        self.left.send_replace(moment);
        let mut left = self.left.subscribe();
        tokio::select! {
            biased;
            _ = left.wait_for(|left| *left < 0) => {}
            () = flow(&self.rig) => return false,
        }
        self.rig.kill().await;
        self.left.send_replace(isize::MAX);
        self.rig.start().await;
        flow(&self.rig).await;
        true
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reinstall_survives_a_crash_while_it_takes_the_node_down() {
    reinstall_installs_once_and_keeps_its_labels((12..36).step_by(3)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: tests/lab/run --full postgres"]
async fn slow_a_reinstall_survives_every_crash() {
    reinstall_installs_once_and_keeps_its_labels(0..).await;
}

async fn reinstall_installs_once_and_keeps_its_labels(moments: impl Iterator<Item = isize>) {
    let mut doomed = Doomed::new().await;
    for moment in moments {
        let host = Known::adopted(&doomed.rig, moment as u32).await;
        doomed.rig.cluster().patch("nodes", &host.name, &json!({"metadata": {"labels": {"rack": "r1"}}}));
        let flow = async |rig: &Rig| {
            let id = match &host.view(rig).await["enrollment"] {
                serde_json::Value::Null => host.reinstall(rig, json!({})).await,
                id => text(id),
            };
            rig.reaches(&id, "ready").await;
            rig.tidied(&id).await;
        };
        let has_crashed = doomed.crashes(moment, &host, flow).await;
        let (rig, server) = (&doomed.rig, &host.server);
        let found = (server.installs().len(), server.bmc().inserted(), rig.cluster().accounts(), host.is_cordoned(rig));
        assert_eq!(found, (1, None, vec![], false), "moment {moment}");
        assert_eq!(host.node(rig)["metadata"]["labels"]["rack"], "r1", "moment {moment}");
        if !has_crashed {
            return assert!(moment > 50, "a reinstall has more than {moment} moments");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_removal_goes_on_to_its_end() {
    let mut doomed = Doomed::new().await;
    for moment in 0.. {
        let host = Known::adopted(&doomed.rig, moment as u32).await;
        let flow = async |rig: &Rig| {
            if rig.get(&host.path("/removal")).await.status == 404 {
                host.confirmed(rig, "/remove", json!({})).await.expect(202);
            }
            let removal = host.removal_ended(rig).await;
            assert_eq!(json!([removal["state"], removal["undone"]]), json!(["removed", []]), "moment {moment}");
        };
        let has_crashed = doomed.crashes(moment, &host, flow).await;
        assert!(host.is_off() && host.node(&doomed.rig).is_null(), "moment {moment}");
        doomed.rig.get(&host.path("")).await.expect(404);
        if !has_crashed {
            return assert!(moment > 16, "a removal has more than {moment} moments");
        }
    }
}
