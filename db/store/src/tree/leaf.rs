//! A leaf: eight cache lines of records' addresses, each below two bytes of its key's head.

use std::ops::Range;

use arrayvec::ArrayVec;
use splinter_txn::{RecordRef, prefetch, same};

use super::{head, shared_len, split_place};
use crate::bucket::ADDRESS_MASK;

/// The tests use small nodes, so that few keys make a deep tree.
pub(super) const CAPACITY: usize = if cfg!(test) { 8 } else { 62 };

#[derive(Default)]
pub(super) struct Leaf {
    prefix_len: usize,
    slots: ArrayVec<u64, CAPACITY>,
}

impl Leaf {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    /// Starts to load all of it, so that a search does not wait for one line after another.
    #[inline]
    pub(super) fn warm(&self) {
        let start = std::ptr::from_ref(self).cast::<u8>();
        (0..size_of::<Self>()).step_by(64).for_each(|offset| prefetch(start.wrapping_add(offset)));
    }

    #[inline]
    fn record(&self, slot: u64) -> RecordRef<'_> {
        // SAFETY: the promise that was made to `Tree::set`.
        unsafe { RecordRef::at((slot & ADDRESS_MASK) as usize) }
    }

    #[inline]
    pub(super) fn records(
        &self,
        places: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = RecordRef<'_>> {
        self.slots[places].iter().map(|&slot| self.record(slot))
    }

    fn warm_records(&self, places: Range<usize>) {
        self.records(places).for_each(|record| prefetch(record.address() as *const u8));
    }

    /// The place of the first key that is not less than `key`, and whether it has that key's head.
    #[inline]
    fn search(&self, key: &[u8]) -> (usize, bool) {
        let head = head(key, self.prefix_len) & !ADDRESS_MASK;
        let start = self.slots.partition_point(|&slot| slot < head);
        if self.slots.get(start).is_none_or(|&slot| slot & !ADDRESS_MASK != head) {
            return (start, false);
        }
        let ties = self.slots[start..].iter().take_while(|&&it| it & !ADDRESS_MASK == head).count();
        self.warm_records(start..start + ties);
        let less =
            self.slots[start..start + ties].partition_point(|&it| self.record(it).key() < key);
        (start + less, less < ties)
    }

    #[inline]
    pub(super) fn place_of(&self, key: &[u8]) -> usize {
        self.search(key).0
    }

    /// Returns the expiry of the record that the key had, if it had one.
    pub(super) fn set(&mut self, key: &[u8], record: Option<RecordRef<'_>>) -> Option<u64> {
        self.warm();
        let (place, is_tied) = self.search(key);
        let old = is_tied.then(|| self.record(self.slots[place]));
        let old = old.filter(|old| same(old.key(), key)).map(RecordRef::expiry_ms);
        match (old, record.map(|record| slot(record, self.prefix_len))) {
            (Some(_), Some(slot)) => self.slots[place] = slot,
            (None, Some(slot)) => self.slots.insert(place, slot),
            (Some(_), None) => _ = self.slots.remove(place),
            (None, None) => {}
        }
        old
    }

    pub(super) fn split_off(&mut self, key: &[u8]) -> (Box<[u8]>, Box<Self>) {
        self.warm_records(0..self.len());
        let key_at = |place: usize| self.record(self.slots[place]).key();
        let place = split_place(self.len(), key_at(self.len() - 1) == key);
        let (last, first) = (key_at(place - 1), key_at(place));
        let separator = first[..=shared_len(last, first)].into();
        (separator, Box::new(Self { prefix_len: 0, slots: self.slots.drain(place..).collect() }))
    }

    pub(super) fn append(&mut self, upper: &Self) {
        self.slots.extend(upper.slots.iter().copied());
        self.warm_records(0..self.len());
    }

    pub(super) fn set_prefix_len(&mut self, prefix_len: usize) {
        let slots = self.records(0..self.len()).map(|record| slot(record, prefix_len)).collect();
        *self = Self { prefix_len, slots };
    }
}

#[inline]
fn slot(record: RecordRef<'_>, prefix_len: usize) -> u64 {
    head(record.key(), prefix_len) & !ADDRESS_MASK | record.address() as u64
}
