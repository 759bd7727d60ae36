//! Credentials, TLS, proxies, and clusters that do not answer.

use std::net::Ipv6Addr;

use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::cluster::api::CONCURRENT_CALLS;
use crate::model::secret::Secret;
use crate::net::proxy::Proxies;
use crate::sim::cluster::POOL;

fn kubeconfig(sim: &SimCluster) -> String {
    access(sim).kubeconfig.unwrap().expose().to_owned()
}

fn field<'a>(kubeconfig: &'a str, key: &str) -> &'a str {
    kubeconfig.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(": ")).unwrap()
}

fn connect_with(sim: &SimCluster, kubeconfig: String, outbound: Outbound) -> Arc<Cluster> {
    Cluster::new(HyperShiftAccess { kubeconfig: Some(Secret::new(kubeconfig)), ..access(sim) }, outbound)
}

#[tokio::test]
async fn each_way_of_mixing_up_the_two_clusters_has_its_own_error() {
    let (sim, _) = start().await;
    let (own, hosted) = (kubeconfig(&sim), sim.node_kubeconfig("w0").unwrap());
    let describe = async |text| connect_with(&sim, text, Outbound::default()).describe().await;
    let authority = "certificate-authority-data";
    let other_ca = own.replace(field(&own, authority), field(&hosted, authority));
    assert_error(describe(other_ca).await, "cluster_certificate_untrusted", false, "the management cluster");
    assert_error(describe(own.replace("token: ", "token: x")).await, "cluster_login_rejected", false, "management");
    assert_error(describe(hosted).await, "hosted_cluster_not_found", false, "hosted0 in namespace clusters");
    assert_error(describe("{".into()).await, "kubeconfig_invalid", false, "management");
}

#[tokio::test]
async fn a_kubeconfig_without_a_ca_trusts_the_extra_ca_file() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let (sim, _) = start().await;
    let own = kubeconfig(&sim);
    let data = field(&own, "certificate-authority-data");
    let outbound = Outbound::trusting(String::from_utf8(BASE64_STANDARD.decode(data).unwrap()).unwrap());
    connect_with(&sim, own.replace(data, ""), outbound).describe().await.unwrap();
}

#[tokio::test]
async fn a_refusal_names_the_missing_permission() {
    let (sim, cluster) = start().await;
    let account = cluster.ensure_account("w0").await.unwrap();
    for action in ["create serviceaccounts/token", "get secrets", "watch nodes"] {
        sim.forbid(action);
    }
    let code = "cluster_permission_missing";
    let words =
        "the hosted cluster does not allow rackjoin to create serviceaccounts/token in namespace rackjoin-bootstrap";
    assert_error(cluster.mint_token(&account).await, code, false, words);
    assert_error(cluster.payload(&name(POOL)).await, code, false, "get secrets in namespace clusters-hosted0");
    assert_error(cluster.mirror().synced().await, code, false, "watch nodes");
}

#[tokio::test]
async fn the_hosted_kubeconfig_is_read_again_when_refused_and_from_time_to_time() {
    let (sim, cluster) = start().await;
    cluster.ensure_account("w0").await.unwrap();
    sim.reissue_kubeconfig();
    cluster.ensure_account("w1").await.unwrap();
    assert_eq!(sim.calls("get secrets"), 2);
    skip(Duration::from_secs(601)).await;
    cluster.delete_account("w0").await.unwrap();
    assert_eq!(sim.calls("get secrets"), 3);

    sim.set_management_dead(true);
    skip(Duration::from_secs(601)).await;
    cluster.delete_account("w1").await.unwrap();
    assert!(sim.accounts().is_empty());
}

#[tokio::test]
async fn a_given_hosted_kubeconfig_is_used_and_the_admins_is_never_read() {
    let (sim, _) = start().await;
    let hosted_kubeconfig = Some(Secret::new(sim.node_kubeconfig("w0").unwrap()));
    let cluster = Cluster::new(HyperShiftAccess { hosted_kubeconfig, ..access(&sim) }, Outbound::default());
    assert_error(cluster.ensure_account("w0").await, "cluster_permission_missing", false, "system:node:w0");
    assert_eq!(sim.calls("get secrets"), 0);
}

#[tokio::test]
async fn the_hosted_kubeconfig_may_not_run_programs_either() {
    let (sim, cluster) = start().await;
    sim.edit_secrets("hosted0-admin", "kubeconfig", |text| format!("{text}    exec: {{command: /bin/true}}\n"));
    assert_error(
        cluster.ensure_account("w0").await,
        "kubeconfig_invalid",
        false,
        "hosted cluster cannot be used: its user",
    );
}

