//! `backup` and `restore`: a live server's data in one file, and a data directory from that file.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use pollster::block_on;
use serde_json::json;
use splinter_client::Client;
use splinter_console::Usage;
use splinter_console::control::unexpected;
use splinter_console::progress::Progress;
use splinter_console::text::counted;
use splinter_console::{Common, output};
use splinter_log::backup::Backup;
use splinter_log::{Directory, Error};
use splinter_transfer::Draft;
use splinter_wire::control::{Answer, Command};

use crate::serve;

#[derive(Args)]
pub(crate) struct BackupArgs {
    /// The file to write. One that is there is replaced only once the new one has been checked
    file: PathBuf,
}

#[derive(Args)]
pub(crate) struct RestoreArgs {
    /// A file that `splinter backup` wrote
    file: PathBuf,
    /// A directory with no Splinter data, for `splinter serve --data-dir`. It is made if it is missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
}

pub(crate) fn backup(common: &Common, BackupArgs { file }: &BackupArgs) -> Result<()> {
    let mut draft = Draft::new(file)?;
    let bytes = download(&common.connect_to_server()?, |piece| draft.append(piece))?;
    draft.publish(|copy| Ok(Backup::open(Box::new(copy), "the copy")?.check()?))?;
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
    if opened.metadata().is_ok_and(|it| !it.is_file()) {
        Err(Usage(format!("{file:?} is no regular file; name one that `splinter backup` wrote")))?;
    }
    let backup = match Backup::open(Box::new(opened), &file.to_string_lossy()) {
        // The wrong file is far likelier than damage to the first few bytes of the right one.
        Err(Error::Damaged { offset: 0, .. }) => Err(Usage(format!(
            "{file:?} is not a file that `splinter backup` wrote, or its header is damaged; \
             nothing was changed"
        )))?,
        opened => opened?,
    };
    serve::check_data_dir(data_dir)?;
    backup.restore(|| Directory::lock(data_dir))?;
    if common.json {
        return Ok(output::json(&json!({ "data_dir": data_dir.to_string_lossy() }))?);
    }
    output::line(format_args!("checked {file:?} and restored it into {data_dir:?}"))?;
    output::note(format_args!("to use it: splinter serve --data-dir {data_dir:?}"));
    Ok(())
}
