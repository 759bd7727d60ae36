//! What was typed, and what is wrong with it. Fields are named as the API names them, so its errors find their field.

mod field;

use std::fmt::Display;
use std::str::FromStr;

use askama::Template;
use axum::extract::multipart::MultipartError;
use axum::extract::{FromRequest, Multipart, Request};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, StatusCode, Uri};

pub use self::field::Choice;
use super::parts;
use crate::access::refusal::Refusal;
use crate::edge::problem::{Problem, Reply};
use crate::edge::{BODY_LIMIT, Upload, small_part};
use crate::model::code::Code;
use crate::model::failure::Failure;
use crate::model::node::Labels;
use crate::model::secret::Secret;
use crate::model::text::{FieldError, is_within, one_line};

const MAX_FIELDS: usize = 200;
const MAX_ERRORS_SHOWN: usize = 200;

#[derive(Default)]
pub struct Form {
    values: Vec<(String, String)>,
    pub upload: Option<Upload>,
    errors: Vec<FieldError>,
    /// A refusal that concerns no one field.
    failure: Option<Failure>,
}

#[derive(Template)]
#[template(path = "parts/errors.html")]
pub struct Summary<'a> {
    errors: &'a [FieldError],
    omitted: usize,
    failure: &'a Option<Failure>,
}

impl askama::filters::HtmlSafe for Summary<'_> {}

impl Form {
    pub fn of_query(uri: &Uri) -> Self {
        Self::decode(uri.query().unwrap_or_default().as_bytes())
    }

    fn decode(text: &[u8]) -> Self {
        Self { values: url::form_urlencoded::parse(text).into_owned().take(MAX_FIELDS).collect(), ..Self::default() }
    }

