//! Keeping the clients' threads still during a `fork`, so that the child can make clients of its own.
//!
//! The child has none of the threads, and a lock that one of them held would stay locked there. So would
//! a queue of `parking_lot` in which one stood. Those of the record allocator and of the loaded libraries
//! are shared by all clients.

use std::cell::RefCell;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

static WORK: RwLock<()> = RwLock::new(());

/// Without this, a reader that comes straight back would get ahead of the writer that it has just woken.
static FORKING: Mutex<()> = Mutex::new(());

thread_local! {
    // It is the first that a thread touches, so it outlasts the destructors of the others.
    static AT_WORK: RefCell<Option<RwLockReadGuard<'static, ()>>> = const { RefCell::new(None) };
    static PAUSE: RefCell<Option<(MutexGuard<'static, ()>, RwLockWriteGuard<'static, ()>)>> = const { RefCell::new(None) };
}

/// From now until the calling thread ends, a fork waits for it to be [`idle`].
pub(crate) fn begin_work() {
    AT_WORK.set(Some(WORK.read().unwrap_or_else(PoisonError::into_inner)));
}

/// The same, after any fork that is waiting. The thread must hold no lock.
pub(crate) fn begin_work_after_forks() {
    AT_WORK.take();
    drop(FORKING.lock());
    begin_work();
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
    let forking = FORKING.lock().unwrap_or_else(PoisonError::into_inner);
    PAUSE.set(Some((forking, WORK.write().unwrap_or_else(PoisonError::into_inner))));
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
