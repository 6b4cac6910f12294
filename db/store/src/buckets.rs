//! The buckets of one segment, in one allocation.

use std::alloc::{self, Layout};
use std::ops::Deref;
use std::ptr::NonNull;

use splinter_txn::memory;

use crate::bucket::Bucket;

const PAGE_BYTES: usize = 4 << 10;

/// A boxed slice, but aligned to a page if it fills one. Asked for a cache line's alignment,
/// allocators add that to the size, and then round it up by a quarter.
pub(crate) struct Buckets(NonNull<[Bucket]>);

// SAFETY: it owns its buckets, which all threads may share.
unsafe impl Send for Buckets {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buckets {}

fn layout(len: usize) -> Layout {
    let plain = Layout::array::<Bucket>(len).expect("a segment is small");
    plain.align_to(if plain.size() < PAGE_BYTES { 1 } else { PAGE_BYTES }).expect("so is a page")
}

impl Buckets {
    pub(crate) fn new(len: usize, make: impl Fn(usize) -> Bucket) -> Self {
        assert!(len > 0);
        // SAFETY: the layout is not empty, and every bucket in it is written.
        unsafe {
            let Some(start) = NonNull::new(memory::alloc(layout(len)).cast::<Bucket>()) else {
                alloc::handle_alloc_error(layout(len))
            };
            (0..len).for_each(|index| start.add(index).write(make(index)));
            Self(NonNull::slice_from_raw_parts(start, len))
        }
    }
}

impl Deref for Buckets {
    type Target = [Bucket];

    #[inline]
    fn deref(&self) -> &[Bucket] {
        // SAFETY: they live as long as this does.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Buckets {
    fn drop(&mut self) {
        // SAFETY: they were allocated with this layout, and nobody else has them.
        unsafe {
            self.0.drop_in_place();
            memory::dealloc(self.0.as_ptr().cast(), layout(self.0.len()));
        }
    }
}
