//! Compiles the extension of the `ycsb` workload, which the library embeds.

fn main() {
    splinter_build::embed("functions/ycsb.rs");
}
