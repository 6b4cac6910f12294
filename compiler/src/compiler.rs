//! The steps from a source to an artifact.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use splinter_api::abi::ORDERED_VERSION;
use splinter_artifact::{Artifact, Manifest, Source};

use crate::audit::{inputs, library, tokens};
use crate::bubblewrap::Bubblewrap;
use crate::cache::Cache;
use crate::error::IoContext;
use crate::interface::Function;
use crate::limits::Limits;
use crate::plan::{self, Crate, Plan};
use crate::rustc::{self, Failure, Rustc};
use crate::shim::{self, Shim};
use crate::toolchain::Toolchain;
use crate::toolkit::Toolkit;
use crate::{Error, diagnostics, interface, source};

/// Drops the unwinding tables, which need a personality routine and a writable pointer to it.
const LINKER_SCRIPT: &str = "SECTIONS {
    /DISCARD/ : { *(.eh_frame .gcc_except_table* .data*.DW.ref.* .comment) }
} INSERT AFTER .text;
HIDDEN(rust_eh_personality = 0);
";

const CRATE_OPTIONS: [&str; 4] =
    ["--crate-type=rlib", "--emit=link,dep-info", "-Funsafe_code", "-Clinker-plugin-lto"];

/// Before 2024, an `extern` block could be written without `unsafe`, and so escape that lint.
const OLD_EDITION_OPTIONS: [&str; 2] =
    ["-Fmissing_unsafe_on_extern", "-Funsafe_attr_outside_unsafe"];

const LINK_OPTIONS: [&str; 4] =
    ["--crate-type=cdylib", "-Clto=fat", "-Cstrip=symbols", "-Crelro-level=full"];

/// The library imports nothing, and its references to itself cannot be interposed.
const LINKER_OPTIONS: [&str; 6] = ["-T", "shim.ld", "-z", "defs", "-Bsymbolic", "--build-id=none"];

/// The trusted compiler.
///
/// The first compilation with a new cache or toolchain builds the crates that every extension is
/// given, which is slow. The other allowed crates are built when first used. Threads
/// and processes can share a cache.
#[derive(Clone, Debug)]
pub struct Compiler {
    cache_dir: Option<PathBuf>,
    untrusted: bool,
    limits: Limits,
    /// The processor that the code is for, as `target_arch` names it.
    arch: &'static str,
}

impl Compiler {
    /// A compiler whose cache is in `SPLINTER_CACHE_DIR`, or else in `splinter` under
    /// `XDG_CACHE_HOME` or `~/.cache`. Nothing is touched until it compiles.
    pub fn new() -> Self {
        let cache_dir = crate::cache_dir();
        Self { cache_dir, untrusted: false, limits: Limits::DEFAULT, arch: std::env::consts::ARCH }
    }

    /// Compiles for another processor than this program's.
    pub(crate) fn for_arch(self, arch: &'static str) -> Self {
        Self { arch, ..self }
    }

    /// Keeps the cache in `path`. Whoever can write there decides what code extensions contain.
    #[must_use]
    pub fn with_cache_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(path.into());
        self
    }

    /// Compiles only under bubblewrap, and otherwise fails with [`Error::NoBubblewrap`].
    ///
    /// This is for source from anyone who may not read the machine's files. Without it, bubblewrap
    /// is used where it works. Every other check and limit holds either way.
    #[must_use]
    pub fn untrusted(mut self) -> Self {
        self.untrusted = true;
        self
    }

    /// Checks and compiles an extension, with the toolchain of `RUSTC` or else of the PATH. The
    /// artifact is for the kind of machine that this program was built for.
    pub fn compile(&self, source: &Source) -> Result<Artifact, Error> {
        let plan = source::validate(source)?;
        let toolchain = Toolchain::find(self.arch)?;
        let bubblewrap = match Bubblewrap::find(&toolchain) {
            Err(reason) if self.untrusted => return Err(Error::NoBubblewrap { reason }),
            found => found.ok(),
        };
        let findings = interface::on_own_thread(|| tokens::scan(source))?;
        refuse(source, &findings.forbidden)?;
        let plan = &plan.unwrap_or_else(|| Plan::alone(findings.optional_crates()));

        let cache_dir = self.cache_dir.as_deref().ok_or(Error::NoCacheDir)?;
        let toolkit = Toolkit::prepare(toolchain, &Cache::open(cache_dir)?, plan)?;
        let folder = tempfile::Builder::new()
            .prefix("splinter-build-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .doing("write to", &std::env::temp_dir())?;
        // Rustc sees its folder with links resolved, and only that spelling is remapped.
        let folder = &folder.path().canonicalize().doing("open", folder.path())?;
        let bubblewrap = bubblewrap.map(|it| it.showing(toolkit.folders()));
        Build { source, plan, toolkit, bubblewrap, limits: self.limits, folder }.run(&findings)
    }
}

