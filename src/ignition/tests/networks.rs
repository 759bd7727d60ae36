use super::*;

fn keyfiles(setup: &HostSetup) -> String {
    setup.keyfiles.iter().map(|(name, text)| format!("# {name}\n{text}\n")).collect()
}

fn with_subnets(fields: Value) -> Result<HostSetup, FieldError> {
    let subnets = json!([
        {"cidr": "192.0.0.0/16", "interface": "wide"},
        {"cidr": "192.0.2.0/24", "gateway": "192.0.2.1", "dns": ["192.0.2.53", "2001:db8::53"], "interface": "eno1",
            "vlan": 7, "ntp_servers": ["192.0.2.123"]},
        {"cidr": "2001:db8::/64", "gateway": "fe80::1"},
        {"cidr": "198.51.100.0/24", "ntp_servers": ["198.51.100.123"]},
        {"cidr": "203.0.113.0/24", "interface": "eno2"},
    ]);
    let cluster = cluster(json!({"subnets": subnets}));
    assert_eq!(cluster_problems(&cluster), []);
    host_setup(&request(fields), &cluster)
}

#[test]
fn dual_stack_on_a_vlan_on_a_bond_of_ports_named_by_mac() {
    let setup = setup(json!({"network": {
        "addresses": ["192.0.2.11/24", "2001:db8::11/64"], "gateways": ["192.0.2.1", "fe80::1"],
        "dns": ["192.0.2.53", "2001:db8::53", "192.0.2.54"], "vlan": 100, "mtu": 9000,
        "bond": {"ports": ["52-54-00-AA-00-01", "52:54:00:aa:00:02"], "mode": "LACP"}}}));
    insta::assert_snapshot!(keyfiles(&setup.unwrap()));
}

#[test]
fn dhcp_on_a_vlan_of_an_interface_named_by_mac() {
    let setup = setup(json!({"network": {"interface": "52:54:00:aa:00:01", "vlan": 7, "dns": "192.0.2.53"}}));
    insta::assert_snapshot!(keyfiles(&setup.unwrap()));
}

#[test]
fn an_address_alone_takes_the_rest_from_its_narrowest_subnet() {
    let spelled_out = setup(json!({"network": {"addresses": "192.0.2.11/24", "gateway": "192.0.2.1",
        "dns": "192.0.2.53", "interface": "eno1", "vlan": 7, "ntp_servers": "192.0.2.123"}}));
    assert_eq!(with_subnets(json!({"addresses": ["192.0.2.11"]})), spelled_out);
    assert_eq!(with_subnets(json!({"network": {"addresses": ["192.0.2.11"]}})), spelled_out);
    assert_eq!(spelled_out.unwrap().addresses, ["192.0.2.11".parse::<std::net::IpAddr>().unwrap()]);
}

#[test]
fn a_request_outranks_its_subnet() {
    let network =
        json!({"addresses": ["192.0.2.11", "2001:db8::11"], "gateway": "192.0.2.254", "interface": "eno9", "vlan": 0});
    let setup = with_subnets(json!({"network": network})).unwrap();
    let text = keyfiles(&setup);
    assert_eq!(setup.keyfiles.len(), 1);
    for expected in
        ["interface-name=eno9", "0.0.0.0/0,192.0.2.254", "::/0,fe80::1", "2001:db8::11/64", "dns=2001:db8::53"]
    {
        assert!(text.contains(expected), "{expected}: {text}");
    }
}

#[test]
fn a_declared_address_is_left_to_dhcp_unless_its_subnet_is_static() {
    assert_eq!(with_subnets(json!({"addresses": ["10.0.0.5/24"]})).unwrap().keyfiles, []);
    let setup = with_subnets(json!({"addresses": ["198.51.100.5"]})).unwrap();
    assert_eq!((setup.keyfiles, setup.ntp_servers), (vec![], vec!["198.51.100.123".to_owned()]));
}

#[test]
fn an_nmstate_document_gives_keyfiles_and_declared_addresses() {
    let ipv4 = |ip| json!({"enabled": true, "address": [{"ip": ip, "prefix-length": 24}]});
    let setup = with_subnets(json!({"network": {"nmstate": {"interfaces": [
        {"name": "eno1", "type": "ethernet", "state": "up", "ipv4": ipv4("192.0.2.11"), "profile-name": "up/../link"},
        {"name": "eno2", "type": "ethernet", "state": "down", "ipv4": ipv4("192.0.2.12")},
    ]}}}))
    .unwrap();
    assert_eq!(json!(setup.addresses), json!(["192.0.2.11"]));
    assert_eq!(setup.ntp_servers, ["192.0.2.123"]);
    assert!(keyfiles(&setup).contains("address0=192.0.2.11/24"));
    assert!(setup.keyfiles.iter().all(|(name, _)| !name.contains('/')));
}

