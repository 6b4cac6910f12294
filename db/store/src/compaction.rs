//! Moving records in memory, so that nearly empty pages can be freed.
//!
//! A copy has its record's version, so no transaction can tell. A reader that has the old record
//! keeps it, as it does when a record is overwritten.

use splinter_txn::{Record, RecordRef};

use crate::context::{CommitLog, Context};
use crate::store::Store;
use crate::sync::epoch::Guard;
use crate::walk::Walk;

impl Store {
    /// Replaces each record of the walk's next segment for which `copy` gives a copy. Tells whether
    /// there was a segment.
    pub fn relocate(
        &self,
        walk: &mut Walk,
        copy: impl Fn(RecordRef<'_>) -> Option<Record>,
        context: &mut Context<impl CommitLog>,
        guard: &Guard,
    ) -> bool {
        let Some((_, table, cursor)) = walk.place() else { return false };
        let (records, end) = table.segment_records(cursor, guard);
        for (record, copy) in records.into_iter().filter_map(|it| Some((it, copy(it)?))) {
            let hash = self.hasher.hash(record.key());
            let Some(mut latch) = table.bucket(hash, guard).latch() else { continue };
            let current = latch.found_at(latch.locate(hash, record.key())).record();
            if current.is_some_and(|current| current.address() == record.address()) {
                // SAFETY: the bucket is latched, and gets the copy next.
                let indexed =
                    unsafe { table.set_in_index(record.key(), Some(copy.get()), record.version()) };
                self.quota.insist(indexed);
                context.retired.extend(latch.put(hash, copy));
            }
        }
        walk.advance(end);
        true
    }
}
