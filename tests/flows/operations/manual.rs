//! The manual keeps up with the source.

use std::collections::BTreeSet;

use rackjoin::model::code::{Code, Explanation, GROUPS, Group, explanations};
use serde_json::{Value, json};

use super::{captures, product_sources, texts_below};
use crate::cli::run;
use crate::rig::binary;

const GENERATED: &str = "<!-- The rest of this page is generated from src/model/code.rs. -->\n";

fn section(group: &Group) -> String {
    let row = |Explanation { code, cause, remedy, page }: &Explanation| {
        let link = page.map(|page| format!(" ([more]({page}))")).unwrap_or_default();
        format!("| `{code}` | {cause} | {remedy}{link} |\n")
    };
    let note = group.note.map(|note| format!("{note}\n\n")).unwrap_or_default();
    let rows: String = group.explanations.iter().map(row).collect();
    format!("\n## {}\n\n{note}| Code | Cause | What to do |\n|---|---|---|\n{rows}", group.title)
}

#[test]
fn troubleshooting_has_the_table_of_error_codes() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/troubleshooting.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (head, written) = page.split_once(GENERATED).unwrap();
    let generated: String = GROUPS.iter().map(section).collect();
    if std::env::var_os("RACKJOIN_UPDATE_FIXTURES").is_some() {
        return std::fs::write(path, [head, GENERATED, &generated].concat()).unwrap();
    }
    let difference = written.lines().zip(generated.lines()).find(|(written, generated)| written != generated);
    assert!(written == generated, "rewrite the page with RACKJOIN_UPDATE_FIXTURES=1: {difference:#?}");
}

#[test]
fn the_sections_that_error_codes_refer_to_exist() {
    let pages = texts_below("docs");
    let anchor = |title: &str| title.to_lowercase().replace(' ', "-").replace(['`', ',', '\''], "");
    for link in explanations().filter_map(|explanation| explanation.page) {
        let (file, section) = link.split_once('#').unwrap_or((link, ""));
        let (_, text) = pages.iter().find(|(path, _)| path[1..] == *file).expect(link);
        let titles = captures(r"(?m)^#+ (.*)", text);
        assert!(section.is_empty() || titles.iter().any(|title| anchor(title) == section), "{link}");
    }
}

#[tokio::test]
async fn a_code_is_explained_with_no_service() {
    let explain = async |words: &str, status| run(&mut binary(), &format!("explain {words}"), status).await;
    let Explanation { cause, remedy, page, .. } = Code::CsrHeld.explanation().unwrap();
    let (text, _) = explain("csr_held", 0).await;
    assert!([cause, remedy, "docs/csrs.md"].iter().all(|part| text.contains(part)), "{text}");
    let document: Value = serde_json::from_str(&explain("csr_held --json", 0).await.0).unwrap();
    assert_eq!(document, json!({"code": "csr_held", "cause": cause, "remedy": remedy, "page": page}));
    let (text, error) = explain("csr_hled", 1).await;
    assert!(text.is_empty() && error.contains("Did you mean csr_held"), "{error}");
}

#[test]
fn every_error_code_is_used() {
    let sources = product_sources().into_iter().filter(|(path, _)| path != "/model/code.rs");
    let source: String = sources.map(|(_, text)| text).collect();
    let used: BTreeSet<_> = captures(r"\bCode::(\w+)", &source).into_iter().collect();
    let unused: Vec<_> = explanations().map(|it| format!("{:?}", it.code)).filter(|it| !used.contains(it)).collect();
    assert!(unused.is_empty(), "{unused:?}");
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
    let ended = "enrollments overlays batches plans plan_rows machines removals sessions sources source_devices \
                 power_actions discoveries";
    let kept = "installation clusters credentials pins images tokens idempotency_keys hosts host_addresses held_csrs \
                events event_counter lease webhooks";
    let decided: BTreeSet<_> = ended.split(' ').chain(kept.split(' ')).collect();
    for (file, sql) in texts_below("migrations") {
        for table in captures(r"CREATE TABLE (\w+)", &sql) {
            assert!(decided.contains(table.as_str()), "{table}, in {file}");
        }
    }
}
