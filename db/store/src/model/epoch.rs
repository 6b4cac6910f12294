//! The contract of `crossbeam_epoch` at its harshest: what is deferred runs the moment that the
//! last guard which was pinned at the time is dropped.

use std::alloc::Layout;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::rc::Rc;

use splinter_txn::sync::atomic::{AtomicUsize, Ordering};
use splinter_txn::sync::memory;

use super::waiting::Mutex;

type Action = Box<dyn FnOnce()>;

#[derive(Default)]
struct Epochs {
    issued: u64,
    pinned: BTreeSet<u64>,
    /// Each with the last guard that it must outlive.
    deferred: Vec<(u64, Action)>,
}

thread_local! {
    static EPOCHS: RefCell<Option<Rc<Mutex<Epochs>>>> = RefCell::default();
    /// Drops what was destroyed, once the schedule is over. Until then a stray read is harmless.
    static REMAINS: RefCell<Vec<Action>> = RefCell::default();
}

fn with_epochs<T>(action: impl FnOnce(&mut Epochs) -> T) -> T {
    let epochs = EPOCHS.with_borrow(Clone::clone).expect("a schedule is running");
    action(&mut epochs.lock())
}

pub(crate) fn begin() {
    EPOCHS.set(Some(Rc::default()));
}

pub(crate) fn end() {
    EPOCHS.set(None);
    REMAINS.take().into_iter().for_each(|action| action());
}

pub struct Guard(u64);

pub(crate) fn pin() -> Guard {
    with_epochs(|epochs| {
        epochs.issued += 1;
        epochs.pinned.insert(epochs.issued);
        Guard(epochs.issued)
    })
}

pub(crate) unsafe fn unprotected() -> &'static Guard {
    static NONE: Guard = Guard(0);
    &NONE
}

impl Guard {
    pub(crate) fn defer(&self, action: impl FnOnce() + 'static) {
        with_epochs(|epochs| epochs.deferred.push((epochs.issued, Box::new(action))));
    }

    pub(crate) unsafe fn defer_destroy<T: 'static>(&self, shared: Shared<'_, T>) {
        let pointer = shared.0;
        self.defer(move || {
            // SAFETY: it came from `Owned::new`, and its memory stays until the schedule is over.
            let value = unsafe { pointer.read() };
            REMAINS.with_borrow_mut(|remains| remains.push(Box::new(move || drop(value))));
            // SAFETY: likewise.
            unsafe { memory::dealloc(pointer.cast_mut().cast(), Layout::new::<T>()) };
        });
    }

    pub(crate) fn flush(&self) {}
}

impl Drop for Guard {
    fn drop(&mut self) {
        let due: Vec<_> = with_epochs(|epochs| {
            epochs.pinned.remove(&self.0);
            let oldest = epochs.pinned.first().copied().unwrap_or(u64::MAX);
            epochs.deferred.extract_if(.., |(last, _)| *last < oldest).collect()
        });
        due.into_iter().for_each(|(_, action)| action());
    }
}

pub(crate) struct Owned<T>(*mut T);

impl<T> Owned<T> {
    pub(crate) fn new(value: T) -> Self {
        // SAFETY: no type that the store shares is empty, and the allocation fits the value.
        unsafe {
            let pointer = memory::alloc(Layout::new::<T>()).cast::<T>();
            pointer.write(value);
            Self(pointer)
        }
    }

    pub(crate) fn into_shared(self, _: &Guard) -> Shared<'_, T> {
        Shared::from(std::mem::ManuallyDrop::new(self).0.cast_const())
    }
}

impl<T> std::ops::Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: it is owned.
        unsafe { memory::read(self.0) }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: it is owned, and came from `new`.
        unsafe {
            memory::dealloc(self.0.cast(), Layout::new::<T>());
            self.0.drop_in_place();
        }
    }
}

pub(crate) struct Shared<'g, T>(*const T, PhantomData<&'g ()>);

impl<T> Copy for Shared<'_, T> {}

impl<T> Clone for Shared<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> From<*const T> for Shared<'_, T> {
    fn from(pointer: *const T) -> Self {
        Self(pointer, PhantomData)
    }
}

impl<'g, T> Shared<'g, T> {
    pub(crate) unsafe fn deref(&self) -> &'g T {
        // SAFETY: the caller's promise, which this checks.
        unsafe { memory::read(self.0) }
    }

    pub(crate) unsafe fn into_owned(self) -> Owned<T> {
        Owned(self.0.cast_mut())
    }
}

pub(crate) struct Atomic<T>(AtomicUsize, PhantomData<T>);

impl<T> Atomic<T> {
    pub(crate) fn new(value: T) -> Self {
        let owned = std::mem::ManuallyDrop::new(Owned::new(value));
        Self(AtomicUsize::new(owned.0 as usize), PhantomData)
    }

    pub(crate) fn load<'g>(&self, order: Ordering, _: &'g Guard) -> Shared<'g, T> {
        Shared::from(self.0.load(order) as *const T)
    }

    pub(crate) fn store(&self, new: Shared<'_, T>, order: Ordering) {
        self.0.store(new.0 as usize, order);
    }

    pub(crate) fn swap<'g>(&self, new: Owned<T>, order: Ordering, pin: &'g Guard) -> Shared<'g, T> {
        Shared::from(self.0.swap(new.into_shared(pin).0 as usize, order) as *const T)
    }
}

impl<T> Clone for Atomic<T> {
    fn clone(&self) -> Self {
        Self(AtomicUsize::new(self.0.load(Ordering::Relaxed)), PhantomData)
    }
}
