//! A place in a walk over all of a store's segments, which survives any change of their sizes.
//!
//! After a merge the walk may meet some records again.

use std::sync::Arc;

use splinter_log::entry::{Row, Stored};
use splinter_txn::{NEVER, RecordRef};

use crate::table::Table;
use crate::tables::TableMap;

/// A record as files have it. A stub gives a row with no value, which only a pull may send.
pub fn stored(record: RecordRef<'_>) -> Stored<'_> {
    let expiry_ms = Some(record.expiry_ms()).filter(|&expiry_ms| expiry_ms != NEVER);
    let row =
        Row { key: record.key(), value: (!record.is_stub()).then(|| record.value()), expiry_ms };
    Stored { version: record.version().0, row }
}

/// A place in a walk.
pub struct Walk {
    /// The tables that the store had when the walk began, and that are not yet behind it.
    tables: Vec<(Box<[u8]>, Arc<Table>)>,
    /// The next hash in the last of them.
    cursor: u64,
}

impl Walk {
    /// It begins with the `dropped` tables, which have no names.
    pub(crate) fn new(map: &TableMap, dropped: &[Arc<Table>]) -> Self {
        let mut tables: Vec<_> = map.by_name.clone().into_iter().collect();
        tables.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        tables.extend(dropped.iter().map(|table| (Box::default(), table.clone())));
        Self { tables, cursor: 0 }
    }

    /// The table's name, the table, and a hash in the segment, unless the walk is over.
    pub fn place(&self) -> Option<(&[u8], &Table, u64)> {
        self.tables.last().map(|(name, table)| (&**name, &**table, self.cursor))
    }

    /// Goes on to the hash where that segment ends or, if it is its table's last, to the next table.
    pub fn advance(&mut self, end: Option<u64>) {
        self.cursor = end.unwrap_or_else(|| {
            self.tables.pop();
            0
        });
    }
}
