//! Compiles the workloads' extension with the trusted compiler.

fn main() {
    splinter_build::embed("functions/sim.rs");
}
