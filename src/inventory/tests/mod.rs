mod documents;
mod others;
mod properties;
mod tables;
mod workbooks;

use serde_json::{Value, json};

use super::*;

const CSV: &str = include_str!("../../../docs/examples/hosts.csv");
const YAML: &str = include_str!("../../../docs/examples/hosts.yaml");
const JSON: &str = include_str!("../../../docs/examples/hosts.json");
const XLSX: &[u8] = include_bytes!("../../../docs/examples/hosts.xlsx");
const BARE_METAL_HOSTS: &str = include_str!("../../../docs/examples/baremetalhosts.yaml");
const INSTALL_CONFIG: &str = include_str!("../../../docs/examples/install-config.yaml");

fn options(options: Value) -> Defaults {
    serde_json::from_value(options).unwrap()
}

fn usual() -> Defaults {
    options(json!({"cluster": "hosted0", "credential": "rack"}))
}

#[track_caller]
fn shown(file: impl AsRef<[u8]>) -> Value {
    preview(file.as_ref(), &Defaults::default()).unwrap_or_else(|problems| panic!("{problems}")).requests.into()
}

#[track_caller]
fn parsed(file: impl AsRef<[u8]>) -> Parsed {
    parse(file.as_ref(), &usual()).unwrap_or_else(|problems| panic!("{problems}"))
}

#[track_caller]
fn errors(file: impl AsRef<[u8]>) -> Vec<String> {
    parse(file.as_ref(), &usual()).unwrap_err().problems.iter().map(Problem::to_string).collect()
}

#[track_caller]
fn assert_errors(file: impl AsRef<[u8]>, expected: &[(&str, &str)]) {
    let found = errors(file);
    let fits = |(error, (start, cause)): (&String, &(&str, &str))| error.starts_with(start) && error.contains(cause);
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(fits), "{found:#?}");
}

fn password(entry: &Entry) -> &str {
    entry.request.bmc.as_ref().unwrap().password.as_ref().unwrap().expose()
}

#[test]
fn the_examples_of_one_rack_agree() {
    let rack = shown(CSV);
    assert_eq!(rack[1]["serial"], "0012345");
    assert_eq!(rack[1]["install_disk"], json!({"wwn": "0x5000c500a1b2c3d4"}));
    assert_eq!(
        rack[0]["network"],
        json!({"addresses": ["192.0.2.10/24"], "gateways": ["192.0.2.1"], "dns": ["192.0.2.53"], "interface": "52:54:00:aa:00:10"})
    );
    for example in [YAML.as_bytes(), JSON.as_bytes(), XLSX] {
        assert_eq!(shown(example), rack);
    }
}

#[test]
fn a_preview_needs_no_cluster_or_login_but_enrolling_does() {
    assert_eq!(shown(CSV)[0].get("cluster"), None);
    let problems = parse(CSV.as_bytes(), &Defaults::default()).unwrap_err().to_string();
    assert!(problems.contains("2 problems") && problems.contains("--cluster") && problems.contains("--credential"));
}

#[test]
fn a_preview_has_no_password_and_reads_back_with_a_credential() {
    let printed = shown(INSTALL_CONFIG).to_string();
    assert!(!printed.contains("password"), "{printed}");
    let bmc = parsed(printed).entries.remove(0).request.bmc.unwrap();
    assert_eq!((bmc.credential.unwrap().as_str(), bmc.username), ("rack", None));
}

#[test]
fn options_fill_gaps_and_the_file_outranks_them() {
    let file =
        "name,bmc,cluster,disk,labels,force power off\na,192.0.2.1,own,/dev/sdb,zone=1,no\nb.lab,192.0.2.2,,,,\n";
    let defaults = options(json!({
        "cluster": "hosted0", "credential": "rack", "domain": "example.com", "install_disk": "/dev/sda",
        "labels": {"zone": "2", "rack": "r1"}, "force_power_off": true,
    }));
    let Parsed { entries, notes } = parse(file.as_bytes(), &defaults).unwrap();
    let facts = |index: usize| {
        let request = &entries[index].request;
        json!([request.hostname, request.cluster, request.install_disk, request.labels, request.force_power_off])
    };
    assert_eq!(facts(0), json!(["a.example.com", "own", {"path": "/dev/sdb"}, {"zone": "1", "rack": "r1"}, false]));
    assert_eq!(facts(1), json!(["b.lab", "hosted0", {"path": "/dev/sda"}, {"zone": "2", "rack": "r1"}, true]));
    assert!(notes[0].contains("own cluster outranks") && notes[1].contains("own disk outranks"), "{notes:?}");
}

