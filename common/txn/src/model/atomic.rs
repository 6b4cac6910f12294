//! Loom's atomics, with sequential consistency.
//!
//! Loom takes a `SeqCst` access for `AcqRel`, but does model a `SeqCst` fence. So a fence comes
//! between a thread's `SeqCst` write and its next `SeqCst` access. A weaker load in between may
//! overtake the write, as it can on aarch64 and cannot on x86-64.
//!
//! Loom remembers only the last access to an atomic, so a thread that loads and then writes hides
//! its race with another's load. Each access here first stores to a twin, which shows every race.

use std::cell::Cell;

use loom::sync::atomic as inner;
pub use loom::sync::atomic::{AtomicU32, Ordering, fence};

loom::thread_local! {
    /// Whether the thread has made a `SeqCst` write since its last `SeqCst` access began.
    static OWES_FENCE: Cell<bool> = Cell::new(false);
}

/// Passes on the result of a write.
fn written<T>(result: T, order: Ordering) -> T {
    if order == Ordering::SeqCst {
        OWES_FENCE.with(|owes| owes.set(true));
    }
    result
}

macro_rules! atomics {
    ($($name:ident($type:ty) { $($change:ident),* })*) => {$(
        #[derive(Default)]
        pub struct $name(Box<(inner::$name, inner::AtomicBool)>);

        impl $name {
            pub fn new(value: $type) -> Self {
                Self(Box::new((inner::$name::new(value), Default::default())))
            }

            fn reach(&self, order: Ordering) -> &inner::$name {
                if order == Ordering::SeqCst && OWES_FENCE.with(Cell::take) {
                    fence(order);
                }
                let (atomic, twin) = &*self.0;
                twin.store(true, Ordering::Relaxed);
                atomic
            }

            #[track_caller]
            pub fn load(&self, order: Ordering) -> $type {
                self.reach(order).load(order)
            }

            #[track_caller]
            pub fn store(&self, value: $type, order: Ordering) {
                self.reach(order).store(value, order);
                written((), order);
            }

            $(#[track_caller]
            pub fn $change(&self, value: $type, order: Ordering) -> $type {
                written(self.reach(order).$change(value, order), order)
            })*
        }
    )*};
}

atomics! {
    AtomicBool(bool) { swap }
    AtomicU64(u64) { swap, fetch_add, fetch_and, fetch_min }
    AtomicUsize(usize) { swap, fetch_add, fetch_sub }
}

impl AtomicU64 {
    pub fn update(&self, set: Ordering, get: Ordering, change: impl Fn(u64) -> u64) -> u64 {
        written(self.reach(set).fetch_update(set, get, |old| Some(change(old))).unwrap(), set)
    }

    #[track_caller]
    pub fn compare_exchange(
        &self,
        old: u64,
        new: u64,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64> {
        let exchanged = self.reach(success).compare_exchange(old, new, success, failure);
        exchanged.map(|old| written(old, success))
    }
}

pub struct AtomicPtr<T> {
    address: AtomicUsize,
    /// For `get_mut`, which loom lacks.
    latest: Cell<*mut T>,
}

// SAFETY: loom runs all of its threads on one.
unsafe impl<T> Send for AtomicPtr<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for AtomicPtr<T> {}

impl<T> Default for AtomicPtr<T> {
    fn default() -> Self {
        Self { address: AtomicUsize::new(0), latest: Cell::new(std::ptr::null_mut()) }
    }
}

impl<T> AtomicPtr<T> {
    pub fn load(&self, order: Ordering) -> *mut T {
        self.address.load(order) as *mut T
    }

    pub fn store(&self, pointer: *mut T, order: Ordering) {
        self.address.store(pointer as usize, order);
        self.latest.set(pointer);
    }

    pub fn get_mut(&mut self) -> &mut *mut T {
        self.latest.get_mut()
    }
}
