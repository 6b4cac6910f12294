//! `ext`: installs and lists a tenant's extensions.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Subcommand;
use pollster::block_on;
use serde_json::json;
use splinter_artifact::{Signature, Source};
use splinter_wire::control::{Answer, Command, Extension, Replace};

use crate::control::{self, unexpected};
use crate::exit::Usage;
use crate::text::printable;
use crate::{Common, output};

/// Enough digits of a hash to tell versions apart by eye.
const HASH_DIGITS: usize = 12;

#[derive(Subcommand)]
pub(crate) enum ExtCommand {
    /// Install an extension, or replace the one of the same name
    Install {
        #[arg(value_name = "DIR_OR_BUNDLED_NAME", help = what_to_install())]
        what: PathBuf,
        /// Replace the installed version even if that breaks its callers
        #[arg(long)]
        force: bool,
    },
    /// List the installed extensions and their functions
    List,
}

pub(crate) fn run(common: &Common, command: ExtCommand) -> Result<()> {
    match command {
        ExtCommand::Install { what, force } => install(common, &what, force),
        ExtCommand::List => list(common),
    }
}

fn bundled() -> impl Iterator<Item = (&'static str, &'static [u8])> {
    splinter_ext::ALL.iter().copied().chain([("tao", splinter_tao::EXTENSION)])
}

fn bundled_names() -> String {
    bundled().map(|(name, _)| name).collect::<Vec<_>>().join(", ")
}

fn what_to_install() -> String {
    format!("A crate's folder, a `.rs` file, or one of {}", bundled_names())
}

/// What goes to the server.
enum Upload {
    Source(Source),
    Artifact(&'static [u8]),
}

fn upload_for(what: &Path) -> Result<Upload> {
    let Some((name, artifact)) = bundled().find(|(name, _)| what.as_os_str() == *name) else {
        if matches!(what.try_exists(), Ok(false)) {
            let names = bundled_names();
            Err(Usage(format!("{what:?} is neither a folder nor a bundled extension ({names})")))?;
        }
        return Ok(Upload::Source(splinter_build::read_source(what)?));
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
    Ok(Upload::Artifact(artifact))
}

fn install(common: &Common, what: &Path, force: bool) -> Result<()> {
    let upload = upload_for(what)?;
    let client = common.connect()?;
    let (source, artifact) = match upload {
        Upload::Source(source) => {
            output::note(format_args!("compiling {} on the server", source.name));
            (Some(source), &[][..])
        }
        Upload::Artifact(artifact) => (None, artifact),
    };
    let replace = if force { Replace::Always } else { Replace::IfCompatible };
    let answer = block_on(client.control(&Command::Install { source, replace }, artifact))?;
    let Answer::Installed { extension, changed } = answer else { return Err(unexpected()) };
    if common.json {
        output::json(&json!({ "extension": extension, "changed": changed }))?;
    } else {
        print_extension(if changed { "installed " } else { "already installed: " }, &extension)?;
    }
    Ok(())
}

fn list(common: &Common) -> Result<()> {
    let extensions = control::extensions(&common.connect()?, None)?;
    if common.json {
        return Ok(output::json(&json!({ "extensions": extensions }))?);
    }
    if extensions.is_empty() {
        output::note("the tenant has no extensions; `splinter ext install` adds one");
    }
    Ok(extensions.iter().try_for_each(|extension| print_extension("", extension))?)
}

fn print_extension(prefix: &str, Extension { hash, manifest, .. }: &Extension) -> io::Result<()> {
    let name = &manifest.name;
    output::line(printable(&format!("{prefix}{name} ({hash:.HASH_DIGITS$})")))?;
    for signature @ Signature { doc, read_only, server_only, .. } in &manifest.functions {
        let read_only = if *read_only { " [read-only]" } else { "" };
        let server_only = if *server_only { " [server-only]" } else { "" };
        output::line(printable(&format!("  {name}.{signature}{read_only}{server_only}")))?;
        if !doc.is_empty() {
            output::line(format_args!("      {}", printable(doc)))?;
        }
    }
    Ok(())
}
