//! Finding the machine's Rust toolchain, and starting its programs free of the caller's settings.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::Error;

/// How guest code is compiled, on every target.
const PROFILE: [&str; 3] = ["-Copt-level=3", "-Cpanic=abort", "-Coverflow-checks=on"];

/// On aarch64, rustc would make each atomic operation a call to a routine that keeps what the
/// processor can do in a static. A guest cannot have one.
const INLINE_ATOMICS: &str = "-Ctarget-feature=-outline-atomics";

/// One installed toolchain, and the kind of machine that it builds extensions for.
pub(crate) struct Toolchain {
    pub(crate) rustc: PathBuf,
    pub(crate) cargo: PathBuf,
    pub(crate) sysroot: PathBuf,
    /// All that `rustc -vV` prints.
    pub(crate) identity: String,
    pub(crate) release: String,
    /// The triple that extensions are built for.
    pub(crate) target: String,
    /// The lld that links extensions, unless the system's C compiler does.
    pub(crate) lld: Option<PathBuf>,
    /// What holds in guest code, as `name` or `name="value"`.
    pub(crate) cfg: BTreeSet<String>,
}

impl Toolchain {
    /// The toolchain of `RUSTC`, or else of the `rustc` on the PATH, for the processor `arch`.
    pub(crate) fn find(arch: &str) -> Result<Self, Error> {
        let named = |variable, default: &str| env::var_os(variable).unwrap_or(default.into());
        let rustc = PathBuf::from(named("RUSTC", "rustc"));
        let printed = stdout_of(Command::new(&rustc).arg("--print=sysroot"))?;
        let sysroot = PathBuf::from(printed.lines().next().unwrap_or_default());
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
        let (release, host) = (field("release:")?, field("host:")?);
        let is_native = host.starts_with(arch);
        // The system's linker knows only its own processor. On aarch64 it also adds symbols for
        // sections to those of a library, where the audit allows nothing but the entry.
        let lld = (!is_native || arch == "aarch64").then(|| {
            let bundled = sysroot.join("lib/rustlib").join(&host).join("bin/rust-lld");
            if bundled.exists() { bundled } else { "ld.lld".into() }
        });
        let target = if is_native { host } else { format!("{arch}-unknown-linux-gnu") };
        let cfg = BTreeSet::new();
        let found = Self { rustc, cargo, sysroot, identity, release, target, lld, cfg };
        let printed = stdout_of(command(&found.rustc).arg("--print=cfg").args(found.options()))?;
        Ok(Self { cfg: printed.lines().map(String::from).collect(), ..found })
    }

    /// The options that choose the instructions of guest code, for a target that is already named.
    pub(crate) fn features(&self) -> Option<&'static str> {
        self.target.starts_with("aarch64").then_some(INLINE_ATOMICS)
    }

    /// All the options that make rustc's output a guest's code.
    pub(crate) fn options(&self) -> impl Iterator<Item = &str> {
        PROFILE.into_iter().chain(["--target", &self.target]).chain(self.features())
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
