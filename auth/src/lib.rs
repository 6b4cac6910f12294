//! Passwords on Splinter, checked with bcrypt.
//!
//! The functions themselves are an extension, in `functions/auth`. This library holds [`Auth`],
//! their typed client, and [`Htpasswd`], which reads and writes Apache's password files.

mod client;
#[path = "../functions/auth/hash.rs"]
mod hash;
mod htpasswd;
#[path = "../functions/auth/name.rs"]
mod name;
#[path = "../functions/auth/record.rs"]
mod record;
mod transfer;
#[path = "../functions/auth/types.rs"]
mod types;

pub use client::Auth;
pub use htpasswd::{BadLine, Htpasswd, ReadError, Unsupported};
pub use transfer::ExportError;
pub use types::*;

/// The compiled extension `auth`, ready to install on a server.
pub const EXTENSION: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/auth.splinter"));

/// The function behind [`Auth::check`], for a [`splinter_client::Polled`] client. It takes
/// `(user: &str, password: &[u8])` and returns `bool`.
pub const CHECK: &str = "auth.check";
