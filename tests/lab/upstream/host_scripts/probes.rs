//! What the live system finds out before it checks in.

use super::*;

/// With the real `rackjoin-probe`, whose calls of `ip` come before the check-in's own.
fn probing_machine() -> Machine {
    let machine = Machine::new(json!({}));
    fs::remove_file(machine.path("bin/rackjoin-probe")).unwrap();
    let address = |family, local, scope| json!({"family": family, "local": local, "prefixlen": 24, "scope": scope});
    let mut taken = address("inet6", "2001:db8::11", "global");
    taken["dadfailed"] = json!(true);
    let addresses = [
        address("inet", "192.0.2.11", "global"),
        address("inet", "10.0.0.5", "global"),
        address("inet", "10.0.0.6", "global"),
        taken,
    ];
    machine.answer("ip", 0, json!([
        {"ifname": "lo", "flags": ["UP", "LOWER_UP"], "addr_info": [address("inet", "127.0.0.1", "host")]},
        {"ifname": "eno1", "flags": ["NO-CARRIER", "UP"], "master": "bond0", "linkinfo": {"info_slave_kind": "bond"}},
        {"ifname": "bond0", "flags": ["UP", "LOWER_UP"], "linkinfo": {"info_kind": "bond"}, "addr_info": addresses},
    ]));
    machine.answer("ip.1", 0, json!([{"dst": "default", "gateway": "192.0.2.1", "dev": "bond0", "metric": 300}]));
    machine.answer("ip.2", 0, json!([{"dst": "default", "nexthops": [{"gateway": "fe80::1", "dev": "bond0"}]}]));
    machine.answer("curl", 0, "\n404");
    machine
}

#[test]
fn what_the_probes_find_reaches_the_check_in() {
    let machine = probing_machine();
    machine.answer("nproc", 0, 64);
    machine.answer("lsmem", 0, json!({"memory": [{"size": "2147483648"}, {"size": 2_199_023_255_552_u64}]}));
    machine.answer(
        "arping.1",
        1,
        "ARPING 192.0.2.11 from 0.0.0.0 bond0\nUnicast reply from 192.0.2.11 [52:54:00:00:00:AA]  0.6ms\n",
    );
    machine.answer("arping.2", 0, "Sent 2 probes (2 broadcast(s))\nReceived 0 response(s)\n");
    machine.answer("arping.3", 2, "arping: Interface \"bond0\" is down\n");
    let api = format!("https://api/{HOSTILE}");
    machine.reply(
        "curl.1",
        json!({"api_server": [api, "file:///etc/shadow"], "registry": ["https://a/", "https://b/", "https://c/"]}),
    );
    machine.answer("curl.2", 6, "curl: (6) Could not resolve host: api\n\nconnect=0.000000\n");
    machine.answer("curl.3", 28, "\nconnect=0.001200\ncurl: (28) SSL connection timeout\n");
    machine.answer("curl.4", 7, "\nconnect=0,000000\n");
    machine.answer("curl.5", 7, "\nconnect=0.000000\n");
    machine.answer("curl.6", 0, "\nconnect=1.000000\n");
    machine.run("rackjoin-check-in");

    let found: CheckIn = machine.posted(7);
    assert_eq!((found.cores, found.memory_bytes), (Some(64), Some(2050 << 30)));
    let routes = json!([{"interface": "bond0", "gateway": "192.0.2.1", "metric": 300},
        {"interface": "bond0", "gateway": "fe80::1", "metric": 0}]);
    assert_eq!(json!(found.default_routes), routes);
    let tries: Vec<_> = found.url_probes.iter().map(|it| (it.url.as_str(), it.status, it.connected)).collect();
    let api = api.as_str();
    assert_eq!(
        tries,
        [(api, 6, false), (api, 28, true), (api, 7, false), ("https://a/", 7, false), ("https://b/", 0, true)]
    );
    assert_eq!(found.url_probes[0].error.as_deref(), Some("curl: (6) Could not resolve host: api"));
    assert_eq!(
        json!(found.address_probes),
        json!([
            {"address": "2001:db8::11", "answered": true, "mac": null},
            {"address": "192.0.2.11", "answered": true, "mac": "52:54:00:00:00:AA"},
            {"address": "10.0.0.5", "answered": false, "mac": null},
        ])
    );
    let (port, bond) = (&found.interfaces[1], &found.interfaces[2]);
    assert_eq!((port.carrier, port.bond.as_deref(), port.kind.as_deref()), (Some(false), Some("bond0"), None));
    assert_eq!((bond.carrier, bond.networks[0].to_string()), (Some(true), "192.0.2.11/24".to_owned()));
    machine.assert_untouched("probes");
}

#[test]
fn a_probe_that_cannot_run_is_left_out_and_the_check_in_goes_ahead() {
    let machine = probing_machine();
    fs::remove_file(machine.path("bin/arping")).unwrap();
    machine.answer("lsmem", 1, "lsmem: This system does not support memory blocks");
    machine.run("rackjoin-check-in");
    let found: CheckIn = machine.posted(2);
    assert_eq!(
        (found.cores, found.memory_bytes, found.url_probes.len(), found.address_probes.len()),
        (None, None, 0, 1)
    );

    let broken = Machine::new(json!({}));
    broken.answer("rackjoin-probe.1", 75, "");
    broken.answer("rackjoin-probe.2", 1, "{\"cores");
    broken.reply("curl", install("/dev/sda", &[]));
    assert!(broken.run("rackjoin-check-in").0);
    assert_eq!((broken.calls("rackjoin-probe").len(), broken.posted::<CheckIn>(1).cores), (2, None));
}
