//! The files in `recorded/` are what NetBox 4.7.3 sent for the rack in `tests/lab/netbox/record.py`.

use serde_json::{Value, json};

use super::*;
use crate::model::failure::Explain;
use crate::model::request::EnrollmentRequest;
use crate::model::secret::Secret;
use crate::model::source::SourceSpec;
use crate::net::outbound::Outbound;
use crate::sim::netbox::{Contents, SimNetBox, V1_TOKEN, V2_TOKEN};

const WEBHOOK: &[u8] = include_bytes!("recorded/webhook.json");

async fn recorded() -> SimNetBox {
    let read = |text| {
        let mut objects: Vec<Value> = serde_json::from_str(text).unwrap();
        objects.sort_by_key(|object| object["id"].as_u64());
        objects
    };
    let contents = Contents {
        devices: read(include_str!("recorded/devices.json")),
        interfaces: read(include_str!("recorded/interfaces.json")),
        ip_addresses: read(include_str!("recorded/ip-addresses.json")),
        ..Contents::default()
    };
    SimNetBox::start(contents).await.unwrap()
}

/// `changes` are to the settings, except for the key `netbox`.
fn source(sim: &SimNetBox, mut changes: Value) -> SourceSpec {
    let mut spec = json!({
        "name": "dc1", "netbox": {"url": sim.url(), "token": V2_TOKEN},
        "devices": {"filter": "role=worker", "cluster": "hosted0", "credential": "rack"},
    });
    let netbox = changes.as_object_mut().unwrap().remove("netbox").unwrap_or(json!({}));
    json_patch::merge(&mut spec, &json!({"netbox": netbox, "devices": changes}));
    serde_json::from_value(spec).unwrap()
}

fn client() -> NetBox {
    NetBox::new(&Outbound::default()).unwrap()
}

async fn pull(source: &SourceSpec) -> Vec<Result<EnrollmentRequest, Vec<String>>> {
    let netbox = client();
    let mut devices = netbox.devices(source, None).await.unwrap();
    netbox.wire(&source.netbox, &mut devices).await.unwrap();
    devices.iter().map(|device| device.request(&source.devices)).collect()
}

fn request(fields: Value) -> Result<EnrollmentRequest, Vec<String>> {
    Ok(serde_json::from_value(fields).unwrap())
}

#[tokio::test]
async fn a_pull_gives_requests_or_what_is_lacking_under_either_token_scheme() {
    let sim = recorded().await;
    for token in [V1_TOKEN, V2_TOKEN] {
        let disks = json!({"PowerEdge R650": "model=BOSS", "*": "/dev/sda"});
        let source = source(&sim, json!({"netbox": {"token": token}, "domain": "example.com", "install_disks": disks}));
        let expected = [
            request(json!({
                "cluster": "hosted0", "hostname": "w01.example.com", "serial": "7XK2Q93", "install_disk": {"model": "BOSS"},
                "bmc": {"address": "198.51.100.11", "credential": "rack"}, "addresses": ["192.0.2.11", "2001:db8::11"],
                "network": {"interface": "52:54:00:aa:00:11", "mtu": 9000},
            })),
            request(json!({
                "cluster": "hosted0", "hostname": "w02.example.com", "serial": "0012345", "install_disk": {"model": "BOSS"},
                "bmc": {"address": "198.51.100.12", "credential": "rack"}, "addresses": ["192.0.2.12"],
                "network": {"bond": {"ports": ["52:54:00:aa:01:12", "52:54:00:aa:02:12"], "mode": "802.3ad"}, "vlan": 120},
            })),
            Err(vec!["it has no out-of-band IP".to_owned()]),
        ];
        let pulled = pull(&source).await;
        assert_eq!(pulled, expected);
        assert!(pulled.iter().flatten().all(|request| crate::ignition::problems(request).is_empty()));
    }
}

#[tokio::test]
async fn fields_map_to_names() {
    let sim = recorded().await;
    sim.contents().devices[0]["tags"] = json!([{"slug": "gpu"}, {"slug": "new"}]);
    for (mapping, expected) in [
        (json!({"field": "site"}), Ok("dc1")),
        (json!({"field": "rack.name", "values": {"R1": "front"}}), Ok("front")),
        (json!({"field": "tags", "values": {"gpu": "fast", "hdd": "slow"}}), Ok("fast")),
        (json!({"field": "custom_fields.bmc_url", "default": "rest"}), Ok("rest")),
        (json!({"field": "tags"}), Err("its tags names more than one cluster")),
        (json!({"field": "tenant"}), Err("it has no tenant, which names its cluster")),
        (json!({"field": "site", "values": {"dc2": "far"}}), Err("the source maps no cluster to its site \"dc1\"")),
    ] {
        let found = pull(&source(&sim, json!({"cluster": mapping}))).await.remove(0);
        let found = found.as_ref().map(|request| request.cluster.as_str()).map_err(|lacks| lacks[0].as_str());
        assert_eq!(found, expected);
    }
}

