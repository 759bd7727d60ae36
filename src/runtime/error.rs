//! Why a piece of background work did not get done.

use crate::model::code::Code;
use crate::model::failure::{Explain, Failure};
use crate::store::{MayConflict, StoreError};

#[derive(Debug, Clone, PartialEq)]
pub struct WorkError {
    pub failure: Failure,
    /// Whether trying again, with nobody doing anything, may work.
    pub transient: bool,
}

impl WorkError {
    pub fn permanent(code: Code, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Failure::new(code, message, hint).into()
    }

    pub fn transient(code: Code, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { failure: Failure::new(code, message, hint), transient: true }
    }
}

impl From<Failure> for WorkError {
    fn from(failure: Failure) -> Self {
        Self { failure, transient: false }
    }
}

impl<E: Explain> From<E> for WorkError {
    fn from(error: E) -> Self {
        Self { failure: error.failure(), transient: error.is_transient() }
    }
}

impl MayConflict for WorkError {
    fn is_conflict(&self) -> bool {
        self.failure.code == StoreError::Conflict.code()
    }
}
