//! `ext`: an extension's life, from a new crate to its removal from the server.

mod author;
mod history;
mod install;
mod print;
mod stubs;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use splinter_console::{Common, control, output};
use splinter_wire::control::Command;

use self::print::print_extension;

#[derive(Subcommand)]
pub(crate) enum ExtCommand {
    /// Start a crate with an example function and its test
    New {
        /// The folder to make, whose name the extension takes
        dir: PathBuf,
    },
    /// Replace a crate's copy of the API, which its tests and editors use, with this release's; any change to the copy is lost
    Refresh {
        /// The folder that `ext new` made
        dir: PathBuf,
    },
    /// Compile an extension here, with no server, and show its functions
    Build {
        /// A crate's folder, or a `.rs` file
        dir: PathBuf,
        /// Write the compiled extension to this file, which `ext install` takes
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// Build it as WebAssembly, with cargo and any crates; this also takes a `.wasm` file
        #[arg(long)]
        wasm: bool,
    },
    /// Install an extension, or replace the one of the same name
    Install {
        #[arg(value_name = "DIR_OR_BUNDLED_NAME", help = splinter_console::upload::what_to_install())]
        what: PathBuf,
        /// Replace the installed version even if that breaks its callers
        #[arg(long)]
        force: bool,
        /// Build it here as WebAssembly, which a server takes with the right `install-wasm`
        #[arg(long)]
        wasm: bool,
    },
    /// List the installed extensions and their functions
    List,
    /// Print a module with typed calls of an installed extension's functions
    Stubs {
        /// The extension's name
        name: String,
        /// Write it in Python, for the package `splinter_db`
        #[arg(long, required = true)]
        python: bool,
    },
    /// List an extension's last revisions, the installed one first
    History {
        /// The extension's name
        name: String,
    },
    /// Install an extension's previous revision again; its records stay as they are
    Rollback {
        /// The extension's name
        name: String,
        /// Go back to this revision of `ext history` instead
        #[arg(long, value_name = "REVISION")]
        to: Option<u64>,
        /// Roll back even if that breaks the callers of the installed revision
        #[arg(long)]
        force: bool,
    },
    /// Remove an extension and its history; the records that it wrote stay
    Remove {
        /// The extension's name
        name: String,
    },
}

pub(crate) fn run(common: &Common, command: ExtCommand) -> Result<()> {
    match command {
        ExtCommand::New { dir } => author::new(common, &dir),
        ExtCommand::Refresh { dir } => author::refresh(common, &dir),
        ExtCommand::Build { dir, out, wasm } => author::build(common, &dir, out.as_deref(), wasm),
        ExtCommand::Install { what, force, wasm } => install::run(common, &what, force, wasm),
        ExtCommand::List => list(common),
        ExtCommand::Stubs { name, python: _ } => stubs::print(common, &name),
        ExtCommand::History { name } => history::list(common, name),
        ExtCommand::Rollback { name, to, force } => history::roll_back(common, name, to, force),
        ExtCommand::Remove { name } => remove(common, &name),
    }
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

fn remove(common: &Common, name: &str) -> Result<()> {
    control::ask(&common.connect()?, Command::RemoveExtension { name: name.into() })?;
    if common.json {
        output::json(&json!({ "removed": name }))?;
    }
    Ok(())
}
