//! Reading from a store that is [arriving](crate::ArrivingKeys), and installing what has been pulled.

use splinter_log::entry::{Row, Stored};
use splinter_txn::{AccessSet, NEVER, Record, Update, prefetch};
use splinter_wire::Version;

use crate::cold::Residence;
use crate::commit::Refusal;
use crate::commit::footprint;
use crate::store::Store;
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::sync::epoch::Guard;
use crate::table::Table;
use crate::tables::check_table_name;
use splinter_wire::{ErrorKind, Failure};

impl Store {
    /// Has the store take an absent key for one that has not come, and write above `floor`. The
    /// tenant counted `bytes` at its source.
    pub fn begin_arrival(&self, floor: Version, bytes: u64) {
        self.floor.store(floor.0, SeqCst);
        self.arrival.begin(bytes.saturating_sub(self.quota.used()));
    }

    /// Every record has come. One that comes again is ignored.
    pub fn end_arrival(&self) {
        self.arrival.end(&self.quota);
    }

    /// Whether some of its records may not have come yet.
    #[inline]
    pub fn is_arriving(&self) -> bool {
        self.arrival.is_under_way()
    }

    /// Passes if the store alone can say what a key holds, which then stays so. Otherwise it has
    /// the key pulled.
    #[cold]
    pub(crate) fn resolve(&self, table: &[u8], key: &[u8], guard: &Guard) -> Result<(), Refusal> {
        match self.find(table, self.hasher.hash(key), key, guard).record() {
            Some(_) => Ok(()),
            None => self.arrival.settle(table, key),
        }
    }

    /// The same for all that a commit validates or deletes.
    #[cold]
    pub(crate) fn resolve_all(&self, accesses: &AccessSet, guard: &Guard) -> Result<(), Refusal> {
        let mut resolved = Ok(());
        for entry in accesses.entries() {
            if entry.observed().stamp().is_some() || matches!(entry.update(), Update::Delete) {
                let (table, key) = (accesses.table_name(entry.table), accesses.key(entry));
                resolved = resolved.and(self.resolve(table, key, guard));
            }
        }
        resolved
    }

    /// Passes if each pulled record that has no value, since the source cannot read it, has expired or has
    /// been replaced here.
    pub fn check_replaced(
        &self,
        (table, records): (&[u8], &[Stored<'_>]),
        now_ms: u64,
        guard: &Guard,
    ) -> Result<(), Failure> {
        let is_needed = |it: &&Stored<'_>| {
            it.row.value.is_none() && it.row.expiry_ms.is_none_or(|ms| ms > now_ms)
        };
        for &Stored { version, row: Row { key, .. } } in records.iter().filter(is_needed) {
            // One that was pulled for a reader is in no log, and so does not count.
            let is_pulled = || {
                let found = self.find(table, self.hasher.hash(key), key, guard).record();
                found.is_some_and(|it| it.version().0 == version)
            };
            let why = match self.resolve(table, key, guard) {
                Ok(()) if !is_pulled() => continue,
                Err(Refusal::Failed(why, _)) => format!(" ({why})"),
                _ => String::new(),
            };
            let (table, key) = (table.escape_ascii(), key.escape_ascii());
            let message = format!(
                "the source cannot read \"{key}\" of the table \"{table}\"{why}; overwrite it"
            );
            return Err(Failure::new(ErrorKind::Storage, message));
        }
        Ok(())
    }

    /// Installs pulled records of one table, but for those that something newer has overtaken.
    pub fn receive(
        &self,
        name: &[u8],
        records: &[Stored<'_>],
        guard: &Guard,
    ) -> Result<(), String> {
        /// How many records ahead a bucket is prefetched.
        const LEAD: usize = 8;

        if records.is_empty() || !self.is_arriving() {
            return Ok(());
        }
        check_table_name(name).map_err(|failure| failure.to_string())?;
        let (table, mut growth_bytes) = (self.insist_on_table(name, guard), 0);
        let hashes: Vec<_> = records.iter().map(|it| self.hasher.hash(it.row.key)).collect();
        let mut residence = Residence::default();
        let received = records.iter().enumerate().try_for_each(|(place, record)| {
            hashes.get(place + LEAD).inspect(|&&later| prefetch(table.bucket(later, guard)));
            growth_bytes +=
                self.receive_one(name, table, hashes[place], record, &mut residence, guard)?;
            Ok(())
        });
        self.quota.insist(growth_bytes);
        self.quota.shift(residence);
        self.arrival.note_received(growth_bytes as u64);
        received
    }

    /// Returns what it has added to the tenant's size.
    #[inline]
    fn receive_one(
        &self,
        name: &[u8],
        table: &Table,
        hash: u64,
        &Stored { version, row: Row { key, value, expiry_ms } }: &Stored<'_>,
        residence: &mut Residence,
        guard: &Guard,
    ) -> Result<i64, String> {
        let is_sound = key.len() <= u16::MAX.into() && version >> 60 == 0;
        if !is_sound {
            return Err("a pulled record is out of range".into());
        }
        let Some(value) = value else { return Ok(0) };
        let record = Record::new(key, value, expiry_ms.unwrap_or(NEVER));
        record.get().stamp(Version(version));
        let bytes = footprint(Some(record.get()));
        let mut latch = loop {
            if let Some(latch) = table.bucket(hash, guard).latch() {
                break latch;
            }
            // A table is removed only after the arrival is over.
            if table.is_closed() {
                return Ok(0);
            }
        };
        if latch.found_at(latch.locate(hash, key)).record().is_some()
            || !self.arrival.awaits(name, key)
        {
            return Ok(0);
        }
        // SAFETY: the bucket is latched, and gets the record next.
        let bytes =
            bytes + unsafe { table.set_in_index(key, Some(record.get()), Version(version)) };
        residence.replace(None, Some(record.get()));
        latch.put(hash, record);
        let segment = table.segment(hash, guard);
        segment.counts().records.fetch_add(1, Relaxed);
        expiry_ms.inspect(|&expiry_ms| self.sweeps.note_expiry(segment.counts(), expiry_ms));
        drop(latch);
        if segment.is_full() {
            table.grow(hash, &self.hasher, guard);
        }
        Ok(bytes)
    }
}
