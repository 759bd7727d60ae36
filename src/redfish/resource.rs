//! Reading what a BMC sent, whatever its types and letter case.

use std::sync::LazyLock;

use serde_json::Value;
use url::{Position, Url};

const LINK_LIMIT: usize = 1024;

#[derive(Debug, Clone, Default)]
pub(super) struct Resource {
    /// Where it was read from, which its own `@odata.id` does not always say.
    pub path: String,
    pub body: Value,
    pub etag_header: Option<String>,
    /// The length of the reply, in bytes.
    pub size: usize,
}

impl Resource {
    pub(super) fn at(&self, keys: &str) -> &Value {
        self.body.at(keys)
    }

    pub(super) fn id(&self) -> String {
        self.at("Id").text().unwrap_or_else(|| last_segment(&self.path).to_owned())
    }

    /// The ETags that it came with, the header's first.
    pub(super) fn etags(&self) -> impl Iterator<Item = String> {
        let usable = |tag: &String| {
            !tag.trim_start_matches("W/").trim_matches('"').is_empty() && http::HeaderValue::from_str(tag).is_ok()
        };
        self.etag_header.clone().into_iter().chain(self.at("@odata.etag").text()).filter(usable)
    }

    /// The action whose name ends so, wherever the vendor put it.
    pub(super) fn action(&self, ending: &str) -> Option<Action<'_>> {
        let listed = self.body.find(ending, &|details| Some(Action { target: details.at("target").link()?, details }));
        listed.or_else(|| {
            let details = self.at("Actions").as_object()?.get(&format!("#{ending}")).filter(|it| it.is_object())?;
            Some(Action { target: self.usual_target(ending), details })
        })
    }

    /// Like `action`, but a list of actions that is there and empty stands for the standard ones.
    pub(super) fn standard_action(&self, name: &str) -> Option<Action<'_>> {
        let is_blank = self.at("Actions").as_object().is_some_and(|actions| actions.is_empty());
        self.action(name)
            .or_else(|| is_blank.then(|| Action { target: self.usual_target(name), details: &Value::Null }))
    }

    /// Where Redfish says that an action goes.
    pub(super) fn usual_target(&self, name: &str) -> String {
        format!("{}/Actions/{name}", self.path.trim_end_matches('/'))
    }

    /// The link whose name ends so, wherever the vendor put it.
    pub(super) fn find_link(&self, ending: &str) -> Option<String> {
        self.body.find(ending, &Value::link)
    }
}

pub(super) struct Action<'a> {
    pub target: String,
    pub details: &'a Value,
}

pub(super) trait Loose {
    /// The value under keys joined by `/`, or null.
    fn at(&self, keys: &str) -> &Value;
    /// Trimmed and not empty. A number counts.
    fn text(&self) -> Option<String>;
    fn is(&self, word: &str) -> bool;
    fn flag(&self) -> Option<bool>;
    fn number(&self) -> Option<u64>;
    /// A lone value counts as a list of one.
    fn list(&self) -> &[Value];
    fn texts(&self) -> Vec<String>;
    fn link(&self) -> Option<String>;
    fn links(&self) -> Vec<String>;
    /// The first thing that `take` makes of a value, at any depth, whose key has this ending.
    fn find<'a, T>(&'a self, ending: &str, take: &impl Fn(&'a Value) -> Option<T>) -> Option<T>;
}

impl Loose for Value {
    fn at(&self, keys: &str) -> &Value {
        let found = keys.split('/').try_fold(self, |value, key| {
            let object = value.as_object()?;
            object.get(key).or_else(|| Some(object.iter().find(|(name, _)| name.eq_ignore_ascii_case(key))?.1))
        });
        found.unwrap_or(&Value::Null)
    }

    fn text(&self) -> Option<String> {
        match self {
            Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    fn is(&self, word: &str) -> bool {
        self.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case(word))
    }

    fn flag(&self) -> Option<bool> {
        self.as_bool().or_else(|| match self.text()?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "enabled" | "1" => Some(true),
            "false" | "no" | "disabled" | "0" => Some(false),
            _ => None,
        })
    }

