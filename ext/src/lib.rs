//! Small extensions bundled with Splinter.
