//! Keeping the clients' threads still during a `fork`, so that the child can make clients of its own.
//!
//! The child has none of the threads, and a lock that one of them held would stay locked there. So would
//! a queue of `parking_lot` in which one stood. Those of the record allocator and of the loaded libraries
//! are shared by all clients.

use std::cell::RefCell;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

static WORK: RwLock<()> = RwLock::new(());

thread_local! {
    // It is the first that a thread touches, so it outlasts the destructors of the others.
    static AT_WORK: RefCell<Option<RwLockReadGuard<'static, ()>>> = const { RefCell::new(None) };
    static PAUSE: RefCell<Option<RwLockWriteGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// From now until the calling thread ends, a fork waits for it to be [`idle`], or to call this again.
pub(crate) fn begin_work() {
    AT_WORK.take();
    AT_WORK.set(Some(WORK.read().unwrap_or_else(PoisonError::into_inner)));
}

/// Lets a fork happen while `wait` runs. The thread must hold no lock.
#[inline]
pub(crate) fn idle<T>(wait: impl FnOnce() -> T) -> T {
    let was_at_work = AT_WORK.take().is_some();
    let outcome = wait();
    if was_at_work {
        begin_work();
    }
    outcome
}

/// Waits until every client's threads are idle, and keeps them so. It is for `pthread_atfork`.
pub extern "C" fn pause() {
    PAUSE.set(Some(WORK.write().unwrap_or_else(PoisonError::into_inner)));
}

/// In the child, gives `close` each client's socket. While a child has one open, the server takes a parent
/// that has died for alive, and goes on with its calls.
pub fn disown_sockets(close: impl FnMut(splinter_net::Descriptor<'_>)) {
    crate::threads::take_sockets(close);
}

/// Ends the calling thread's pause, in the parent or in the child.
pub extern "C" fn resume() {
    PAUSE.take();
}
