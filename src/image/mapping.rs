//! An image's bytes in memory, shared by every host that boots it.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use bytes::Bytes;
use memmap2::{Advice, Mmap};
use tokio::sync::Semaphore;

/// The unit in which an image is brought in from disk.
const WINDOW: u64 = 1 << 20;
/// How long a window that was brought in is taken to be still in the page cache. A wrong guess costs one disk read
/// on an async thread.
const WARM_SECONDS: u64 = 60;
/// Hosts that were powered on together ask for the same windows, and must not take a thread each.
const CONCURRENT_LOADS: usize = 8;

pub(super) struct Mapping {
    mapped: Arc<Mmap>,
    bytes: Bytes,
    opened: Instant,
    /// For each window, the second since `opened` from which it counts as cold.
    warm_until: Box<[AtomicU64]>,
    loads: Semaphore,
}

struct Owner(Arc<Mmap>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Mapping {
    /// Nothing may write to `file` again.
    pub(super) fn of(file: &File) -> io::Result<Self> {
        // Sending from a mapping saves a copy and a trip to a blocking thread for each range, which about doubles the
        // rate, and needs no buffer for each host.
        // SAFETY: only images are mapped. Each is a private, read-only copy that is named by its digest. It is only
        // ever unlinked or renamed over, and both leave the mapped bytes as they are.
        #[allow(unsafe_code)]
        let mapped = Arc::new(unsafe { Mmap::map(file) }?);
        let bytes = Bytes::from_owner(Owner(mapped.clone()));
        let warm_until = (0..(bytes.len() as u64).div_ceil(WINDOW)).map(|_| AtomicU64::new(0)).collect();
        Ok(Self { mapped, bytes, opened: Instant::now(), warm_until, loads: Semaphore::new(CONCURRENT_LOADS) })
    }

    pub(super) fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// The bytes from `start` up to `end` or the end of that window, whichever is first. Needs `start < size`.
    ///
    /// Touching a mapped page that is not in memory stops the thread until the disk answers, so a cold window is first
    /// brought in on a blocking thread. That also turns a failing disk into an error instead of a signal.
    pub(super) async fn read(&self, start: u64, end: u64) -> io::Result<Bytes> {
        let window = start / WINDOW;
        let (from, to) = (window * WINDOW, self.size().min((window + 1) * WINDOW));
        let (warm_until, now) = (&self.warm_until[window as usize], self.opened.elapsed().as_secs());
        let is_cold = || warm_until.load(Ordering::Relaxed) <= now;
        if is_cold()
            && let Ok(_turn) = self.loads.acquire().await
            && is_cold()
        {
            let mapped = self.mapped.clone();
            tokio::task::spawn_blocking(move || load(&mapped, from as usize, (to - from) as usize)).await??;
            warm_until.store(now + WARM_SECONDS, Ordering::Relaxed);
        }
        Ok(self.bytes.slice(start as usize..end.min(to) as usize))
    }
}

/// Blocks until that part has been read from the disk.
fn load(mapped: &Mmap, offset: usize, length: usize) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    match mapped.advise_range(Advice::PopulateRead, offset, length) {
        // Kernels before 5.14 do not know this advice.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
        result => return result,
    }
    mapped.advise_range(Advice::WillNeed, offset, length)
}
