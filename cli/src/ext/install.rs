//! `ext install`: sends the server a source to compile, or a compiled artifact.

use std::path::Path;

use anyhow::{Context, Result};
use pollster::block_on;
use serde_json::json;
use splinter_artifact::{Artifact, Source};
use splinter_console::Usage;
use splinter_console::control::unexpected;
use splinter_console::{Common, input, output};
use splinter_wire::control::{Answer, Command, Replace};

use super::print::{print_extension, while_compiling};

fn bundled() -> impl Iterator<Item = (&'static str, &'static [u8])> {
    splinter_ext::ALL.iter().copied().chain([
        ("tao", splinter_tao::EXTENSION),
        ("ml", splinter_ml::EXTENSION),
        ("auth", splinter_auth::EXTENSION),
    ])
}

fn bundled_names() -> String {
    bundled().map(|(name, _)| name).collect::<Vec<_>>().join(", ")
}

pub(super) fn what_to_install() -> String {
    format!(
        "A crate's folder, a `.rs` file, a file from `ext build --out`, or one of {}",
        bundled_names()
    )
}

/// What goes to the server.
enum Upload {
    Source(Source),
    Artifact(Vec<u8>),
}

fn upload_for(what: &Path) -> Result<Upload> {
    let Some((name, artifact)) = bundled().find(|(name, _)| what.as_os_str() == *name) else {
        if matches!(what.try_exists(), Ok(false)) {
            let names = bundled_names();
            Err(Usage(format!("{what:?} is no folder, file or bundled extension ({names})")))?;
        }
        return read(what);
    };
    // The user's own `bank` comes before the bundled one, but a folder that only shares the name,
    // such as a graph's `tao`, does not.
    match splinter_build::read_source(what) {
        Ok(source) if source.name == name => return Ok(Upload::Source(source)),
        _ if what.exists() => {
            output::note(format_args!("note: taking the bundled {name}; the folder is ./{name}"));
        }
        _ => {}
    }
    Ok(Upload::Artifact(artifact.into()))
}

fn read(path: &Path) -> Result<Upload> {
    if path.is_dir() || path.extension().is_some_and(|extension| extension == "rs") {
        return Ok(Upload::Source(splinter_build::read_source(path)?));
    }
    // Checked here, so that a wrong file is named and never sent.
    let artifact = Artifact::parse(input::read(path)?).with_context(|| format!("{path:?}"))?;
    Ok(Upload::Artifact(artifact.bytes().into()))
}

pub(super) fn run(common: &Common, what: &Path, force: bool) -> Result<()> {
    let upload = upload_for(what)?;
    let client = common.connect()?;
    let (source, artifact) = match upload {
        Upload::Source(source) => {
            output::note(format_args!("compiling {} on the server", source.name));
            (Some(source), Vec::new())
        }
        Upload::Artifact(artifact) => (None, artifact),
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
