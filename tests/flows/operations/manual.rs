//! The manual keeps up with the source.

use std::collections::BTreeSet;

use super::{captures, product_sources, texts_below};
use crate::cli::run;
use crate::rig::binary;

fn codes_in_the_source() -> BTreeSet<String> {
    let source: String = product_sources().into_iter().map(|(_, text)| text).collect();
    let mut codes = BTreeSet::new();
    for pattern in [
        r#"(?:Failure::new|WorkError::permanent|WorkError::transient|Refusal::conflict)\(\s*"([a-z_]+)""#,
        r#"Problem::new\(\s*[\w:]+,\s*"([a-z_]+)""#,
        // A code, a message and a hint, on their way to one of those.
        r#"[\s(]\(\s*"([a-z]+_[a-z_]+)",\s*(?:format!\(.*\)|"[^"]* [^"]*"(?:\.to_owned\(\))?),\s*["&]"#,
        r#"\brefus\w*\(\s*"([a-z]+_[a-z_]+)""#,
        r#"(?m)^    [A-Z]\w+ "(bmc_[a-z_]+)"$"#,
    ] {
        codes.extend(captures(pattern, &source));
    }
    for name in captures(r"(?:Failure::new|WorkError::\w+|Refusal::conflict)\(\s*([A-Z_]+),", &source) {
        codes.extend(captures(&format!(r#"const {name}: &str = "([a-z_]+)""#), &source));
    }
    for body in captures(r"(?s)fn code\(&self\) -> &'static str \{(.*?)\n    \}", &source) {
        codes.extend(captures(r#""([a-z_]+)""#, &body));
    }
    codes
}

#[test]
fn troubleshooting_lists_every_error_code_and_no_other() {
    let page = include_str!("../../../docs/troubleshooting.md");
    let rows = captures(r"(?m)^\| `([a-z_]+)` \|", page);
    let mut listed: BTreeSet<_> = rows.into_iter().collect();
    let pages = texts_below("docs");
    for line in page.lines().filter(|line| line.starts_with("| [")) {
        let name = format!("/{}", captures(r"\]\(([\w-]+\.md)", line)[0]);
        let (_, text) = pages.iter().find(|(path, _)| *path == name).unwrap();
        for code in captures(r"`([a-z_]+)`", line) {
            assert!(text.contains(&format!("`{code}`")), "{name} does not explain {code}");
            listed.insert(code);
        }
    }
    let known = codes_in_the_source();
    let (missing, stale): (Vec<_>, Vec<_>) = (known.difference(&listed).collect(), listed.difference(&known).collect());
    assert!(missing.is_empty() && stale.is_empty(), "not in the page: {missing:?}; not in the source: {stale:?}");
}

#[tokio::test]
async fn every_setting_is_documented_and_has_its_variable() {
    let (help, page) = (run(&mut binary(), "serve --help", 0).await.0, include_str!("../../../docs/settings.md"));
    let flags = captures(r"(?m)^ +--([a-z-]+) <", &help);
    assert!(flags.len() > 20, "{help}");
    for flag in flags {
        assert!(page.contains(&format!("`--{flag}`")), "--{flag} is not in the page");
        assert!(help.contains(&format!("RACKJOIN_{}", flag.to_uppercase().replace('-', "_"))), "--{flag}");
    }
}

/// A new table may hold work to be done, which `app::restore` must end and the manual must list.
#[test]
fn what_a_restore_does_is_decided_for_every_table() {
    let ended = "enrollments overlays batches plans plan_rows removals sessions sources source_devices";
    let kept = "installation clusters credentials pins images tokens idempotency_keys hosts host_addresses held_csrs \
                events event_counter lease webhooks";
    let decided: BTreeSet<_> = ended.split(' ').chain(kept.split(' ')).collect();
    for (file, sql) in texts_below("migrations") {
        for table in captures(r"CREATE TABLE (\w+)", &sql) {
            assert!(decided.contains(table.as_str()), "{table}, in {file}");
        }
    }
}
