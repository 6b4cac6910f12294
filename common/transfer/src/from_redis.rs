//! Importing the strings of a Redis database into a table.

use std::collections::BTreeMap;

use anyhow::Result;
use splinter_client::Client;
use splinter_console::output;
use splinter_console::progress::Progress;
use splinter_console::text::{counted, escaped};
use splinter_log::entry::Row;

use crate::RedisSource;
use crate::target::{Target, needs_force};

/// A batch of values ends with the one that takes it past this size.
const BATCH_BYTES: usize = 1 << 20;

/// How many skipped keys are kept for the result. Every one is named as it is met.
const SKIPPED_KEYS_MAX: usize = 1000;

/// A key that was not imported.
pub struct Skipped {
    /// The key.
    pub key: Vec<u8>,
    /// Its type in Redis, or `too large`, or `gone` if it ceased to be a string meanwhile.
    pub reason: String,
}

/// What an import from Redis did.
#[derive(Default)]
pub struct RedisImport {
    /// How many strings it wrote.
    pub records: u64,
    /// How many keys it skipped, for each reason.
    pub skipped: BTreeMap<String, u64>,
    /// The first thousand of those.
    pub skipped_keys: Vec<Skipped>,
    /// The server's other databases that have keys.
    pub other_databases: Vec<i64>,
}

struct Importer<'a> {
    source: RedisSource,
    target: Target<'a>,
    table: &'a str,
    progress: Progress,
    outcome: RedisImport,
}

/// Copies each string, with its deadline, into a table of the session's tenant. Without `force`
/// that table must have no records.
pub fn import_from_redis(
    mut source: RedisSource,
    client: &Client,
    table: &str,
    force: bool,
) -> Result<RedisImport> {
    let target = Target::open(client)?;
    let there = target.before.tables.iter().find(|it| it.name == table && it.records > 0);
    if let Some(there) = there.filter(|_| !force) {
        let records = counted(there.records, "record");
        return Err(needs_force(format!("the table {table:?} has {records}")));
    }
    let total = source.key_count()?;
    let outcome = RedisImport { other_databases: source.other_databases(), ..Default::default() };
    let progress = Progress::new("importing", Some(total));
    let mut importer = Importer { source, target, table, progress, outcome };
    importer.copy_all(total).map_err(|error| importer.target.explain(error))?;
    Ok(RedisImport { records: importer.target.written_records, ..importer.outcome })
}

impl Importer<'_> {
    fn copy_all(&mut self, total: u64) -> Result<()> {
        let (mut cursor, mut done) = (0, 0);
        loop {
            let (next, keys) = self.source.scan(cursor)?;
            self.copy_page(&keys)?;
            done += keys.len() as u64;
            self.progress.advance(done, format!("{done} of about {total} keys"));
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }

    fn copy_page(&mut self, keys: &[Vec<u8>]) -> Result<()> {
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        for (key, (kind, len)) in keys.iter().zip(self.source.describe(keys)?) {
            match &*kind {
                "string" => batch.push(&key[..]),
                "none" => self.skip(key, "gone", ""),
                kind => self.skip(key, kind, ""),
            }
            batch_bytes += len;
            if batch_bytes >= BATCH_BYTES {
                self.copy_strings(&std::mem::take(&mut batch))?;
                batch_bytes = 0;
            }
        }
        self.copy_strings(&batch)
    }

    fn copy_strings(&mut self, keys: &[&[u8]]) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let (strings, mut rows, mut refused) = (self.source.strings(keys)?, Vec::new(), Vec::new());
        for (key, string) in keys.iter().zip(&strings) {
            match string {
                Some((value, expiry_ms)) => {
                    rows.push(Row { key, value: Some(value), expiry_ms: *expiry_ms })
                }
                None => self.skip(key, "gone", ""),
            }
        }
        self.target.write(self.table.as_bytes(), &rows, &mut |key, error| {
            refused.push((key.to_vec(), format!(": {error}")));
            Ok(())
        })?;
        refused.iter().for_each(|(key, detail)| self.skip(key, "too large", detail));
        Ok(())
    }

    fn skip(&mut self, key: &[u8], reason: &str, detail: &str) {
        let line = format!("skipped {} ({}{detail})", escaped(key), escaped(reason));
        self.progress.suspend(|| output::note(line));
        *self.outcome.skipped.entry(reason.into()).or_default() += 1;
        if self.outcome.skipped_keys.len() < SKIPPED_KEYS_MAX {
            self.outcome.skipped_keys.push(Skipped { key: key.into(), reason: reason.into() });
        }
    }
}
