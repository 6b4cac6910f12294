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
            let unchanged =
                |current: RecordRef<'_>, _| (current.address() == record.address()).then_some(copy);
            self.exchange((table, record.key()), unchanged, &mut context.retired, guard);
        }
        walk.advance(end);
        true
    }
}
