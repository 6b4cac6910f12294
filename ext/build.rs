//! Compiles the bundled extensions with the trusted compiler.

fn main() {
    for name in ["aggregate", "bank", "chase", "kv", "leaderboard", "queue", "tree"] {
        splinter_build::embed(format!("functions/{name}.rs"));
    }
}
