//! `ext install`: sends the server a source to compile, or a compiled artifact.

use std::path::Path;

use anyhow::Result;
use pollster::block_on;
use serde_json::json;
use splinter_console::control::unexpected;
use splinter_console::upload::{Upload, module_for, upload_for, while_compiling};
use splinter_console::{Common, output};
use splinter_wire::control::{Answer, Command, Replace};

use super::print::print_extension;

pub(super) fn run(common: &Common, what: &Path, force: bool, is_wasm: bool) -> Result<()> {
    let upload = if is_wasm { Upload::Artifact(module_for(what)?) } else { upload_for(what)? };
    let client = common.connect()?;
    let (source, artifact) = match upload {
        Upload::Source(source) => {
            output::note(format_args!("compiling {} on the server", source.name));
            (Some(source), Vec::new())
        }
        Upload::Artifact(artifact) => (None, artifact.bytes().into()),
    };
    let replace = if force { Replace::Always } else { Replace::IfCompatible };
    let is_source = source.is_some();
    let install = || block_on(client.control(&Command::Install { source, replace }, &artifact));
    let answer = if is_source { while_compiling(install) } else { install() }?;
    let Answer::Installed { extension, changed } = answer else { return Err(unexpected()) };
    if common.json {
        output::json(&json!({ "extension": extension, "changed": changed }))?;
    } else {
        print_extension(if changed { "installed " } else { "already installed: " }, &extension)?;
    }
    Ok(())
}
