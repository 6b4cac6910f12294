//! One bucket: its latch, and readers that do without it. All keys here have one hash.

use std::sync::Arc;

use splinter_txn::{NEVER, Record};
use splinter_wire::Version;

use super::race;
use super::search::outcomes;
use crate::bucket::Bucket;
use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};

const HASH: u64 = 0x1234_5678;

/// A bucket that frees no record before it is dropped itself.
#[derive(Default)]
struct SharedBucket {
    bucket: Bucket,
    retired: std::sync::Mutex<Vec<Record>>,
}

impl SharedBucket {
    fn with(keys: std::ops::Range<u8>) -> Arc<Self> {
        let shared = Arc::new(Self::default());
        keys.for_each(|key| shared.put(key, 1));
        shared
    }

    fn put(&self, key: u8, version: u64) {
        let mut latch = self.bucket.latch().unwrap();
        // Made under the latch, so that only the slot can publish it.
        let record = Record::new(&[key], &[], NEVER);
        record.get().stamp(Version(version));
        let old = latch.put(HASH, record);
        self.retired.lock().unwrap().extend(old);
    }

    fn delete(&self, key: u8, version: u64) {
        let old = self.bucket.latch().unwrap().delete(HASH, &[key], Version(version));
        self.retired.lock().unwrap().extend(old);
    }

    /// Whether the key is present and its version, unless a writer was in the way.
    fn look(&self, key: u8) -> Option<(bool, u64)> {
        let found = self.bucket.look(HASH, &[key]).ok()?;
        Some((found.record().is_some(), found.version().0))
    }
}

impl Drop for SharedBucket {
    fn drop(&mut self) {
        // SAFETY: each slot holds one count.
        self.bucket.records().for_each(|it| drop(unsafe { Record::from_address(it.address()) }));
    }
}

#[test]
fn a_latch_has_one_holder_who_sees_what_the_last_one_did() {
    let totals = outcomes(4, || {
        let add = |(bucket, total): &(Bucket, AtomicU64)| {
            let _latch = bucket.latch().unwrap();
            total.store(total.load(Relaxed) + 1, Relaxed);
        };
        let shared = Arc::default();
        race(&shared, add, add);
        shared.1.load(Relaxed)
    });
    assert_eq!(totals, [2]);
}

#[test]
fn a_key_that_is_there_throughout_is_never_missed() {
    let seen = outcomes(2, || {
        let churn = |shared: &SharedBucket| {
            shared.delete(0, 2);
            shared.put(1, 3);
        };
        race(&SharedBucket::with(0..2), churn, |shared| shared.look(1)).1
    });
    assert_eq!(seen, [None, Some((true, 1)), Some((true, 3))]);
}

#[test]
fn an_absent_key_has_the_version_of_its_delete() {
    let seen = outcomes(3, || {
        race(&SharedBucket::with(0..1), |shared| shared.delete(0, 2), |shared| shared.look(0)).1
    });
    assert_eq!(seen, [None, Some((false, 2)), Some((true, 1))]);
}

#[test]
fn a_key_in_a_new_overflow_bucket_is_seen_whole_or_not_at_all() {
    let seen = outcomes(2, || {
        race(&SharedBucket::with(0..6), |shared| shared.put(6, 2), |shared| shared.look(6)).1
    });
    assert_eq!(seen, [None, Some((false, 0)), Some((true, 2))]);
}
