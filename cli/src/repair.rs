//! `repair`: saying what a data directory has lost, and going on without that.

use std::fs::DirEntry;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use serde_json::json;
use splinter_console::Usage;
use splinter_console::text::counted;
use splinter_console::{Common, output};
use splinter_log::repair::SetAside;
use splinter_log::{Directory, Disk, Error, Name, mark};
use splinter_server::Repair;
use splinter_wire::{ErrorKind, Failure};

#[derive(Args)]
pub(crate) struct RepairArgs {
    /// The data directory of a server that does not start
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Accept the loss. Without this nothing is changed
    #[arg(long)]
    force: bool,
}

pub(crate) fn run(common: &Common, RepairArgs { data_dir, force }: &RepairArgs) -> Result<()> {
    check_holds_data(data_dir)?;
    let disk = Directory::lock(data_dir)?;
    let repair = Repair::plan(&disk).map_err(|error| match error {
        Error::Damaged { .. } | Error::Missing { .. } => anyhow::Error::from(error)
            .context("a snapshot cannot be repaired, so restore a backup with `splinter restore`"),
        _ => error.into(),
    })?;
    let shown = data_dir.to_string_lossy();
    let Some(repair) = repair else {
        return Ok(match common.json {
            true => output::json(&json!({ "data_dir": shown, "repaired": false })),
            false => output::line(format_args!("{data_dir:?} is whole; nothing was changed")),
        }?);
    };
    let consequences = consequences(&repair).join("\n");
    if !force {
        let message = format!(
            "{}\n{consequences}\nUse --force to accept this, or restore a backup instead.",
            repair.loss.cause
        );
        Err(Failure::new(ErrorKind::NeedsForce, message))?;
    }
    let SetAside { names, is_partial } = repair.apply(&disk)?;
    let set_aside: Vec<_> = names.iter().map(|name| disk.path(name)).collect();
    if is_partial {
        output::note("note: the disk had no room to keep a copy of all that was cut off");
    }
    if common.json {
        return Ok(output::json(&json!({
            "data_dir": shown,
            "repaired": true,
            "lost_from": { "file": repair.loss.from.name.to_string(), "offset": repair.loss.from.len },
            "tenants": repair.tenants,
            "incomplete_tenants": repair.incomplete_tenants,
            "revoked_tokens": repair.revoked_tokens,
            "left_cluster": repair.leaves_cluster_as.is_some(),
            "set_aside": set_aside,
        }))?);
    }
    output::line(consequences)?;
    for path in set_aside {
        output::line(format_args!("What was cut off is in {path:?}, which can be deleted."))?;
    }
    Ok(output::line(format_args!("repaired {data_dir:?}"))?)
}

/// Locking would make a directory that is missing, and leave a file in someone else's.
fn check_holds_data(path: &Path) -> Result<(), Usage> {
    let entries =
        path.read_dir().map_err(|error| Usage(format!("cannot read {path:?}: {error}")))?;
    let is_data = |entry: &DirEntry| {
        entry.file_name().to_str().is_some_and(|it| it == mark::NAME || Name::parse(it).is_some())
    };
    let file = entries.flatten().filter(is_data).find_map(|entry| entry.metadata().ok());
    let owner = file.ok_or_else(|| Usage(format!("{path:?} is no data directory")))?.uid();
    // SAFETY: `geteuid` takes nothing and cannot fail.
    if owner != unsafe { libc::geteuid() } {
        return Err(Usage(format!(
            "the files in {path:?} belong to another user, whose server could not use new ones; \
             run this with `sudo -u '#{owner}'`"
        )));
    }
    Ok(())
}

fn consequences(
    Repair {
        loss,
        tenants,
        revoked_tokens,
        leaves_cluster_as,
        has_replicas,
        incomplete_tenants,
        ..
    }: &Repair,
) -> Vec<String> {
    let extent = match loss.until {
        Some(until) if until.name == loss.from.name => {
            format!("at least {}", counted(until.len - loss.from.len, "byte"))
        }
        Some(until) => format!("at least as far as byte {} of {}", until.len, until.name),
        None => "how much is not known".into(),
    };
    let (log, offset) = (loss.from.name, loss.from.len);
    let mut lines = vec![
        format!("Whatever was written from byte {offset} of {log} on is lost: {extent}."),
        format!(
            "The tenants that are left: {}.",
            if tenants.is_empty() { "none".into() } else { tenants.join(", ") }
        ),
        "Clients' sessions end, and calls that had read from the old data run again.".into(),
    ];
    if loss.is_within_snapshot() {
        lines.push(
            "The snapshot has some of the lost writes, so a transaction may be there in part."
                .into(),
        );
    }
    lines.push(match loss.may_include_catalog {
        true => format!(
            "Changes to tenants, tokens, extensions or settings may be lost, so what was removed may \
             be back. Every token is therefore revoked ({}); `splinter token add` makes new ones.",
            counted(revoked_tokens.len() as u64, "token")
        ),
        false => "No change to tenants, tokens, extensions or settings is lost.".into(),
    });
    lines.extend(incomplete_tenants.iter().map(|name| {
        format!("The tenant {name} was still arriving from another server, and may lack records.")
    }));
    lines.extend(leaves_cluster_as.iter().map(|name| match has_replicas {
        true => format!(
            "The server leaves its group {name}. If another server of that has the data, nothing need \
             be lost: empty this directory instead, and start the server again."
        ),
        false => format!(
            "The server may have given tenants away, so it leaves its cluster. Run `splinter cluster \
             remove {name} --force` before it joins again."
        )
    }));
    lines
}
