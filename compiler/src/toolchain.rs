//! Finding the machine's Rust toolchain, and starting its programs free of the caller's settings.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::Error;

/// The options that decide which `cfg`s hold in guest code.
pub(crate) const PROFILE: [&str; 3] = ["-Copt-level=3", "-Cpanic=abort", "-Coverflow-checks=on"];

/// One installed toolchain.
pub(crate) struct Toolchain {
    pub(crate) rustc: PathBuf,
    pub(crate) cargo: PathBuf,
    pub(crate) sysroot: PathBuf,
    /// All that `rustc -vV` prints.
    pub(crate) identity: String,
    pub(crate) release: String,
    /// The triple of this machine, which is also the one that extensions are built for.
    pub(crate) target: String,
    /// What holds in guest code, as `name` or `name="value"`.
    pub(crate) cfg: BTreeSet<String>,
}

impl Toolchain {
    /// The toolchain of `RUSTC`, or else of the `rustc` on the PATH.
    pub(crate) fn find() -> Result<Self, Error> {
        let named = |variable, default: &str| env::var_os(variable).unwrap_or(default.into());
        let rustc = PathBuf::from(named("RUSTC", "rustc"));
        let asked = ["--print=sysroot", "--print=cfg"];
        let printed = stdout_of(Command::new(&rustc).args(asked).args(PROFILE))?;
        let mut lines = printed.lines();
        let sysroot = PathBuf::from(lines.next().unwrap_or_default());
        // The programs themselves, since rustup's proxies choose anew by folder and environment.
        let installed = |name| Some(sysroot.join("bin").join(name)).filter(|path| path.exists());
        let rustc = installed("rustc").unwrap_or(rustc);
        let cargo = installed("cargo").unwrap_or_else(|| named("CARGO", "cargo").into());
        let identity = stdout_of(command(&rustc).arg("-vV"))?;
        let field = |label: &str| {
            let value = identity.lines().find_map(|line| line.strip_prefix(label));
            let missing = || Error::Toolchain(format!("`rustc -vV` prints no `{label}`"));
            value.map(|value| value.trim().to_owned()).ok_or_else(missing)
        };
        let (release, target) = (field("release:")?, field("host:")?);
        let cfg = lines.map(String::from).collect();
        Ok(Self { rustc, cargo, sysroot, identity, release, target, cfg })
    }
}

/// A command that inherits nothing but the PATH, which leads to the linker.
///
/// Cargo and clippy give a build script flags, wrappers and a jobserver that would change the
/// output, and a server's environment holds secrets that `env!` could read.
pub(crate) fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// Runs a command to its end.
fn output_of(command: &mut Command) -> Result<Output, Error> {
    let output = command.output();
    output.map_err(|cause| Error::MissingTool { program: command.get_program().into(), cause })
}

/// Runs a command that has no reason to fail.
pub(crate) fn stdout_of(command: &mut Command) -> Result<String, Error> {
    let Output { status, stdout, stderr } = output_of(command)?;
    if !status.success() {
        let (program, stderr) = (command.get_program().display(), String::from_utf8_lossy(&stderr));
        return Err(Error::Toolchain(format!("`{program}` ended with {status}\n{stderr}")));
    }
    Ok(String::from_utf8_lossy(&stdout).into())
}
