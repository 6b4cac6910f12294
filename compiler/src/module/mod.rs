//! Building an extension as a WebAssembly module, on its author's machine.
//!
//! ```text
//! crate ──cargo──▶ rlibs ───────────────────┐
//!   └──────syn───▶ signatures ──▶ shim ──rustc, LTO──▶ module ──▶ artifact
//! ```
//!
//! Nothing is confined or audited, since a server trusts nothing in a module.

mod cargo;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::Path;

use splinter_api::module_abi;
use splinter_artifact::{Artifact, MODULE_TARGET, Manifest, Source};

use self::cargo::{Built, Cargo};
use crate::archive::API_ARCHIVE;
use crate::cache_dir::{cache_dir, open_private};
use crate::diagnostics::{self, Diagnostics};
use crate::error::IoContext;
use crate::interface::{self, Function};
use crate::plan::{self, Plan};
use crate::shim::{self, Shim};
use crate::{Error, allowed, read_source, scaffold, source};

/// The stack comes first in the memory, so that an overflow traps. A call that needs more than the
/// initial heap makes its memory grow, after which its instance cannot be used again.
const LINKER_OPTIONS: [&str; 4] =
    ["--stack-first", "-zstack-size=262144", "--initial-heap=4194304", "--export=__stack_pointer"];

const LINK_OPTIONS: [&str; 9] = [
    "--crate-type=cdylib",
    "--edition=2024",
    "--error-format=json",
    "-Awarnings",
    "-Ccodegen-units=1",
    "-Clto=fat",
    "-Copt-level=3",
    "-Coverflow-checks=on",
    "-Cstrip=symbols",
];

/// Builds the extension at `path` for WebAssembly, with the `cargo` and `rustc` on the PATH.
///
/// A crate may have any dependency, a build script, `std`, `unsafe` and statics. The other paths that
/// [`read_source`] takes get the crates that native code can use. A `.wasm` file is taken as it is, with
/// its functions' signatures from the `.json` file beside it.
pub fn build_module(path: impl AsRef<Path>) -> Result<Artifact, Error> {
    let path = path.as_ref();
    if path.extension().is_some_and(|extension| extension == "wasm") {
        pack_file(path)
    } else if path.join("Cargo.toml").exists() {
        build_package(&path.canonicalize().doing("open", path)?)
    } else {
        build_module_from(&read_source(path)?)
    }
}

/// The same for a source that has no path crates.
pub fn build_module_from(source: &Source) -> Result<Artifact, Error> {
    if source::validate(source)?.is_some_and(|plan| plan.crates.len() > 1) {
        return Err(Error::InvalidSource(format!(
            "{} has path crates; build it from its folder",
            source.name
        )));
    }
    // One package in the cache serves for every such source, so that cargo builds its dependencies once.
    let folder = &open_private(&cache_dir().ok_or(Error::NoCacheDir)?.join("wasm-package"))?;
    let (lock, stamp) =
        (File::create(folder.join("lock")).doing("write to", folder)?, folder.join("api.tar.gz"));
    lock.lock().doing("lock", folder)?;
    if !fs::read(&stamp).is_ok_and(|it| it == API_ARCHIVE) {
        scaffold::replace_api(folder, plan::EXTENSION)?;
        fs::write(&stamp, API_ARCHIVE).doing("write", &stamp)?;
    }
    source::remove(&folder.join("src"))?;
    source::write(source, folder)?;
    // A crate that is only mentioned costs some time, and adds nothing to the module.
    let is_mentioned = |name: &str| source.files.values().any(|text| text.contains(name));
    let lines = allowed::dependency_lines()
        .filter(|(name, _)| is_mentioned(name))
        .map(|(_, line)| line + "\n");
    let manifest = scaffold::MANIFEST
        .replace("{name}", plan::EXTENSION)
        .replace("{allowed}", &(String::from_iter(lines) + "[workspace]"));
    for (name, text) in [("Cargo.toml", &*manifest), ("Cargo.lock", allowed::LOCK)] {
        fs::write(folder.join(name), text).doing("write to", folder)?;
    }
    let cargo = Cargo::new(folder)?.with_own_target_dir();
    link(&cargo, &cargo.build(&source.name)?, source, &Plan::alone(BTreeSet::new()))
}

