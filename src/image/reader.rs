//! Reading an image for the hosts that boot it. No byte is handed out unchecked.
//!
//! A memory mapping would save a copy, but a file that shrinks under one kills the process.

use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;

use super::stored::{BLOCK, StoredFile, Sums};

/// The most that is read at once, and so about what a host that stalls can hold.
const PIECE: u64 = 128 << 10;
/// The unit in which an image is brought in from disk.
const WINDOW: u64 = 1 << 20;
/// How long a window that was brought in is taken to be still in the page cache. A wrong guess costs one disk read
/// on an async thread.
const WARM_SECONDS: u64 = 60;
/// Hosts that were powered on together ask for the same windows, and must not take a thread each.
const CONCURRENT_LOADS: usize = 8;

pub(super) struct Reader {
    stored: Arc<StoredFile>,
    sums: Mutex<Option<Arc<Sums>>>,
    opened: Instant,
    /// For each window, the second since `opened` from which it counts as cold.
    warm_until: Box<[AtomicU64]>,
    loads: Semaphore,
    /// Kept here, so that it leaves memory with the last host.
    pub(super) unpacked_kernel: OnceCell<Bytes>,
}

impl Reader {
    pub(super) fn new(stored: Arc<StoredFile>) -> Self {
        let warm_until = (0..stored.size.div_ceil(WINDOW)).map(|_| AtomicU64::new(0)).collect();
        let loads = Semaphore::new(CONCURRENT_LOADS);
        Self {
            stored,
            sums: Mutex::default(),
            opened: Instant::now(),
            warm_until,
            loads,
            unpacked_kernel: OnceCell::new(),
        }
    }

    pub(super) fn size(&self) -> u64 {
        self.stored.size
    }

    /// The first bytes of `start..end`, which must be in the image and not empty.
    pub(super) async fn read(&self, start: u64, end: u64) -> io::Result<Bytes> {
        self.read_checked(start, end).await.inspect_err(|_| {
            // The sums may be what is damaged.
            *self.sums.lock() = None;
            self.stored.suspect();
        })
    }

    async fn read_checked(&self, start: u64, end: u64) -> io::Result<Bytes> {
        let sums = self.sums().await?;
        let end = end.min(start + PIECE).min(self.warm_window_at(start).await?);
        let (from, to) = (start - start % BLOCK, self.size().min(end.next_multiple_of(BLOCK)));
        let mut blocks = vec![0; (to - from) as usize];
        self.stored.file().read_exact_at(&mut blocks, from)?;
        if !sums.fit(from, &blocks) {
            let message = format!("the image {} has changed between its bytes {from} and {to}", self.stored.sha256);
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(Bytes::from(blocks).slice((start - from) as usize..(end - from) as usize))
    }

    async fn sums(&self) -> io::Result<Arc<Sums>> {
        let loaded = || self.sums.lock().clone();
        if let Some(sums) = loaded() {
            return Ok(sums);
        }
        let _turn = self.loads.acquire().await;
        if let Some(sums) = loaded() {
            return Ok(sums);
        }
        let stored = self.stored.clone();
        let sums = spawn_blocking(move || stored.sums()).await?;
        let sums = sums.map_err(|cause| io::Error::other(cause.in_file(&self.stored.sha256)))?;
        Ok(self.sums.lock().insert(Arc::new(sums)).clone())
    }

    /// Brings the window that holds `offset` into the page cache, on a blocking thread, and returns its end. Reads from
    /// it then need no trip to such a thread, which would halve the rate.
    async fn warm_window_at(&self, offset: u64) -> io::Result<u64> {
        let window = offset / WINDOW;
        let (from, to) = (window * WINDOW, self.size().min((window + 1) * WINDOW));
        let (warm_until, now) = (&self.warm_until[window as usize], self.opened.elapsed().as_secs());
        let is_cold = || warm_until.load(Ordering::Relaxed) <= now;
        if is_cold()
            && let Ok(_turn) = self.loads.acquire().await
            && is_cold()
        {
            let file = self.stored.file();
            let load = move || {
                let mut scrap = vec![0; PIECE as usize];
                (from..to).step_by(PIECE as usize).try_for_each(|at| file.read_at(&mut scrap, at).map(drop))
            };
            spawn_blocking(load).await??;
            warm_until.store(now + WARM_SECONDS, Ordering::Relaxed);
        }
        Ok(to)
    }
}
