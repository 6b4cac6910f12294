//! The compiled crates that every extension is built against.
//!
//! They are two cache entries, so that a change to the API does not rebuild the rest:
//!
//! ```text
//! crates:  sysroot/  links to core, alloc, compiler_builtins and the toolchain's linker
//!          lib/      the allowed crates and their dependencies, built by cargo
//! api:     libsplinter_api.rlib and its macros, built by rustc with `--cfg splinter_guest`
//! ```

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use serde::Deserialize;

use crate::Error;
use crate::cache::Cache;
use crate::error::IoContext;
use crate::limits::Limits;
use crate::package::ALLOWED_CRATES;
use crate::rustc::{self, Rustc, joined, remap};
use crate::toolchain::{self, PROFILE, Toolchain};

const SYSROOT_CRATES: [&str; 3] = ["libcore-", "liballoc-", "libcompiler_builtins-"];

const CRATES_ARCHIVE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/crates.tar.gz"));
pub(crate) const API_ARCHIVE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api.tar.gz"));

/// Part of every cache key. Raise it when the same sources are to be built or laid out otherwise.
const RECIPE: &[u8] = b"2";

/// A toolkit that is ready for use.
pub(crate) struct Toolkit {
    pub(crate) toolchain: Toolchain,
    crates: PathBuf,
    api: PathBuf,
}

impl Toolkit {
    /// Finds the toolkit in `cache`, after building whatever is missing.
    pub(crate) fn prepare(toolchain: Toolchain, cache: &Cache) -> Result<Self, Error> {
        let sysroot = toolchain.sysroot.as_os_str().as_encoded_bytes();
        let profile = PROFILE.concat();
        let mut inputs = vec![
            RECIPE,
            profile.as_bytes(),
            toolchain.identity.as_bytes(),
            sysroot,
            CRATES_ARCHIVE,
        ];
        let crates = cache.entry(&inputs, |entry| {
            link_sysroot(&toolchain, &entry.join("sysroot"))?;
            build_crates(&toolchain, entry)
        })?;
        // Two builds of the same crates are not interchangeable to rustc, so the API is tied to
        // this very one.
        let build_id = crates.join("build-id");
        let build_id = fs::read(&build_id).doing("read", &build_id)?;
        inputs.extend([API_ARCHIVE, &build_id]);
        let api = cache.entry(&inputs, |entry| build_api(&toolchain, &crates, entry))?;
        Ok(Self { toolchain, crates, api })
    }

    /// The folders that rustc must be able to read.
    pub(crate) fn folders(&self) -> [&Path; 2] {
        [&self.crates, &self.api]
    }

    /// Makes `rustc` compile a guest's crate that may use the API and the allowed crates.
    pub(crate) fn equip(&self, rustc: Rustc) -> Rustc {
        with_crates(rustc, &self.crates)
            .using("splinter_api", &self.api.join("libsplinter_api.rlib"))
            .searching(&self.api)
    }
}

fn with_crates(rustc: Rustc, crates: &Path) -> Rustc {
    let lib = crates.join("lib");
    let rustc = rustc.for_guest(&crates.join("sysroot")).searching(&lib);
    // Cargo may leave a crate's metadata out of its rlib, and rustc then needs both files.
    let files = |name| ["rlib", "rmeta"].map(|kind| (name, lib.join(format!("lib{name}.{kind}"))));
    let built = ALLOWED_CRATES.into_iter().flat_map(files).filter(|(_, path)| path.exists());
    built.fold(rustc, |rustc, (name, path)| rustc.using(name, &path))
}

pub(crate) fn unpack(archive: &[u8], folder: &Path) -> Result<(), Error> {
    let mut archive = tar::Archive::new(GzDecoder::new(archive));
    // Cargo compiles a file again only if it is newer than the last build.
    archive.set_preserve_mtime(false);
    archive.unpack(folder).doing("unpack into", folder)
}

/// Makes a sysroot in which `std` cannot be found.
fn link_sysroot(toolchain: &Toolchain, sysroot: &Path) -> Result<(), Error> {
    let within = Path::new("lib/rustlib").join(&toolchain.target);
    let (real, ours) = (toolchain.sysroot.join(&within), sysroot.join(&within));
    let (real_lib, our_lib) = (real.join("lib"), ours.join("lib"));
    fs::create_dir_all(&our_lib).doing("create", &our_lib)?;
    for file in fs::read_dir(&real_lib).doing("read", &real_lib)? {
        let name = file.doing("read", &real_lib)?.file_name();
        if SYSROOT_CRATES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            symlink(real_lib.join(&name), our_lib.join(&name)).doing("write to", &our_lib)?;
        }
    }
    symlink(real.join("bin"), ours.join("bin")).doing("write to", &ours)
}

