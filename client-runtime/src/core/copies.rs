//! Copies of large records, so that a value travels once for each version.
//!
//! A copy is used only when the server has just named its version, so it is never stale.

use hashbrown::HashMap;
use splinter_txn::{NEVER, Observed, Record};
use splinter_wire::reply::{Content, KEPT_VALUE_BYTES_MIN, Seen};
use splinter_wire::request::{Address, TableKind};
use splinter_wire::{HistoryId, Put};

/// When the young copies reach this size they become the old ones, and the old ones go.
const GENERATION_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Copies {
    young: HashMap<Box<[u8]>, Record>,
    young_bytes: usize,
    old: HashMap<Box<[u8]>, Record>,
    /// The name of the record that is being looked for.
    name: Vec<u8>,
    /// The versions of the function ABI that the server runs.
    server_abis: u64,
}

impl Copies {
    /// Drops the copies from a server of another release, which may not have sent their expiries.
    pub(super) fn handle_welcome(&mut self, server_abis: u64) {
        if self.server_abis != server_abis {
            *self = Self { server_abis, ..Self::default() };
        }
    }

    /// A history belongs to one tenant, and within it a key never has a version twice.
    fn look_for(&mut self, history: HistoryId, address: Address<'_>) {
        self.name.clear();
        history.put(&mut self.name);
        // A record is the same whichever kind a function takes its table for.
        let kind = if address.kind == TableKind::Range { address.kind } else { TableKind::Any };
        Address { kind, ..address }.put(&mut self.name);
    }

    /// The copy of a record, whichever version it is.
    #[inline]
    pub(super) fn find(&mut self, history: HistoryId, address: Address<'_>) -> Option<Record> {
        if self.young.is_empty() && self.old.is_empty() {
            return None;
        }
        self.look_for(history, address);
        if let Some(record) = self.young.get(&*self.name) {
            return Some(record.get().hold());
        }
        self.old.remove(&*self.name).inspect(|record| self.insert(record))
    }

    fn insert(&mut self, record: &Record) {
        if self.young_bytes >= GENERATION_BYTES {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
        self.young_bytes += record.get().size();
        let replaced = self.young.insert(self.name[..].into(), record.get().hold());
        self.young_bytes -= replaced.map_or(0, |replaced| replaced.get().size());
    }

    /// What a call observes of a read, unless the value is withheld and `copy` is not of it.
    #[inline]
    pub(super) fn observe(
        &mut self,
        history: HistoryId,
        address: Address<'_>,
        seen: Seen<'_>,
        copy: impl FnOnce(&mut Self) -> Option<Record>,
    ) -> Option<Observed> {
        let (value, expiry_ms) = match seen.content {
            Content::Absent => return Some(Observed::Absent(seen.version)),
            Content::Value(value) => (value, NEVER),
            Content::Expiring { value, expiry_ms } => (value, expiry_ms),
            Content::Withheld => {
                return copy(self)
                    .filter(|it| it.get().version() == seen.version)
                    .map(Observed::Held);
            }
        };
        // A page is never withheld, and its query may be longer than any key.
        let is_range = address.kind == TableKind::Range;
        let record = Record::new(if is_range { &[] } else { address.key }, value, expiry_ms);
        record.get().stamp(seen.version);
        if !is_range && (KEPT_VALUE_BYTES_MIN..GENERATION_BYTES).contains(&value.len()) {
            self.look_for(history, address);
            self.insert(&record);
        }
        Some(Observed::Held(record))
    }
}

#[cfg(test)]
mod tests {
    use splinter_wire::Version;

    use super::*;

    #[test]
    fn copies_last_until_the_server_is_of_another_release() {
        let (mut copies, history, address) =
            (Copies::default(), HistoryId(1), Address::new(b"t", b"k"));
        let content = Content::Value(&[0; KEPT_VALUE_BYTES_MIN]);
        copies.handle_welcome(0b10);
        copies.observe(history, address, Seen { version: Version(1), content }, |_| None);
        for (server_abis, is_kept) in [(0b10, true), (0b110, false)] {
            copies.handle_welcome(server_abis);
            assert_eq!(copies.find(history, address).is_some(), is_kept);
        }
    }

    #[test]
    fn a_copy_that_is_used_stays_while_others_come_and_go() {
        let (mut copies, value, history) = (Copies::default(), vec![0; 1 << 20], HistoryId(1));
        let seen = Seen { version: Version(1), content: Content::Value(&value) };
        for key in 0..100_u8 {
            copies.observe(history, Address::new(b"t", &[key]), seen, |_| None);
            assert!(copies.find(history, Address::new(b"t", &[0])).is_some());
        }
        assert!(copies.young.len() + copies.old.len() <= 64);
        assert!(copies.find(history, Address::new(b"t", &[1])).is_none());
        assert!(copies.find(HistoryId(2), Address::new(b"t", &[0])).is_none());
    }
}
