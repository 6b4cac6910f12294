//! An image: a store as it was at one instant, which is read while writes go on.
//!
//! Every record of that instant has a version up to the image's, and every later one a higher. So
//! the reader walks the tables and takes the old versions. A commit that displaces one which the
//! walk has yet to reach hands it to the reader. Each record is therefore read once, and the image
//! holds only what was displaced since the reader's last step.

use std::collections::HashSet;
use std::sync::Arc;

use splinter_txn::{Record, RecordRef};
use splinter_wire::{ErrorKind, Failure, Version};

use crate::store::Store;
use crate::sync::Mutex;
use crate::sync::atomic::Ordering::SeqCst;
use crate::sync::epoch::Guard;
use crate::table::Table;

/// A store at one instant. Commits pay for it until it is [ended](Store::end_image).
pub struct Image {
    version: Version,
    tables: Vec<ImageTable>,
    displaced_bytes_max: usize,
    progress: Mutex<Progress>,
}

/// A table that the store had at that instant.
pub struct ImageTable {
    /// Its name.
    pub name: Box<[u8]>,
    /// Whether it was ordered.
    pub is_ordered: bool,
    table: Arc<Table>,
}

/// A record, after the position of its table among [`Image::tables`].
pub type ImageRecord = (usize, Record);

#[derive(Default)]
struct Progress {
    /// The table and the hash at which the walk goes on.
    place: (usize, u64),
    displaced: Vec<ImageRecord>,
    displaced_bytes: usize,
    /// The reader fell too far behind. It fails, so that no writer has to wait.
    has_overflowed: bool,
}

impl Image {
    /// The tables, in the order of their names.
    pub fn tables(&self) -> &[ImageTable] {
        &self.tables
    }

    /// Is told of a record that is about to be replaced or deleted, while its bucket is latched.
    pub(crate) fn note_displaced(&self, name: &[u8], table: &Table, hash: u64, old: RecordRef<'_>) {
        if old.version() > self.version {
            return;
        }
        let position = self.tables.binary_search_by(|it| (*it.name).cmp(name)).ok();
        let Some(position) = position.filter(|&it| std::ptr::eq(&*self.tables[it].table, table))
        else {
            return;
        };
        let mut progress = self.progress.lock();
        if (position, hash) < progress.place {
            return;
        }
        progress.has_overflowed |= progress.displaced_bytes > self.displaced_bytes_max;
        if !progress.has_overflowed {
            progress.displaced_bytes += old.size() + size_of::<ImageRecord>();
            progress.displaced.push((position, old.hold()));
        }
    }
}

impl Store {
    /// Begins an image of a store that is not arriving. Its reader fails once more than
    /// `displaced_bytes_max` of records wait for it.
    ///
    /// `highest` must give a version that is no lower than that of any entry which a log has taken.
    pub fn begin_image(
        &self,
        highest: impl FnOnce() -> Version,
        displaced_bytes_max: usize,
        guard: &Guard,
    ) -> Arc<Image> {
        let change = self.tables.change(guard);
        // No commit is logged from here on, until it knows of the image and of the new floor.
        change.freeze();
        let version = highest().max(self.floor());
        self.floor.store(version.0, SeqCst);
        let tables = change.map.by_name.iter().map(|(name, table)| ImageTable {
            name: name.clone(),
            is_ordered: table.is_ordered(),
            table: table.clone(),
        });
        let mut tables: Vec<_> = tables.collect();
        tables.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        let image =
            Arc::new(Image { version, tables, displaced_bytes_max, progress: Mutex::default() });
        change.publish(|map| map.images.push(image.clone()));
        image
    }

    /// Has commits forget an image.
    pub fn end_image(&self, image: &Arc<Image>, guard: &Guard) {
        self.tables.change(guard).publish(|map| map.images.retain(|it| !Arc::ptr_eq(it, image)));
    }

    /// Takes the image's records in the walk's next segment, with those that have been displaced
    /// since the last step, or none at the end. An image has one reader.
    pub fn read_image(
        &self,
        image: &Image,
        guard: &Guard,
    ) -> Result<Option<Vec<ImageRecord>>, Failure> {
        let (position, cursor) = image.progress.lock().place;
        let Some(ImageTable { name, table, .. }) = image.tables.get(position) else {
            return Ok(None);
        };
        // This waits for latches, so what an earlier step was handed has left the segment.
        let (found, end) = table.segment_records(cursor, guard);
        // The sweeper empties a dropped table without commits.
        if table.dropped_at().is_some() {
            let name = String::from_utf8_lossy(name);
            let message = format!("the table {name:?} was dropped before it had been read");
            return Err(Failure::new(ErrorKind::NotFound, message));
        }
        let place = end.map_or((position + 1, 0), |end| (position, end));
        let Progress { displaced, has_overflowed, .. } = {
            let mut progress = image.progress.lock();
            let has_overflowed = progress.has_overflowed;
            let next = Progress { place, has_overflowed, ..Progress::default() };
            std::mem::replace(&mut *progress, next)
        };
        if has_overflowed {
            let message = "records were overwritten much faster than they were read";
            return Err(Failure::new(ErrorKind::Overloaded, message));
        }
        let handed = displaced.iter().filter(|it| it.0 == position).map(|it| it.1.get().key());
        let handed: HashSet<_> = handed.collect();
        // After a merge the segment begins before the cursor.
        let is_due = |record: &RecordRef<'_>| {
            record.version() <= image.version
                && self.hasher.hash(record.key()) >= cursor
                && !handed.contains(record.key())
        };
        let due = found.into_iter().filter(is_due).map(|record| (position, record.hold()));
        let mut records: Vec<_> = due.collect();
        records.extend(displaced);
        Ok(Some(records))
    }
}
