//! The compiled crates that every extension is built against.
//!
//! They are separate cache entries, so that a change to the API does not rebuild the rest, and an
//! optional crate is built only when an extension uses it:
//!
//! ```text
//! crates:    sysroot/  links to core, alloc, compiler_builtins and the toolchain's linker
//!            lib/      the standard crates and their dependencies, built by cargo
//! api:       libsplinter_api.rlib and its macros, built by rustc with `--cfg splinter_guest`
//! optional:  lib/      one group of optional crates and their dependencies, built by cargo
//! ```

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::allowed::{OPTIONAL, STANDARD};
use crate::archive::{API_ARCHIVE, unpack};
use crate::cache::Cache;
use crate::error::IoContext;
use crate::limits::Limits;
use crate::plan::{EDITION, Plan};
use crate::rustc::{self, Rustc, joined, remap};
use crate::toolchain::{self, Toolchain};
use crate::{Error, vendored};

const SYSROOT_CRATES: [&str; 3] = ["libcore-", "liballoc-", "libcompiler_builtins-"];

const CRATES_ARCHIVE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/crates.tar.gz"));

/// Part of every cache key. Raise it when the same sources are to be built or laid out otherwise.
const RECIPE: &[u8] = b"3";

/// A toolkit that is ready for use.
pub(crate) struct Toolkit {
    pub(crate) toolchain: Toolchain,
    crates: PathBuf,
    api: PathBuf,
    /// The groups of optional crates that the plan needs, each with its entry.
    optional: Vec<(&'static [&'static str], PathBuf)>,
}

impl Toolkit {
    /// Finds the toolkit for `plan` in `cache`, after building whatever is missing.
    pub(crate) fn prepare(toolchain: Toolchain, cache: &Cache, plan: &Plan) -> Result<Self, Error> {
        let sysroot = toolchain.sysroot.as_os_str().as_encoded_bytes();
        let options: String = toolchain.options().collect();
        let mut inputs = vec![
            RECIPE,
            options.as_bytes(),
            toolchain.identity.as_bytes(),
            sysroot,
            CRATES_ARCHIVE,
        ];
        let crates = cache.entry(&inputs, |entry| {
            link_sysroot(&toolchain, &entry.join("sysroot"))?;
            build_standard(&toolchain, entry)
        })?;
        // Two builds of the same crates are not interchangeable to rustc, so the rest are tied to
        // this very one.
        let build_id = crates.join("build-id");
        let build_id = fs::read(&build_id).doing("read", &build_id)?;
        inputs.push(&build_id);
        let api = [&inputs[..], &[API_ARCHIVE]].concat();
        let api = cache.entry(&api, |entry| build_api(&toolchain, &crates, entry))?;

        let is_used = |name: &&str| plan.crates.iter().any(|it| it.allowed.contains(*name));
        let mut optional = Vec::new();
        for group in OPTIONAL.into_iter().filter(|group| group.iter().any(is_used)) {
            let names = group.join(",");
            let build = |entry: &Path| build_optional(&toolchain, &crates, group, entry);
            optional
                .push((group, cache.entry(&[&inputs[..], &[names.as_bytes()]].concat(), build)?));
        }
        Ok(Self { toolchain, crates, api, optional })
    }

    /// The folders that rustc must be able to read.
    pub(crate) fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let optional = self.optional.iter().map(|(_, entry)| entry);
        [&self.crates, &self.api].into_iter().chain(optional).cloned()
    }

    /// Makes `rustc` compile a guest's crate that may use the API, the standard crates, and the
    /// optional ones in `wanted`.
    pub(crate) fn equip(&self, rustc: Rustc, wanted: &BTreeSet<String>) -> Rustc {
        let mut rustc = with_standard(rustc, &self.toolchain, &self.crates)
            .using("splinter_api", &self.api.join("libsplinter_api.rlib"))
            .searching(&self.api);
        for (group, entry) in &self.optional {
            rustc = with_crates(rustc, entry, group.iter().filter(|name| wanted.contains(**name)));
        }
        rustc
    }
}

fn with_standard(rustc: Rustc, toolchain: &Toolchain, crates: &Path) -> Rustc {
    with_crates(rustc.for_guest(toolchain, &crates.join("sysroot")), crates, STANDARD.iter())
}

fn with_crates<'a>(rustc: Rustc, entry: &Path, names: impl Iterator<Item = &'a &'a str>) -> Rustc {
    let files = names.flat_map(|name| files_of(entry, name).map(move |path| (name, path)));
    files.fold(rustc.searching(&entry.join("lib")), |rustc, (name, path)| rustc.using(name, &path))
}

/// Cargo may leave a crate's metadata out of its rlib, and rustc then needs both files.
fn files_of(entry: &Path, name: &str) -> impl Iterator<Item = PathBuf> {
    let paths = ["rlib", "rmeta"].map(|kind| entry.join(format!("lib/lib{name}.{kind}")));
    paths.into_iter().filter(|path| path.exists())
}

/// Makes a sysroot in which `std` cannot be found.
fn link_sysroot(toolchain: &Toolchain, sysroot: &Path) -> Result<(), Error> {
    let within = Path::new("lib/rustlib").join(&toolchain.target);
    let (real, ours) = (toolchain.sysroot.join(&within), sysroot.join(&within));
    let (real_lib, our_lib) = (real.join("lib"), ours.join("lib"));
    if !real_lib.exists() {
        let target = &toolchain.target;
        let problem = format!("it has no `core` for {target}; run `rustup target add {target}`");
        return Err(Error::Toolchain(problem));
    }
    fs::create_dir_all(&our_lib).doing("create", &our_lib)?;
    for file in fs::read_dir(&real_lib).doing("read", &real_lib)? {
        let name = file.doing("read", &real_lib)?.file_name();
        if SYSROOT_CRATES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            symlink(real_lib.join(&name), our_lib.join(&name)).doing("write to", &our_lib)?;
        }
    }
    symlink(real.join("bin"), ours.join("bin")).doing("write to", &ours)
}

