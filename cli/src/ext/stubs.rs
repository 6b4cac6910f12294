//! `ext stubs`: typed calls of an installed extension's functions.

use anyhow::{Result, bail};
use serde_json::json;
use splinter_artifact::python_stubs;
use splinter_console::{Common, control, output};

pub(super) fn print(common: &Common, name: &str) -> Result<()> {
    let extension = control::extension(&common.connect()?, name)?;
    if let Some(trouble) = extension.trouble {
        bail!("the server cannot load {name}: {trouble}");
    }
    let module = python_stubs(&extension.manifest);
    match common.json {
        true => Ok(output::json(&json!({ "python": module }))?),
        false => Ok(output::line(module.trim_end())?),
    }
}
