//! `ext history` and `ext rollback`: an extension's earlier revisions, and a return to one.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use indicatif::{BinaryBytes, HumanDuration};
use serde_json::json;
use splinter_console::control::{ask, unexpected};
use splinter_console::text::UNMEASURED;
use splinter_console::{Common, output};
use splinter_wire::control::{Answer, Command, Replace, Revision};

use super::print::{HASH_DIGITS, print_extension};

pub(super) fn list(common: &Common, name: String) -> Result<()> {
    let Answer::Revisions { revisions } =
        ask(&common.connect()?, Command::ExtensionHistory { name })?
    else {
        return Err(unexpected());
    };
    if common.json {
        return Ok(output::json(&json!({ "revisions": revisions }))?);
    }
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    let age = |installed_s| HumanDuration(now.saturating_sub(Duration::from_secs(installed_s)));
    let row = |(place, Revision { revision, installed_s, extension }): (usize, &Revision)| {
        let functions = Vec::from_iter(extension.manifest.functions.iter().map(|it| &*it.name));
        [
            format!("{revision}{}", if place == 0 { " (installed)" } else { "" }),
            format!("{:.HASH_DIGITS$}", extension.hash),
            installed_s.map_or(UNMEASURED.into(), |installed_s| age(installed_s).to_string()),
            BinaryBytes(extension.bytes).to_string(),
            extension.trouble.clone().unwrap_or_else(|| functions.join(", ")),
        ]
    };
    let headings = ["revision", "hash", "age", "size", "functions"];
    Ok(output::table(headings, revisions.iter().enumerate().map(row))?)
}

pub(super) fn roll_back(common: &Common, name: String, to: Option<u64>, force: bool) -> Result<()> {
    let replace = if force { Replace::Always } else { Replace::IfCompatible };
    let answer = ask(&common.connect()?, Command::RollBack { name, to, replace })?;
    let Answer::Installed { extension, changed } = answer else { return Err(unexpected()) };
    if common.json {
        return Ok(output::json(&json!({ "extension": extension, "changed": changed }))?);
    }
    Ok(print_extension(
        if changed { "rolled back to " } else { "already installed: " },
        &extension,
    )?)
}