#[test]
fn text_is_utf8_or_marked_utf16() {
    for example in [CSV, YAML, JSON] {
        let windows = format!("\u{feff}{}", example.replace('\n', "\r\n"));
        assert_eq!(shown(&windows), shown(CSV));
        assert_eq!(shown(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), shown(CSV));
        assert_eq!(shown(windows.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>()), shown(CSV));
    }
    assert_errors(b"name,bmc,site\na,192.0.2.1,M\xfcnchen\n", &[("line 2", "CSV UTF-8")]);
    assert_errors(CSV.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), &[("line 1", "byte-order mark")]);
    assert_errors(b"\xd0\xcf\x11\xe0\xa1\xb1", &[("old .xls files", "are not read")]);
}

#[test]
fn what_copying_from_a_page_leaves_behind_is_named() {
    for example in [CSV, YAML, JSON] {
        assert_errors(format!("```\n{example}```\n"), &[("the text is in a Markdown code fence", "")]);
    }
    assert_errors("hostname:\u{a0}a\n", &[("line 1", "no-break space")]);
    assert_errors("hostname: a\nbmc:\n\u{a0} address: b\n", &[("line 3", "no-break space")]);
    let in_a_value = "# a:\u{a0}b\nhostname: a\nbmc: {address: b, username: u, password: \"p:\u{a0}q\"}\n";
    assert_eq!(password(&parsed(in_a_value).entries[0]), "p:\u{a0}q");
}

#[test]
fn a_file_without_hosts_is_refused() {
    assert_errors(" \n", &[("the file is empty", "")]);
    assert_errors("hostname,bmc\n", &[("the file has no hosts", "")]);
    assert_errors("[]", &[("the file has no hosts", "")]);
    assert_errors("Dear team,\nsee below\n", &[("no header row", "")]);
}

#[test]
fn files_past_a_limit_are_refused() {
    assert_errors(vec![b' '; MAX_FILE_BYTES + 1], &[("the file is over the limit of 32 MiB", "")]);
    let long = format!("name,bmc\n{}", "a,b,c\n".repeat(MAX_HOSTS + 1));
    assert!(preview(long.as_bytes(), &usual()).unwrap_err().to_string().contains("at most 100000 hosts"));
    assert_errors(long, &[("the file has more", "25000 hosts")]);
    assert_errors(format!("name,bmc\na{}x\n", ",".repeat(1000)), &[("row 2", "1000 columns")]);
    let many = parse(format!("name,bmc\n{}", "a,b,c\n".repeat(10_003)).as_bytes(), &usual()).unwrap_err();
    assert_eq!((many.problems.len(), many.omitted), (10_000, 3));
}

#[test]
fn a_file_that_would_take_many_times_its_size_is_refused() {
    assert_errors(format!("name,bmc\na,192.0.2.1\n{}", ",".repeat(5 << 20)), &[("row 3", "limit of 4 MiB")]);
    let blank_rows = format!("name,bmc\n{}a,192.0.2.1\n", format!("{}\n", " ".repeat(1 << 20)).repeat(5));
    assert_eq!(parse(blank_rows.as_bytes(), &usual()).unwrap().entries.len(), 1);

    let nested = format!("hostname: a\nnetwork: {{nmstate: {{a: [{}]}}}}", "{a: 1},".repeat(60_000));
    assert!(parse(nested.as_bytes(), &usual()).unwrap_err().to_string().contains("limit of 100000 values"));

    let labels = (0..300).map(|number| (format!("l{number}"), String::new())).collect();
    let rows: String = (0..6000).map(|number| format!("w{number},bmc{number}\n")).collect();
    let refusal = parse(format!("name,bmc\n{rows}").as_bytes(), &Defaults { labels, ..usual() }).unwrap_err();
    assert!(refusal.to_string().contains("limit of 64 MiB; split"), "{refusal}");
}
