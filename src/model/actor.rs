//! Who asked for something, and why.

use serde::{Deserialize, Serialize};

use super::text::FieldError;

const REASON_LIMIT: usize = 500;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    /// A token's name, `user:NAME` for a person who signed on, or `source:NAME`.
    #[serde(rename = "actor")]
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl From<&str> for Actor {
    fn from(name: &str) -> Self {
        Self { name: name.to_owned(), reason: None }
    }
}

/// `None` if it is blank.
pub fn reason(text: &str) -> Result<Option<String>, FieldError> {
    let text = text.trim();
    if text.chars().count() > REASON_LIMIT || text.contains(char::is_control) {
        return Err(FieldError::new("reason", format!("give one line of at most {REASON_LIMIT} characters")));
    }
    Ok((!text.is_empty()).then(|| text.to_owned()))
}
