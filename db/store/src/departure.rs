//! Ending a store's service, and reading it out for the server that takes over.

use splinter_txn::RecordRef;
use splinter_wire::{ErrorKind, Failure, Version};

use crate::store::Store;
use crate::sync::atomic::Ordering::SeqCst;
use crate::sync::epoch::Guard;

/// The view of a store that is not served.
pub(crate) const FENCED: u64 = 0;

/// A page ends with the segment, or else with the record, that takes it past this size.
const PAGE_BYTES: usize = 96 << 10;

/// It looks at no more segments than this, however few records they have.
const PAGE_SEGMENTS_MAX: usize = 16;

impl Store {
    /// The view in which this server owns the tenant. A store is served in only one.
    #[inline]
    pub fn view(&self) -> u64 {
        self.view.load(SeqCst)
    }

    /// Whether it is served, and not fenced.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.view() != FENCED
    }

    /// Has it served in this view.
    pub fn open(&self, view: u64) {
        self.view.store(view, SeqCst);
    }

    /// Refuses every commit that has yet to be logged, with this message.
    pub fn fence(&self, message: String) {
        *self.fence_message.lock() = message;
        self.view.store(FENCED, SeqCst);
    }

    /// The answer to a request that has met the fence.
    #[cold]
    pub fn moved(&self) -> Failure {
        Failure::new(ErrorKind::Moved, &*self.fence_message.lock())
    }

    /// New versions are above this. None that an earlier owner gave is, nor any in an image.
    #[inline]
    pub fn floor(&self) -> Version {
        Version(self.floor.load(SeqCst))
    }

    /// A key's record in a fenced store, even if it has expired. It may be a stub.
    pub fn export<'g>(
        &'g self,
        table: &[u8],
        key: &[u8],
        guard: &'g Guard,
    ) -> Option<RecordRef<'g>> {
        self.find(table, self.hasher.hash(key), key, guard).record()
    }

    /// A page of a fenced store's records whose hashes are `from..=last`, and where the next begins.
    pub fn export_range<'g>(
        &'g self,
        name: &[u8],
        mut from: u64,
        last: u64,
        guard: &'g Guard,
    ) -> (Vec<RecordRef<'g>>, Option<u64>) {
        let (mut page, mut bytes) = (Vec::new(), 0);
        let Some(table) = self.table(name, guard) else { return (page, None) };
        for _ in 0..PAGE_SEGMENTS_MAX {
            let (records, end) = table.segment_records(from, guard);
            let hashed = records.into_iter().map(|it| (self.hasher.hash(it.key()), it));
            let mut found: Vec<_> =
                hashed.filter(|(hash, _)| (from..=last).contains(hash)).collect();
            let is_large =
                found.iter().map(|(_, it)| it.plain_size()).sum::<usize>() > 2 * PAGE_BYTES;
            if is_large {
                found.sort_unstable_by_key(|(hash, _)| *hash);
            }
            for (hash, record) in found {
                if is_large && bytes > PAGE_BYTES && hash != from {
                    return (page, Some(hash));
                }
                page.push(record);
                (bytes, from) = (bytes + record.plain_size(), hash);
            }
            let Some(end) = end.filter(|&end| end <= last) else { return (page, None) };
            from = end;
            if bytes > PAGE_BYTES {
                break;
            }
        }
        (page, Some(from))
    }
}
