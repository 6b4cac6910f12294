//! Downloading an export, and reading one through to see what it holds.

use std::collections::BTreeSet;

use anyhow::Result;
use pollster::block_on;
use serde::Serialize;
use splinter_client::Client;
use splinter_console::control::unexpected;
use splinter_console::progress::Progress;
use splinter_log::export::{Export, Part};
use splinter_wire::control::{Answer, Command};

use crate::Draft;

/// What an export holds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Contents {
    /// The length of the file.
    pub bytes: u64,
    /// The number of its records.
    pub records: u64,
    /// The number of its tables that are ordered or have records.
    pub tables: u64,
    /// The number of its extensions.
    pub extensions: u64,
}

/// Writes the session's tenant, as of one instant, to a file.
pub fn export(client: &Client, mut draft: Draft<'_>) -> Result<Contents> {
    let (mut open, mut offset, mut progress) = (None, 0, None);
    loop {
        let command = Command::Export { id: open, offset };
        let (Answer::Export { id, records, expected_records }, piece) =
            block_on(client.control_for_file(&command, &[]))?
        else {
            return Err(unexpected());
        };
        if piece.is_empty() {
            break;
        }
        draft.append(&piece)?;
        (open, offset) = (Some(id), offset + piece.len() as u64);
        progress
            .get_or_insert_with(|| Progress::new("exporting", Some(expected_records)))
            .advance(records, format!("{records} of about {expected_records} records"));
    }
    drop(progress);
    draft.publish(|file| check(&Export::open(Box::new(file), "the copy")?, |_| Ok(())))
}

/// Reads all of an export, and shows `inspect` each part.
pub(crate) fn check(
    export: &Export,
    mut inspect: impl FnMut(&Part<'_>) -> Result<()>,
) -> Result<Contents> {
    let mut contents = Contents { bytes: export.size(), ..Contents::default() };
    let (mut tables, mut progress) =
        (BTreeSet::new(), Progress::new("checking", Some(export.size())));
    export.read(|part, offset| {
        match &part {
            Part::Extension(_) => contents.extensions += 1,
            Part::Ordered(table) => _ = tables.insert(table.to_vec()),
            Part::Records(table, rows) => {
                tables.insert(table.to_vec());
                contents.records += rows.len() as u64;
            }
        }
        progress.advance(offset, format!("{} of {} MiB", offset >> 20, export.size() >> 20));
        inspect(&part)
    })?;
    Ok(Contents { tables: tables.len() as u64, ..contents })
}