#[tokio::test]
async fn a_dead_cluster_is_a_passing_error() {
    let (sim, cluster) = start().await;
    cluster.ensure_account("w0").await.unwrap();
    sim.set_dead(true);
    assert_error(cluster.describe().await, "cluster_unreachable", true, "the management cluster at https://127.0.0.1:");
    assert_error(cluster.delete_account("w0").await, "cluster_unreachable", true, "the hosted cluster");
    sim.set_dead(false);
    cluster.delete_account("w0").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn callers_queued_for_a_silent_server_fail_with_the_first() {
    let (sim, _) = start().await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own = kubeconfig(&sim);
    let text = own.replace(field(&own, "server"), &format!("https://{}", silent.local_addr().unwrap()));
    let cluster = connect_with(&sim, text, Outbound::default());
    let pools: Vec<_> = (0..100).map(|index| name(&format!("pool-{index}"))).collect();
    for outcome in futures::future::join_all(pools.iter().map(|pool| cluster.payload(pool))).await {
        assert_error(outcome, "cluster_unreachable", true, "timed out");
    }
}

#[tokio::test]
async fn connections_are_bounded_however_many_call() {
    let (sim, cluster) = start().await;
    let names: Vec<_> = (0..300).map(|index| format!("w{index}")).collect();
    futures::future::try_join_all(names.iter().map(|name| cluster.ensure_account(name))).await.unwrap();
    assert_eq!(sim.accounts().len(), 300);
    // The pool may open a spare while it waits for one to come free.
    assert!(sim.connections() <= 4 * CONCURRENT_CALLS, "{}", sim.connections());
}

#[tokio::test]
async fn all_three_servers_can_be_on_ipv6() {
    let (_sim, cluster) =
        start_with(ClusterOptions { listen: Ipv6Addr::LOCALHOST.into(), ..ClusterOptions::default() }).await;
    assert!(cluster.describe().await.unwrap().api_addresses.contains(&Ipv6Addr::LOCALHOST.into()));
    cluster.payload(&name(POOL)).await.unwrap();
    cluster.mirror().synced().await.unwrap();
}

#[tokio::test]
async fn a_401_is_final_only_when_it_lasts() {
    let (sim, cluster) = start().await;
    let refuse = |times| sim.fail("get hostedclusters", &serde_json::json!({"code": 401}), times);
    refuse(2);
    cluster.management.hosted_cluster().await.unwrap();
    refuse(100);
    assert_error(cluster.management.hosted_cluster().await, "cluster_login_rejected", true, "management");
    skip(Duration::from_secs(61)).await;
    assert_error(cluster.management.hosted_cluster().await, "cluster_login_rejected", false, "management");
}

#[tokio::test]
async fn a_busy_server_is_asked_again_when_it_says_and_no_sooner() {
    let (sim, cluster) = start().await;
    let busy =
        |seconds| serde_json::json!({"code": 429, "message": "Too many", "details": {"retryAfterSeconds": seconds}});
    sim.fail("get nodes", &busy(0), 3);
    assert_eq!((cluster.node("w0").await, sim.calls("get nodes")), (Ok(None), 4));
    sim.fail("get nodes", &busy(60), 1);
    for _ in 0..2 {
        assert_error(cluster.node("w0").await, "cluster_request_failed", true, "429");
    }
    skip(Duration::from_secs(60)).await;
    assert_eq!((cluster.node("w0").await, sim.calls("get nodes")), (Ok(None), 6));
}

#[tokio::test]
async fn a_token_comes_with_the_life_that_the_server_chose() {
    let (sim, cluster) = start().await;
    sim.cap_tokens(3600);
    let (_, life) = cluster.mint_token(&cluster.ensure_account("w0").await.unwrap()).await.unwrap();
    assert_eq!(life.as_secs(), 3600);
}

#[tokio::test]
async fn a_proxy_gets_its_login_and_tunnels_the_connection() {
    let (sim, _) = start().await;
    let (own, listener) = (kubeconfig(&sim), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let server = field(&own, "server");
    let rules = Matcher::builder().https(format!("http://ops:p%40ss@{}", listener.local_addr().unwrap())).build();
    let proxy = Proxies::new(rules, "").for_target(&server.parse().unwrap()).unwrap();
    let cluster =
        connect_with(&sim, own.replace(server, &format!("{server}\n    proxy-url: {proxy}")), Outbound::default());

    let (target, mut head) = (server.trim_start_matches("https://"), String::new());
    let tunnel = async {
        let mut client = BufReader::new(listener.accept().await.unwrap().0);
        while !head.ends_with("\r\n\r\n") {
            assert!(client.read_line(&mut head).await.unwrap() > 0);
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(target).await.unwrap()).await
    };
    tokio::select! {
        found = cluster.management_node_with_uuid(UUID) => assert_eq!(found, Ok(None)),
        ended = tunnel => panic!("{ended:?}"),
    }
    assert!(head.starts_with(&format!("CONNECT {target} ")) && head.contains("Basic b3BzOnBAc3M="), "{head}");

    drop(listener);
    let error = cluster.describe().await.unwrap_err().to_string();
    assert!(error.contains("through the proxy 127.0.0.1") && !error.contains("ops"), "{error}");
}
