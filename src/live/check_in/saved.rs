//! Which partitions of the install disk `coreos.inst.save_partlabel` and `coreos.inst.save_partindex` keep.

use crate::model::host_report::BlockDevice;
use crate::model::kernel_arg::KernelArg;

#[derive(Default)]
pub(super) struct Saved<'a> {
    labels: Vec<&'a str>,
    indexes: Vec<&'a str>,
}

impl<'a> Saved<'a> {
    /// As the installer reads them: the last of each counts, and is a list with commas.
    pub fn by(arguments: &'a [KernelArg]) -> Self {
        let list = |name| {
            let value = arguments.iter().rev().find_map(|argument| argument.as_str().strip_prefix(name));
            value.unwrap_or_default().trim_matches('"').split(',').filter(|item| !item.is_empty()).collect()
        };
        Self { labels: list("coreos.inst.save_partlabel="), indexes: list("coreos.inst.save_partindex=") }
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.indexes.is_empty()
    }

    /// In any doubt it does, since wiping a partition that was to be saved cannot be undone.
    pub fn may_keep(&self, partition: &BlockDevice) -> bool {
        let number = partition.name.rsplit(|c: char| !c.is_ascii_digit()).next().and_then(|digits| digits.parse().ok());
        let has_label = |pattern: &&str| match (partition.partlabel.as_deref(), pattern.split_once(['*', '?', '['])) {
            (Some(label), Some((start, _))) => label.starts_with(start.trim()),
            (Some(label), None) => label == pattern.trim(),
            (None, _) => true,
        };
        self.labels.iter().any(has_label) || self.indexes.iter().any(|range| holds(range, number).unwrap_or(true))
    }
}

/// `range` is `5`, `5-7`, `5-` or `-7`.
fn holds(range: &str, number: Option<u32>) -> Option<bool> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let end = |text: &str, open| if text.is_empty() { Some(open) } else { text.parse().ok().filter(|end| *end > 0) };
    let range = end(first, 1)?..=end(last, u32::MAX)?;
    (!range.is_empty()).then_some(range.contains(&number?))
}
