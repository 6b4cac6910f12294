//! Tells `splinter-build` where the API's source is, so that the compiler can carry it.

fn main() {
    let macros = std::env::var("DEP_SPLINTER_API_MACROS_SOURCE")
        .expect("the build script of splinter-api-macros names its source");
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=source={}/src", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::metadata=macros_source={macros}");
}
