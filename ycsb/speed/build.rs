//! Compiles what `peers` embeds: an extension, and the native module for Redis and Valkey.

use std::env;
use std::process::Command;

const SOURCE: &str = "module/chase.rs";

fn main() {
    splinter_build::embed("functions/list.rs");
    println!("cargo::rerun-if-changed={SOURCE}");
    let variable = |name| env::var(name).expect("cargo sets it");
    let status = Command::new(variable("RUSTC"))
        .args([SOURCE, "--edition=2024", "--crate-type=cdylib", "-Copt-level=3", "-Cpanic=abort"])
        .args(["-Cstrip=symbols", "-o", &format!("{}/chase.so", variable("OUT_DIR"))])
        .status();
    assert!(status.is_ok_and(|status| status.success()), "cannot compile {SOURCE}");
}
