//! Packs the sources that the compiler carries, so that it needs no checkout and no network.
//!
//! `crates.tar.gz` holds the toolkit's manifest and its vendored crates. `api.tar.gz` holds the
//! source of `splinter-api` and of its macros. Equal sources give equal archives.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use flate2::Compression;
use flate2::write::GzEncoder;
use walkdir::{DirEntry, WalkDir};

type Archive = tar::Builder<GzEncoder<File>>;

/// What a vendored crate can be built without.
const UNNEEDED: &[&str] =
    &["CHANGELOG.md", "Cargo.lock", "Cargo.toml.orig", "benches", "docs", "examples", "tests"];

const CHECKSUMS: &str = ".cargo-checksum.json";

fn main() -> Result<()> {
    let out = path_in("OUT_DIR")?;
    println!("cargo::rerun-if-changed=toolkit");
    let toolkit = out.join("toolkit");
    vendor(&toolkit)?;
    pack(&out.join("crates.tar.gz"), &[("", &toolkit)])?;

    let api = path_in("DEP_SPLINTER_API_SOURCE")?;
    let macros = path_in("DEP_SPLINTER_API_MACROS_SOURCE")?;
    println!("cargo::rerun-if-changed={}", api.display());
    println!("cargo::rerun-if-changed={}", macros.display());
    pack(&out.join("api.tar.gz"), &[("splinter-api", &api), ("splinter-api-macros", &macros)])
}

fn path_in(variable: &str) -> Result<PathBuf> {
    env::var_os(variable).map(PathBuf::from).with_context(|| format!("{variable} is not set"))
}

/// Makes `folder` a package whose dependencies lie in `folder/vendor`.
fn vendor(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join("Cargo.toml"), include_str!("toolkit/toolkit.toml"))?;
    fs::write(folder.join("Cargo.lock"), include_str!("toolkit/toolkit.lock"))?;
    fs::write(folder.join("lib.rs"), "#![no_std]\n")?;
    let mut cargo = Command::new(path_in("CARGO")?);
    cargo.current_dir(folder).args(["vendor", "--respect-source-config", "--locked"]);
    if cargo.env("CARGO_NET_OFFLINE", "true").output()?.status.success() {
        return Ok(());
    }
    // The network is the second choice, and not one at all for a user who has ruled it out.
    let offline = env::var_os("CARGO_NET_OFFLINE").unwrap_or_else(|| "false".into());
    let output = cargo.env("CARGO_NET_OFFLINE", offline).output()?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        bail!("cannot fetch the crates listed in toolkit/toolkit.lock:\n{stderr}");
    }
    Ok(())
}

/// Writes an archive that holds each folder under the name beside it.
fn pack(path: &Path, folders: &[(&str, &Path)]) -> Result<()> {
    let mut archive = Archive::new(GzEncoder::new(File::create(path)?, Compression::fast()));
    for &(name, folder) in folders {
        for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_needed) {
            let entry = entry?;
            if !entry.file_type().is_dir() {
                let name = Path::new(name).join(entry.path().strip_prefix(folder)?);
                append(&mut archive, &name, entry.path())
                    .with_context(|| format!("cannot pack {}", entry.path().display()))?;
            }
        }
    }
    archive.into_inner()?.finish()?;
    Ok(())
}

fn is_needed(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let hidden = name.starts_with('.') && name != CHECKSUMS;
    let at_top_of_crate = entry.path().with_file_name(CHECKSUMS).exists();
    // Only `cpufeatures` needs it, and the compiler empties both.
    let is_libc = entry.path().ends_with("vendor/libc/src");
    !(hidden || is_libc || at_top_of_crate && UNNEEDED.contains(&&*name))
}

fn append(archive: &mut Archive, name: &Path, file: &Path) -> Result<()> {
    let mut bytes = fs::read(file)?;
    if name.ends_with(CHECKSUMS) {
        // Cargo would miss the files that are left out. It has checked them while vendoring.
        let mut checksums: serde_json::Value = serde_json::from_slice(&bytes)?;
        checksums["files"] = serde_json::json!({});
        bytes = serde_json::to_vec(&checksums)?;
    }
    let mut header = tar::Header::new_gnu();
    header.set_size(bytes.len() as u64);
    header.set_mode(0o644);
    Ok(archive.append_data(&mut header, name, &bytes[..])?)
}
