//! Compiles the workloads' extensions with the trusted compiler.

fn main() {
    splinter_build::embed("functions/sim.rs");
    splinter_build::embed("functions/scale.rs");
}
