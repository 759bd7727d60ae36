//! Fetching a pool's ignition.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::*;
use crate::cluster::payload::{PAYLOAD_LIMIT, PoolPayload};
use crate::crypto::authority::Authority;
use crate::sim::cluster::POOL;

async fn fetch(sim: &SimCluster) -> Result<Arc<PoolPayload>, ClusterError> {
    let outcome = connect(sim).payload(&name(POOL)).await;
    if let Err(error) = &outcome {
        let said = format!("{error:?}");
        assert!(!sim.planted_secrets().iter().any(|secret| said.contains(secret)), "{said}");
    }
    outcome
}

fn set_in_pointer(sim: &SimCluster, place: &str, value: &str) {
    sim.edit_secrets("user-data-", "value", |text| {
        let mut pointer: Value = serde_json::from_str(text).unwrap();
        *pointer.pointer_mut(place).unwrap() = json!(value);
        pointer.to_string()
    });
}

#[tokio::test]
async fn one_copy_serves_everyone_until_the_pool_changes() {
    let (sim, cluster) = start().await;
    let pool = name(POOL);
    sim.add_pool("workers-gpu", "amd64");
    let first = futures::future::try_join_all((0..20).map(|_| cluster.payload(&pool))).await.unwrap().remove(0);
    assert!(Arc::ptr_eq(&cluster.payload(&pool).await.unwrap(), &first));
    let text = serde_json::to_string(&**first).unwrap();
    assert_eq!((text.len(), sim.ignition_requests(), sim.calls("get secrets")), (16 * 1024, 1, 1));
    assert!(!text.contains("workers-gpu"));

    sim.set_management_dead(true);
    assert!(Arc::ptr_eq(&cluster.payload(&pool).await.unwrap(), &first));
    sim.set_management_dead(false);
    sim.change_pool_config();
    assert_ne!(json!(**cluster.payload(&pool).await.unwrap()), json!(**first));
}

#[tokio::test]
async fn a_copy_is_dropped_after_a_minute_and_the_new_token_is_used() {
    let (sim, cluster) = start().await;
    let first = cluster.payload(&name(POOL)).await.unwrap();
    sim.rotate_ignition_token();
    sim.rotate_ignition_token();
    skip(Duration::from_secs(61)).await;
    assert_eq!(json!(**cluster.payload(&name(POOL)).await.unwrap()), json!(**first));
    assert_eq!(sim.ignition_requests(), 2);
}

#[tokio::test]
async fn a_change_between_two_reads_is_got_past() {
    let changes = [
        ("get nodepools", SimCluster::change_pool_config as fn(&SimCluster), 2),
        ("get secrets", SimCluster::change_pool_config, 1),
        ("get secrets", |sim| (0..2).for_each(|_| sim.rotate_ignition_token()), 2),
    ];
    for (after, change, attempts) in changes {
        let (sim, _) = start().await;
        // The next request takes several turns of this one thread to arrive, so the change comes first.
        let meddle = async {
            while sim.calls(after) == 0 {
                tokio::task::yield_now().await;
            }
            change(&sim);
        };
        tokio::join!(fetch(&sim), meddle).0.unwrap();
        assert_eq!(sim.calls("get nodepools"), attempts, "{after}");
    }
}

#[tokio::test]
async fn server_errors_pass_and_are_explained_by_the_pool() {
    let (sim, _) = start().await;
    for status in [511, 500, 503] {
        sim.fail_ignition(status, 1);
        fetch(&sim).await.unwrap();
    }
    sim.fail_ignition(511, usize::MAX);
    assert_error(fetch(&sim).await, "ignition_unavailable", true, "511");
    sim.set_pool_condition("ValidGeneratedPayload", "", "Failed to generate payload: no such image");
    assert_error(fetch(&sim).await, "ignition_unavailable", true, "Failed to generate payload: no such image");
}

#[tokio::test]
async fn a_refusal_or_redirect_is_neither_repeated_nor_followed() {
    for status in [401, 404, 302] {
        let (sim, _) = start().await;
        sim.fail_ignition(status, 1);
        assert_error(fetch(&sim).await, "ignition_unusable", false, &format!("{status}"));
        assert_eq!(sim.ignition_requests(), 1);
    }
}

#[tokio::test]
async fn the_token_goes_only_to_a_server_that_the_pointers_ca_vouches_for() {
    let (sim, _) = start().await;
    let stranger = BASE64_STANDARD.encode(Authority::generate("stranger").unwrap().certificate());
    set_in_pointer(&sim, "/ignition/security/tls/certificateAuthorities/0/source", &format!("data:;base64,{stranger}"));
    assert_error(fetch(&sim).await, "ignition_unusable", false, "does not vouch");
    sim.edit_secrets("user-data-", "value", |text| text.replace("https://", "http://"));
    assert_error(fetch(&sim).await, "ignition_unusable", false, "https://");
    sim.edit_secrets("user-data-", "value", |text| text.replace('}', ""));
    assert_error(fetch(&sim).await, "ignition_unusable", false, "Secret user-data-workers-");
    assert_eq!(sim.ignition_requests(), 0);
}

#[tokio::test]
async fn a_pool_must_exist_and_be_this_clusters() {
    let (sim, cluster) = start().await;
    assert_error(cluster.payload(&name("work")).await, "pool_not_found", false, "no NodePool work");
    sim.patch_pool(POOL, &json!({"spec": {"clusterName": "hosted1"}}));
    assert_error(fetch(&sim).await, "pool_not_found", false, POOL);
}

#[tokio::test]
async fn a_payload_past_the_limit_is_refused() {
    let (sim, _) = start_with(ClusterOptions { payload_bytes: PAYLOAD_LIMIT + 1, ..ClusterOptions::default() }).await;
    assert_error(fetch(&sim).await, "ignition_unusable", false, "limit of 16 MiB");
}
