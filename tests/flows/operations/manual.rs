//! The manual keeps up with the source.

use std::collections::BTreeSet;

use rackjoin::model::code::explanations;

use super::{captures, product_sources, texts_below};
use crate::cli::run;
use crate::rig::binary;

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
