//! The one place where rustc is run on code, and so the place to confine it.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use crate::Error;
use crate::diagnostics::Diagnostics;
use crate::toolchain::{self, PROFILE, Toolchain};

/// One run of rustc. It writes only inside its folder.
pub(crate) struct Rustc {
    command: Command,
}

impl Rustc {
    /// Prepares to compile the crate whose root is `root` within `folder`, into that folder.
    pub(crate) fn new(toolchain: &Toolchain, folder: &Path, name: &str, root: &str) -> Self {
        let mut command = toolchain::command(&toolchain.rustc);
        command.current_dir(folder).env("TMPDIR", folder);
        command.args([root, "--crate-name", name, "--edition=2024", "--error-format=json"]);
        command.arg("-Awarnings").arg(remap(folder, "."));
        Self { command }
    }

    /// Makes it code for a guest, which sees only the crates in `sysroot` and those given to it.
    pub(crate) fn for_guest(self, sysroot: &Path) -> Self {
        self.args(PROFILE).args(["-Ccodegen-units=1"]).args([joined("--sysroot=", sysroot, "")])
    }

    /// Lets the crate use the library at `path` as `name`.
    pub(crate) fn using(self, name: &str, path: &Path) -> Self {
        self.args([joined(&format!("--extern={name}="), path, "")])
    }

    /// Lets rustc find the dependencies of those libraries in `folder`.
    pub(crate) fn searching(self, folder: &Path) -> Self {
        self.args([joined("-Ldependency=", folder, "")])
    }

    pub(crate) fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Runs rustc. The inner error is its verdict on the code, the outer one any other failure.
    pub(crate) fn run(mut self) -> Result<Result<(), Diagnostics>, Error> {
        let output = toolchain::output_of(&mut self.command)?;
        if output.status.success() {
            return Ok(Ok(()));
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        let diagnostics = Diagnostics::parse(&stderr);
        if diagnostics.is_empty() {
            return Err(Error::Toolchain(format!("rustc ended with {}\n{stderr}", output.status)));
        }
        Ok(Err(diagnostics))
    }
}

/// The option that keeps a path of this machine out of the output.
pub(crate) fn remap(folder: &Path, shown: &str) -> OsString {
    joined("--remap-path-prefix=", folder, &format!("={shown}"))
}

/// An option with a path inside it.
pub(crate) fn joined(before: &str, path: &Path, after: &str) -> OsString {
    [before.as_ref(), path.as_os_str(), after.as_ref()].into_iter().collect()
}
