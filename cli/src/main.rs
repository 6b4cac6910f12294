//! The `splinter` command.

fn main() {}
