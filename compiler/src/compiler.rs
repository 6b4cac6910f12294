//! The steps from a source to an artifact.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use splinter_artifact::Manifest;

use crate::cache::{self, Cache};
use crate::error::IoContext;
use crate::shim::{self, Shim};
use crate::toolchain::Toolchain;
use crate::toolkit::Toolkit;
use crate::{Artifact, Error, Source, diagnostics, interface, source};

/// Drops the unwinding tables, which need a personality routine and a writable pointer to it.
const LINKER_SCRIPT: &str = "SECTIONS {
    /DISCARD/ : { *(.eh_frame .gcc_except_table* .data*.DW.ref.* .comment) }
} INSERT AFTER .text;
HIDDEN(rust_eh_personality = 0);
";

const LINK_OPTIONS: [&str; 8] = [
    "--crate-type=cdylib",
    "-Clto=fat",
    "-Cstrip=symbols",
    "-Crelro-level=full",
    "-Clink-arg=-nostdlib",
    "-Clink-arg=-Wl,-T,shim.ld",
    // The library imports nothing, and its references to itself cannot be interposed.
    "-Clink-arg=-Wl,-z,defs,-Bsymbolic",
    "-Clink-arg=-Wl,--build-id=none",
];

/// The trusted compiler.
///
/// The first compilation with a new cache or toolchain builds the crates that extensions may use,
/// which is slow. Threads and processes can share a cache.
#[derive(Clone, Debug)]
pub struct Compiler {
    cache_dir: Option<PathBuf>,
}

impl Compiler {
    /// A compiler whose cache is in `SPLINTER_CACHE_DIR`, or else in `splinter` under
    /// `XDG_CACHE_HOME` or `~/.cache`. Nothing is touched until it compiles.
    pub fn new() -> Self {
        Self { cache_dir: cache::chosen_dir().or_else(cache::user_dir) }
    }

    /// Keeps the cache in `path`. Whoever can write there decides what code extensions contain.
    #[must_use]
    pub fn with_cache_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(path.into());
        self
    }

    /// Checks and compiles an extension, with the toolchain of `RUSTC` or else of the PATH.
    pub fn compile(&self, source: &Source) -> Result<Artifact, Error> {
        source::validate(source)?;
        let cache_dir = self.cache_dir.as_deref().ok_or(Error::NoCacheDir)?;
        let toolkit = Toolkit::prepare(Toolchain::find()?, &Cache::open(cache_dir)?)?;
        let folder = tempfile::Builder::new()
            .prefix("splinter-build-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .doing("write to", &std::env::temp_dir())?;
        // Rustc sees its folder with links resolved, and only that spelling is remapped.
        build(source, &toolkit, &folder.path().canonicalize().doing("open", folder.path())?)
    }
}

impl Default for Compiler {
    fn default() -> Self {
        Self::new()
    }
}

fn build(source: &Source, toolkit: &Toolkit, folder: &Path) -> Result<Artifact, Error> {
    let rejected = |diagnostics| Error::Rejected { name: source.name.clone(), diagnostics };
    source::write(source, folder)?;
    // Rustc goes first, as it explains a mistake better than a parser can. The crate's name is
    // fixed so that an extension can share its own with a dependency or a keyword.
    let rustc = toolkit.rustc(folder, "extension", source::ROOT);
    let verdict =
        rustc.args(["--crate-type=rlib", "-Funsafe_code", "-Clinker-plugin-lto"]).run()?;
    verdict.map_err(|errors| rejected(errors.render()))?;

    let functions = interface::read(source, &toolkit.toolchain.cfg)?
        .map_err(|complaints| rejected(diagnostics::list(&complaints)))?;
    let shim = Shim::new(&functions);
    fs::write(folder.join(shim::FILE), shim.text()).doing("write to", folder)?;
    fs::write(folder.join("shim.ld"), LINKER_SCRIPT).doing("write to", folder)?;
    let rustc = toolkit.rustc(folder, "shim", shim::FILE).args(LINK_OPTIONS);
    let verdict = rustc.using("extension", &folder.join("libextension.rlib")).run()?;
    verdict.map_err(|errors| match errors.point_at_code() {
        true => rejected(errors.render_with(|error| shim.explain(error))),
        false => Error::Toolchain(errors.render()),
    })?;

    let library = folder.join("libshim.so");
    let library = fs::read(&library).doing("read", &library)?;
    let manifest = Manifest {
        name: source.name.clone(),
        abi: splinter_api::abi::VERSION,
        target: toolkit.toolchain.target.clone(),
        rustc: toolkit.toolchain.release.clone(),
        functions: functions.into_iter().map(|function| function.signature).collect(),
    };
    Ok(Artifact::new(manifest, &library, source))
}
