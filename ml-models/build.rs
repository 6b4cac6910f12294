//! Compiles the extension, which the library embeds.

fn main() {
    splinter_build::embed("functions/ml");
}
