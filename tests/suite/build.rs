//! Compiles the test extensions with the trusted compiler.
//!
//! If `SPLINTER_TEST_MODULES` names a folder, their builds for WebAssembly are taken from there.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-env-changed=SPLINTER_TEST_MODULES");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    for path in ["probe", "rogue", "sorted", "waiter", "first/edition", "second/edition"] {
        // Both editions have one name, and so are called after their folders.
        let (kept_as, name) = path.split_once('/').unwrap_or((path, path));
        let file = |folder: &Path, name| folder.join(format!("{name}.splinter"));
        if let Some(folder) = env::var_os("SPLINTER_TEST_MODULES") {
            let module = file(folder.as_ref(), kept_as);
            println!("cargo::rerun-if-changed={}", module.display());
            fs::copy(module, file(&out_dir, kept_as)).expect("the module has been built");
        } else {
            splinter_build::embed(format!("functions/{path}.rs"));
            fs::rename(file(&out_dir, name), file(&out_dir, kept_as)).expect("it was just written");
        }
    }
}
