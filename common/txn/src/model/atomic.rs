//! Loom's atomics, with sequential consistency.
//!
//! Loom takes a `SeqCst` access for `AcqRel`, but does model a `SeqCst` fence. So such a write is
//! followed by a fence here, as on x86. A `SeqCst` load weakened to `Acquire` therefore passes.
//!
//! Loom remembers only the last access to an atomic, so a thread that loads and then writes hides
//! its race with another's load. Each access here first stores to a twin, which shows every race.

use std::cell::Cell;

use loom::sync::atomic as inner;
pub use loom::sync::atomic::{AtomicU32, Ordering, fence};

fn fenced<T>(result: T, order: Ordering) -> T {
    if order == Ordering::SeqCst {
        fence(order);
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

            fn reach(&self) -> &inner::$name {
                let (atomic, twin) = &*self.0;
                twin.store(true, Ordering::Relaxed);
                atomic
            }

            #[track_caller]
            pub fn load(&self, order: Ordering) -> $type {
                self.reach().load(order)
            }

            #[track_caller]
            pub fn store(&self, value: $type, order: Ordering) {
                self.reach().store(value, order);
                fenced((), order);
            }

            $(#[track_caller]
            pub fn $change(&self, value: $type, order: Ordering) -> $type {
                fenced(self.reach().$change(value, order), order)
            })*
        }
    )*};
}

atomics! {
    AtomicBool(bool) { swap }
    AtomicU64(u64) { swap, fetch_add, fetch_min }
    AtomicUsize(usize) { swap, fetch_add, fetch_sub }
}

impl AtomicU64 {
    pub fn update(&self, set: Ordering, get: Ordering, change: impl Fn(u64) -> u64) -> u64 {
        fenced(self.reach().fetch_update(set, get, |old| Some(change(old))).unwrap(), set)
    }

    #[track_caller]
    pub fn compare_exchange(
        &self,
        old: u64,
        new: u64,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64> {
        self.reach().compare_exchange(old, new, success, failure).map(|old| fenced(old, success))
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
