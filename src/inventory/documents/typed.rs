//! Fills our types from a tree. The type decides whether `123` is a number or text, and errors quote no value.

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Expected, IntoDeserializer, Unexpected, Visitor};

use super::tree::Node;
use crate::model::text::{FieldError, one_line};

/// In one host's settings. Free-form values take twenty times what they do in the tree.
const MAX_VALUES: usize = 100_000;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Mismatch(String);

impl de::Error for Mismatch {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self(one_line(&message.to_string(), 600))
    }

    fn invalid_type(_: Unexpected, expected: &dyn Expected) -> Self {
        let expected = expected.to_string();
        Self(match expected.as_str() {
            "a sequence" => "expected a list".into(),
            "u8" | "u16" | "u32" | "u64" => "expected a whole number in range".into(),
            _ if expected.starts_with("struct ") || expected == "a map" => "expected keys with values".into(),
            _ => format!("expected {expected}"),
        })
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self(format!("expected one of {}", expected.join(", ")))
    }

    fn unknown_field(_: &str, expected: &'static [&'static str]) -> Self {
        Self(format!("unknown field; the fields here are {}", expected.join(", ")))
    }
}

pub(super) fn typed<T: DeserializeOwned>(node: &Node) -> Result<T, FieldError> {
    if !fits(node, &mut { MAX_VALUES }) {
        return Err(FieldError::new("", format!("it has more than the limit of {MAX_VALUES} values")));
    }
    serde_path_to_error::deserialize(node).map_err(|error| {
        let path = error.path().to_string();
        // `{password:abc}`, with no space, is one key.
        let path = path.split([':', '=', ' ']).next().unwrap_or_default().trim_matches('.');
        FieldError::new(one_line(path, 80), error.into_inner().0)
    })
}

fn fits(node: &Node, room: &mut usize) -> bool {
    let Some(left) = room.checked_sub(1) else { return false };
    *room = left;
    match node {
        Node::List(items) => items.iter().all(|item| fits(item, room)),
        _ => node.entries().iter().all(|(_, value)| fits(value, room)),
    }
}

impl<'de> IntoDeserializer<'de, Mismatch> for &'de Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// A key with no value counts as absent.
fn entries(node: &Node) -> MapDeserializer<'_, impl Iterator<Item = (&str, &Node)>, Mismatch> {
    MapDeserializer::new(
        node.entries().iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (&**key, value)),
    )
}

macro_rules! whole_numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
            match self.text(&[]).and_then(|text| text.strip_suffix(".0").unwrap_or(&text).parse().ok()) {
                Some(number) => visitor.visit_u64(number),
                None => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &'de Node {
    type Error = Mismatch;

    /// For free-form values such as nmstate: only the usual spelling of a number or a boolean is one.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self {
            Node::Null | Node::Blank => visitor.visit_unit(),
            Node::Text { text, plain } => match (&**text, text.parse::<i64>()) {
                ("true" | "True" | "TRUE", _) if *plain => visitor.visit_bool(true),
                ("false" | "False" | "FALSE", _) if *plain => visitor.visit_bool(false),
                (text, Ok(number)) if *plain && number.to_string() == text => visitor.visit_i64(number),
                (text, _) => visitor.visit_borrowed_str(text),
            },
            Node::List(items) => SeqDeserializer::new(items.iter()).deserialize_any(visitor),
            Node::Map(_) => entries(self).deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self {
            Node::Text { text, .. } => visitor.visit_borrowed_str(text),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.text(&[]).map(|text| text.to_ascii_lowercase()).as_deref() {
            Some("true" | "yes" | "on") => visitor.visit_bool(true),
            Some("false" | "no" | "off") => visitor.visit_bool(false),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    /// Serde would fill a struct from a list, by position.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        match self {
            Node::List(_) => Err(de::Error::invalid_type(Unexpected::Seq, &visitor)),
            // In `{password: abc,def}` the stray key is half of a password, so it is not named.
            _ if self.entries().iter().any(|(key, value)| value.is_null() && !fields.contains(&&**key)) => {
                Err(Mismatch("there is an unknown key with no value; a value with a comma needs quotes".into()))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        match self {
            Node::Text { text, .. } => visitor.visit_enum((**text).into_deserializer()),
            _ => visitor.visit_enum(MapAccessDeserializer::new(entries(self))),
        }
    }

    whole_numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 f32 f64 char bytes byte_buf unit unit_struct seq tuple tuple_struct map identifier ignored_any
    }
}
