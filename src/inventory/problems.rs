//! Everything that is wrong with a file.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const MAX_LISTED: usize = 10_000;

/// One mistake. It never quotes a password.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = FileProblem)]
pub struct Problem {
    /// Such as `row 7` or `document 2`; null when it concerns the whole file.
    pub place: Option<String>,
    /// The column's header, in a table.
    pub column: Option<String>,
    /// The field's dotted path.
    pub field: Option<String>,
    pub message: String,
}

impl Problem {
    /// Such as `row 7, column "BMC"`; `None` when it concerns the whole file.
    pub fn location(&self) -> Option<String> {
        let part = self.column.as_ref().map(|column| format!("column \"{column}\"")).or_else(|| self.field.clone());
        let parts: Vec<String> = self.place.iter().cloned().chain(part).collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }

    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { place: None, column: None, field: None, message: message.into() }
    }

    pub(super) fn at(self, place: impl Into<String>) -> Self {
        Self { place: Some(place.into()), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location().iter().try_for_each(|location| write!(formatter, "{location}: "))?;
        formatter.write_str(&self.message)
    }
}

/// Every mistake in a file, in the file's order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = FileProblems)]
pub struct Problems {
    pub problems: Vec<Problem>,
    /// How many more there are beyond the first 10,000.
    pub omitted: usize,
}

impl Extend<Problem> for Problems {
    fn extend<I: IntoIterator<Item = Problem>>(&mut self, problems: I) {
        let mut problems = problems.into_iter();
        self.problems.extend(problems.by_ref().take(MAX_LISTED - self.problems.len()));
        self.omitted += problems.count();
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self { problems: vec![problem], omitted: 0 }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [only] = self.problems.as_slice() {
            return only.fmt(formatter);
        }
        write!(formatter, "the file has {} problems", self.problems.len() + self.omitted)?;
        self.problems.iter().try_for_each(|problem| write!(formatter, "\n  {problem}"))?;
        if self.omitted > 0 {
            write!(formatter, "\n  and {} more", self.omitted)?;
        }
        Ok(())
    }
}

impl std::error::Error for Problems {}
