//! `backup`: a live server's data in one file.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use pollster::block_on;
use serde_json::json;
use splinter_client::Client;
use splinter_console::control::unexpected;
use splinter_console::progress::Progress;
use splinter_console::text::counted;
use splinter_console::{Common, output};
use splinter_log::backup::Backup;
use splinter_transfer::Draft;
use splinter_wire::control::{Answer, Command};

#[derive(Args)]
pub(crate) struct BackupArgs {
    /// The file to write. One that is there is replaced only once the new one has been checked
    file: PathBuf,
}

pub(crate) fn run(common: &Common, BackupArgs { file }: &BackupArgs) -> Result<()> {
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
