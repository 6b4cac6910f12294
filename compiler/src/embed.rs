//! Compiling an extension from a build script.

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use splinter_artifact::{Artifact, Manifest, Source};

use crate::dependencies::Packages;
use crate::error::IoContext;
use crate::{Error, read_source};

/// Compiles the extension at `path` (see [`read_source`]) to `$OUT_DIR/<name>.splinter`.
///
/// Call it from a build script. Cargo runs the script again when the extension changes. If the
/// extension does not compile, this prints why and ends the script, which fails the build.
///
/// ```no_run
/// splinter_build::embed("functions/counter.rs");
/// ```
///
/// The package then has the artifact's bytes as
/// `include_bytes!(concat!(env!("OUT_DIR"), "/counter.splinter"))`. They are for cargo's target if
/// functions run there, and otherwise for the machine that builds. The cache is in
/// `SPLINTER_CACHE_DIR`, or else in cargo's target folder.
///
/// In a build on or for macOS or Windows nothing is compiled. The artifact then holds only the
/// source, which a server compiles when the artifact is installed.
///
/// # Panics
///
/// Outside a build script, where `OUT_DIR` is not set.
pub fn embed(path: impl AsRef<Path>) {
    let path = path.as_ref();
    let out_dir = env::var_os("OUT_DIR").expect("`embed` is for build scripts, which have OUT_DIR");
    for input in inputs(path) {
        println!("cargo::rerun-if-changed={}", input.display());
    }
    if let Err(error) = write_into(path, Path::new(&out_dir)) {
        eprintln!("{}: {error}", path.display());
        process::exit(1);
    }
}

/// What cargo should watch. A crate's whole folder would include its `target`.
fn inputs(path: &Path) -> Vec<PathBuf> {
    // With no manifest there is only `path`. A bad one fails the script, so cargo runs it again.
    Packages::read(path).map_or_else(|_| vec![path.into()], |packages| packages.inputs().collect())
}

fn write_into(path: &Path, out_dir: &Path) -> Result<(), Error> {
    let source = read_source(path)?;
    let artifact = match env::var("TARGET").unwrap_or_default() {
        #[cfg(target_os = "linux")]
        target if env::var("CARGO_CFG_TARGET_OS").ok().is_none_or(|os| os == "linux") => {
            compile(&source, &target, out_dir)?
        }
        _ => source_only(&source),
    };
    let file = out_dir.join(format!("{}.splinter", source.name));
    fs::write(&file, artifact.bytes()).doing("write", &file)
}

#[cfg(target_os = "linux")]
fn compile(source: &Source, target: &str, out_dir: &Path) -> Result<Artifact, Error> {
    let mut compiler = crate::Compiler::new();
    if let Ok(host) = env::var("HOST")
        && host != target
    {
        match target {
            "aarch64-unknown-linux-gnu" => compiler = compiler.for_arch("aarch64"),
            "x86_64-unknown-linux-gnu" => compiler = compiler.for_arch("x86_64"),
            _ => println!("cargo::warning={} is compiled for {host}, not {target}", source.name),
        }
    }
    let cache_dir = crate::cache_dir::chosen_dir().unwrap_or_else(|| cache_beside(out_dir));
    compiler.with_cache_dir(cache_dir).compile(source)
}

/// An artifact with no library. It is for no server's target, so a server compiles its source.
fn source_only(source: &Source) -> Artifact {
    let (name, target) = (source.name.clone(), "no target".into());
    let manifest = Manifest { name, abi: 0, target, rustc: String::new(), functions: Vec::new() };
    Artifact::new(manifest, &[], source)
}

/// A cache that packages share, given that `out_dir` is `TARGET/PROFILE/build/PACKAGE/out`.
fn cache_beside(out_dir: &Path) -> PathBuf {
    let build = out_dir.ancestors().take(4).find(|folder| folder.ends_with("build"));
    build.and_then(|build| build.parent()?.parent()).unwrap_or(out_dir).join("splinter-cache")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_crate_is_watched_too() {
        let parent = tempfile::tempdir().unwrap();
        let root = parent.path().canonicalize().unwrap();
        for (name, more) in [("app", "dependencies.shared.path = '../shared'"), ("shared", "")] {
            fs::create_dir(root.join(name)).unwrap();
            let manifest = format!("package.name = '{name}'\n{more}");
            fs::write(root.join(name).join("Cargo.toml"), manifest).unwrap();
        }
        let watched = ["app/Cargo.toml", "app/src", "shared/Cargo.toml", "shared/src"];
        assert_eq!(inputs(&root.join("app")), watched.map(|path| root.join(path)));
    }

    #[test]
    fn the_cache_stays_inside_the_target_folder() {
        let cache = |out_dir| cache_beside(Path::new(out_dir));
        assert_eq!(cache("/a/target/debug/build/b-1/out"), Path::new("/a/target/splinter-cache"));
        assert_eq!(cache("/build/a/b/c/d/out"), Path::new("/build/a/b/c/d/out/splinter-cache"));
    }
}
