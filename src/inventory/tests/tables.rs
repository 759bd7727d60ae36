use super::*;

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let (header, body) = CSV.split_once('\n').unwrap();
    let each_line = |change: &dyn Fn(&str) -> String| CSV.lines().map(|line| change(line) + "\n").collect::<String>();
    let variants = [
        CSV.replace(',', ";"),
        CSV.replace(',', "\t"),
        CSV.replace(',', " | "),
        CSV.replace('\n', "\r"),
        CSV.trim_end().to_owned(),
        format!("sep=;\n{}", CSV.replace(',', ";")),
        format!("Rack 1: new servers\nExported by: ops, 2026-12-01\n\n{CSV}"),
        format!("[Rack 1],,,\nName,Rack 1\n{CSV}"),
        format!("# {CSV}"),
        format!("{CSV}Total:,2\n"),
        format!("{}\n{body}", header.to_uppercase().replace(' ', "_")),
        format!(
            "Host name,IP (iDRAC),Service Tag,Install disk,Primary IPv4,GW,DNS servers,MAC address (NIC 1)\n{body}"
        ),
        CSV.replace('\n', "\n\n,,,,\n"),
        each_line(&|line| format!("\"{}\"", line.replace(',', "\", \""))),
        each_line(&|line| format!("Notes,{line},\"a, b\nc\",,")),
        each_line(&|line| format!(",{}\u{a0}", line.replace(',', "\u{200b} ,"))),
        each_line(&|line| format!("{header}\n{line}")),
        format!("|{}|\n|---|:-:|\n|{}", header.replace(',', "|"), body.replace(',', "|").replace('\n', "|\n|")),
        CSV.replace("198.51.100.10", "198.51.100.10/24").replace("worker-0", "WORKER-0"),
        CSV.replace("52:54:00:aa:00:10", "52-54-00-AA-00-10").replace("52:54:00:aa:00:11", "5254.00aa.0011"),
        CSV.replace("0012345", "\"=\"\"0012345\"\"\""),
        CSV.replace("0012345", "'0012345"),
        format!("{},Netmask\n{}", header, body.replace("/24", "").replace('\n', ",255.255.255.0\n")),
    ];
    for variant in variants {
        assert_eq!(shown(&variant), shown(CSV), "{variant}");
    }
}

#[test]
fn netboxs_own_export_is_read() {
    let Parsed { entries, notes } = parsed(include_str!("../../netbox/recorded/export.csv"));
    let first = serde_json::json!(entries[0].request);
    assert_eq!(first["hostname"], "w01");
    assert_eq!(first["bmc"]["address"], shown("name,bmc\na,198.51.100.11")[0]["bmc"]["address"]);
    assert_eq!(first["addresses"].as_array().unwrap().len(), 2);
    assert_eq!(entries[1].request.serial.as_deref(), Some("0012345"));
    assert!(notes[0].contains("\"Manufacturer\""), "{notes:?}");
}

#[test]
fn a_missing_bmc_is_an_error_unless_allowed() {
    let default_view = "Name,Status,Site,IP Address\nw1,Staged,dc1,192.0.2.11/24\n";
    assert_errors(default_view, &[("row 1", "All Data")]);
    assert_errors("name,bmc\nw1,\nw2,n/a\n", &[("row 2, column \"bmc\"", "missing"), ("row 3", "missing")]);
    let allowed = preview(default_view.as_bytes(), &options(json!({"without_bmc": true}))).unwrap();
    assert_eq!(allowed.requests, [json!({"hostname": "w1", "addresses": ["192.0.2.11"]})]);
}

#[test]
fn every_error_comes_at_once_with_its_row_and_column() {
    let file = "Rack 1\r\n\r\nName,OOB IP,Serial,IP,MAC,Notes\r\nw_1,192.0.2.1,S1,192.0.2.300,,\"two\r\nlines\"\r\n\r\n\
                w2,192.0.2.1/24,s1,192.0.2.12,52:54:00:aa:00:12\r\nW2,192.0.2.3,1.23457E+11,192.0.2.12,5254.00aa.0012\r\n\
                ,192000002004,,,52:54\r\nw5,192.0.2.5,,,,a,b\r\n";
    assert_errors(
        file,
        &[
            ("row 4, column \"Name\"", "'_'"),
            ("row 4, column \"IP\"", "192.0.2.300"),
            ("row 6, column \"OOB IP\"", "row 4 also has"),
            ("row 6, column \"Serial\"", "row 4 also has"),
            ("row 7, column \"Serial\"", "reformatted"),
            ("row 7, column \"Name\"", "row 6 also has w2"),
            ("row 7, column \"IP\"", "row 6 also has"),
            ("row 7, column \"MAC\"", "row 6 also has"),
            ("row 8, column \"OOB IP\"", "a number"),
            ("row 8, column \"MAC\"", "not a MAC"),
            ("row 8, column \"Name\"", "missing"),
            ("row 9:", "more cells than the header"),
        ],
    );
}