fn ethernet(mut settings: Value) -> Value {
    settings["name"] = json!("eno1");
    settings["type"] = json!("ethernet");
    settings
}

fn with_interface(interface: Value) -> Result<HostSetup, FieldError> {
    setup(json!({"network": {"nmstate": {"interfaces": [interface]}}}))
}

#[test]
fn backslashes_and_leading_spaces_are_escaped_in_keyfiles() {
    let login = json!({"identity": r"CORP\svc-node", "eap-methods": ["peap"], "password": r"  a=b; c\"});
    let text = keyfiles(&with_interface(ethernet(json!({"802.1x": login, "description": r"\n"}))).unwrap());
    for line in [r"identity=CORP\\svc-node", r"password=\s\sa=b; c\\", "eap=peap;", r"description=\\n"] {
        assert!(text.contains(&format!("{line}\n")), "{line}: {text}");
    }
}

#[test]
fn an_address_of_a_family_that_is_turned_off_is_not_declared() {
    let ipv4 = json!({"enabled": "no", "address": [{"ip": "192.0.2.11", "prefix-length": 24}]});
    assert!(with_interface(ethernet(json!({"ipv4": ipv4}))).unwrap().addresses.is_empty());
}

#[test]
fn a_small_document_that_would_expand_without_bound_is_refused() {
    let bridge = |kind: &str, ports: usize, max: Value| {
        let vlan = json!({"mode": "trunk", "trunk-tags": [{"id-range": {"min": 1, "max": max}}]});
        let ports: Vec<_> = (0..ports).map(|port| json!({"name": format!("eno{port}"), "vlan": vlan})).collect();
        json!({"name": "br0", "type": kind, "bridge": {"port": ports}})
    };
    let functions = |settings: Value| ethernet(json!({"ethernet": {"sr-iov": settings}}));
    assert!(keyfiles(&with_interface(bridge("linux-bridge", 8, json!(4094))).unwrap()).contains("4094"));
    assert!(with_interface(functions(json!({"total-vfs": 64, "vfs": [{"id": 1, "trust": true}]}))).is_ok());
    for (interface, cause) in [
        (bridge("linux-bridge", 300, json!(4094)), "1228200 VLANs in all, and the limit is 32768"),
        (bridge("linux-bridge", 9, json!("4094")), "the limit is 32768"),
        (bridge("ovs-bridge", 9, json!(4094)), "the limit is 32768"),
        (bridge("linux-bridge", 1, json!(65535)), "not a range"),
        (functions(json!({"total-vfs": u32::MAX, "vfs": [{"id": 0}]})), "the limit is 4096"),
        (functions(json!({"vfs": [{"id": u32::MAX}]})), "the limit is 4096"),
    ] {
        let problem = with_interface(interface).unwrap_err();
        assert!(problem.message.contains(cause), "{cause}: {problem}");
    }
}

#[test]
fn bad_networks_are_refused_by_field() {
    let on_eno1 = |mut network: Value| {
        network["interface"] = json!("eno1");
        network
    };
    let nmstate = |interface: Value| json!({"nmstate": {"interfaces": [interface]}});
    for (network, field, cause) in [
        (json!({"addresses": "10.0.0.5/24"}), "interface", "name the interface"),
        (json!({"dns": "10.0.0.53"}), "interface", "name the interface"),
        (json!({"addresses": ["192.0.2.11", "203.0.113.5"]}), "interface", "disagree"),
        (json!({"addresses": "192.0.2.255"}), "addresses", "broadcast"),
        (json!({"addresses": "192.0.2.1"}), "gateways", "own address"),
        (on_eno1(json!({"addresses": "10.0.0.5"})), "addresses", "10.0.0.5/24"),
        (on_eno1(json!({"addresses": "10.0.0.0/24"})), "addresses[0]", "network's own"),
        (on_eno1(json!({"addresses": ["10.0.0.5/24", "10.0.0.5/25"]})), "addresses", "twice"),
        (on_eno1(json!({"addresses": "10.0.0.5/24", "gateway": "10.0.1.1"})), "gateways", "not in the network"),
        (on_eno1(json!({"gateways": ["10.0.0.1", "10.0.0.2"]})), "gateways", "at most one"),
        (on_eno1(json!({"addresses": "10.0.0.5/24", "dns": "2001:db8::53"})), "dns", "family"),
        (on_eno1(json!({"addresses": "2001:db8:1::5/64", "mtu": 1000})), "mtu", "1280"),
        (on_eno1(json!({"vlan": 4095})), "vlan", "4094"),
        (on_eno1(json!({"bond": {"ports": ["eno2"]}})), "bond", "either"),
        (json!({"interface": "eno1\n[ipv4]"}), "interface", "not a MAC"),
        (json!({"interface": "52:54:00:aa:00"}), "interface", "not a MAC"),
        (json!({"bond": {"ports": ["52:54:00:aa:00:01", "525400AA0001"]}}), "bond.ports", "once"),
        (json!({"bond": {"ports": ["eno1"], "mode": "fast"}}), "bond.mode", "802.3ad"),
        (json!({"ntp_servers": "a\nallow all"}), "ntp_servers[0]", "not a host name"),
        (json!({"nmstate": "interfaces: []"}), "nmstate", "as an object"),
        (json!({"nmstate": {}}), "nmstate", "no interface"),
        (json!({"nmstate": {}, "vlan": 7}), "nmstate", "beside it"),
        (nmstate(json!({"name": "eno1", "type": "ethernet", "ipv5": {}})), "nmstate", "ipv5"),
        (nmstate(json!({"name": "eno1", "type": "ethernet", "description": "a\nb=c"})), "nmstate", "line break"),
        (nmstate(ethernet(json!({"802.1x": {"eap-methods": ["tls;md5"]}}))), "nmstate", "semicolon"),
        (nmstate(ethernet(json!({"ovs-db": {"external_ids": {"a=b": "c"}}}))), "nmstate", "name of a setting"),
        (
            nmstate(ethernet(json!({"ipv4": {"address": [{"ip": "10.0.0.5", "prefix-length": 8}]}}))),
            "nmstate",
            "ipv4 of eno1",
        ),
        (nmstate(ethernet(json!({"ipv4": {"dhcp": "yes"}}))), "nmstate", "add `enabled: true`"),
        (nmstate(ethernet(json!({"ipv6": {"autoconf": true}}))), "nmstate", "ipv6 of eno1 would be turned off"),
    ] {
        let problem = with_subnets(json!({"network": network})).unwrap_err();
        assert!(problem.field == format!("network.{field}") && problem.message.contains(cause), "{network}: {problem}");
    }
}

#[test]
fn bad_subnets_are_refused_by_field() {
    let subnets = json!([{"cidr": "192.0.2.0/24", "gateway": "192.0.3.1"}, {"cidr": "192.0.2.9/24", "mtu": 9}]);
    let problems = cluster_problems(&cluster(json!({"subnets": subnets, "ssh_keys": ["x"]})));
    let fields: Vec<_> = problems.iter().map(|problem| problem.field.as_str()).collect();
    assert_eq!(fields, ["ssh_keys[0]", "subnets[0].gateway", "subnets[1].mtu", "subnets[1].cidr"]);
}

/// nmstate was written for an administrator's own files, so its handling of odd values is checked here.
#[test]
fn no_odd_value_in_an_nmstate_document_causes_a_panic() {
    fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
        match value {
            Value::Object(map) => map.iter().for_each(|(key, item)| pointers(item, format!("{at}/{key}"), found)),
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(index, item)| pointers(item, format!("{at}/{index}"), found));
            }
            _ => {}
        }
        found.push(at);
    }
    let sound = json!({
        "interfaces": [
            {"name": "eno1", "type": "ethernet", "identifier": "mac-address", "mac-address": "52:54:00:aa:00:01"},
            {"name": "bond0", "type": "bond", "link-aggregation": {"mode": "802.3ad", "port": ["eno1"]}},
            {"name": "br0", "type": "linux-bridge", "bridge": {"port": [{"name": "bond0"}]}},
            {"name": "v7", "type": "vlan", "state": "up", "vlan": {"base-iface": "br0", "id": 7},
                "ipv4": {"enabled": true, "address": [{"ip": "192.0.2.11", "prefix-length": 24}]},
                "ipv6": {"enabled": true, "autoconf": true, "dhcp": true, "token": "::1"}},
        ],
        "routes": {"config": [{"destination": "0.0.0.0/0", "next-hop-address": "192.0.2.1", "next-hop-interface": "v7"}]},
        "route-rules": {"config": [{"ip-to": "192.0.2.0/24", "route-table": 254}]},
        "dns-resolver": {"config": {"server": ["192.0.2.53"], "options": ["ndots:2"]}},
    });
    let accepts = |document: &Value| setup(json!({"network": {"nmstate": document}})).is_ok();
    assert!(accepts(&sound));
    let odd = json!([
        null,
        "",
        "é/é%é",
        "::/999",
        "1.2.3.4/99",
        "bond0",
        "v7",
        "br0",
        "absent",
        -1,
        4_294_967_296_u64,
        [],
        {}
    ]);
    let mut places = Vec::new();
    pointers(&sound, String::new(), &mut places);
    let mut refused = 0;
    for (place, value) in
        places.iter().flat_map(|place| odd.as_array().unwrap().iter().map(move |value| (place, value)))
    {
        let mut document = sound.clone();
        *document.pointer_mut(place).unwrap() = value.clone();
        let accepted = std::panic::catch_unwind(|| accepts(&document)).unwrap_or_else(|_| panic!("{place} = {value}"));
        refused += usize::from(!accepted);
    }
    assert!(refused > places.len());
}
