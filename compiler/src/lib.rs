//! The trusted compiler: turns the [`Source`] of a Splinter extension into an [`Artifact`].
//!
//! ```no_run
//! let source = splinter_build::read_source("counter")?;
//! let artifact = splinter_build::Compiler::new().compile(&source)?;
//! println!("{} is {}", artifact.manifest().name, artifact.hash());
//! # Ok::<(), splinter_build::Error>(())
//! ```
//!
//! A build script calls [`embed`] instead, and [`new_crate`] starts an extension. A server uses
//! [`Compiler::untrusted`] for source that is not its operator's.
//!
//! ```text
//! source ──rustc──▶ safe no_std rlib ─────────────┐
//!    └─────syn────▶ signatures ──▶ shim ──rustc, LTO──▶ shared object ──▶ artifact
//! ```
//!
//! An extension may use `core`, `alloc`, `splinter_api`, its team's path crates, and the crates in
//! `toolkit/toolkit.toml`. This crate carries the source of those and builds them once, into a
//! cache, so compiling needs a Rust toolchain and its linker but no network. With the same
//! toolchain, the same source gives the same artifact.
//!
//! [`build_module`] has plain cargo build an extension for WebAssembly instead, with none of those rules.
//!
//! The [`Compiler`] needs Linux. The rest works on macOS and Windows too.

#![cfg_attr(
    not(target_os = "linux"),
    expect(dead_code, reason = "no native code is compiled there")
)]

mod allowed;
mod archive;
#[cfg(target_os = "linux")]
mod audit;
#[cfg(target_os = "linux")]
mod bubblewrap;
#[cfg(target_os = "linux")]
mod cache;
mod cache_dir;
#[cfg(target_os = "linux")]
mod compiler;
mod dependencies;
mod diagnostics;
mod embed;
mod error;
mod interface;
#[cfg(target_os = "linux")]
mod limits;
mod module;
mod package;
mod plan;
#[cfg(target_os = "linux")]
mod rustc;
mod scaffold;
mod shim;
mod source;
#[cfg(target_os = "linux")]
mod toolchain;
#[cfg(target_os = "linux")]
mod toolkit;
#[cfg(target_os = "linux")]
mod vendored;

pub use cache_dir::cache_dir;
#[cfg(target_os = "linux")]
pub use compiler::Compiler;
pub use embed::embed;
pub use error::Error;
pub use module::{build_module, build_module_from};
pub use scaffold::{new_crate, refresh_api};
pub use source::read_source;
pub use splinter_artifact::{Artifact, Source};
