//! Checks that every list in a request shares.

use crate::model::text::{FieldError, Invalid};

const LIST_LIMIT: usize = 64;

pub(super) fn too_long<const N: usize>(lists: [(&str, usize); N]) -> Vec<FieldError> {
    let over = lists.into_iter().filter(|(_, length)| *length > LIST_LIMIT);
    over.map(|(field, _)| FieldError::new(field, format!("the limit is {LIST_LIMIT} entries"))).collect()
}

pub(super) fn each<T>(field: &str, items: &[T], check: impl Fn(&T) -> Result<(), Invalid>) -> Vec<FieldError> {
    let problem = |(index, item)| check(item).err().map(|invalid| invalid.at(format!("{field}[{index}]")));
    items.iter().enumerate().filter_map(problem).collect()
}

pub(super) fn distinct<T: Ord + Clone>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = std::collections::BTreeSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}