    pub async fn read(request: Request) -> Reply<Self> {
        if request.method() != Method::POST {
            return Ok(Self::of_query(request.uri()));
        }
        if !request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
            let body = Bytes::from_request(request, &()).await;
            return body.map(|body| Self::decode(&body)).map_err(|error| unreadable(error.status()));
        }
        let parts = Multipart::from_request(request, &()).await.map_err(|error| unreadable(error.status()))?;
        Self::of_parts(parts).await
    }

    async fn of_parts(mut parts: Multipart) -> Reply<Self> {
        let broken = |error: MultipartError| unreadable(error.status());
        let (mut form, mut room) = (Self::default(), BODY_LIMIT);
        for _ in 0..MAX_FIELDS {
            let Some(part) = parts.next_field().await.map_err(broken)? else { break };
            match part.file_name().map(str::to_owned) {
                Some(name) if name.is_empty() => {}
                Some(name) => form.upload = Some(Upload { name, bytes: part.bytes().await.map_err(broken)? }),
                None => {
                    let name = part.name().unwrap_or_default().to_owned();
                    let text = small_part(part, &mut room).await.map_err(broken)?;
                    let text = text.ok_or_else(|| unreadable(StatusCode::PAYLOAD_TOO_LARGE))?;
                    form.values.push((name, String::from_utf8_lossy(&text).into_owned()));
                }
            }
        }
        Ok(form)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// As it was typed.
    pub fn value(&self, name: &str) -> &str {
        self.pairs().find(|(other, _)| *other == name).map_or("", |(_, value)| value)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.value(name).trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Not trimmed: a password may start or end with a space.
    pub fn secret(&self, name: &str) -> Option<Secret> {
        Some(self.value(name)).filter(|text| !text.is_empty()).map(Secret::new)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    /// Gives a field a value unless the browser sent one.
    pub fn suggest(&mut self, name: &str, value: impl ToString) {
        self.values.push((name.to_owned(), value.to_string()));
    }

    /// Drops the other fields, as if they had not been sent.
    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.values.retain(|(name, _)| is_kept(name));
    }

    /// Fills an edit form with what is stored.
    pub fn start_from(&mut self, stored: impl IntoIterator<Item = (&'static str, String)>) {
        stored.into_iter().for_each(|(name, value)| self.suggest(name, value));
    }

    /// `None` if the field is empty, or wrong, which is then recorded.
    pub fn with<T, E: Display>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        parse(&self.text(name)?).map_err(|error| self.reject(name, error)).ok()
    }

    pub fn optional<T: FromStr<Err: Display>>(&mut self, name: &str) -> Option<T> {
        self.with(name, str::parse)
    }

    pub fn required<T: FromStr<Err: Display>>(&mut self, name: &str) -> Option<T> {
        if self.text(name).is_none() {
            self.reject(name, "this is required");
        }
        self.optional(name)
    }

    pub fn required_secret(&mut self, name: &str) -> Option<Secret> {
        self.required::<String>(name).and_then(|_| self.secret(name))
    }

    pub fn number<T: FromStr>(&mut self, name: &str) -> Option<T> {
        self.with(name, |text| text.parse().map_err(|_| "give a whole number in the range that this allows"))
    }

    /// Items with commas or white space between them.
    pub fn list_with<T, E: Display>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, E>) -> Vec<T> {
        let items = |text: &str| -> Result<Vec<T>, E> {
            text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty()).map(parse).collect()
        };
        self.with(name, items).unwrap_or_default()
    }

    pub fn list<T: FromStr<Err: Display>>(&mut self, name: &str) -> Vec<T> {
        self.list_with(name, str::parse)
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        self.value(name).lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect()
    }

    pub fn labels(&mut self, name: &str) -> Labels {
        let pairs = self.list_with(name, |item| match item.split_once('=') {
            Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
            None => Err(format!("\"{}\" is not of the form key=value", one_line(item, 60))),
        });
        let mut labels = Labels::new();
        for (key, value) in pairs {
            if labels.insert(key.clone(), value).is_some() {
                self.reject(name, format!("{} is given twice", one_line(&key, 60)));
            }
        }
        labels
    }

    /// YAML, of which JSON is a part.
    pub fn document<T: serde::de::DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        let text = Some(self.value(name).to_owned()).filter(|text| !text.trim().is_empty())?;
        serde_saphyr::from_str(&text).map_err(|error| self.reject(name, one_line(&error.to_string(), 300))).ok()
    }

    pub fn reject(&mut self, name: &str, message: impl Display) {
        self.errors.push(FieldError::new(name, message.to_string()));
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty() || self.failure.is_some()
    }

    /// `value`, if every field was right.
    pub fn sound<T>(&self, value: T) -> Option<T> {
        (!self.has_errors()).then_some(value)
    }

    /// Keeps a refusal that the person can do something about, to show it with the form.
    pub fn absorb<T>(&mut self, outcome: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
        match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(Refusal::Invalid(errors)) => self.errors.extend(errors),
            Err(Refusal::Conflict(failure)) => self.failure = Some(failure),
            Err(refusal) => return Err(refusal),
        }
        Ok(None)
    }

    /// For a query, which has no form to show its errors in.
    pub fn refuse_errors(&mut self) -> Result<(), Refusal> {
        Refusal::unless_empty(std::mem::take(&mut self.errors))
    }

    /// Whether a fold should be open, because one of its fields is filled in or wrong.
    pub fn touches(&self, names: &str) -> bool {
        names.split(' ').any(|name| {
            self.pairs().any(|(field, value)| is_within(field, name) && !value.trim().is_empty())
                || self.errors.iter().any(|error| is_within(&error.field, name))
        })
    }

    pub fn summary(&self) -> Summary<'_> {
        let (errors, omitted) = self.errors.split_at(self.errors.len().min(MAX_ERRORS_SHOWN));
        Summary { errors, omitted: omitted.len(), failure: &self.failure }
    }
}

fn unreadable(status: StatusCode) -> Box<Problem> {
    let detail = match status {
        StatusCode::PAYLOAD_TOO_LARGE => "what was sent is over the size limit",
        _ => "the form did not arrive whole",
    };
    Problem::new(status, Code::UnreadableBody, detail).hint("Nothing was changed.")
}
