//! A request that did not succeed: what the BMC said, and what the profile makes of it.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde_json::Value;

use super::error::{BmcError, Cause};
use super::profile::{Meaning, Profile, Rule};
use super::resource::{Loose, has, local_path};
use super::wire::Reply;
use crate::model::text::one_line;

const MESSAGE_LIMIT: usize = 32;
const SHOWN_LIMIT: usize = 400;

/// It may quote a secret, so it leaves this module only through `error`.
#[derive(Clone, Default)]
pub(super) struct Fault {
    /// `None` for a task that failed, and when no reply came.
    pub status: Option<u16>,
    /// The last dotted part of each message id.
    ids: Vec<String>,
    texts: Vec<String>,
    /// Arguments, related properties and resolutions.
    details: Vec<String>,
    pub retry_after: Option<Duration>,
    rule: Option<Rule>,
    /// The rule that fits if the request was an insert or an eject.
    media_rule: Option<Rule>,
    /// Why the outcome is not known. The BMC may have acted.
    lost: Option<BmcError>,
}

impl Fault {
    pub(super) fn of(reply: &Reply, profile: &Profile) -> Self {
        Self { status: Some(reply.status), retry_after: reply.retry_after(), ..Self::in_body(&reply.body, profile) }
    }

    pub(super) fn in_body(body: &Value, profile: &Profile) -> Self {
        let mut fault = Self::default();
        fault.collect(body);
        let fitting: Vec<_> = profile.errors.iter().filter(|rule| fault.matches(rule)).collect();
        fault.rule = fitting.iter().find(|rule| !rule.means.is_about_media()).map(|rule| (*rule).clone());
        fault.media_rule = fitting.first().map(|rule| (*rule).clone());
        fault
    }

    /// As the answer to an insert or an eject.
    pub(super) fn of_media(mut self) -> Self {
        // What is missing may be the action itself, rather than the image.
        let names_a_url =
            self.texts.iter().chain(&self.details).any(|it| it.contains("://") && !it.contains("/redfish/"));
        self.rule = match self.media_rule.take() {
            Some(rule) if rule.means == Meaning::MediaUnreachable && self.status == Some(404) && !names_a_url => {
                self.rule
            }
            // Our own login has been taken by now, so this is the image's server speaking.
            Some(rule) if rule.means == Meaning::LoginRejected => Some(rule.meaning_instead(Meaning::MediaUnreachable)),
            rule => rule,
        };
        self
    }

    /// Whether it tells of a failure, whatever status it came with.
    pub(super) fn is_known_failure(&self) -> bool {
        [&self.rule, &self.media_rule].into_iter().flatten().any(|rule| rule.means.cause().is_some())
    }

    pub(super) fn lost(why: BmcError) -> Self {
        Self { lost: Some(why), ..Self::default() }
    }

    /// Messages come nested in many ways, so every level is searched, the most particular first.
    fn collect(&mut self, value: &Value) {
        if self.ids.len() + self.texts.len() >= MESSAGE_LIMIT {
            return;
        }
        match value {
            Value::String(page) => self.texts.extend(Value::from(without_markup(page)).text()),
            Value::Array(items) => items.iter().for_each(|item| self.collect(item)),
            Value::Object(object) => {
                for (key, inner) in object {
                    let key = key.to_ascii_lowercase();
                    if key.ends_with("extendedinfo") || ["error", "errors", "messages", "oem"].contains(&key.as_str()) {
                        self.collect(inner);
                    }
                }
                let ids = [value.at("MessageId"), value.at("code")].into_iter().filter_map(Value::as_str);
                self.ids.extend(ids.filter_map(|id| id.trim().rsplit('.').next()).map(str::to_owned));
                match value.at("Message") {
                    inner @ Value::Object(_) => {
                        self.texts.extend(inner.at("value").text());
                        self.collect(inner);
                    }
                    message => self.texts.extend(message.text()),
                }
                for key in ["MessageArgs", "RelatedProperties", "Resolution"] {
                    self.details.extend(value.at(key).texts().into_iter().take(MESSAGE_LIMIT));
                }
            }
            _ => {}
        }
    }

    fn matches(&self, rule: &Rule) -> bool {
        rule.ids.iter().any(|id| has(&self.ids, id)) || rule.texts.iter().any(|fragment| self.says(fragment))
    }

    pub(super) fn says(&self, fragment: &str) -> bool {
        let fragment = fragment.to_lowercase();
        self.ids.iter().chain(&self.texts).any(|text| text.to_lowercase().contains(&fragment))
    }

    pub(super) fn meaning(&self) -> Option<Meaning> {
        self.rule.as_ref().map(|rule| rule.means)
    }

    pub(super) fn is_lost(&self) -> bool {
        self.lost.is_some()
    }

    /// Whether the BMC turned the request itself down, for no reason that the profile knows.
    pub(super) fn is_unexplained(&self) -> bool {
        let about_the_request = matches!(self.status, None | Some(400 | 404 | 405 | 415 | 422 | 501));
        about_the_request && !self.is_lost() && matches!(self.meaning(), None | Some(Meaning::BadValue))
    }

    /// Whether the BMC names this parameter or property anywhere.
    pub(super) fn names(&self, name: &str) -> bool {
        let mut words =
            self.texts.iter().chain(&self.details).flat_map(|text| text.split(|c: char| !c.is_alphanumeric()));
        words.any(|word| word == name)
    }

