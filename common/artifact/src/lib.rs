//! The file that holds a compiled extension: written by the compiler, read by server and client.
//!
//! ```text
//! "SPLX"  format: u32  lengths: 3 × u32  BLAKE3 of all else: 32 bytes  manifest  library  source
//! ```
//!
//! Integers are little-endian, the manifest and the source are JSON, and the library is an ELF
//! shared object or a WebAssembly module. If some functions are server-only, the library is followed, within its section,
//! by a second that lacks them, whose length the manifest gives as `client_library_bytes`. The copy
//! for clients has only that library, and an empty source.
//!
//! This crate is internal to Splinter, and its API may change in any release.

mod checks;
mod compatibility;
mod file;
mod manifest;
mod shape;
mod stubs;
pub mod values;

pub use compatibility::breaking_changes;
pub use file::{Artifact, Error, FORMAT, Hash};
pub use manifest::{MODULE_TARGET, Manifest, Parameter, Signature, Source};
pub use shape::{Field, Shape, Variant};
pub use stubs::python_stubs;
