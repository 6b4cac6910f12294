//! The changes that the compiler makes to the unpacked source of the allowed crates.

use std::fs;
use std::path::Path;

use crate::Error;
use crate::error::IoContext;

/// Chooses the code of `sha2` and of rand's `StdRng` that never asks what the processor can do.
pub(crate) const STATELESS_FLAGS: [&str; 2] =
    [r#"--cfg=sha2_backend="soft""#, r#"--cfg=chacha20_backend="soft""#];

/// The name under which [`forward_serde`] expects the serde that is already built.
pub(crate) const BUILT_SERDE: &str = "built_serde";

/// Makes `#[bytemuck(...)]`, `#[zeroable(...)]` and `#[transparent(...)]` unknown attributes.
///
/// Bytemuck's derives write `unsafe impl`. These options would let an author choose the trait that
/// guards it, and slip code past the scan in a string. Rustc refuses an unknown attribute however a
/// macro has put it together, which a scan of tokens cannot.
pub(crate) fn withdraw_derive_options(vendor: &Path) -> Result<(), Error> {
    let without_options = |line: &str| match line.split_once(", attributes(") {
        Some((derive, _)) if derive.starts_with("#[proc_macro_derive(") => format!("{derive})]\n"),
        _ => format!("{line}\n"),
    };
    let path = vendor.join("bytemuck_derive/src/lib.rs");
    edit(&path, |text| text.lines().map(without_options).collect())
}

/// Removes the statics in which crates remember what the processor can do.
pub(crate) fn remove_state(vendor: &Path) -> Result<(), Error> {
    // It has no option for this. Without `std` its choice is a constant, so nothing is lost.
    edit(&vendor.join("memchr/src/arch/x86_64/memchr.rs"), |text| {
        text.replace("FN.store(fun as Fn, Ordering::Relaxed);", "")
            .replace("FN.load(Ordering::Relaxed)", "detect as Fn")
    })?;
    // With `STATELESS_FLAGS` nothing uses these, and a crate that did would now fail to build.
    ["cpufeatures", "libc"].into_iter().try_for_each(|name| replace(&vendor.join(name), ""))
}

/// Makes serde stand for [`BUILT_SERDE`]. The traits of a second build would be other traits.
pub(crate) fn forward_serde(vendor: &Path) -> Result<(), Error> {
    let items = format!("pub use {BUILT_SERDE}::*;");
    ["serde", "serde_core"].into_iter().try_for_each(|name| replace(&vendor.join(name), &items))
}

fn edit(path: &Path, change: impl FnOnce(&str) -> String) -> Result<(), Error> {
    let text = fs::read_to_string(path).doing("read", path)?;
    fs::write(path, change(&text)).doing("write to", path)
}

/// Leaves the crate in `folder` with `items` alone.
fn replace(folder: &Path, items: &str) -> Result<(), Error> {
    fs::create_dir_all(folder.join("src"))
        .and_then(|()| fs::write(folder.join("src/lib.rs"), format!("#![no_std] {items}")))
        .and_then(|()| fs::write(folder.join("build.rs"), "fn main() {}"))
        .doing("write to", folder)
}