#[test]
fn serials_keep_their_spelling_unless_a_spreadsheet_lost_it() {
    let serial = |text: &str| shown(format!("name;bmc;serial\na;192.0.2.1;{text}"))[0]["serial"].clone();
    for text in ["007", "12E3456", "1234567890123456789", "CN.123.456"] {
        assert_eq!(serial(text), text);
    }
    assert_eq!(serial("1234567.0"), "1234567");
    for text in ["1,23E+11", "1E+15", "1.234.567", "1,234,567"] {
        assert_errors(format!("name;bmc;serial\na;192.0.2.1;{text}"), &[("row 2", "reformatted")]);
    }
}

#[test]
fn two_columns_for_one_thing_must_agree_unless_one_is_more_exact() {
    assert_eq!(shown("Name,Hostname,BMC\nU10,w1,192.0.2.1\n")[0]["hostname"], "w1");
    assert_eq!(shown("Name,BMC IP,OOB IP\nw1,,192.0.2.1\nw2,192.0.2.2,192.0.2.2/24\n").as_array().unwrap().len(), 2);
    assert_errors("Name,BMC IP,OOB IP\nw1,192.0.2.1,192.0.2.2\n", &[("row 2", "\"BMC IP\" and \"OOB IP\" disagree")]);
}

#[test]
fn comments_and_the_control_plane_are_skipped_with_a_note() {
    let Parsed { entries, notes } =
        parsed("#,name,bmc,role\n#1,a,192.0.2.1,Worker\n# 2,b,192.0.2.2,\n3,c,192.0.2.3,Control Plane\n");
    assert_eq!(entries.iter().map(|entry| entry.place.as_str()).collect::<Vec<_>>(), ["row 2"]);
    assert!(notes[1].starts_with("row 3 is skipped") && notes[2].contains("control plane"), "{notes:?}");
}

#[test]
fn an_open_quote_does_not_swallow_the_rows_below() {
    assert_errors("name,bmc,notes\na,192.0.2.1,\"19 inch\nb,192.0.2.2,\n", &[("row 2", "never closed")]);
}

#[test]
fn a_bond_takes_its_ports_in_any_spelling() {
    let file = "name,bmc,ip,gateway,bond ports,bond mode,vlan\na,192.0.2.1,10.0.0.5/24,10.0.0.1,eno1 5254.00AA.0001,802.3ad,120";
    let network = &shown(file)[0]["network"];
    assert_eq!(network["bond"], json!({"ports": ["eno1", "52:54:00:aa:00:01"], "mode": "802.3ad"}));
    assert_eq!(network["vlan"], 120);
}

#[test]
fn a_password_is_kept_whole_and_never_quoted_wherever_it_lands() {
    let file = "name,bmc,user,password\na,192.0.2.1,root,\"n/a,\"\"#1\"\nb,192.0.2.2,root,none\n";
    assert_eq!(parsed(file).entries.iter().map(password).collect::<Vec<_>>(), ["n/a,\"#1", "none"]);
    let header =
        "name,bmc,cluster,ip,gateway,mac,interface,vlan,disk,labels,taints,kernel args,bond mode,bond ports,password";
    for position in 0..14 {
        let mut cells = vec![""; 15];
        (cells[0], cells[1], cells[13]) = ("a", "192.0.2.1", if position == 12 { "eno1" } else { "" });
        cells[position] = "Hunter@$2!hunter/two";
        let found = errors(format!("{header}\n{}", cells.join(",")));
        assert!(!found.concat().to_lowercase().contains("hunter"), "{found:?}");
    }
    assert!(!errors("name,bmc\na,https://root:hunter2@192.0.2.1").concat().contains("hunter"));
    let slipped = errors("name,bmc,serial,password\na,192.0.2.1,hunter2\nb,192.0.2.2,hunter2");
    assert_eq!(slipped, ["row 3, column \"serial\": duplicate serial: row 2 also has it"]);
    assert!(!errors("a,192.0.2.1,root,hunter2").concat().contains("hunter"));
}