impl Default for Compiler {
    fn default() -> Self {
        Self::new()
    }
}

fn rejected(source: &Source, diagnostics: String) -> Error {
    Error::Rejected { name: source.name.clone(), diagnostics }
}

/// Rejects the source if there are any errors.
fn refuse(source: &Source, errors: &[String]) -> Result<(), Error> {
    if errors.is_empty() { Ok(()) } else { Err(rejected(source, diagnostics::list(errors))) }
}

/// One compilation, in a folder of its own.
struct Build<'a> {
    source: &'a Source,
    plan: &'a Plan,
    toolkit: Toolkit,
    bubblewrap: Option<Bubblewrap>,
    limits: Limits,
    folder: &'a Path,
}

impl Build<'_> {
    fn run(&self, findings: &tokens::Findings) -> Result<Artifact, Error> {
        let Self { source, plan, toolkit, folder, .. } = self;
        // Rustc goes first, as it explains a mistake better than a parser can.
        source::write(source, folder)?;
        // The crates share one limit on wall time, or each would add to what a build may take.
        let start = Instant::now();
        for it in &plan.crates {
            self.compile_crate(it, Limits { wall_spent: start.elapsed(), ..self.limits })?;
        }
        refuse(source, &findings.malformed)?;
        let functions = interface::read(source, plan, &toolkit.toolchain.cfg)?
            .map_err(|errors| rejected(source, diagnostics::list(&errors)))?;
        let mut numbered: Vec<_> = functions.iter().enumerate().collect();
        let (library, abi) = self.link(&numbered, findings)?;
        // Whatever only the server-only functions reach is dropped when the rest is linked alone.
        numbered.retain(|(_, function)| !function.signature.server_only);
        let client_library = if numbered.len() < functions.len() {
            Some(self.link(&numbered, findings)?.0)
        } else {
            None
        };
        let manifest = Manifest {
            name: source.name.clone(),
            abi: if findings.may_order { abi.max(ORDERED_VERSION) } else { abi },
            target: toolkit.toolchain.target.clone(),
            rustc: toolkit.toolchain.release.clone(),
            functions: functions.into_iter().map(|function| function.signature).collect(),
        };
        Ok(Artifact::with_client_library(manifest, &library, client_library.as_deref(), source))
    }

    fn command(&self, links: bool) -> Command {
        match &self.bubblewrap {
            Some(bubblewrap) => bubblewrap.rustc(Some(self.folder), links),
            None => rustc::unconfined(&self.toolkit.toolchain, self.folder),
        }
    }

    fn rustc_for(&self, it: &Crate) -> Rustc {
        let rustc = Rustc::new(self.command(false), self.folder, &it.name, &it.root(), &it.edition);
        let mut rustc = self.toolkit.equip(rustc, &it.allowed).searching(self.folder);
        for (alias, name) in &it.uses {
            rustc = rustc.using(alias, &self.rlib(name));
        }
        if it.edition != plan::EDITION {
            rustc = rustc.args(OLD_EDITION_OPTIONS);
        }
        rustc.args(CRATE_OPTIONS).args(it.cfg().map(|cfg| format!("--cfg={cfg}")))
    }

    fn rlib(&self, name: &str) -> PathBuf {
        self.folder.join(format!("lib{name}.rlib"))
    }

    fn compile_crate(&self, it: &Crate, limits: Limits) -> Result<(), Error> {
        let Self { source, folder, .. } = self;
        let heading = if it.is_extension() {
            String::new()
        } else {
            format!("in the crate `{}`:\n", it.name)
        };
        let reject = |diagnostics: String| rejected(source, format!("{heading}{diagnostics}"));
        let refuse = |errors: Vec<String>| {
            if errors.is_empty() { Ok(()) } else { Err(reject(diagnostics::list(&errors))) }
        };
        let outcome = self.rustc_for(it).run(limits)?;
        let path = folder.join(format!("{}.d", it.name));
        let dep_info = fs::read(&path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        // This comes before rustc's errors, which could quote a file that it should not have read.
        if let Ok(dep_info) = &dep_info {
            refuse(inputs::foreign_files(dep_info, source))?;
        }
        outcome.map_err(|failure| reject(failure.render()))?;
        refuse(inputs::variables(&dep_info.doing("read", &path)?))
    }

    /// Returns the library with these functions, and the version of the ABI that it needs.
    fn link(
        &self,
        functions: &[(usize, &Function)],
        findings: &tokens::Findings,
    ) -> Result<(Vec<u8>, u32), Error> {
        let Self { source, folder, .. } = self;
        let shim = Shim::new(functions, &shim::NATIVE);
        fs::write(folder.join(shim::FILE), shim.text()).doing("write to", folder)?;
        fs::write(folder.join("shim.ld"), LINKER_SCRIPT).doing("write to", folder)?;
        let rustc = Rustc::new(self.command(true), folder, "shim", shim::FILE, plan::EDITION);
        let rustc =
            self.toolkit.equip(rustc, &BTreeSet::new()).searching(folder).args(LINK_OPTIONS);
        let rustc = rustc.linking(&self.toolkit.toolchain, &LINKER_OPTIONS);
        let rustc = rustc.using(plan::EXTENSION, &self.rlib(plan::EXTENSION));
        rustc.run(self.limits)?.map_err(|failure| match failure {
            Failure::Errors(errors) if errors.point_at_code() => {
                rejected(source, errors.render_with(|error| shim.explain(error)))
            }
            Failure::Errors(errors) => Error::Toolchain(errors.render()),
            Failure::Limit(_) => rejected(source, failure.render()),
        })?;

        let path = folder.join("libshim.so");
        let bytes = fs::read(&path).doing("read", &path)?;
        let unreadable = |error| Error::Toolchain(format!("the linker's output is bad: {error}"));
        refuse(source, &library::faults(&bytes, &findings.statics).map_err(unreadable)?)?;
        let abi = library::abi(&bytes).map_err(unreadable)?;
        Ok((bytes, abi))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::package;

    /// What the author of `items` is told under `limits`, which are low to keep the tests quick.
    #[track_caller]
    fn assert_stopped(limits: Limits, items: &str, limit: &str) {
        let root = format!("#![no_std] {items} pub async fn f(_: &splinter_api::Db) {{}}");
        let source = Source { name: "greedy".into(), files: [(package::ROOT.into(), root)].into() };
        let error = Compiler { limits, ..Compiler::new() }.compile(&source).unwrap_err();
        assert!(matches!(error, Error::Rejected { .. }), "{error}");
        assert!(error.to_string().contains(&format!("over the limit of {limit}")), "{error}");
    }

    const ENDLESS: &str = "#[allow(long_running_const_eval)] pub const N: u8 = loop {};";

    #[test]
    fn an_endless_constant_meets_a_limit_on_time() {
        assert_stopped(Limits { cpu_s: 1, ..Limits::DEFAULT }, ENDLESS, "1 s of CPU time");
        assert_stopped(Limits { wall_s: 1, ..Limits::DEFAULT }, ENDLESS, "1 s of wall time");
    }

    #[test]
    fn the_crates_of_an_extension_share_the_limit_on_wall_time() {
        let root = "#![no_std] pub async fn f(_: &splinter_api::Db) {}";
        let mut source =
            Source { name: "many".into(), files: [(package::ROOT.into(), root.into())].into() };
        let mut plan = Plan::alone(BTreeSet::new());
        // Each takes a good part of the limit, and no more.
        let slow = "#![no_std] #[allow(long_running_const_eval)]
            pub const N: u32 = { let mut n = 0; while n < 100_000 { n += 1 } n };";
        for number in 0..32 {
            let name = format!("slow{number}");
            let it = Crate { name, ..Plan::alone(BTreeSet::new()).crates.remove(0) };
            source.files.insert(it.root(), slow.into());
            plan.crates.insert(0, it);
        }
        source.files.insert(plan::FILE.into(), plan.text().unwrap());
        let limits = Limits { wall_s: 1, ..Limits::DEFAULT };
        let error = Compiler { limits, ..Compiler::new() }.compile(&source).unwrap_err();
        assert!(error.to_string().contains("over the limit of 1 s of wall time"), "{error}");
    }

    #[test]
    fn a_macro_that_keeps_doubling_meets_the_limit_on_memory() {
        let items = "macro_rules! m { ($($t:tt)*) => { m! { $($t)* $($t)* } } } m! { a }";
        let limits = Limits { memory_mib: 256, cpu_s: 10, ..Limits::DEFAULT };
        assert_stopped(limits, items, "256 MiB of memory");
    }

    #[test]
    fn a_huge_table_meets_the_limit_on_output() {
        let items = "pub static TABLE: [u8; 4 << 20] = [7; 4 << 20];";
        assert_stopped(Limits { output_mib: 1, ..Limits::DEFAULT }, items, "1 MiB of output");
    }
}
