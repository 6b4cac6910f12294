//! Compiles the simulated workload's extension with the trusted compiler.

fn main() {
    splinter_build::embed("functions/scale.rs");
}
