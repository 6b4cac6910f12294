//! What a forked child must leave alone.

use std::process;

/// A value that exists only in the process that made it. A child shares the sockets behind it with its
/// parent and has none of the threads, so there it is neither used nor dropped.
pub(crate) struct PerProcess<T> {
    process: u32,
    value: Option<T>,
}

impl<T> PerProcess<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { process: process::id(), value: Some(value) }
    }

    pub(crate) fn get(&mut self) -> Option<&mut T> {
        self.value.as_mut().filter(|_| self.process == process::id())
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.get().is_none() {
            std::mem::forget(self.value.take());
        }
    }
}

/// Has every later fork wait until the clients' threads hold no lock.
pub(crate) fn prepare_for_forks() {
    #[cfg(unix)]
    {
        use splinter_client::forks::{pause, resume};
        static REGISTERED: std::sync::Once = std::sync::Once::new();
        // SAFETY: Python never unloads a module, so the handlers stay where they are.
        REGISTERED.call_once(|| unsafe {
            libc::pthread_atfork(Some(pause), Some(resume), Some(resume));
        });
    }
}