    /// A path under `parent` that the BMC points to.
    pub(super) fn path_under(&self, parent: &str) -> Option<String> {
        let prefix = format!("{}/", parent.trim_end_matches('/'));
        let words = self.details.iter().chain(&self.texts).flat_map(|text| text.split([' ', '"', '\'', '(', ')']));
        words
            .map(|word| word.trim_end_matches(['.', ',']))
            .find(|word| word.len() > prefix.len() && word.starts_with(&prefix))
            .and_then(local_path)
    }

    /// For how long the same request is worth repeating.
    pub(super) fn retry_seconds(&self) -> u16 {
        match (&self.rule, self.status) {
            (Some(rule), _) => rule.retry_seconds(),
            (None, Some(409 | 423 | 429 | 502..=504)) => 60,
            (None, Some(408 | 500)) => 7,
            (None, _) if self.lost.as_ref().is_some_and(|why| why.cause != Cause::JobRunning) => 7,
            (None, _) => 0,
        }
    }

    /// `doing` completes "cannot …".
    pub(super) fn error(&self, doing: &str, secrets: &[String]) -> BmcError {
        if let Some(why) = &self.lost {
            return BmcError::new(why.cause, format!("cannot {doing}: {why}"));
        }
        let mut ids: Vec<&str> = self.ids.iter().map(String::as_str).collect();
        ids.retain(|id| !["GeneralError", "ExtendedInfo", ""].contains(id));
        ids.dedup();
        let mut texts: Vec<&str> = self.texts.iter().map(String::as_str).collect();
        texts.retain(|text| !text.contains("ExtendedInfo"));
        texts.dedup();
        if texts.is_empty() {
            texts.extend(self.details.iter().map(String::as_str));
        }
        let answer =
            self.status.map_or("the BMC's task failed".to_owned(), |status| format!("the BMC answered {status}"));
        let said = [ids.join(", "), texts.join(" ")].map(|part| one_line(&scrub(&part, secrets), SHOWN_LIMIT));
        let message = said.iter().filter(|part| !part.is_empty()).fold(answer, |all, part| format!("{all}: {part}"));
        let hint = self.rule.as_ref().and_then(|rule| rule.hint.as_deref());
        BmcError::new(self.cause(), format!("cannot {doing}: {message}")).or_hint(hint)
    }

    fn cause(&self) -> Cause {
        self.meaning().and_then(Meaning::cause).unwrap_or(match self.status {
            Some(401) => Cause::LoginRejected,
            Some(403) => Cause::Forbidden,
            Some(404 | 410) => Cause::NotFound,
            Some(408 | 423 | 429 | 502..=504) => Cause::Busy,
            Some(500) => Cause::Internal,
            _ => Cause::Refused,
        })
    }
}

fn without_markup(page: &str) -> String {
    let pieces = page.split('<').enumerate().map(|(index, piece)| match piece.split_once('>') {
        Some((_, text)) if index > 0 => text,
        _ => piece,
    });
    pieces.flat_map(str::split_whitespace).take(SHOWN_LIMIT).collect::<Vec<_>>().join(" ")
}

/// Removes what we know to be secret, and what has the shape of one of our media URLs: a BMC may quote an earlier one.
fn scrub(text: &str, secrets: &[String]) -> String {
    static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u:https?(://|%3a))[^ \t\r\n"'<>]+|[0-9a-fA-F]{32,}"#).expect("a fixed pattern")
    });
    let mut text = SHAPES.replace_all(text, "[hidden]").into_owned();
    // Blanking a letter or two out of every word would give such a password away, and the message too.
    for secret in secrets.iter().filter(|secret| secret.len() > 3) {
        let lower = text.to_ascii_lowercase();
        let (mut kept, mut from) = (String::new(), 0);
        for (start, found) in lower.match_indices(&secret.to_ascii_lowercase()) {
            kept.extend([text.get(from..start).unwrap_or_default(), "[hidden]"]);
            from = start + found.len();
        }
        text = kept + text.get(from..).unwrap_or_default();
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(body: Value) -> String {
        let fault = Fault { status: Some(400), ..Fault::in_body(&body, &Profile::default()) };
        fault.error("act", &["Hunter2".into()]).to_string().replace("cannot act: the BMC answered 400", "")
    }

    #[test]
    fn error_bodies_of_any_shape_give_their_id_and_text() {
        let entry = json!({"MessageId": "Base.v1_4_0.Bad", "Message": "No."});
        for (body, expected) in [
            (json!({"error": {"code": "Base.1.GeneralError", "@Message.ExtendedInfo": [entry]}}), ": Bad: No."),
            (json!({"error": {"@Message.ExtendedInfo": entry}}), ": Bad: No."),
            (json!({"Image@Message.ExtendedInfo": [entry]}), ": Bad: No."),
            (json!({"Messages": [{"MessageID": "iLO.0.10.Bad", "MessageArgs": ["Image"]}]}), ": Bad: Image"),
            (json!([entry]), ": Bad: No."),
            (json!({"error": "No."}), ": No."),
            (json!({"error": {"code": "Base.1.0.Bad", "message": {"lang": "en", "value": "No."}}}), ": Bad: No."),
            (json!("<html><h1>Not\r\nhere</h1></html>"), ": Not here"),
            (json!(""), ""),
            (json!(7), ""),
        ] {
            assert_eq!(shown(body), expected);
        }
    }

    #[test]
    fn secrets_that_a_bmc_quotes_are_hidden() {
        let text = format!("é HUNTER2 cannot get HTTP://a/b.iso or /m/{}.iso", "ab".repeat(16));
        assert_eq!(shown(json!({"message": text})), ": é [hidden] cannot get [hidden] or /m/[hidden].iso");
    }
}
