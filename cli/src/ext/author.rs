//! `ext new`, `ext refresh` and `ext build`, which need no server.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use splinter_console::Usage;
use splinter_console::input::shell_word;
use splinter_console::text::printable;
use splinter_console::upload::{Upload, module_for};
use splinter_console::{Common, output};
use splinter_wire::control::Extension;

use super::print::print_extension;

pub(super) fn new(common: &Common, folder: &Path) -> Result<()> {
    splinter_build::new_crate(folder)?;
    let name = splinter_build::read_source(folder)?.name;
    let path = folder.to_string_lossy();
    if common.json {
        return Ok(output::json(&json!({ "name": name, "path": path }))?);
    }
    let word = printable(&shell_word(&path));
    Ok(output::line(format_args!(
        "created the extension {name}; its functions are in {}\n\
         next:\n  \
         cargo test --manifest-path {}\n  \
         splinter ext install {word}\n  \
         splinter invoke {name}.add visits 1",
        printable(&folder.join("src/lib.rs").to_string_lossy()),
        printable(&shell_word(&folder.join("Cargo.toml").to_string_lossy())),
    ))?)
}

pub(super) fn refresh(common: &Common, folder: &Path) -> Result<()> {
    splinter_build::refresh_api(folder)?;
    let api = folder.join("api");
    let path = api.to_string_lossy();
    if common.json {
        return Ok(output::json(&json!({ "path": path }))?);
    }
    Ok(output::line(format_args!("{} now has this release's API", printable(&path)))?)
}

pub(super) fn build(common: &Common, path: &Path, out: Option<&Path>, is_wasm: bool) -> Result<()> {
    let artifact = match is_wasm {
        true => module_for(path)?,
        false => Upload::Source(splinter_build::read_source(path)?).compiled()?,
    };
    if let Some(out) = out {
        fs::write(out, artifact.bytes())
            .map_err(|error| Usage(format!("cannot write {out:?}: {error}")))?;
    }
    let extension = Extension {
        trouble: None,
        hash: artifact.hash().to_string(),
        bytes: artifact.bytes().len() as u64,
        manifest: artifact.manifest().clone(),
    };
    if common.json {
        output::json(&json!({ "extension": extension }))?;
    } else {
        print_extension("built ", &extension)?;
    }
    Ok(())
}