    fn number(&self) -> Option<u64> {
        self.as_u64().or_else(|| self.text()?.parse::<f64>().ok().filter(|n| *n >= 0.0).map(|n| n as u64))
    }

    fn list(&self) -> &[Value] {
        match self {
            Value::Array(items) => items,
            Value::Null => &[],
            lone => std::slice::from_ref(lone),
        }
    }

    fn texts(&self) -> Vec<String> {
        self.list().iter().filter_map(Value::text).collect()
    }

    fn link(&self) -> Option<String> {
        [self, self.at("@odata.id"), self.at("href")].into_iter().find_map(Value::as_str).and_then(local_path)
    }

    fn links(&self) -> Vec<String> {
        self.list().iter().filter_map(Value::link).collect()
    }

    fn find<'a, T>(&'a self, ending: &str, take: &impl Fn(&'a Value) -> Option<T>) -> Option<T> {
        let (object, lower) = (self.as_object()?, ending.to_ascii_lowercase());
        let mut here = object.iter().filter(|(key, _)| key.to_ascii_lowercase().ends_with(&lower));
        here.find_map(|(_, value)| take(value)).or_else(|| object.values().find_map(|value| value.find(ending, take)))
    }
}

/// A link as a path on the BMC that we are talking to. A host in it is dropped: behind NAT a BMC names itself by an
/// address that means nothing here, and no link may lead elsewhere.
pub(super) fn local_path(link: &str) -> Option<String> {
    static BASE: LazyLock<Option<Url>> = LazyLock::new(|| Url::parse("https://bmc.invalid/").ok());
    let link = link.trim();
    if !link.contains('/') || link.len() > LINK_LIMIT {
        return None;
    }
    let url = BASE.as_ref()?.join(link).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    Some(url[Position::BeforePath..Position::AfterQuery].to_owned())
}

pub(super) fn last_segment(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

pub(super) fn same_path(one: &str, other: &str) -> bool {
    one.trim_end_matches('/').eq_ignore_ascii_case(other.trim_end_matches('/'))
}

pub(super) fn has(words: &[String], word: &str) -> bool {
    words.iter().any(|own| own.eq_ignore_ascii_case(word))
}

/// Text that says something, unlike what firmware puts in a field that nobody filled.
pub(super) fn meaningful(value: &Value) -> Option<String> {
    const PLACEHOLDERS: &str = "none|null|n/a|na|unknown|not available|not specified|not present|not applicable|\
                                default string|to be filled by o.e.m.|system serial number|0123456789|123456789|\
                                1234567890|01234567890123456789ab";
    value.text().filter(|text| {
        text.chars().any(|c| c.is_alphanumeric() && c != '0')
            && !PLACEHOLDERS.split('|').any(|placeholder| text.eq_ignore_ascii_case(placeholder))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn links_are_always_paths_on_the_same_bmc() {
        for (link, path) in [
            (json!({"@odata.id": "/redfish/v1/Systems/1#/Oem"}), Some("/redfish/v1/Systems/1")),
            (json!({"href": "redfish/v1/a b"}), Some("/redfish/v1/a%20b")),
            (json!("https://other.example/redfish/v1?$skip=2"), Some("/redfish/v1?$skip=2")),
            (json!("//other.example/x"), Some("/x")),
            (json!("file:///etc/passwd"), None),
            (json!({"@odata.id": 7}), None),
            (json!(""), None),
        ] {
            assert_eq!(link.link().as_deref(), path, "{link}");
        }
    }

    #[test]
    fn odd_types_and_letter_case_are_read() {
        let body = json!({"inserted": "True", "Id": 1, "Size": "4.8e11", "Types": "CD", "Boot": 3});
        assert_eq!(body.at("Inserted").flag(), Some(true));
        assert_eq!(body.at("Id").text().as_deref(), Some("1"));
        assert_eq!(body.at("Size").number(), Some(480_000_000_000));
        assert_eq!(body.at("Types").texts(), ["CD"]);
        assert!(body.at("Boot/Target").is_null());
    }
}
