//! What `describe` makes of HyperShift's objects.

use serde_json::json;

use super::*;
use crate::model::failure::Failure;
use crate::model::machine::Architecture;
use crate::sim::cluster::POOL;

const SKEW: &str = "NodePool minor version 4.17 is less than 4.18, which is the minimum NodePool version compatible \
                    with the 4.21 control plane";
const TOO_NEW: &str = r#"the latest version supported is: "4.21.0". Attempting to use: "4.22.0""#;

async fn problems(sim: &SimCluster) -> (Option<Failure>, Option<Failure>) {
    let mut facts = connect(sim).describe().await.unwrap();
    (facts.problem, facts.pools.remove(0).problem)
}

#[track_caller]
fn assert_problem(problem: Option<Failure>, code: &str, words: &str) {
    assert!(
        problem.as_ref().is_some_and(|found| found.code.as_str() == code && found.message.contains(words)),
        "{problem:?}"
    );
}

#[tokio::test]
async fn a_healthy_cluster_is_described_with_its_own_pools() {
    let (sim, cluster) = start().await;
    sim.add_pool("arm", "arm64");
    sim.add_pool("neighbours", "amd64");
    sim.patch_pool("neighbours", &json!({"spec": {"clusterName": "hosted1"}}));
    let taint = json!({"key": "edge", "value": "", "effect": "NoSchedule"});
    sim.patch_pool("arm", &json!({"spec": {"nodeLabels": {"rack": "r1"}, "taints": [taint]}}));

    let facts = cluster.describe().await.unwrap();
    assert_eq!((facts.version.as_deref(), facts.problem), (Some("4.21.3"), None));
    assert_eq!(json!(facts.machine_networks), json!(["10.0.0.0/8", "192.0.2.0/24"]));
    assert_eq!(json!(facts.api_addresses), json!(["127.0.0.1", "172.20.0.1", "172.31.0.1"]));
    let [arm, workers] = &facts.pools[..] else { panic!("{:?}", facts.pools) };
    assert_eq!((arm.architecture, workers.architecture), (Architecture::Aarch64, Architecture::X86_64));
    assert_eq!(json!(arm.labels), json!({"rack": "r1", "hypershift.openshift.io/nodePool": "arm"}));
    assert_eq!((&arm.taints, &arm.problem), (&vec!["edge:NoSchedule".parse().unwrap()], &None));

    sim.patch_hosted_cluster(&json!({"spec": {"networking": {"serviceNetwork": [{"cidr": "fd02::/112"}]}}}));
    assert_eq!(
        json!(connect(&sim).describe().await.unwrap().api_addresses),
        json!(["127.0.0.1", "fd00::1", "fd02::1"])
    );
}

#[tokio::test]
async fn a_pools_problem_is_its_deepest_cause_word_for_word() {
    let (sim, _) = start().await;
    sim.set_pool_condition("ReconciliationActive", "False", "paused");
    assert_eq!(problems(&sim).await, (None, None));
    for (kind, status, message) in [
        ("ValidGeneratedPayload", "", "Failed to generate payload: error getting ignition payload"),
        ("ValidMachineConfig", "False", "configmap \"tuned\" failed validation"),
        ("SupportedVersionSkew", "False", SKEW),
        ("ValidReleaseImage", "False", TOO_NEW),
    ] {
        sim.set_pool_condition(kind, status, message);
        assert_problem(problems(&sim).await.1, "pool_unhealthy", message);
    }
    sim.patch_pool(POOL, &json!({"status": null}));
    assert_problem(problems(&sim).await.1, "pool_unhealthy", "has not reported ValidGeneratedPayload");
}

#[tokio::test]
async fn a_clusters_problem_is_its_deepest_cause_word_for_word() {
    let (sim, _) = start().await;
    sim.set_cluster_condition("ReconciliationSucceeded", "False", "a passing conflict");
    assert_eq!(problems(&sim).await, (None, None));
    sim.set_cluster_condition("ReconciliationSucceeded", "True", "");
    for (kind, message) in [
        ("IgnitionEndpointAvailable", "Ignition server deployment is not yet available"),
        ("Available", "Waiting for Kube APIServer deployment to become available"),
        ("EtcdAvailable", "Waiting for etcd to reach quorum"),
        ("SupportedHostedCluster", "HostedCluster is not supported by operator configuration"),
        ("ValidReleaseImage", TOO_NEW),
    ] {
        sim.set_cluster_condition(kind, "False", message);
        assert_problem(problems(&sim).await.0, "cluster_unhealthy", message);
    }
    sim.patch_hosted_cluster(&json!({"status": {"kubeconfig": null}}));
    assert_error(connect(&sim).ensure_account("w0").await, "cluster_not_ready", true, TOO_NEW);

    let annotation = "hypershift.openshift.io/disable-ignition-server";
    sim.patch_hosted_cluster(&json!({"metadata": {"annotations": {annotation: "true"}}}));
    assert_problem(problems(&sim).await.0, "cluster_unsupported", annotation);
    sim.patch_hosted_cluster(&json!({"spec": {"platform": {"type": "KubeVirt"}}}));
    assert_problem(problems(&sim).await.0, "cluster_unsupported", "platform KubeVirt");
}

#[tokio::test]
async fn callers_share_a_read_but_a_failure_is_not_kept() {
    let (sim, cluster) = start().await;
    sim.set_pool_condition("ValidReleaseImage", "False", TOO_NEW);
    let answers = futures::future::join_all((0..20).map(|_| cluster.describe())).await;
    assert!(answers.into_iter().all(|facts| facts.unwrap().pools[0].problem.is_some()));
    assert_eq!(sim.calls("get hostedclusters"), 1);
    sim.set_pool_condition("ValidReleaseImage", "True", "");
    assert_eq!(cluster.describe().await.unwrap().pools[0].problem, None);
}

#[tokio::test]
async fn boot_images_come_from_the_hosted_cluster_and_the_stream_from_the_pool() {
    let (sim, cluster) = start().await;
    assert_error(cluster.boot_images().await, "boot_images_missing", false, "coreos-bootimages");
    let data = BTreeMap::from([("stream".to_owned(), "{}".to_owned())]);
    sim.set_boot_images(data.clone());
    assert_eq!(cluster.boot_images().await.unwrap(), data);
    assert_eq!(cluster.os_stream(&name(POOL)).await.unwrap().as_deref(), Some("rhel-9"));
}
