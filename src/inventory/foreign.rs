//! Formats that people keep hosts in and that we do not read. Naming one says more than a parser's errors would.

use std::sync::LazyLock;

use regex::bytes::{RegexSet, RegexSetBuilder};

use super::Problem;

pub(super) const FORMATS_READ: &str = "the formats that are read are CSV, xlsx, enrollment requests in YAML or JSON, \
    BareMetalHosts, install-config, agent-config and nodes-config";
const SAMPLE_BYTES: usize = 16 << 10;

const SIGNATURES: [(&[u8], &str); 10] = [
    (b"%PDF-", "PDF documents"),
    (b"{\\rtf", "RTF documents"),
    (b"\x1f\x8b", "gzip archives"),
    (b"\xfd7zXZ", "xz archives"),
    (b"7z\xbc\xaf", "7z archives"),
    (b"\x89PNG", "pictures"),
    (b"\xff\xd8\xff", "pictures"),
    (b"SQLite format 3", "SQLite databases"),
    (b"$ANSIBLE_VAULT", "Ansible vaults"),
    (b"\xd0\xcf\x11\xe0", "old .xls files and encrypted workbooks"),
];

/// By a part that the archive holds.
const ARCHIVES: [(&str, &str); 4] = [
    ("content.xml", "OpenDocument files (.ods)"),
    ("xl/workbook.bin", "binary workbooks (.xlsb)"),
    ("word/document.xml", "Word documents"),
    ("Index/Document.iwa", "Numbers documents"),
];

/// The first that fits wins.
const TEXTS: [(&str, &str); 13] = [
    (r"(?i)\A\s*<(!doctype html|html|table)", "HTML pages"),
    (r"\A\s*<[?!a-zA-Z]", "XML files"),
    (r"\A#!", "scripts"),
    (r"(?m)^\s*\{%|^\s*\{\{|(:|-) +\{\{", "unfilled Jinja or Helm templates"),
    (r#"(?m)^((resource|variable|module|provider|data) +"|(locals|terraform) *\{)"#, "Terraform files"),
    (r"(?m)^\s*\{.*\}\s*\n\s*\{.*\}\s*$", "JSON Lines files"),
    (r"(?m)^\s*(//|/\*)|[,{\[] *(//|/\*)", "JSON files with comments"),
    (r"(?m)\bansible_[a-z]+ *=|^\[[\w.-]+:(vars|children)\]", "Ansible inventories"),
    (r#"(?m)^\s*\[\[[\w.-]+\]\]\s*$|^\[[\w."-]+\]\s*\n\s*[\w-]+ += +["\[]"#, "TOML files"),
    (r"(?m)^\[[\w.-]+\]\s*\n\s*[\w-]+ *=", "INI files"),
    (r"(?m)^\[[\w.-]+\]\s*$|^[\w.-]+ +\w+=\S", "Ansible inventories"),
    (r"(?m)^[\w-]+ += +[\[{]\s*$", "Terraform files"),
    (r"(?im)^ *(host ?name|name|host|node) +[\w /-]+\n *[\w.-]+ +\S", "tables whose columns are lined up with spaces"),
];

/// `plural` is such as "Ansible inventories".
pub(super) fn not_read(plural: &str) -> Problem {
    Problem::new(format!("{plural} are not read; {FORMATS_READ}"))
}

pub(super) fn by_signature(bytes: &[u8]) -> Option<Problem> {
    SIGNATURES.iter().find(|(signature, _)| bytes.starts_with(signature)).map(|(_, name)| not_read(name))
}

pub(super) fn by_part(name: &str) -> Option<Problem> {
    ARCHIVES.iter().find(|(part, _)| *part == name).map(|(_, name)| not_read(name))
}

/// For text that has turned out to be none of ours.
pub(super) fn by_text(text: &str) -> Option<Problem> {
    static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
        RegexSetBuilder::new(TEXTS.map(|(pattern, _)| pattern)).unicode(false).build().expect("fixed patterns")
    });
    let first = PATTERNS.matches(&text.as_bytes()[..text.len().min(SAMPLE_BYTES)]).into_iter().next()?;
    Some(not_read(TEXTS[first].1))
}
