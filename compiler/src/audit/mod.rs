//! The checks that rustc's `unsafe_code` lint leaves undone.
//!
//! ```text
//! tokens ──▶ rustc ──▶ inputs ──▶ link ──▶ library
//! (what is written)    (what was read)     (what came out)
//! ```
//!
//! Macros can assemble what no token shows, so the later checks do not rely on the first.

pub(crate) mod inputs;
pub(crate) mod library;
mod patterns;
mod rules;
pub(crate) mod tokens;
