//! Numbers a process's inserts, and knows which records its clients may count on.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

/// Hands out the indices that follow the loaded records.
#[derive(Debug)]
pub(super) struct Inserts {
    next: AtomicU64,
    present: AtomicU64,
    /// Acknowledged, while an earlier one is not.
    early: Mutex<BinaryHeap<Reverse<u64>>>,
}

impl Inserts {
    pub(super) fn new(loaded: u64) -> Self {
        Self { next: loaded.into(), present: loaded.into(), early: Mutex::default() }
    }

    /// The index of a new record.
    #[inline]
    pub(super) fn begin(&self) -> u64 {
        self.next.fetch_add(1, Ordering::Relaxed)
    }

    /// Enters that the server has a record.
    pub(super) fn acknowledge(&self, index: u64) {
        let mut early = self.early.lock().expect("nothing panics under the lock");
        early.push(Reverse(index));
        let mut present = self.present();
        while early.peek() == Some(&Reverse(present)) {
            early.pop();
            present += 1;
        }
        self.present.store(present, Ordering::Release);
    }

    /// Every record with a lower index is loaded or acknowledged.
    #[inline]
    pub(super) fn present(&self) -> u64 {
        self.present.load(Ordering::Acquire)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_counts_once_it_and_all_before_it_are_acknowledged() {
        let inserts = Inserts::new(10);
        assert_eq!([(); 4].map(|()| inserts.begin()), [10, 11, 12, 13]);
        let present = [11, 13, 10, 12].map(|index| {
            inserts.acknowledge(index);
            inserts.present()
        });
        assert_eq!(present, [10, 10, 12, 14]);
    }
}
