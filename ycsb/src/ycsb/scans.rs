//! How long a scan is, and which keys it must find.
//!
//! A scan must have every record in its span that was loaded, or acknowledged before the scan was
//! sent. It may have those whose inserts had not ended by then.

use std::collections::BTreeMap;
use std::sync::RwLock;

use rand::RngExt;

use super::keys::{Key, KeyNames};
use super::zipfian::{THETA, Zipfian};
use crate::Random;

const UNPOISONED: &str = "nothing panics under the lock";

/// How many records a scan asks for.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub(super) struct ScanLengths {
    /// Whether the shorter are the more common, or all are equally so.
    pub(super) is_zipfian: bool,
    pub(super) len_min: usize,
    pub(super) len_max: usize,
}

/// What the clients of one process share in order to make and check scans.
#[derive(Debug)]
pub(super) struct Scans {
    lengths: ScanLengths,
    excess_len: Zipfian,
    known: RwLock<Known>,
}

/// The records that were loaded, and those that this process has begun to insert.
#[derive(Debug)]
struct Known {
    records: BTreeMap<Key, Record>,
    acknowledgements: u64,
}

#[derive(Debug)]
struct Record {
    index: u64,
    /// The count of acknowledgements from which on it is certain to be there.
    present_from: u64,
}

/// One scan.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Scan {
    pub(super) len: usize,
    /// How many inserts had been acknowledged before it was sent.
    acknowledgements: u64,
}

impl Scans {
    pub(super) fn new(lengths: ScanLengths, keys: KeyNames, loaded: u64) -> Self {
        let records = (0..loaded).map(|index| (keys.of(index), Record { index, present_from: 0 }));
        Self {
            lengths,
            excess_len: Zipfian::new((lengths.len_max - lengths.len_min + 1) as u64, THETA),
            known: Known { records: records.collect(), acknowledgements: 0 }.into(),
        }
    }

    /// Enters an insert that is about to be sent.
    pub(super) fn begin_insert(&self, key: Key, index: u64) {
        let record = Record { index, present_from: u64::MAX };
        self.known.write().expect(UNPOISONED).records.insert(key, record);
    }

    /// Enters that the server has that record.
    pub(super) fn acknowledge(&self, key: &[u8]) {
        let Known { records, acknowledgements } = &mut *self.known.write().expect(UNPOISONED);
        *acknowledgements += 1;
        records.get_mut(key).expect("its insert has begun").present_from = *acknowledgements;
    }

    /// A scan that is about to be sent.
    #[inline]
    pub(super) fn begin(&self, random: &mut Random) -> Scan {
        let ScanLengths { is_zipfian, len_min, len_max } = self.lengths;
        let len = if is_zipfian {
            len_min + self.excess_len.rank(random.random()) as usize
        } else {
            random.random_range(len_min..=len_max)
        };
        Scan { len, acknowledgements: self.known.read().expect(UNPOISONED).acknowledgements }
    }

    /// Checks the keys that a scan from `start` found, and gives the index of each that this process
    /// knows. An error completes a sentence that starts with the scan.
    pub(super) fn check<'a>(
        &self,
        scan: Scan,
        start: &[u8],
        keys: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    ) -> Result<Vec<Option<u64>>, String> {
        if keys.len() > scan.len {
            return Err(format!("has {} records", keys.len()));
        }
        if !keys.clone().is_sorted_by(|one, next| one < next) {
            return Err("has its keys out of order".into());
        }
        if let Some(first) = keys.clone().next().filter(|&first| first < start) {
            return Err(format!("begins at {}", first.escape_ascii()));
        }
        let may_lack = |(key, record): (&Key, &Record)| {
            if record.present_from > scan.acknowledgements {
                return Ok(());
            }
            Err(format!("lacks {}", key.escape_ascii()))
        };
        let mut indices = Vec::with_capacity(keys.len());
        let known = self.known.read().expect(UNPOISONED);
        let mut records = known.records.range(Key::from_slice(start)..).peekable();
        for key in keys {
            while let Some(passed) = records.next_if(|(other, _)| other[..] < *key) {
                may_lack(passed)?;
            }
            indices.push(records.next_if(|(other, _)| other[..] == *key).map(|(_, it)| it.index));
        }
        if indices.len() < scan.len {
            records.try_for_each(may_lack)?;
        }
        Ok(indices)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    const KEYS: KeyNames = KeyNames { is_hashed: false, digits_min: 1 };

    /// Five records are loaded.
    fn scans(is_zipfian: bool, len_min: usize, len_max: usize) -> (Scans, Random) {
        let lengths = ScanLengths { is_zipfian, len_min, len_max };
        (Scans::new(lengths, KEYS, 5), Random::seed_from_u64(1))
    }

    fn check(
        scans: &Scans,
        scan: Scan,
        start: u64,
        found: &[u64],
    ) -> Result<Vec<Option<u64>>, String> {
        let keys: Vec<_> = found.iter().map(|&number| KEYS.of(number)).collect();
        scans.check(scan, &KEYS.of(start), keys.iter().map(|key| &key[..]))
    }

    #[test]
    fn a_scan_has_the_next_keys_in_order_and_is_short_only_at_the_end() {
        let (scans, mut random) = scans(false, 3, 3);
        let scan = scans.begin(&mut random);
        assert_eq!(check(&scans, scan, 1, &[1, 2, 3]), Ok(vec![Some(1), Some(2), Some(3)]));
        assert_eq!(check(&scans, scan, 4, &[4, 9]), Ok(vec![Some(4), None]));
        for (found, fault) in [
            (&[][..], "lacks user1"),
            (&[2, 3, 4], "lacks user1"),
            (&[1, 3, 4], "lacks user2"),
            (&[1, 2], "lacks user3"),
            (&[0, 1, 2], "begins at user0"),
            (&[1, 2, 3, 4], "has 4 records"),
            (&[1, 3, 2], "has its keys out of order"),
            (&[1, 2, 2], "has its keys out of order"),
        ] {
            assert_eq!(check(&scans, scan, 1, found), Err(fault.into()));
        }
    }

    #[test]
    fn an_insert_must_be_found_only_by_scans_that_are_sent_after_its_acknowledgement() {
        let (scans, mut random) = scans(false, 2, 2);
        [10, 11].into_iter().for_each(|index| scans.begin_insert(KEYS.of(index), index));
        let overlapping = scans.begin(&mut random);
        scans.acknowledge(&KEYS.of(11));
        let later = scans.begin(&mut random);
        let verdicts = |scan| [2, 10, 11].map(|next| check(&scans, scan, 1, &[1, next]).is_ok());
        assert_eq!([overlapping, later].map(verdicts), [[true; 3], [false, true, true]]);
    }

    #[test]
    fn lengths_cover_their_range_with_the_chosen_skew() {
        let zeta: f64 = (1..=20).map(|rank| f64::from(rank).powf(-THETA)).sum();
        for (is_zipfian, shortest) in [(false, 0.05), (true, 1.0 / zeta)] {
            let (scans, mut random) = scans(is_zipfian, 21, 40);
            let lens: Vec<_> = (0..20_000).map(|_| scans.begin(&mut random).len).collect();
            assert_eq!((lens.iter().min(), lens.iter().max()), (Some(&21), Some(&40)));
            let share = lens.iter().filter(|&&len| len == 21).count() as f64 / 20_000.0;
            assert!((share - shortest).abs() < 0.01, "{share}");
        }
    }
}
