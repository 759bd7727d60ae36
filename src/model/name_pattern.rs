//! One pattern for the names of many hosts.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::names::Hostname;
use super::text::{Invalid, checked_string};

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{(n{1,6}|serial)\}").expect("a valid pattern"));

checked_string! {
    /// A hostname with `{n}` for a number from 0, `{nn}` for one of two digits, or `{serial}`.
    NamePattern, check
}

fn check(text: &str) -> Result<String, Invalid> {
    let pattern = NamePattern(text.trim().to_ascii_lowercase());
    if !PLACEHOLDER.is_match(&pattern.0) {
        return Err(Invalid::new("the pattern needs {n}, {nn} or {serial}, as in worker-{nn}.example.com"));
    }
    pattern.fill(0, "a")?;
    Ok(pattern.0)
}

impl Default for NamePattern {
    fn default() -> Self {
        Self("worker-{n}".to_owned())
    }
}

impl NamePattern {
    pub fn is_numbered(&self) -> bool {
        self.0.contains("{n")
    }

    pub fn fill(&self, number: u32, serial: &str) -> Result<Hostname, Invalid> {
        let serial = serial.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let value = |found: &Captures<'_>| match &found[1] {
            "serial" => serial.trim_matches('-').to_owned(),
            digits => format!("{number:0width$}", width = digits.len()),
        };
        PLACEHOLDER.replace_all(&self.0, value).parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_padded_and_serials_made_fit() {
        let fill = |pattern: &str| pattern.parse::<NamePattern>().and_then(|it| it.fill(7, "CZ 12/ab."));
        assert_eq!(fill("w{n}").unwrap().as_str(), "w7");
        assert_eq!(fill(" R7-{NNN}.example.com").unwrap().as_str(), "r7-007.example.com");
        assert_eq!(fill("{serial}.example.com").unwrap().as_str(), "cz-12-ab.example.com");
        for wrong in ["worker", "worker-{i}", "w_{n}", "{n}-{rack}"] {
            assert!(fill(wrong).is_err(), "{wrong}");
        }
    }
}
