//! A store in memory, for an extension's own tests.

use core::pin::pin;
use core::task::{Context, Poll, Waker};
use core::time::Duration;

use crate::{Db, backend};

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
    pub fn call<T, E>(&self, function: impl AsyncFnOnce(&Db) -> Result<T, E>) -> Result<T, E> {
        let store = &self.0.store;
        // A call that panicked has left its writes behind.
        store.roll_back();
        store.seed.set(store.seed.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mut future = pin!(function(&self.0));
        let result = loop {
            if let Poll::Ready(result) =
                future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                break result;
            }
        };
        if result.is_ok() {
            store.commit();
        }
        result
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