fn build_crates(toolchain: &Toolchain, entry: &Path) -> Result<(), Error> {
    let (package, lib) = (entry.join("package"), entry.join("lib"));
    unpack(CRATES_ARCHIVE, &package)?;
    withdraw_derive_options(&package)?;
    let messages = run_cargo(toolchain, &package, &entry.join("sysroot"))?;
    fs::create_dir(&lib).doing("create", &lib)?;
    let guest_output = package.join("target").join(&toolchain.target);
    for built in messages.lines().filter_map(|line| serde_json::from_str::<Built>(line).ok()) {
        for file in &built.filenames {
            let name: OsString = match file.extension().and_then(OsStr::to_str) {
                Some("rlib" | "rmeta") if !file.starts_with(&guest_output) => continue,
                Some(kind @ ("rlib" | "rmeta"))
                    if ALLOWED_CRATES.contains(&&*built.target.name) =>
                {
                    format!("lib{}.{kind}", built.target.name).into()
                }
                Some("rlib" | "rmeta" | "so") => file.file_name().unwrap_or_default().into(),
                _ => continue,
            };
            fs::rename(file, lib.join(name)).doing("move", file)?;
        }
    }
    // The name under which an entry is built is random.
    let build_id = entry.file_name().unwrap_or_default().as_encoded_bytes();
    fs::write(entry.join("build-id"), build_id).doing("write to", entry)?;
    fs::remove_dir_all(&package).doing("remove", &package)
}

/// Makes `#[bytemuck(...)]`, `#[zeroable(...)]` and `#[transparent(...)]` unknown attributes.
///
/// Bytemuck's derives write `unsafe impl`. These options would let an author choose the trait that
/// guards it, and slip code past the scan in a string. Rustc refuses an unknown attribute however a
/// macro has put it together, which a scan of tokens cannot.
fn withdraw_derive_options(package: &Path) -> Result<(), Error> {
    let path = package.join("vendor/bytemuck_derive/src/lib.rs");
    let text = fs::read_to_string(&path).doing("read", &path)?;
    let without_options = |line: &str| match line.split_once(", attributes(") {
        Some((derive, _)) if derive.starts_with("#[proc_macro_derive(") => format!("{derive})]\n"),
        _ => format!("{line}\n"),
    };
    fs::write(&path, text.lines().map(without_options).collect::<String>()).doing("write to", &path)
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

/// Builds the unpacked package, and returns cargo's messages.
fn run_cargo(toolchain: &Toolchain, package: &Path, sysroot: &Path) -> Result<String, Error> {
    let home = package.join("cargo-home");
    // The path is relative to the folder above cargo's home.
    let config = "source.crates-io.replace-with = 'vendor'\nsource.vendor.directory = 'vendor'\n";
    fs::create_dir(&home).doing("create", &home)?;
    fs::write(home.join("config.toml"), config).doing("write to", &home)?;
    let flags = [
        joined("--sysroot=", sysroot, ""),
        remap(package, "toolkit"),
        remap(&package.join("vendor"), ""),
    ];
    let mut cargo = toolchain::command(&toolchain.cargo);
    // Cargo obeys the configuration in every folder above its own, so it starts at the top.
    cargo.current_dir("/").env("CARGO_HOME", home).env("TMPDIR", package);
    cargo.env("RUSTC", &toolchain.rustc);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join(OsStr::new("\x1f")));
    cargo.args(["build", "--release", "--frozen", "--message-format=json-render-diagnostics"]);
    // With a target named, the flags do not reach build scripts and macros, which need `std`.
    cargo.args(["--quiet", "--target", &toolchain.target]);
    toolchain::stdout_of(cargo.arg("--manifest-path").arg(package.join("Cargo.toml")))
}

fn build_api(toolchain: &Toolchain, crates: &Path, entry: &Path) -> Result<(), Error> {
    unpack(API_ARCHIVE, entry)?;
    let rustc = |name, root| Rustc::new(rustc::unconfined(toolchain, entry), entry, name, root);
    let macros = rustc("splinter_api_macros", "splinter-api-macros/lib.rs").args([
        "--crate-type=proc-macro",
        "--extern=proc_macro",
        "-Cstrip=debuginfo",
    ]);
    let api = rustc("splinter_api", "splinter-api/lib.rs")
        .args(["--crate-type=rlib", "--cfg=splinter_guest"])
        .using("splinter_api_macros", &entry.join("libsplinter_api_macros.so"));
    for rustc in [macros, with_crates(api, crates)] {
        rustc.run(Limits::DEFAULT)?.map_err(|errors| Error::Toolchain(errors.render()))?;
    }
    Ok(())
}
