//! The one place where rustc is run on code.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use crate::Error;
use crate::diagnostics::{self, Diagnostics};
use crate::limits::Limits;
use crate::toolchain::{self, Toolchain};

/// One run of rustc. It writes only inside its folder.
pub(crate) struct Rustc {
    command: Command,
}

/// Why rustc did not compile the code.
pub(crate) enum Failure {
    Errors(Diagnostics),
    /// It was stopped at this limit.
    Limit(String),
}

impl Failure {
    pub(crate) fn render(&self) -> String {
        match self {
            Self::Errors(errors) => errors.render(),
            Self::Limit(limit) => format!(
                "error: compiling it went over the limit of {limit}\nhelp: look for a macro, a \
                 constant or a generic type that grows without bound"
            ),
        }
    }
}

/// A command for rustc that sees the whole machine.
pub(crate) fn unconfined(toolchain: &Toolchain, folder: &Path) -> Command {
    let mut command = toolchain::command(&toolchain.rustc);
    command.current_dir(folder).env("TMPDIR", folder);
    command
}

impl Rustc {
    /// Prepares `command`, which starts rustc in `folder`, to compile the crate at `root` there.
    pub(crate) fn new(
        mut command: Command,
        folder: &Path,
        name: &str,
        root: &str,
        edition: &str,
    ) -> Self {
        command.args([root, "--crate-name", name, "--edition", edition, "--error-format=json"]);
        command.arg("-Awarnings").arg(remap(folder, "."));
        Self { command }
    }

    /// Makes it code for a guest, which sees only the crates in `sysroot` and those given to it.
    pub(crate) fn for_guest(self, toolchain: &Toolchain, sysroot: &Path) -> Self {
        let sysroot = joined("--sysroot=", sysroot, "");
        self.args(toolchain.options()).args(["-Ccodegen-units=1"]).args([sysroot])
    }

    /// Makes it link with none of the system's libraries, and give the linker `options`.
    pub(crate) fn linking(self, toolchain: &Toolchain, options: &[&str]) -> Self {
        match &toolchain.lld {
            Some(lld) => self
                .args([joined("-Clinker=", lld, ""), "-Clinker-flavor=ld.lld".into()])
                .args(options.iter().map(|option| format!("-Clink-arg={option}"))),
            None => self
                .args(["-Clink-arg=-nostdlib"])
                .args([format!("-Clink-arg=-Wl,{}", options.join(","))]),
        }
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

    /// Runs rustc. The inner error is a fault in the code, the outer one any other failure.
    pub(crate) fn run(self, limits: Limits) -> Result<Result<(), Failure>, Error> {
        let ended = limits.run(self.command)?;
        if ended.status.success() {
            return Ok(Ok(()));
        }
        if let Some(limit) = limits.passed_by(&ended) {
            return Ok(Err(Failure::Limit(limit)));
        }
        let diagnostics = Diagnostics::parse(&ended.stderr);
        if diagnostics.is_empty() {
            let said = diagnostics::list(&[ended.stderr]);
            return Err(Error::Toolchain(format!("rustc ended with {}\n{said}", ended.status)));
        }
        Ok(Err(Failure::Errors(diagnostics)))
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
