//! Counts what the get and call paths allocate, once their buffers have grown.
//!
//! Small records come from slabs, which this does not see.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Mutex;

use rand::SeedableRng;
use splinter_speed::data::{Data, Shape, Work};
use splinter_speed::{Local, Spent};
use splinter_txn::Clock;
use splinter_workloads::Random;

const OPERATIONS: u64 = 25_600;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes everything on. Growing and zeroing go through `alloc` by default.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations(shape: Shape, work: Work) -> Spent {
    // The servers of one process share their epochs, so each would help to free the others' garbage.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    let (data, mut random) = (Data { shape, keys: 100_000 }, Random::seed_from_u64(1));
    // On a real clock a busy machine breaks batches off, and queueing what is left of them allocates.
    let mut local = Local::new(data, 1, Clock::showing(Default::default())).unwrap();
    let mut run = || {
        let operations = (0..OPERATIONS).map(|_| data.draw(work, &mut random));
        local.run(operations, || ALLOCATIONS.get()).unwrap()
    };
    run();
    run()
}

/// What is allocated once for a pipeline, such as an acknowledgement, stays below this.
const FEW: u64 = OPERATIONS / 16;

#[test]
fn a_get_allocates_only_the_value_that_its_caller_is_given() {
    let Spent { server, client } = allocations(Shape::Links, Work::Get);
    assert_eq!((server, client), (0, OPERATIONS));
}

#[test]
fn a_call_that_reads_allocates_only_for_whole_pipelines() {
    for reads in [0, 1, 4, 16] {
        let spent = allocations(Shape::Links, Work::Chase(reads));
        assert!(spent.server < FEW && spent.client < FEW, "{reads} reads: {spent:?}");
    }
}

#[test]
fn a_call_that_writes_allocates_only_for_whole_batches() {
    let spent = allocations(Shape::Accounts, Work::Transfer);
    assert!(spent.server < 4 * FEW && spent.client < FEW, "{spent:?}");
}
