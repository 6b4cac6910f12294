//! The trusted compiler for Splinter extensions.