fn build_package(folder: &Path) -> Result<Artifact, Error> {
    let cargo = Cargo::new(folder)?;
    let name = cargo.package_name()?;
    let built = cargo.build(&name)?;
    // The types of path crates are read only if native code could use those crates too.
    if let Ok(source) = read_source(folder) {
        let plan = source::validate(&source)?.unwrap_or_else(|| Plan::alone(BTreeSet::new()));
        return link(&cargo, &built, &source, &plan);
    }
    let (mut source, mut plan) =
        (Source { name, files: BTreeMap::new() }, Plan::alone(BTreeSet::new()));
    source::read_folder(&folder.join("src"), "src", &mut source.files)?;
    source::validate(&source)?;
    plan.crates[0].features.clone_from(&built.features);
    link(&cargo, &built, &source, &plan)
}

fn link(cargo: &Cargo, built: &Built, source: &Source, plan: &Plan) -> Result<Artifact, Error> {
    let rejected = |diagnostics| Error::Rejected { name: source.name.clone(), diagnostics };
    let functions = interface::read(source, plan, &cargo.cfg()?)?
        .map_err(|errors| rejected(diagnostics::list(&errors)))?;
    let scratch = tempfile::tempdir().doing("write to", &std::env::temp_dir())?;
    let (root, out) = (scratch.path().join(shim::FILE), scratch.path().join("shim.wasm"));
    let link = |is_included: fn(&Function) -> bool| {
        let numbered =
            Vec::from_iter(functions.iter().enumerate().filter(|(_, it)| is_included(it)));
        let shim = Shim::new(&numbered, &shim::MODULE);
        fs::write(&root, shim.text()).doing("write", &root)?;
        let mut rustc = cargo.rustc();
        rustc.arg(&root).arg("-o").arg(&out).args(LINK_OPTIONS).args(&built.options);
        rustc.arg(format!("--remap-path-prefix={}=", scratch.path().display()));
        rustc.args(LINKER_OPTIONS.map(|option| format!("-Clink-arg={option}")));
        let output = cargo::output_of(&mut rustc)?;
        if !output.status.success() {
            let errors = Diagnostics::parse(&String::from_utf8_lossy(&output.stderr));
            return Err(rejected(errors.render_with(|error| shim.explain(error))));
        }
        fs::read(&out).doing("read", &out)
    };
    let module = link(|_| true)?;
    let has_secrets = functions.iter().any(|it| it.signature.server_only);
    let client_module = has_secrets.then(|| link(|it| !it.signature.server_only)).transpose()?;
    let signatures = functions.into_iter().map(|it| it.signature).collect();
    pack(
        manifest(source.name.clone(), cargo.release()?, signatures),
        &module,
        client_module.as_deref(),
    )
}

fn pack_file(path: &Path) -> Result<Artifact, Error> {
    let (module, described) = (fs::read(path).doing("read", path)?, path.with_extension("json"));
    let functions = serde_json::from_str(&source::read_text(&described)?).map_err(|error| {
        Error::InvalidSource(format!("{} is no list of signatures: {error}", described.display()))
    })?;
    pack(manifest(source::stem(path).replace('-', "_"), String::new(), functions), &module, None)
}

fn manifest(name: String, rustc: String, functions: Vec<splinter_artifact::Signature>) -> Manifest {
    Manifest { name, abi: module_abi::VERSION, target: MODULE_TARGET.into(), rustc, functions }
}

/// No server compiles a module's source, so the artifact has none.
fn pack(
    manifest: Manifest,
    module: &[u8],
    client_module: Option<&[u8]>,
) -> Result<Artifact, Error> {
    manifest.check().map_err(Error::InvalidSource)?;
    let source = Source { name: manifest.name.clone(), files: BTreeMap::new() };
    Ok(Artifact::with_client_library(manifest, module, client_module, &source))
}
