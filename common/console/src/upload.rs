//! Finds the extension that a command is to install: a source, an artifact or a bundled one.

use std::path::Path;

use anyhow::{Context, Result};
use splinter_artifact::{Artifact, Source};

use crate::{Usage, input, output, progress};

/// The extensions in this binary, each with its name.
pub fn bundled() -> impl Iterator<Item = (&'static str, &'static [u8])> {
    splinter_ext::ALL.iter().copied().chain([
        ("tao", splinter_tao::EXTENSION),
        ("ml", splinter_ml::EXTENSION),
        ("auth", splinter_auth::EXTENSION),
    ])
}

fn bundled_names() -> String {
    bundled().map(|(name, _)| name).collect::<Vec<_>>().join(", ")
}

/// The help for an argument that [`upload_for`] reads.
pub fn what_to_install() -> String {
    format!(
        "A crate's folder, a `.rs` file, a file from `ext build --out`, or one of {}",
        bundled_names()
    )
}

/// What goes to the server.
pub enum Upload {
    /// It is compiled there.
    Source(Source),
    /// It has been compiled.
    Artifact(Artifact),
}

impl Upload {
    /// The artifact, which is compiled here if it has not been.
    pub fn compiled(self) -> Result<Artifact> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Source(source) => {
                output::note(format_args!("compiling {}", source.name));
                Ok(while_compiling(|| splinter_build::Compiler::new().compile(&source))?)
            }
            #[cfg(not(target_os = "linux"))]
            Self::Source(Source { name, .. }) => {
                let remedy = "`splinter ext install` has the server compile it";
                Err(Usage(format!("compiling {name} here needs Linux; {remedy}")).into())
            }
            Self::Artifact(artifact) => Ok(artifact),
        }
    }
}

/// Shows that a compilation is under way, here or on a server.
pub fn while_compiling<T>(compile: impl FnOnce() -> T) -> T {
    progress::while_waiting(
        "compiling",
        "the first extension takes longest, since the API is compiled too",
        compile,
    )
}

/// The extension that a word of a command line names.
pub fn upload_for(what: &Path) -> Result<Upload> {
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
    Ok(Upload::Artifact(Artifact::parse(artifact.into())?))
}

/// The same as WebAssembly, which is built here if it has not been.
pub fn module_for(what: &Path) -> Result<Artifact> {
    let is_buildable =
        what.join("Cargo.toml").exists() || what.extension().is_some_and(|it| it == "wasm");
    let build = |build: &dyn Fn() -> _| {
        progress::while_waiting("building WebAssembly", "cargo builds each crate once", build)
    };
    if is_buildable {
        return Ok(build(&|| splinter_build::build_module(what))?);
    }
    let source = match upload_for(what)? {
        Upload::Artifact(artifact) if artifact.manifest().is_module() => return Ok(artifact),
        Upload::Artifact(artifact) => artifact.source()?,
        Upload::Source(source) => source,
    };
    Ok(build(&|| splinter_build::build_module_from(&source))?)
}

fn read(path: &Path) -> Result<Upload> {
    if path.is_dir() || path.extension().is_some_and(|extension| extension == "rs") {
        return Ok(Upload::Source(splinter_build::read_source(path)?));
    }
    if path.extension().is_some_and(|extension| extension == "wasm") {
        Err(Usage(format!("{path:?} is WebAssembly; add --wasm")))?;
    }
    // Checked here, so that a wrong file is named and never sent.
    let artifact = Artifact::parse(input::read(path)?).with_context(|| format!("{path:?}"))?;
    Ok(Upload::Artifact(artifact))
}