#[tokio::test]
async fn a_devices_own_boot_method_outranks_the_sources() {
    let sim = recorded().await;
    for (own, expected) in [(json!("iPXE"), Ok("ipxe")), (Value::Null, Ok("http")), (json!("floppy"), Err(true))] {
        sim.contents().devices[0]["custom_fields"]["boot"] = own;
        let found = pull(&source(&sim, json!({"boot": "http", "boot_field": "custom_fields.boot"}))).await.remove(0);
        let found = found.map(|request| request.bmc.unwrap().boot.as_str());
        assert_eq!(found.map_err(|lacks| lacks[0].contains("is not a boot method")), expected);
    }
}

#[tokio::test]
async fn a_bond_that_is_modelled_in_part_is_not_guessed() {
    let sim = recorded().await;
    for interface in &mut sim.contents().interfaces {
        (interface["mac_address"], interface["mac_addresses"]) = (Value::Null, json!([]));
    }
    let pulled = pull(&source(&sim, json!({}))).await;
    assert_eq!(pulled[0].as_ref().unwrap().network, Default::default());
    assert_eq!(pulled[1], Err(vec!["its interface \"NIC 1\" has no MAC address".to_owned()]));
}

#[tokio::test]
async fn asking_for_some_devices_never_widens_the_filter() {
    let sim = recorded().await;
    for filter in ["role=worker", "id=1&id=2"] {
        let found = client().devices(&source(&sim, json!({"filter": filter})), Some(&[2, 4, 5])).await.unwrap();
        assert_eq!(found.iter().map(|device| device.id).collect::<Vec<_>>(), [2], "{filter}");
    }
}

#[tokio::test]
async fn a_misspelt_filter_is_refused_but_one_that_matches_everything_is_not() {
    let sim = recorded().await;
    let error = client().devices(&source(&sim, json!({"filter": "site=dc1&rol=worker"})), None).await.unwrap_err();
    assert!(matches!(&error, NetBoxError::UnknownFilter { key, .. } if key == "rol"), "{error}");
    assert_eq!(pull(&source(&sim, json!({"filter": "site=dc1"}))).await.len(), 4);
}

/// The ids that a filter selects, or why it is refused.
async fn selected(sim: &SimNetBox, filter: &str) -> Result<Vec<u64>, String> {
    let found = client().devices(&source(sim, json!({"filter": filter})), None).await;
    Ok(found.map_err(|error| error.to_string())?.iter().map(|device| device.id).collect())
}

#[tokio::test]
async fn no_condition_that_netbox_passes_over_widens_the_set() {
    let sim = recorded().await;
    for (index, device) in sim.contents().devices.iter_mut().enumerate() {
        let (cluster, owner) = if index == 0 { ("Prod", "compute") } else { ("nonprod", "storage") };
        device["custom_fields"] = json!({"cluster": cluster, "owner": owner, "managed": index == 0, "all": true});
    }
    sim.contents().saved_filters = vec![
        json!({"id": 1, "slug": "managed", "parameters": {"cf_managed": [true], "status": ["staged"], "q": [""]}}),
        json!({"id": 2, "slug": "stale", "parameters": {"role": ["worker"], "cf_gone": "x"}}),
        json!({"id": 3, "slug": "running", "parameters": {"role": ["worker"], "status": ["active"]}}),
        json!({"id": 4, "slug": "empty", "parameters": {}}),
    ];
    for filter in ["cf_cluster=prod", "cf_managed=true", "cf_managed=True&cf_all=true", "filter=managed", "filter_id=1"]
    {
        assert_eq!(selected(&sim, filter).await, Ok(vec![1]), "{filter}");
    }
    for (filter, cause) in [
        ("cf_owner__n=storage", "filter logic is Exact"),
        ("cf_owner__n=nobody", "filter logic is Exact"),
        ("cf_managed=1", "write true or false"),
        ("cf_managed=TRUE", "write true or false"),
        ("filter=managed&filter=private", "\"private\" does not exist"),
        ("filter_id=1&filter_id=9", "\"9\" does not exist"),
        ("filter=stale", "ignores the filter's condition \"cf_gone\""),
        ("filter=running", "leaves out the status"),
        ("filter=empty", "has no condition"),
    ] {
        let outcome = selected(&sim, filter).await;
        assert!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{filter}: {outcome:?}");
    }
}

#[tokio::test]
async fn a_status_that_changes_between_pages_hides_no_other_device() {
    let sim = recorded().await;
    let all = selected(&sim, "site=dc1").await.unwrap();
    sim.contents().activates_while_paging = true;
    assert_eq!((all.len(), selected(&sim, "site=dc1").await.unwrap()), (4, all));
}

#[tokio::test]
async fn an_interfaces_only_mac_counts_though_it_is_not_primary() {
    let sim = recorded().await;
    let expected = pull(&source(&sim, json!({}))).await;
    for interface in sim.contents().interfaces.iter_mut().filter(|interface| interface["mac_address"].is_string()) {
        interface["mac_addresses"] = json!([{"mac_address": interface["mac_address"].take()}]);
    }
    assert_eq!(pull(&source(&sim, json!({}))).await, expected);
    for macs in sim.contents().interfaces.iter_mut().filter_map(|interface| interface["mac_addresses"].as_array_mut()) {
        macs.push(json!({"mac_address": "52:54:00:00:00:01"}));
    }
    assert!(pull(&source(&sim, json!({}))).await[0].as_ref().unwrap_err()[0].contains("no primary one"));
}

