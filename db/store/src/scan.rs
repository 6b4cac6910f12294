//! Reading a table a page at a time, in the order of its keys' hashes.

use splinter_txn::RecordRef;
use splinter_wire::Version;

use crate::bucket::{Bucket, Unsettled};
use crate::commit::Refusal;
use crate::context::{CommitLog, Context};
use crate::reservations::Turn;
use crate::store::Store;
use crate::sync::Backoff;
use crate::sync::epoch::Guard;
use crate::tables::TableMap;

/// A page ends with the record that takes it past this size.
const PAGE_BYTES: usize = 256 << 10;

/// One page of a scan.
#[derive(Default)]
pub struct Page<'g> {
    /// Its live records, of which any may be a stub.
    pub records: Vec<RecordRef<'g>>,
    /// The cursor of the next page.
    pub next: Option<u64>,
    /// The highest version that the page shows, by a record or by the lack of one.
    pub version: Version,
}

/// A writer clears a slot first, and shows the delete's version only when it lets the latch go.
fn settled_deleted(bucket: &Bucket) -> Version {
    let backoff = Backoff::new();
    while bucket.settled() == Err(Unsettled::Latched) {
        backoff.snooze();
    }
    bucket.deleted()
}

impl Store {
    /// The records whose hashes follow `cursor`, as far as one segment has them.
    pub fn scan<'g>(
        &'g self,
        name: &[u8],
        cursor: u64,
        turn: Option<Turn<'_>>,
        context: &mut Context<impl CommitLog>,
        guard: &'g Guard,
    ) -> Result<Page<'g>, Refusal> {
        if self.is_arriving() {
            return Err(self.arrival.not_yet().into());
        }
        let TableMap { by_name, dropped, .. } = self.tables.current(guard);
        let Some(table) = by_name.get(name) else {
            return Ok(Page { version: *dropped, ..Page::default() });
        };
        let segment = table.settled_segment(cursor, guard);
        let hashed =
            segment.records().into_iter().map(|record| (self.hasher.hash(record.key()), record));
        let mut found: Vec<_> = hashed.filter(|(hash, _)| *hash >= cursor).collect();
        found.sort_unstable_by_key(|(hash, record)| (*hash, record.key()));
        // A key that was deleted and put back during the walk may have been seen in two slots.
        found.dedup_by_key(|(_, record)| record.key());

        let mut page = Page { next: segment.end(cursor), ..Page::default() };
        let (mut bytes, mut last_hash) = (0, cursor);
        for (hash, record) in found {
            if bytes > PAGE_BYTES && hash != last_hash {
                page.next = Some(hash);
                break;
            }
            // An expired record may have been replaced, so the key is read like any other.
            let record = match record.expiry_ms() > context.now_ms {
                true => Some(record),
                false => {
                    let probe = self.probe(name, record.key(), guard);
                    self.read_version(probe, name, record.key(), turn, context, guard)?.record()
                }
            };
            page.records.extend(record);
            (bytes, last_hash) = (bytes + record.map_or(0, RecordRef::plain_size), hash);
        }
        let deleted = segment.buckets().iter().map(settled_deleted);
        let shown = page.records.iter().map(|record| record.version());
        page.version = deleted.chain(shown).max().unwrap_or_default();
        Ok(page)
    }
}
