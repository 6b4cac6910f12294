//! Watches allocations. Each has a loom cell that is written when it is made and when it is freed,
//! and read whenever it is, so a use that is not ordered between the two fails the check.

use std::alloc::Layout;
use std::cell::RefCell;
use std::collections::BTreeMap;

use loom::cell::UnsafeCell;

struct Watched {
    cell: UnsafeCell<()>,
    layout: Layout,
    is_freed: bool,
}

thread_local! {
    /// By address. None is given back before the schedule ends, so no address is used twice.
    static WATCHED: RefCell<BTreeMap<usize, Watched>> = RefCell::default();
    static RANKS: RefCell<BTreeMap<usize, usize>> = RefCell::default();
}

fn with_live(address: usize, action: impl FnOnce(&mut Watched)) {
    WATCHED.with_borrow_mut(|all| {
        let watched = all.get_mut(&address).expect("it was allocated here");
        assert!(!watched.is_freed, "memory is used or freed after it was freed");
        action(watched);
    });
}

pub unsafe fn alloc(layout: Layout) -> *mut u8 {
    // SAFETY: the caller's promise, as for the real one.
    let (start, cell) = (unsafe { std::alloc::alloc(layout) }, UnsafeCell::new(()));
    cell.with_mut(|_| ());
    let watched = Watched { cell, layout, is_freed: false };
    WATCHED.with_borrow_mut(|all| all.insert(start as usize, watched));
    start
}

pub unsafe fn read<'a, T>(pointer: *const T) -> &'a T {
    with_live(pointer as usize, |watched| watched.cell.with(|_| ()));
    // SAFETY: it is allocated, and has not been freed.
    unsafe { &*pointer }
}

pub unsafe fn dealloc(start: *mut u8, layout: Layout) {
    with_live(start as usize, |watched| {
        assert_eq!(watched.layout, layout);
        watched.cell.with_mut(|_| ());
        watched.is_freed = true;
    });
}

/// An order on addresses that is the same whenever the schedule is.
pub fn order_of<T>(pointer: &T) -> usize {
    RANKS.with_borrow_mut(|ranks| {
        let next = ranks.len();
        *ranks.entry(std::ptr::from_ref(pointer).addr()).or_insert(next)
    })
}

/// Checks that all was freed.
pub fn end() {
    RANKS.take();
    for (address, Watched { layout, is_freed, .. }) in WATCHED.take() {
        assert!(is_freed, "{} bytes were never freed", layout.size());
        // SAFETY: `alloc` made it with this layout.
        unsafe { std::alloc::dealloc(address as *mut u8, layout) };
    }
}
