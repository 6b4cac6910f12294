//! Compiles the test extensions with the trusted compiler.

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    splinter_build::embed("functions/probe.rs");
    splinter_build::embed("functions/rogue.rs");
    splinter_build::embed("functions/sorted.rs");
    splinter_build::embed("functions/waiter.rs");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    // Both versions have one name, and so would have one file.
    for version in ["first", "second"] {
        splinter_build::embed(format!("functions/{version}/edition.rs"));
        fs::rename(out_dir.join("edition.splinter"), out_dir.join(format!("{version}.splinter")))
            .expect("the artifact was just written");
    }
}
