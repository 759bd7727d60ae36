use super::*;

const IMAGE: &str = "quay.io/release/art@sha256:0123";
const PROXY: &str = "/etc/mco/proxy.env";
const REGISTRIES: &str = "/etc/containers/registries.conf";

fn needs_with(files: &[(&str, &str)], patch: Value) -> PoolNeeds {
    let mut payload = payload(config::contents(KUBECONFIG));
    let entries = files.iter().map(|(path, text)| config::file(path, 0o644, text));
    payload["storage"]["files"].as_array_mut().unwrap().extend(entries);
    let pull = format!(r#"ExecStart=/bin/sh -c "while ! podman pull --authfile=/a/b '{IMAGE}'; do sleep 1; done""#);
    payload["systemd"] = json!({"units": [{"name": "machine-config-daemon-pull.service", "contents": pull}]});
    json_patch::merge(&mut payload, &patch);
    PoolNeeds::of(&Payload::parse(payload.to_string().as_bytes()).unwrap())
}

fn targets(files: &[(&str, &str)]) -> (Vec<String>, Vec<String>) {
    let targets = needs_with(files, json!({})).targets();
    (targets.api_server, targets.registry)
}

#[test]
fn the_targets_are_the_kubelets_server_and_the_first_images_registry() {
    let (api_server, registry) = targets(&[]);
    assert_eq!(api_server, ["https://api.example.com:6443/readyz"]);
    assert_eq!(registry, ["https://quay.io/v2/"]);
    assert_eq!(needs_with(&[], json!({"systemd": null})).registry, []);
}

#[test]
fn mirrors_of_the_longest_matching_prefix_come_before_the_registry() {
    let table = |settings: &str, mirror: &str| format!("[[registry]]\n{settings}\n[[registry.mirror]]\n{mirror}\n");
    let wide = table("location = 'quay.io'", "location = 'wide.example/q'");
    let other = table("location = 'quay.io/release/ar'", "location = 'other.example'");
    let narrow = table("prefix = ''\nlocation = 'quay.io/release/art'", "location = 'near.example:5000/a'");
    let only = table("location = 'quay.io/release'\nblocked = true", "location = 'plain.example'\ninsecure = true");
    for (text, expected) in [
        (format!("{narrow}{wide}{other}"), &["https://near.example:5000/v2/", "https://quay.io/v2/"][..]),
        (format!("{wide}{other}"), &["https://wide.example/v2/", "https://quay.io/v2/"]),
        (only, &["https://plain.example/v2/", "http://plain.example/v2/"]),
        ("unqualified-search-registries = ['docker.io']".to_owned(), &["https://quay.io/v2/"]),
        ("[[registry".to_owned(), &[]),
        (table("location = 'quay.io'", "location = ''"), &[]),
    ] {
        assert_eq!(targets(&[(REGISTRIES, &text)]).1, expected, "{text}");
    }
    let drop_in = [(REGISTRIES, ""), ("/etc/containers/registries.conf.d/99.conf", &wide)];
    assert_eq!(targets(&drop_in).1[0], "https://wide.example/v2/");
}

#[test]
fn a_proxy_stands_in_for_what_it_serves_and_its_login_stays_behind() {
    for (exempt, is_direct) in [
        ("", false),
        ("*", true),
        (".svc, API.example.com", true),
        ("example.com", true),
        ("*.example.com", true),
        (".example.com:6443", true),
        ("example.com:443", false),
        ("ample.com,10.0.0.0/8,.api.example.com", false),
    ] {
        let settings = format!("# HTTPS_PROXY=x\nHTTPS_PROXY=http://me:s3cret@proxy.example:3128\nNO_PROXY={exempt}\n");
        let expected = if is_direct { "https://api.example.com:6443/readyz" } else { "http://proxy.example:3128/" };
        assert_eq!(targets(&[(PROXY, &settings)]).0, [expected], "{exempt}");
        assert!(!format!("{:?}", needs_with(&[(PROXY, &settings)], json!({}))).contains("s3cret"));
    }
    assert_eq!(targets(&[(PROXY, "HTTPS_PROXY=proxy.example:3128")]).1, ["http://proxy.example:3128/"]);
    assert_eq!(targets(&[(PROXY, "HTTP_PROXY=http://proxy.example")]).1, ["https://quay.io/v2/"]);
    for proxy in ["socks5://proxy.example", "http://me:1234#s3cret@proxy.example", "http://me:s3/cret@proxy.example"] {
        assert_eq!(targets(&[(PROXY, &format!("HTTPS_PROXY={proxy}"))]), (vec![], vec![]), "{proxy}");
    }
}

#[test]
fn only_files_that_could_change_the_network_count_as_the_pools_own() {
    let own = |path, text| needs_with(&[(path, text)], json!({})).own_network.is_some();
    assert!(own("/etc/hosts", "") && own("/etc/nmstate/openshift/cluster.yml", ""));
    assert!(own("/etc/NetworkManager/conf.d/99.conf", "[global-dns-domain-*]"));
    assert!(!own("/etc/NetworkManager/conf.d/01-ipv6.conf", "[connection]") && !own("/etc/nmstate/nmstate.conf", ""));
    let merging = json!({"ignition": {"config": {"merge": [{"source": "https://example.com/more"}]}}});
    assert!(needs_with(&[], merging).own_network.is_some());
}

#[test]
fn tang_pins_and_kept_filesystems_are_found_in_any_shape_of_storage() {
    let of = |storage| needs_with(&[], json!({"storage": storage}));
    assert!(of(json!({"luks": [{"clevis": {"tang": [{"url": "http://tang"}]}}]})).unlocks_over_network);
    assert!(of(json!({"luks": [{"clevis": {"custom": {"needsNetwork": true}}}]})).unlocks_over_network);
    assert!(!of(json!({"luks": [{"clevis": {"tpm2": true, "tang": []}}], "filesystems": 7})).unlocks_over_network);
    let filesystem = |path, wipe| json!({"path": path, "device": "/dev/sdb1", "format": "xfs", "wipeFilesystem": wipe});
    let filesystems =
        [filesystem("/var", false), filesystem("/var/log", true), filesystem("/various", false), json!(1)];
    let kept = of(json!({"filesystems": filesystems})).kept_filesystems;
    assert_eq!(kept.iter().map(|kept| kept.path.as_str()).collect::<Vec<_>>(), ["/var"]);
}

fn early(fields: Value) -> Result<String, String> {
    let arguments = early_network_args(&setup(fields).unwrap()).map_err(|invalid| invalid.0)?;
    Ok(arguments.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
}

#[test]
fn a_network_is_put_as_kernel_arguments() {
    let ipv4 = json!({"enabled": true, "address": [{"ip": "192.0.2.11", "prefix-length": 24}]});
    let route = json!({"destination": "10.9.0.0/16", "next-hop-address": "192.0.2.9", "next-hop-interface": "br0"});
    for (fields, expected) in [
        (json!({}), ""),
        (json!({"network": {"interface": "eno1", "vlan": 7}, "kernel_args": ["ip=dhcp"]}), ""),
        (
            json!({"live_kernel_args": ["quiet", "vlan=eno1.7:eno1", "ip=eno1.7:dhcp"]}),
            "vlan=eno1.7:eno1 ip=eno1.7:dhcp",
        ),
        (
            json!({"network": {"interface": "eno1", "addresses": "192.0.2.11/24", "gateway": "192.0.2.1", "dns": "192.0.2.53"}}),
            "ip=192.0.2.11::192.0.2.1:255.255.255.0::eno1:none nameserver=192.0.2.53",
        ),
        (
            json!({"network": {"interface": "52:54:00:aa:00:01", "vlan": 7}}),
            "ifname=nic525400aa0001:52:54:00:aa:00:01 ip=nic525400aa0001:none vlan=vlan7:nic525400aa0001 ip=vlan7:any",
        ),
        (
            json!({"network": {"addresses": ["192.0.2.11/24", "2001:db8::11/64"], "gateways": ["192.0.2.1", "fe80::1"],
                "dns": "2001:db8::53", "vlan": 100, "mtu": 9000, "bond": {"ports": ["eno1", "52:54:00:aa:00:02"], "mode": "lacp"}}}),
            "ifname=nic525400aa0002:52:54:00:aa:00:02 bond=bond0:eno1,nic525400aa0002:miimon=100,mode=802.3ad:9000 \
             ip=bond0:none:9000 vlan=bond0.100:bond0 ip=192.0.2.11::192.0.2.1:255.255.255.0::bond0.100:none:9000 \
             ip=[2001:db8::11]::[fe80::1]:64::bond0.100:none:9000 nameserver=[2001:db8::53]",
        ),
        (
            json!({"network": {"nmstate": {"routes": {"config": [route]}, "interfaces": [
                {"name": "br0", "type": "linux-bridge", "bridge": {"port": [{"name": "eno1"}]}, "ipv4": ipv4}]}}}),
            "bridge=br0:eno1 rd.route=10.9.0.0/16:192.0.2.9:br0 ip=192.0.2.11:::255.255.255.0::br0:none",
        ),
    ] {
        assert_eq!(early(fields.clone()).as_deref(), Ok(expected), "{fields}");
    }
}

#[test]
fn a_network_that_kernel_arguments_cannot_describe_gets_none() {
    for (mut interface, cause) in [
        (json!({"name": "prod", "type": "vlan", "vlan": {"base-iface": "eno1", "id": 7}}), "does not end in its id"),
        (json!({"name": "eno1", "type": "ethernet", "802.1x": {"identity": "me"}}), "log in"),
        (json!({"name": "eno1:x rd.break", "type": "ethernet"}), "cannot be part"),
        (json!({"name": "d0", "type": "dummy"}), "of type dummy"),
    ] {
        interface["ipv4"] = json!({"enabled": true, "dhcp": true});
        let reason = early(json!({"network": {"nmstate": {"interfaces": [interface]}}})).unwrap_err();
        assert!(reason.contains(cause), "{cause}: {reason}");
    }
    let addresses: Vec<_> = (1..40).map(|host| format!("192.0.2.{host}/24")).collect();
    assert!(early(json!({"network": {"interface": "eno1", "addresses": addresses}})).unwrap_err().contains("1024"));
}

#[test]
fn a_hint_that_is_the_hosts_own_address_is_moved_beside_it() {
    let network = json!({"interface": "eno1", "addresses": "192.0.2.11/24", "node_ip_hint": "192.0.2.11"});
    let config = personalized(&payload(config::contents(KUBECONFIG)), json!({"network": network}), None);
    assert_eq!(text_of(&config, "/etc/default/nodeip-configuration").unwrap(), "NODEIP_HINT=192.0.2.10\n");
}
