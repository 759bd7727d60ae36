//! An API server that fails to evict a pod.

use serde_json::json;

use super::{Job, Work, evictions, has_ended};
use crate::rig::Rig;

#[tokio::test]
async fn a_servers_fault_is_named_as_such_and_force_does_not_pass_over_the_pod() {
    let rig = Rig::new().await;
    let host = Work::Removal.target(&rig).await;
    rig.cluster().add_pod(&host.name, "database", false);
    let fault = json!({"code": 500, "message": "etcdserver: request timed out"});
    rig.cluster().fail("create pods/eviction", &fault, 8);
    host.confirmed(&rig, "/remove", json!({"force": true})).await.expect(202);
    let job = Job { rig: &rig, path: host.path("/removal") };
    job.until("it ends", has_ended).await;
    job.succeeds().await;
    assert_eq!((evictions(&rig), rig.cluster().pods()), (9, vec![]));
    let events = rig.get("/events?limit=1000").await.expect(200).to_string();
    assert!(events.contains("answered 500") && !events.contains("drain_blocked"), "{events}");
}
