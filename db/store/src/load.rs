//! Filling a store that nobody commits to, as recovery and a standby do.

use splinter_log::Name;
use splinter_log::entry::{Row, Stub};
use splinter_txn::{NEVER, Place, Record, prefetch};
use splinter_wire::Version;

use crate::cold::{Residence, Segments};
use crate::commit::footprint;
use crate::store::Store;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::epoch;
use crate::tables::check_table_name;

impl Store {
    /// Gives keys of one table these records, or none, whatever they had. That goes to `retired`.
    pub fn load<'a>(
        &self,
        name: &[u8],
        rows: impl Iterator<Item = (Version, Row<'a>)> + Clone,
        retired: &mut Vec<Record>,
    ) -> Result<(), String> {
        self.load_with(name, rows, retired, |key, value, expiry_ms| {
            Ok(Record::new(key, value, expiry_ms))
        })
    }

    /// The same for stubs that replay has checked.
    pub fn load_stubs(
        &self,
        name: &[u8],
        stubs: &[Stub<'_>],
        segments: &Segments,
    ) -> Result<(), String> {
        let rows = stubs.iter().map(|&Stub { version, key, expiry_ms, .. }| {
            (Version(version), Row { key, value: Some(&[]), expiry_ms })
        });
        let mut stubs = stubs.iter();
        self.load_with(name, rows, &mut Vec::new(), |key, _, expiry_ms| {
            let &Stub { segment, offset, len, checksum, .. } =
                stubs.next().expect("each row has one");
            let unopened = |error| format!("cannot open {}: {error}", Name::segment(segment));
            let file = segments.named(segment).map_err(unopened)?;
            let place = Place { file, offset: offset as u32, checksum: checksum as u32 };
            Ok(Record::stub(key, len as usize, expiry_ms, place))
        })
    }

    /// `make` is given each key, value and expiry in turn.
    fn load_with<'a>(
        &self,
        name: &[u8],
        rows: impl Iterator<Item = (Version, Row<'a>)> + Clone,
        retired: &mut Vec<Record>,
        mut make: impl FnMut(&[u8], &[u8], u64) -> Result<Record, String>,
    ) -> Result<(), String> {
        /// How many rows ahead a bucket is prefetched.
        const LEAD: usize = 8;

        let guard = &epoch::pin();
        check_table_name(name).map_err(|failure| failure.to_string())?;
        if self.is_arriving() {
            let deleted = rows.clone().filter(|(_, row)| row.value.is_none());
            deleted.for_each(|(_, row)| self.arrival.note_deleted(name, row.key, &self.quota));
        }
        if self.table(name, guard).is_none() && rows.clone().all(|(_, row)| row.value.is_none()) {
            return Ok(());
        }
        let mut table = self.insist_on_table(name, guard);
        let (mut ahead, mut growth_bytes) = (rows.clone().skip(LEAD), 0);
        let mut residence = Residence::default();
        for (version, Row { key, value, expiry_ms }) in rows {
            if let Some((_, later)) = ahead.next() {
                prefetch(table.bucket(self.hasher.hash(later.key), guard));
            }
            if key.len() > u16::MAX.into() || version.0 >> 60 > 0 {
                return Err("a record's key or version is out of range".into());
            }
            let hash = self.hasher.hash(key);
            let (segment, mut latch) = loop {
                let segment = table.segment(hash, guard);
                match segment.bucket(hash).latch() {
                    Some(latch) => break (segment, latch),
                    // A sweep has removed the table while it was empty, or is shrinking it.
                    None if table.is_closed() => table = self.insist_on_table(name, guard),
                    None => {}
                }
            };
            let old = match value {
                Some(value) => {
                    let record = make(key, value, expiry_ms.unwrap_or(NEVER))?;
                    residence.replace(None, Some(record.get()));
                    record.get().stamp(version);
                    growth_bytes += footprint(Some(record.get()));
                    expiry_ms
                        .inspect(|&expiry_ms| self.sweeps.note_expiry(segment.counts(), expiry_ms));
                    // SAFETY: the bucket is latched, and gets the record next.
                    growth_bytes += unsafe { table.set_in_index(key, Some(record.get()), version) };
                    latch.put(hash, record)
                }
                None => {
                    // SAFETY: the bucket is latched, and loses the record next.
                    growth_bytes += unsafe { table.set_in_index(key, None, version) };
                    latch.delete(hash, key, version)
                }
            };
            match (value, &old) {
                (Some(_), None) => _ = segment.counts().records.fetch_add(1, Relaxed),
                (None, Some(_)) => segment.count_removal(),
                _ => {}
            }
            drop(latch);
            growth_bytes -= footprint(old.as_ref().map(Record::get));
            residence.replace(old.as_ref().map(Record::get), None);
            retired.extend(old);
            if segment.is_full() {
                table.grow(hash, &self.hasher, guard);
            } else if value.is_none() && segment.is_sparse() {
                self.sweeps.note_due(0);
            }
        }
        self.quota.insist(growth_bytes);
        self.quota.shift(residence);
        Ok(())
    }
}
