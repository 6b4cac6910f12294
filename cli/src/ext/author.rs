//! `ext build`, which needs no server.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use splinter_build::Compiler;
use splinter_wire::control::Extension;

use super::print_extension;
use crate::exit::Usage;
use crate::{Common, output};

pub(super) fn build(common: &Common, path: &Path, out: Option<&Path>) -> Result<()> {
    let source = splinter_build::read_source(path)?;
    output::note(format_args!("compiling {}", source.name));
    let artifact = Compiler::new().compile(&source)?;
    if let Some(out) = out {
        fs::write(out, artifact.bytes())
            .map_err(|error| Usage(format!("cannot write {out:?}: {error}")))?;
    }
    let extension = Extension {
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