#[tokio::test]
async fn the_config_context_is_asked_for_only_by_a_source_that_maps_it() {
    let sim = recorded().await;
    sim.contents().devices[0]["config_context"] = json!({"cluster": "own", "password": "hunter2"});
    let devices = client().devices(&source(&sim, json!({})), None).await.unwrap();
    assert!(!format!("{devices:?}").contains("hunter2"));
    let mapping = source(&sim, json!({"cluster": {"field": "config_context.cluster"}}));
    assert_eq!(pull(&mapping).await[0].as_ref().unwrap().cluster.as_str(), "own");
}

#[tokio::test]
async fn the_token_follows_no_link_or_redirect_to_another_origin() {
    let (sim, other) = (recorded().await, recorded().await);
    sim.contents().link_origin = Some(other.url().to_owned());
    assert_eq!(pull(&source(&sim, json!({}))).await.len(), 3);
    sim.contents().redirect_to = Some(other.url().to_owned());
    let error = client().devices(&source(&sim, json!({})), None).await.unwrap_err();
    assert_eq!(error.code().as_str(), "netbox_wrong_url");
    assert_eq!(other.contents().requests, 0);
}

#[tokio::test]
async fn failures_are_told_apart() {
    let sim = recorded().await;
    let code = async |changes| client().devices(&source(&sim, changes), None).await.unwrap_err().code().as_str();
    assert_eq!(code(json!({"netbox": {"token": "wrong"}})).await, "netbox_forbidden");
    assert_eq!(code(json!({"netbox": {"url": format!("{}/elsewhere", sim.url())}})).await, "netbox_wrong_url");
    sim.contents().is_down = true;
    assert_eq!(code(json!({})).await, "netbox_unreachable");
}

#[tokio::test]
async fn a_result_is_written_once_however_many_replies_are_lost() {
    let sim = recorded().await;
    let (netbox, source) = (client(), source(&sim, json!({})));
    let failed =
        EnrollmentResult { succeeded: false, headline: "It failed.".into(), details: "the BMC said\n[x](y)".into() };
    sim.contents().replies_to_lose = 2;
    for _ in 0..2 {
        assert!(netbox.write_back(&source, 1, &failed).await.unwrap_err().is_transient());
    }
    netbox.write_back(&source, 1, &failed).await.unwrap();
    assert_eq!(sim.contents().devices[0]["status"]["value"], "failed");

    let ready = EnrollmentResult { succeeded: true, headline: "It is ready.".into(), details: String::new() };
    for device in [1, 5, 99] {
        netbox.write_back(&source, device, &ready).await.unwrap();
    }
    let contents = sim.contents();
    assert_eq!(contents.devices[0]["status"]["value"], "active");
    assert_eq!(contents.devices[4]["status"]["value"], "planned", "a status that a person set stays");
    assert_eq!(contents.journal.len(), 3);
    assert_eq!(contents.journal[0]["comments"], "It failed.\n\n    the BMC said\n    [x](y)");
}

#[test]
fn netboxs_signature_covers_the_raw_body() {
    let (secret, signature) = (Secret::new("lab-webhook-secret"), include_bytes!("recorded/webhook.signature"));
    assert!(hook::is_signed(&secret, WEBHOOK, signature));
    assert!(hook::is_signed(&Secret::new("lab-webhook-secret\n"), WEBHOOK, signature));
    assert!(!hook::is_signed(&secret, &[WEBHOOK, b" "].concat(), signature));
    assert!(!hook::is_signed(&Secret::new("another-secret"), WEBHOOK, signature));
    assert!(!hook::is_signed(&secret, WEBHOOK, &signature[..64]));
    assert!(!hook::is_signed(&secret, WEBHOOK, b""));
}

#[test]
fn every_envelope_names_its_device() {
    let device = |changes: Value| {
        let mut envelope = serde_json::from_slice(WEBHOOK).unwrap();
        json_patch::merge(&mut envelope, &changes);
        hook::device(envelope.to_string().as_bytes(), &"staged".parse().unwrap())
    };
    let before_4_6 = json!({"request": null, "username": "lab", "request_id": "7"});
    let before_4_4 = json!({"request": null, "object_type": null, "model": "device"});
    for version in
        [json!({}), before_4_6, json!({"model": "device"}), before_4_4, json!({"event": "created", "snapshots": null})]
    {
        assert_eq!(device(version), Ok(Some(hook::Named { id: 5, has_status: true })));
    }
    for other in [json!({"event": "deleted"}), json!({"data": {"status": {"value": "active"}}})] {
        assert_eq!(device(other), Ok(Some(hook::Named { id: 5, has_status: false })));
    }
    assert_eq!(device(json!({"object_type": "virtualization.virtualmachine"})), Ok(None));
    assert!(device(json!({"object_type": null})).is_err());
}
