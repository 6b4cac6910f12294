//! Hiding the machine from rustc, in namespaces that bubblewrap sets up.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::limits::Limits;
use crate::toolchain::{self, Toolchain};

/// Where the shared libraries that rustc loads may be.
const LIBRARIES: [&str; 6] =
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/nix/store"];

/// Where the parts of the system's linker may be.
const LINKER: [&str; 4] = ["/bin", "/usr/bin", "/usr/libexec", "/etc/alternatives"];

/// A bubblewrap that has been seen to work.
pub(crate) struct Bubblewrap {
    program: PathBuf,
    rustc: PathBuf,
    /// What every run may read.
    readable: Vec<PathBuf>,
}

impl Bubblewrap {
    /// The one on the PATH, or why it cannot confine `toolchain`.
    pub(crate) fn find(toolchain: &Toolchain) -> Result<Self, String> {
        let program = on_path("bwrap".as_ref()).ok_or("`bwrap` is not on the PATH")?;
        let rustc = on_path(&toolchain.rustc).ok_or("`rustc` is not on the PATH")?;
        let mut readable = Vec::from(LIBRARIES.map(PathBuf::from));
        readable.extend([toolchain.sysroot.join("lib"), rustc.clone()]);
        let found = Self { program, rustc, readable };
        // Containers and security modules often let it be installed but not make namespaces.
        let mut probe = found.rustc(None, true);
        probe.arg("-V");
        match Limits::DEFAULT.run(probe) {
            Ok(ended) if ended.status.success() => Ok(found),
            Ok(ended) => Err(format!("`bwrap` fails here ({})", ended.stderr.trim())),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Lets rustc read `folders` too.
    pub(crate) fn showing(mut self, folders: impl Iterator<Item = PathBuf>) -> Self {
        self.readable.extend(folders);
        self
    }

    /// A command for rustc, which can write only in `folder`. The run that expands the author's
    /// macros does not link, and so sees neither the system's programs nor `/proc`.
    pub(crate) fn rustc(&self, folder: Option<&Path>, links: bool) -> Command {
        // Its environment is the PATH alone, so it needs no `--clearenv`, which came only with 0.5.
        let mut command = toolchain::command(&self.program);
        command.args(["--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]);
        let linker = if links { linker_paths() } else { Vec::new() };
        for path in linker.iter().chain(&self.readable) {
            command.arg("--ro-bind-try").args([path, path]);
        }
        if links {
            command.args(["--proc", "/proc", "--dev-bind", "/dev/null", "/dev/null"]);
        } else {
            command.args(["--unsetenv", "PATH"]);
            // The loader finds rustc's own libraries relative to this.
            command.arg("--symlink").arg(&self.rustc).arg("/proc/self/exe");
        }
        if let Some(folder) = folder {
            command.arg("--bind").args([folder, folder]).arg("--chdir").arg(folder);
            command.args(["--setenv", "TMPDIR"]).arg(folder);
        }
        command.args(["--remount-ro", "/", "--"]).arg(&self.rustc);
        command
    }
}

/// The system's linker, and the installation of a `cc` that lies elsewhere.
fn linker_paths() -> Vec<PathBuf> {
    let mut paths = Vec::from(LINKER.map(PathBuf::from));
    if let Some(cc) = on_path("cc".as_ref()) {
        let real = cc.canonicalize().unwrap_or_else(|_| cc.clone());
        let prefix = real.ancestors().nth(2).unwrap_or(&real);
        paths.extend(["bin", "lib", "libexec"].map(|part| prefix.join(part)));
        paths.extend(cc.parent().map(PathBuf::from));
    }
    paths.sort();
    paths.dedup();
    paths
}

/// Where `program` is. An absolute path stands for itself.
fn on_path(program: &Path) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let folders = env::var_os("PATH").unwrap_or_default();
    let candidates = env::split_paths(&folders).map(|folder| folder.join(program));
    candidates.filter(|path| path.is_absolute()).find(is_program)
}
