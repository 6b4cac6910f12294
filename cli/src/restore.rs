//! `restore`: a data directory from a backup.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use splinter_console::{Common, Usage, output};
use splinter_log::backup::Backup;
use splinter_log::{Directory, Error};

use crate::serve;

#[derive(Args)]
pub(crate) struct RestoreArgs {
    /// A file that `splinter backup` wrote
    file: PathBuf,
    /// A directory with no Splinter data, for `splinter serve --data-dir`. It is made if it is missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
}

pub(crate) fn run(common: &Common, RestoreArgs { file, data_dir }: &RestoreArgs) -> Result<()> {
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
