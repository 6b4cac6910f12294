//! Tells the crate which target it is built for, and whether it runs modules there.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=TARGET={}", env::var("TARGET").expect("cargo sets it"));
    println!("cargo::rustc-check-cfg=cfg(modules)");
    if cfg!(feature = "wasm") {
        println!("cargo::rustc-cfg=modules");
    }
}
