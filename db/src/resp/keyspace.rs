//! Database 0 as the commands of one transaction see it.

use splinter_resp::{Keyspace, TABLE};
use splinter_store::{Found, NotYet, Refusal};
use splinter_txn::{Observed, Record, RecordRef, Update, same};
use splinter_wire::{Limit, Limits, Version};

use crate::script::View;

pub(super) struct Keys<'a> {
    view: View<'a>,
    /// Later commands and calls may read the same keys, so the access set keeps the records.
    keeps_records: bool,
    /// The size of the own writes that have been replaced, which has been work all the same.
    pub(super) replaced_bytes: usize,
    /// The entry that was touched last. Most commands write the key that they have just read.
    last: Option<usize>,
    /// The values that a transaction must wait for. Its commands go on as if those keys were absent, only
    /// to find which others they need.
    awaited: Option<NotYet>,
}

impl<'a> Keys<'a> {
    #[inline(always)]
    pub(super) fn of_command(view: View<'a>) -> Self {
        Self { view, keeps_records: false, replaced_bytes: 0, last: None, awaited: None }
    }

    pub(super) fn of_transaction(view: View<'a>) -> Self {
        Self { keeps_records: true, ..Self::of_command(view) }
    }

    /// What some of a transaction's commands have come to.
    pub(super) fn settle<T>(&mut self, outcome: Result<T, Refusal>) -> Result<T, Refusal> {
        self.awaited.take().map_or(outcome, |not_yet| Err(Refusal::NotYet(not_yet)))
    }

    #[inline(always)]
    fn touch(&mut self, key: &[u8]) -> usize {
        let accesses = &mut *self.view.accesses;
        let last = self.last.filter(|&last| same(accesses.key(&accesses.entries()[last]), key));
        *self.last.insert(last.unwrap_or_else(|| accesses.touch(TABLE, key)))
    }

    #[inline(always)]
    fn observe(
        &mut self,
        entry: usize,
        key: &[u8],
        needs_value: bool,
    ) -> Result<Found<'a>, Refusal> {
        let found = match self.view.look_up(TABLE, key, needs_value) {
            Err(Refusal::NotYet(not_yet @ NotYet::Disk(_))) if self.keeps_records => {
                not_yet.join(&mut self.awaited);
                if let Some(enough) = self.awaited.take_if(|it| it.is_enough()) {
                    return Err(Refusal::NotYet(enough));
                }
                Found::Absent(Version(0))
            }
            found => found?,
        };
        let observed = match found.record() {
            Some(record) if self.keeps_records => Observed::Held(record.hold()),
            record => Observed::of_stamp(found.version(), record.is_some()),
        };
        self.view.accesses.observe(entry, observed);
        self.check_size().map(|()| found)
    }

    #[inline(always)]
    fn check_size(&self) -> Result<(), Refusal> {
        let bytes = self.view.accesses.bytes() + self.replaced_bytes;
        Ok(self.view.limits.require(Limit::TransactionBytes, bytes)?)
    }
}

impl Keyspace for Keys<'_> {
    type Error = Refusal;

    #[inline(always)]
    fn now_us(&self) -> u64 {
        self.view.unix_us
    }

    #[inline(always)]
    fn limits(&self) -> &Limits {
        self.view.limits
    }

    #[inline(always)]
    fn get(&mut self, key: &[u8]) -> Result<Option<Record>, Refusal> {
        let number = self.touch(key);
        let entry = &self.view.accesses.entries()[number];
        let record = match (entry.update(), entry.observed()) {
            (Update::Nothing, Observed::Nothing | Observed::Wanted) => {
                self.observe(number, key, true)?.record()
            }
            (Update::Nothing, Observed::Stamped(_)) => {
                unreachable!("a command has got a key twice")
            }
            (Update::Nothing, observed) => observed.record(),
            (update, _) => update.record(),
        };
        Ok(record.map(RecordRef::hold))
    }

    fn contains(&mut self, key: &[u8]) -> Result<bool, Refusal> {
        let number = self.touch(key);
        match self.view.accesses.entries()[number].update() {
            Update::Nothing => Ok(self.stamp(key)?.1),
            update => Ok(update.record().is_some()),
        }
    }

    /// A key that is read twice shows its first read, which is the one that is checked.
    fn stamp(&mut self, key: &[u8]) -> Result<(Version, bool), Refusal> {
        let number = self.touch(key);
        if let Some(stamp) = self.view.accesses.entries()[number].observed().stamp() {
            return Ok(stamp);
        }
        self.observe(number, key, self.keeps_records)
            .map(|found| (found.version(), found.record().is_some()))
    }

    #[inline(always)]
    fn write(&mut self, key: &[u8], record: Option<(&[u8], u64)>) -> Result<(), Refusal> {
        self.view.limits.require(Limit::KeyBytes, key.len())?;
        self.view.limits.require(Limit::ValueBytes, record.map_or(0, |(value, _)| value.len()))?;
        let number = self.touch(key);
        let earlier = self.view.accesses.entries()[number].update().record();
        self.replaced_bytes += earlier.map_or(0, |earlier| earlier.value().len());
        let put = |(value, expiry_ms)| Update::Put(Record::new(key, value, expiry_ms));
        self.view.accesses.write(number, record.map_or(Update::Delete, put));
        self.check_size()
    }
}
