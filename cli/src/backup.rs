//! `backup` and `restore`: a live server's data in one file, and a data directory from that file.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use pollster::block_on;
use serde_json::json;
use splinter_client::Client;
use splinter_storage::Directory;
use splinter_storage::backup::Backup;
use splinter_wire::control::{Answer, Command};

use crate::control::unexpected;
use crate::exit::Usage;
use crate::progress::Progress;
use crate::text::counted;
use crate::{Common, output};

#[derive(Args)]
pub(crate) struct BackupArgs {
    /// The file to write. One that is there is replaced only once the new one has been checked
    file: PathBuf,
}

#[derive(Args)]
pub(crate) struct RestoreArgs {
    /// A file that `splinter backup` wrote
    file: PathBuf,
    /// A new or empty directory, for `splinter serve --data-dir`
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
}

pub(crate) fn backup(common: &Common, BackupArgs { file }: &BackupArgs) -> Result<()> {
    if file.metadata().is_ok_and(|there| !there.is_file()) {
        Err(Usage(format!("{file:?} is no regular file; name the file to write")))?;
    }
    let folder = file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let unwritable = |error: io::Error| Usage(format!("cannot write {file:?}: {error}"));
    let mut draft = tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?;
    let bytes = download(&common.connect()?, |piece| {
        draft.write_all(piece).with_context(|| format!("cannot write {file:?}"))
    })?;
    draft.as_file().sync_all().map_err(unwritable)?;
    let checked = Backup::open(Box::new(draft.reopen()?), "the copy").and_then(|it| it.check());
    // The fault is the server's, and not that of a file which the user gave.
    checked.map_err(|error| anyhow::anyhow!("the server's files fail their check: {error}"))?;
    draft.persist(file).map_err(|failed| unwritable(failed.error))?;
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(unwritable)?;
    if common.json {
        return Ok(output::json(&json!({ "file": file.to_string_lossy(), "bytes": bytes }))?);
    }
    Ok(output::line(format_args!("wrote and checked {file:?}: {}", counted(bytes, "byte")))?)
}

/// Gives `take` each piece of a new backup, and returns their length in all.
fn download(client: &Client, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<u64> {
    let (mut open, mut offset, mut progress) = (None, 0, None);
    loop {
        let command = Command::Backup { id: open, offset };
        let (Answer::Backup { id, bytes }, piece) =
            block_on(client.control_for_file(&command, &[]))?
        else {
            return Err(unexpected());
        };
        if piece.is_empty() {
            return Ok(offset);
        }
        take(&piece)?;
        (open, offset) = (Some(id), offset + piece.len() as u64);
        let progress = progress.get_or_insert_with(|| Progress::new("copying", Some(bytes)));
        progress.advance(offset, format!("{} of {} MiB", offset >> 20, bytes >> 20));
    }
}

pub(crate) fn restore(common: &Common, RestoreArgs { file, data_dir }: &RestoreArgs) -> Result<()> {
    let opened =
        File::open(file).map_err(|error| Usage(format!("cannot read {file:?}: {error}")))?;
    let backup = Backup::open(Box::new(opened), &file.to_string_lossy())?;
    backup.restore(|| Directory::lock(data_dir))?;
    if common.json {
        return Ok(output::json(&json!({ "data_dir": data_dir.to_string_lossy() }))?);
    }
    Ok(output::line(format_args!("checked {file:?} and restored it into {data_dir:?}"))?)
}
