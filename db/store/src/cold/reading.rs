//! Giving readers the values of the records that they have found.
//!
//! A value that has been read from the disk stays in memory if there is plenty of that, or if its stub
//! had been read before. So reading every key once puts nobody's hot records out.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use splinter_txn::{Record, RecordRef};

use super::Spill;
use super::fetch::{Fetch, Fetches, Whole, with_key};
use crate::commit::Refusal;
use crate::not_yet::NotYet;
use crate::store::Store;
use crate::sync::epoch::Guard;
use crate::table::Table;
use splinter_wire::Failure;

/// The record of a fetch that has ended. It stays alive for as long as one that has left its table.
fn handed<'g>(
    (fetch, is_known): (Arc<Fetch>, bool),
    stub: RecordRef<'g>,
    retired: &mut Vec<Record>,
) -> Result<RecordRef<'g>, Refusal> {
    // One that has only just been made is waited for even if it has ended, or nobody would keep it.
    match fetch.outcome.get().filter(|_| is_known) {
        None => Err(Refusal::NotYet(NotYet::Disk(Fetches::of(fetch).into()))),
        Some(Err(failure)) => Err(Refusal::Failed(failure.clone(), stub.version())),
        Some(Ok(record)) => {
            retired.push(record.get().hold());
            // SAFETY: it is freed only after the epochs that are pinned now, as that of the stub is.
            Ok(unsafe { RecordRef::at(record.get().address()) })
        }
    }
}

/// Replaces each record by what `read` makes of it. All that must wait for the disk do so together.
fn read_all<'a, 'g: 'a>(
    records: impl IntoIterator<Item = &'a mut RecordRef<'g>>,
    mut read: impl FnMut(RecordRef<'g>) -> Result<RecordRef<'g>, Refusal>,
) -> Result<(), Refusal> {
    let mut awaited = None;
    for record in records {
        match read(*record) {
            Ok(whole) => *record = whole,
            Err(Refusal::NotYet(not_yet)) => {
                if not_yet.join(&mut awaited).is_enough() {
                    break;
                }
            }
            Err(Refusal::Failed(failure, version)) => {
                return Err(Refusal::Failed(with_key(&failure, *record), version));
            }
            Err(refusal) => return Err(refusal),
        }
    }
    awaited.map_or(Ok(()), |not_yet| Err(Refusal::NotYet(not_yet)))
}

impl Store {
    /// Notes that a record of the table is in use, and gives it with its value.
    pub(crate) fn use_record<'g>(
        &self,
        spill: &Spill,
        (table, record): (Option<&Table>, RecordRef<'g>),
        retired: &mut Vec<Record>,
        guard: &'g Guard,
    ) -> Result<RecordRef<'g>, Refusal> {
        let (key, hash) = (record.key(), self.hasher.hash(record.key()));
        let was_idle = table.is_none_or(|table| table.bucket(hash, guard).note_use(hash, key));
        if !record.is_stub() {
            return Ok(record);
        }
        let (fetch, is_known) = spill.reads.fetch(record, &self.cold);
        match (fetch.outcome.get().filter(|_| is_known), table) {
            (None, _) if !was_idle || spill.has_plenty() => fetch.is_to_stay.store(true, Relaxed),
            (Some(Ok(whole)), Some(table)) if fetch.is_to_stay.swap(false, Relaxed) => {
                let bytes = whole.get().size() - record.size();
                if spill.memory.resident() + bytes as u64 <= spill.watermark(0) {
                    let unchanged = |current: RecordRef<'_>, _| {
                        (current.address() == record.address()).then(|| whole.get().hold())
                    };
                    self.exchange((table, key), unchanged, retired, guard);
                }
                if spill.is_short_of_memory() {
                    spill.wake();
                }
            }
            _ => {}
        }
        handed((fetch, is_known), record, retired)
    }

    /// The same for the rows of a range.
    #[inline]
    pub(crate) fn use_rows<'g>(
        &self,
        (table, rows): (&Table, &mut [RecordRef<'g>]),
        retired: &mut Vec<Record>,
        guard: &'g Guard,
    ) -> Result<(), Refusal> {
        let Some(spill) = self.spill() else { return Ok(()) };
        let has_plenty = spill.has_plenty();
        read_all(rows, |row| match has_plenty && !row.is_stub() {
            true => Ok(row),
            false => self.use_record(spill, (Some(table), row), retired, guard),
        })
    }

    /// Gives its records their values, for a reader that passes over them once. Nothing stays for that.
    pub fn read_values<'a, 'g: 'a, L>(
        &self,
        records: impl IntoIterator<Item = &'a mut RecordRef<'g>>,
        context: &mut crate::Context<L>,
    ) -> Result<(), Refusal> {
        let Some(spill) = self.spill() else { return Ok(()) };
        read_all(records, |record| match record.is_stub() {
            true => handed(spill.reads.fetch(record, &self.cold), record, &mut context.retired),
            false => Ok(record),
        })
    }

    /// The same, but those that cannot be read stay stubs. It gives the reason for the first.
    pub fn read_sound_values<'a, 'g: 'a, L>(
        &self,
        records: impl IntoIterator<Item = &'a mut RecordRef<'g>>,
        context: &mut crate::Context<L>,
    ) -> Result<Option<Failure>, Refusal> {
        let (Some(spill), mut first) = (self.spill(), None) else { return Ok(None) };
        read_all(records.into_iter().filter(|it| it.is_stub()), |stub| {
            match handed(spill.reads.fetch(stub, &self.cold), stub, &mut context.retired) {
                Err(Refusal::Failed(failure, _)) => {
                    first.get_or_insert(failure);
                    Ok(stub)
                }
                other => other,
            }
        })
        .map(|()| first)
    }

    /// Begins the same for a record that is held.
    pub fn begin_reading(&self, record: Record) -> Whole {
        match self.spill().filter(|_| record.get().is_stub()) {
            Some(spill) => Whole(Err(spill.reads.fetch(record.get(), &self.cold).0)),
            None => Whole(Ok(record)),
        }
    }
}
