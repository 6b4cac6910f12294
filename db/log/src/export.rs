//! An export: one tenant as of one instant, in a file that any server can import.
//!
//! ```text
//! header  blocks of: Catalog for each extension  Ordered for each such table  Records…  End
//! ```
//!
//! Versions and tenants' ids mean nothing on another server, so each is 0.

use std::io;

use splinter_wire::{Items, Malformed, Version};

use crate::entry::{self, Body, Catalog, End, Ordered, Records, Row, Stored, TenantId};
use crate::file::{self, HEADER_BYTES, Header, Source};
use crate::{BLOCK_HEADER_BYTES, DiskFile, Entry, Error, FORMAT, Kind, Name};

const NAME: Name = Name { kind: Kind::Export, number: 0 };
const TENANT: TenantId = TenantId(0);

/// Makes the bytes of an export, a block at a time.
pub struct Encoder {
    salt: u64,
    /// Where the block will lie.
    offset: u64,
    block: Vec<u8>,
    records: u64,
}

impl Encoder {
    /// An encoder, and the file's header.
    pub fn begin(salt: u64) -> (Self, Vec<u8>) {
        let header = Header { format: FORMAT, name: NAME, salt, previous_len: 0 };
        let block = vec![0; BLOCK_HEADER_BYTES];
        (Self { salt, offset: HEADER_BYTES, block, records: 0 }, header.encode())
    }

    fn put(&mut self, body: &impl Body) {
        entry::put(Version(0), body, &mut self.block);
    }

    /// Adds an extension.
    pub fn put_extension(&mut self, artifact: &[u8]) {
        self.put(&Catalog { changes: b"[]", attachment: artifact });
    }

    /// Adds that a table is ordered.
    pub fn put_ordered(&mut self, table: &[u8]) {
        self.put(&Ordered { tenant: TENANT, table });
    }

    /// Adds some records of a table.
    pub fn put_records(&mut self, table: &[u8], rows: &[Row<'_>]) {
        let records = Items(rows.iter().map(|&row| Stored { version: 0, row }));
        self.put(&Records { tenant: TENANT, table, records });
        self.records += rows.len() as u64;
    }

    /// Adds the last entry.
    pub fn put_end(&mut self) {
        self.put(&End { log_len: self.records });
    }

    /// How many records have been added.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// How many bytes of the file have been taken.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// How many bytes of entries have been added since the last block.
    pub fn pending_bytes(&self) -> usize {
        self.block.len() - BLOCK_HEADER_BYTES
    }

    /// Takes those entries, as the file's next block.
    pub fn take_block(&mut self) -> io::Result<Vec<u8>> {
        let mut block = std::mem::replace(&mut self.block, vec![0; BLOCK_HEADER_BYTES]);
        file::frame(&mut block, self.salt, self.offset, 0)?;
        self.offset += block.len() as u64;
        Ok(block)
    }
}

/// Something that an export holds.
#[derive(Debug, PartialEq, Eq)]
pub enum Part<'a> {
    /// An extension's artifact.
    Extension(&'a [u8]),
    /// The name of a table that is ordered.
    Ordered(&'a [u8]),
    /// The name of a table, and some of its records. Each has a value.
    Records(&'a [u8], Vec<Row<'a>>),
}

/// An export file whose header has been checked.
pub struct Export(Source);

impl Export {
    /// Reads the header. Messages call the export `path`.
    pub fn open(file: Box<dyn DiskFile>, path: &str) -> Result<Self, Error> {
        Source::over(file, NAME, path.into()).map(Self)
    }

    /// The length of the file.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// Shows `visit` each part, with how far the file has been read. It holds one block at a time,
    /// so it finds damage only after it has shown the parts before that.
    pub fn read<E: From<Error>>(
        &self,
        mut visit: impl FnMut(Part<'_>, u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let (source, mut block) = (&self.0, Vec::new());
        let (mut offset, mut records, mut declared) = (HEADER_BYTES, 0, None);
        while declared.is_none() {
            let Some(end) = source.block(offset, u64::MAX, &mut block)? else {
                Err(source.damage(offset, "a block is unreadable, or the file is cut short"))?
            };
            let malformed = |Malformed| source.damage(offset, "an entry is malformed");
            for (_, bytes) in entry::split(&block).map_err(malformed)? {
                let entry = Entry::decode(bytes).ok().filter(|_| declared.is_none());
                match entry.ok_or(Malformed).map_err(malformed)? {
                    Entry::End(End { log_len }) => declared = Some(log_len),
                    entry => {
                        let part = part_of(entry).map_err(malformed)?;
                        if let Part::Records(_, rows) = &part {
                            records += rows.len() as u64;
                        }
                        visit(part, end)?;
                    }
                }
            }
            offset = end;
        }
        if declared != Some(records) {
            Err(source.damage(offset, "it does not have as many records as its end says"))?;
        }
        if offset != source.size {
            Err(source.damage(offset, "it goes on after its end"))?;
        }
        Ok(())
    }
}

fn part_of(entry: Entry<'_>) -> Result<Part<'_>, Malformed> {
    match entry {
        Entry::Catalog(catalog) => Ok(Part::Extension(catalog.attachment)),
        Entry::Ordered(ordered) => Ok(Part::Ordered(ordered.table)),
        Entry::Records(Records { table, records, .. }) => {
            let rows =
                records.map(|it| Some(it?.row).filter(|it| it.value.is_some()).ok_or(Malformed));
            Ok(Part::Records(table, rows.collect::<Result<_, _>>()?))
        }
        _ => Err(Malformed),
    }
}
