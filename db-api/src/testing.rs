//! A store in memory, for an extension's own tests.

use alloc::string::String;
use alloc::vec::Vec;
use core::pin::pin;
use core::task::{Context, Poll, Waker};
use core::time::Duration;

use crate::Db;
use crate::backend::{self, Attempt};

/// Where the clock of a new [`TestDb`] stands.
const START: Duration = Duration::from_secs(1_700_000_000);

/// An empty store with a clock that moves only when told.
///
/// It runs one call at a time, and enforces no limits and no `#[read_only]`.
#[derive(Debug)]
pub struct TestDb(Db);

impl TestDb {
    /// An empty store.
    pub fn new() -> Self {
        let store = Self(Db { store: backend::Store::default() });
        store.advance(START);
        store
    }

    /// Runs `function` as one call: its writes last only if it returns `Ok`.
    ///
    /// The caller has no time to spare, so [`Db::wait`] returns at once. [`TestDb::start`] lets it wait.
    pub fn call<T, E>(&self, function: impl AsyncFnOnce(&Db) -> Result<T, E>) -> Result<T, E> {
        self.attempt(u64::MAX, function).expect("it is too old to wait")
    }

    /// Begins a call that may [wait](Db::wait). It runs only when it is [polled](Started::poll).
    pub fn start<T, E, F: AsyncFn(&Db) -> Result<T, E>>(&self, function: F) -> Started<'_, F> {
        Started { store: self, function, began_us: self.0.store.now_us(), last: None, runs: 0 }
    }

    /// Takes the lines that calls have [logged](Db::log) so far.
    pub fn take_log(&self) -> Vec<String> {
        self.0.store.log.take()
    }

    /// Runs a call of this age once. It has no result if it waits.
    fn attempt<T, E>(
        &self,
        age_us: u64,
        function: impl AsyncFnOnce(&Db) -> Result<T, E>,
    ) -> Option<Result<T, E>> {
        let store = &self.0.store;
        // A call that panicked has left its writes behind.
        store.roll_back();
        store.attempt.replace(Attempt { age_us, ..Attempt::default() });
        store.seed.set(store.seed.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mut future = pin!(function(&self.0));
        let result = loop {
            match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(result) => break result,
                Poll::Pending if store.attempt.borrow().longest_us.is_some() => return None,
                Poll::Pending => {}
            }
        };
        if result.is_ok() {
            store.commit();
        }
        Some(result)
    }

    /// Makes a table ordered, as `splinter table order` does.
    pub fn order(&self, table: &str) {
        self.0.store.ordered.borrow_mut().insert(table.into());
    }

    /// Moves the clock forward.
    pub fn advance(&self, time: Duration) {
        let now_us = &self.0.store.now_us;
        let time_us = u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        now_us.set(now_us.get().saturating_add(time_us));
    }
}

impl Default for TestDb {
    fn default() -> Self {
        Self::new()
    }
}

/// A call that may be waiting, from [`TestDb::start`].
#[must_use = "nothing runs until it is polled"]
pub struct Started<'a, F> {
    store: &'a TestDb,
    function: F,
    began_us: u64,
    /// The attempt that it waits after.
    last: Option<Attempt>,
    runs: usize,
}

impl<F> Started<'_, F> {
    /// Runs the call if a server would: at first, after a change to what it has read, and when its
    /// time has come. It gives `None` while the call waits.
    pub fn poll<T, E>(&mut self) -> Option<Result<T, E>>
    where
        F: AsyncFn(&Db) -> Result<T, E>,
    {
        let store = &self.store.0.store;
        let age_us = store.now_us() - self.began_us;
        store.roll_back();
        let is_due = self.last.as_ref().is_none_or(|last| {
            last.longest_us.is_none_or(|longest_us| longest_us <= age_us)
                || last.wake_at_us.is_some_and(|time_us| time_us <= store.now_us())
                || last.reads.iter().any(|read| store.has_changed(read))
        });
        if !is_due {
            return None;
        }
        let result = self.store.attempt(age_us, &self.function);
        (self.last, self.runs) = (Some(store.attempt.take()), self.runs + 1);
        result
    }

    /// How often the function has run.
    pub fn runs(&self) -> usize {
        self.runs
    }
}

impl<F> core::fmt::Debug for Started<'_, F> {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        formatter.debug_struct("Started").field("runs", &self.runs).finish_non_exhaustive()
    }
}
