//! Naming the record that a call could not decode. The function is not told, so it cannot pass that
//! on to a caller who may not read.

use splinter_api::abi::Range;
use splinter_api::describe;
use splinter_txn::{AccessSet, Entry, Observed, RecordRef};

/// What a guest says is cut to this length.
const TEXT_BYTES_MAX: usize = 512;

/// The last thing that a call could not decode.
pub(crate) struct Blame {
    /// A key or a value that the host gave out, and keeps in place until the attempt ends.
    stored: Range,
    /// The message of the error that the function was given.
    said: String,
    why: String,
}

impl Blame {
    pub(crate) fn new(stored: Range, said: &[u8], why: &[u8]) -> Self {
        let text = |it: &[u8]| String::from_utf8_lossy(&it[..it.len().min(TEXT_BYTES_MAX)]).into();
        Self { stored, said: text(said), why: text(why) }
    }

    /// The message of the attempt's failure with the details, if it came of this.
    pub(crate) fn add_details(&self, message: &str, accesses: &AccessSet) -> Option<String> {
        let (before, after) = message.split_at(message.find(&self.said)? + self.said.len());
        // SAFETY: the attempt still holds its records.
        let stored = unsafe { self.stored.bytes() };
        let is_it = |record: RecordRef<'_>| std::ptr::eq(record.value(), stored);
        let key_in = |entry: &Entry| match entry.observed() {
            Observed::Page(page) => {
                describe::key_in_page(page.get().value(), stored).map(Vec::from)
            }
            read => {
                let mut records = read.record().into_iter().chain(entry.update().record());
                records.any(is_it).then(|| accesses.key(entry).into())
            }
        };
        let found = accesses.entries().iter().find_map(|it| Some((it.table, key_in(it)?)));
        let details = match found.or_else(|| Self::in_own_page(stored, accesses)) {
            Some((table, key)) => describe::details(accesses.table_name(table), &key, &self.why),
            None => format!(" (the call's own write: {})", self.why),
        };
        Some(format!("{before}{details}{after}"))
    }

    /// Finds the bytes in a page that shows the call's own writes.
    fn in_own_page(stored: &[u8], accesses: &AccessSet) -> Option<(u32, Vec<u8>)> {
        let (table, key) = accesses
            .kept_pages()
            .find_map(|(table, page)| Some((table, describe::key_in_page(page, stored)?)))?;
        Some((table, key.into()))
    }
}
