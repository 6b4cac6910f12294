//! Why an extension could not be read or compiled.

use std::io;
use std::path::{Path, PathBuf};

use splinter_artifact::MODULE_TARGET;

/// Why an extension could not be read or compiled. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The files are not those of an extension: a bad name, path or Cargo.toml, no root, or too
    /// much text.
    #[error("{0}")]
    InvalidSource(String),
    /// The author's code is at fault.
    #[error("the extension `{name}` does not compile:\n\n{diagnostics}")]
    #[non_exhaustive]
    Rejected {
        /// The extension's name.
        name: String,
        /// The errors as rustc renders them, each with its file and line.
        diagnostics: String,
    },
    /// A program of the Rust toolchain could not be started.
    #[error(
        "cannot run `{}`: {cause}; compiling an extension needs rustc and cargo on the PATH",
        program.display()
    )]
    #[non_exhaustive]
    MissingTool {
        /// The program.
        program: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// The source is untrusted, and this machine cannot confine the compiler.
    #[error(
        "untrusted source is compiled only under bubblewrap, but {reason}; install bubblewrap and \
         let it create user namespaces (on Ubuntu 24.04, load the AppArmor profile \
         `bwrap-userns-restrict` from the package apparmor-profiles), or have the operator \
         install this extension"
    )]
    #[non_exhaustive]
    NoBubblewrap {
        /// Why bubblewrap cannot be used.
        reason: String,
    },
    /// The toolchain failed through no fault of the extension.
    #[error("the Rust toolchain cannot build extensions: {0}")]
    Toolchain(String),
    /// The toolchain has no standard library for WebAssembly.
    #[error(
        "this Rust toolchain cannot build WebAssembly; run `rustup target add {MODULE_TARGET}`"
    )]
    NoModuleTarget,
    /// Nothing says where the cache is.
    #[error("there is no folder for the compiler's cache: set SPLINTER_CACHE_DIR or HOME")]
    NoCacheDir,
    /// A file or folder could not be read or written.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was attempted.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
}

/// Adds the action and the path to an I/O error.
pub(crate) trait IoContext<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action, path: path.into(), cause: cause.into() })
    }
}