fn build_standard(toolchain: &Toolchain, entry: &Path) -> Result<(), Error> {
    let flags = vec![joined("--sysroot=", &entry.join("sysroot"), "")];
    build_crates(toolchain, entry, &STANDARD, flags, vendored::withdraw_derive_options)?;
    // The name under which an entry is built is random.
    let build_id = entry.file_name().unwrap_or_default().as_encoded_bytes();
    fs::write(entry.join("build-id"), build_id).doing("write to", entry)
}

/// Builds a group of optional crates against the standard ones in `crates`.
fn build_optional(
    toolchain: &Toolchain,
    crates: &Path,
    group: &[&str],
    entry: &Path,
) -> Result<(), Error> {
    let mut flags = vec![
        joined("--sysroot=", &crates.join("sysroot"), ""),
        joined("-Ldependency=", &crates.join("lib"), ""),
        // A dependency that two entries have is two crates, which rustc must be able to tell apart.
        format!("-Cmetadata={}", group.concat()).into(),
    ];
    let serde = format!("--extern={}=", vendored::BUILT_SERDE);
    flags.extend(files_of(crates, "serde").map(|path| joined(&serde, &path, "")));
    flags.extend(vendored::STATELESS_FLAGS.map(OsString::from));
    build_crates(toolchain, entry, group, flags, |vendor| {
        vendored::remove_state(vendor)?;
        vendored::forward_serde(vendor)
    })
}

/// Fills `entry/lib` with the crates `names`, built with rustc's `flags` after `change` has been
/// made to the folder of their sources.
fn build_crates(
    toolchain: &Toolchain,
    entry: &Path,
    names: &[&str],
    flags: Vec<OsString>,
    change: impl FnOnce(&Path) -> Result<(), Error>,
) -> Result<(), Error> {
    let (package, lib) = (entry.join("package"), entry.join("lib"));
    unpack(CRATES_ARCHIVE, &package)?;
    change(&package.join("vendor"))?;
    let messages = run_cargo(toolchain, &package, names, flags)?;
    fs::create_dir(&lib).doing("create", &lib)?;
    let guest_output = package.join("target").join(&toolchain.target);
    for built in messages.lines().filter_map(|line| serde_json::from_str::<Built>(line).ok()) {
        for file in &built.filenames {
            let name: OsString = match file.extension().and_then(OsStr::to_str) {
                Some("rlib" | "rmeta") if !file.starts_with(&guest_output) => continue,
                Some(kind @ ("rlib" | "rmeta")) if names.contains(&&*built.target.name) => {
                    format!("lib{}.{kind}", built.target.name).into()
                }
                Some("rlib" | "rmeta" | "so") => file.file_name().unwrap_or_default().into(),
                _ => continue,
            };
            fs::rename(file, lib.join(name)).doing("move", file)?;
        }
    }
    fs::remove_dir_all(&package).doing("remove", &package)
}

/// Cargo's message about a crate that it has built.
#[derive(Deserialize)]
struct Built {
    target: Target,
    filenames: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
}

/// Builds the crates `names` of the unpacked package, and returns cargo's messages.
fn run_cargo(
    toolchain: &Toolchain,
    package: &Path,
    names: &[&str],
    mut flags: Vec<OsString>,
) -> Result<String, Error> {
    let home = package.join("cargo-home");
    // The path is relative to the folder above cargo's home.
    let config = "source.crates-io.replace-with = 'vendor'\nsource.vendor.directory = 'vendor'\n";
    fs::create_dir(&home).doing("create", &home)?;
    fs::write(home.join("config.toml"), config).doing("write to", &home)?;
    flags.extend([remap(package, "toolkit"), remap(&package.join("vendor"), "")]);
    flags.extend(toolchain.features().map(OsString::from));
    let mut cargo = toolchain::command(&toolchain.cargo);
    // Cargo obeys the configuration in every folder above its own, so it starts at the top.
    cargo.current_dir("/").env("CARGO_HOME", home).env("TMPDIR", package);
    cargo.env("RUSTC", &toolchain.rustc);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join(OsStr::new("\x1f")));
    cargo.args(["build", "--release", "--frozen", "--message-format=json-render-diagnostics"]);
    // With a target named, the flags do not reach build scripts and macros, which need `std`.
    cargo.args(["--quiet", "--target", &toolchain.target, "--features", &names.join(",")]);
    toolchain::stdout_of(cargo.arg("--manifest-path").arg(package.join("Cargo.toml")))
}

fn build_api(toolchain: &Toolchain, crates: &Path, entry: &Path) -> Result<(), Error> {
    unpack(API_ARCHIVE, entry)?;
    let rustc =
        |name, root| Rustc::new(rustc::unconfined(toolchain, entry), entry, name, root, EDITION);
    let macros = rustc("splinter_api_macros", "splinter-api-macros/lib.rs").args([
        "--crate-type=proc-macro",
        "--extern=proc_macro",
        "-Cstrip=debuginfo",
    ]);
    let api = rustc("splinter_api", "splinter-api/lib.rs")
        .args(["--crate-type=rlib", "--cfg=splinter_guest"])
        .using("splinter_api_macros", &entry.join("libsplinter_api_macros.so"));
    for rustc in [macros, with_standard(api, toolchain, crates)] {
        rustc.run(Limits::DEFAULT)?.map_err(|errors| Error::Toolchain(errors.render()))?;
    }
    Ok(())
}
