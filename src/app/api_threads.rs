//! Threads for the API listener alone, so that a person's request does not queue behind a thousand workers' tasks.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

/// Enough that one heavy request, such as applying a large plan, does not hold up the rest.
const THREADS: usize = 2;

pub struct ApiThreads {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl ApiThreads {
    pub fn start() -> io::Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(THREADS).thread_name("api").enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Sockets that `open` makes are watched by these threads.
    pub fn within<T>(&self, open: impl FnOnce() -> T) -> T {
        let _entered = self.handle.enter();
        open()
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

/// A runtime's own drop blocks, which a task may not.
impl Drop for ApiThreads {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
