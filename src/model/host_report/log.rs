//! Making a host's log fit to be stored and shown.

use std::sync::LazyLock;

use regex::Regex;

use super::Report;

const LOG_LIMIT: usize = 16 * 1024;
const REDACTED: &str = "[redacted]";

impl Report {
    /// The end of the log, without terminal codes, `known_secrets` or anything that looks like a credential.
    pub fn clean_log(&self, known_secrets: &[&str]) -> String {
        static TERMINAL_CODES: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\x1b\[[0-9;?]*[A-Za-z]|[\p{Cc}&&[^\n\t]]").expect("a constant"));
        // Each pattern's group, if it has one, is the part to keep.
        static CREDENTIALS: LazyLock<[Regex; 8]> = LazyLock::new(|| {
            [
                r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)",
                r"eyJ[A-Za-z0-9_=.+/-]{16,}",
                r"(/h/)[A-Za-z0-9_-]{8,}",
                r"(?i-u:(bearer |authorization: basic ))[A-Za-z0-9_=.+/~-]{8,}",
                r"(://)[^/@\s]+@",
                r#"(data:[a-z0-9/;=-]*,)[^\s"']+"#,
                r#"((?i-u:password|passwd|token|secret|psk|"auth|key-data)(?:"\s*:\s*"|=["']?))[^\s"'&]+"#,
                r"((?:token|key-data): )[A-Za-z0-9_=.+/-]{16,}",
            ]
            .map(|pattern| Regex::new(pattern).expect("a constant"))
        });
        let mut log = TERMINAL_CODES.replace_all(&self.log, "").into_owned();
        for pattern in CREDENTIALS.iter() {
            log = pattern.replace_all(&log, format!("${{1}}{REDACTED}")).into_owned();
        }
        for secret in known_secrets.iter().filter(|secret| !secret.is_empty()) {
            log = log.replace(secret, REDACTED);
        }
        let log = log.trim();
        log.split_at(log.ceil_char_boundary(log.len().saturating_sub(LOG_LIMIT))).1.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::host_report::ReportEvent;

    fn cleaned(log: &str) -> String {
        Report { boot_id: "b".into(), event: ReportEvent::InstallFailed, unit: None, log: log.into() }
            .clean_log(&["hunter2", ""])
    }

    #[test]
    fn logs_lose_their_secrets_and_keep_their_causes() {
        for (log, expected) in [
            (
                "--ignition-url https://a:1/h/0123456789abcdef/ignition",
                "--ignition-url https://a:1/h/[redacted]/ignition",
            ),
            ("login hun\x1b[0mter2 failed\r\n", "login [redacted] failed"),
            ("Authorization: Bearer abcdefghijkl", "Authorization: Bearer [redacted]"),
            ("sent eyJhbGciOiJSUzI1NiJ9.eyJzdWIi.c2ln twice", "sent [redacted] twice"),
            (r#"{"auth": "dXNlcjpwdw=="}"#, r#"{"auth": "[redacted]"}"#),
            ("GET /v2?token=abc&scope=x", "GET /v2?token=[redacted]&scope=x"),
            ("client-key-data: LS0tLS1CRUdJTiBSU0E=", "client-key-data: [redacted]"),
            ("via http://me:pw@proxy:3128/", "via http://[redacted]proxy:3128/"),
            ("a\n-----BEGIN EC PRIVATE KEY-----\nMHc\n-----END EC PRIVATE KEY-----\nb", "a\n[redacted]\nb"),
            ("source data:;base64,c2VjcmV0 is bad", "source data:;base64,[redacted] is bad"),
        ] {
            assert_eq!(cleaned(log), expected);
        }
        for harmless in [
            "unable to retrieve auth token: invalid username/password: unauthorized",
            "pinging https://registry.example.com:5000/v2/: no route to host",
            "dial https://api.example.com:6443: connection refused",
        ] {
            assert_eq!(cleaned(harmless), harmless);
        }
    }

    #[test]
    fn a_long_log_keeps_its_end() {
        let log = cleaned(&format!("{}the cause", "é".repeat(LOG_LIMIT)));
        assert!(log.len() <= LOG_LIMIT && log.ends_with("éthe cause"));
    }
}
