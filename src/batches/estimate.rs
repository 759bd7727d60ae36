//! How long a batch will take, going by how long its clusters' latest hosts took.

use jiff::Timestamp;

use crate::model::batch::Batch;
use crate::model::names::Name;
use crate::store::{Store, StoreError};

const SAMPLE: u32 = 15;

/// The median, in milliseconds. `None` until a host has become Ready there.
pub(super) async fn time_per_host(store: &Store, clusters: &[Name]) -> Result<Option<i64>, StoreError> {
    let mut durations = store.latest_durations(clusters, SAMPLE).await?;
    durations.sort_unstable();
    Ok(durations.get(durations.len() / 2).copied())
}

/// If nothing fails, pauses or holds it up.
pub(super) async fn seconds_left(store: &Store, batch: &Batch, queued: i64) -> Result<Option<u64>, StoreError> {
    let Some(each) = time_per_host(store, &batch.clusters).await? else { return Ok(None) };
    let now = Timestamp::now().as_millisecond();
    let busy =
        store.starts_in_flight(&batch.id).await?.into_iter().map(|start| (each - (now - start)).clamp(0, each.max(0)));
    Ok(Some(seconds(finish(busy.collect(), batch.max_in_flight as usize, queued as usize, each))))
}

pub(super) fn seconds(milliseconds: i64) -> u64 {
    (milliseconds.max(0) as u64).div_ceil(1000)
}

/// `busy` is the time that each host in flight still needs. The queued ones take the places as those come free.
fn finish(mut busy: Vec<i64>, places: usize, queued: usize, each: i64) -> i64 {
    busy.resize(busy.len().max(places), 0);
    busy.sort_unstable();
    let free_at = &busy[busy.len() - places..];
    let last = queued.checked_sub(1).map(|last| free_at[last % places] + (last / places + 1) as i64 * each);
    last.max(busy.last().copied()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_host_starts_when_its_place_comes_free() {
        assert_eq!(finish(vec![], 3, 30, 30), 300);
        assert_eq!(finish(vec![], 20, 1, 30), 30);
        assert_eq!(finish(vec![25, 5, 10], 3, 0, 30), 25);
        assert_eq!(finish(vec![25, 5, 10], 3, 5, 30), 70);
        assert_eq!(finish(vec![25, 5, 10], 1, 1, 30), 55);
    }
}
