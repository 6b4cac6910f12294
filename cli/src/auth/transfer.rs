//! `auth import` and `auth export`: users to and from htpasswd files.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use pollster::block_on;
use serde_json::json;
use splinter_auth::{Auth, Existing, ExportError, Htpasswd, Imported, ReadError, Unsupported};
use splinter_client::Placement;
use splinter_console::progress::Progress;
use splinter_console::text::counted;
use splinter_console::{Common, output};

use super::open::open;

#[derive(Args)]
pub(super) struct ImportArgs {
    /// The file, or `-` for standard input
    file: PathBuf,
    /// Leave users who are there already as they are
    #[arg(long)]
    keep_existing: bool,
    /// Leave out users whose hash cannot be checked here, and import the others
    #[arg(long)]
    skip_unsupported: bool,
}

pub(super) fn import(common: &Common, args: &ImportArgs) -> Result<()> {
    let unsupported = if args.skip_unsupported { Unsupported::Skip } else { Unsupported::Refuse };
    let existing = if args.keep_existing { Existing::Keep } else { Existing::Replace };
    let file = read(&args.file, unsupported)?;
    for line in file.skipped() {
        output::note(format_args!("skipped {line}"));
    }
    if file.hashes().is_empty() {
        let cause = ReadError::Text("no user has a bcrypt hash".into());
        return Err(refusal(&args.file, cause));
    }

    let Imported { added, replaced, kept, unchanged, .. } =
        write(&open(common, Placement::Auto)?, &file, existing)?;
    let (users, skipped) = (file.hashes().len() as u64, file.skipped());
    if common.json {
        let skipped = skipped.iter().map(|it| json!({ "line": it.line, "reason": it.reason }));
        output::json(&json!({
            "users": users,
            "added": added,
            "replaced": replaced,
            "kept": kept,
            "unchanged": unchanged,
            "skipped": skipped.collect::<Vec<_>>(),
        }))?;
    } else {
        let skipped = skipped.len() as u64;
        let others = [
            (replaced, "replaced"),
            (kept, "kept"),
            (unchanged, "unchanged"),
            (skipped, "skipped"),
        ];
        let others = others.iter().filter(|(count, _)| *count > 0);
        let others: String = others.map(|(count, what)| format!(", {count} {what}")).collect();
        let users = counted(users + skipped, "user");
        output::line(format_args!("read {users}: {added} added{others}"))?;
    }
    Ok(())
}

fn read(path: &Path, unsupported: Unsupported) -> Result<Htpasswd> {
    let file = if path.as_os_str() == "-" {
        Htpasswd::read(io::stdin().lock(), unsupported)
    } else {
        let source =
            File::open(path).map_err(|why| ReadError::Text(format!("cannot read it: {why}")));
        source.and_then(|source| Htpasswd::read(source, unsupported))
    };
    file.map_err(|cause| refusal(path, cause))
}

fn refusal(path: &Path, cause: ReadError) -> anyhow::Error {
    let name = if path.as_os_str() == "-" { "standard input".into() } else { format!("{path:?}") };
    let hint = match cause {
        ReadError::Unsupported(_) => " (--skip-unsupported leaves the users below out)",
        _ => "",
    };
    anyhow::Error::from(cause).context(format!("nothing was imported from {name}{hint}"))
}

fn write(auth: &Auth, file: &Htpasswd, existing: Existing) -> Result<Imported> {
    let total = file.hashes().len() as u64;
    let mut progress = Progress::new("importing", Some(total));
    let mut written = 0;
    let imported = block_on(auth.import(file.hashes(), existing, |users| {
        written = users;
        progress.advance(users, format!("{users} of {total} users"));
    }));
    imported.with_context(|| {
        format!("the import stopped after {written} of {total} users, and can be repeated")
    })
}

pub(super) fn export(common: &Common) -> Result<()> {
    let hashes = block_on(Auth::new(common.connect()?).export()).map_err(|error| match error {
        // On its own, the store's error decides the exit status.
        ExportError::Store(error) => anyhow::Error::from(error),
        error => error.into(),
    })?;
    if common.json {
        output::json(&json!({ "hashes": hashes }))?;
    } else {
        Htpasswd::write(&hashes, BufWriter::new(io::stdout().lock()))?;
    }
    Ok(())
}
