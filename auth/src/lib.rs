//! Passwords on Splinter, checked with bcrypt.
//!
//! The functions themselves are an extension, in `functions/auth`. This library holds [`Auth`],
//! their typed client.

mod client;
#[path = "../functions/auth/hash.rs"]
mod hash;
#[path = "../functions/auth/record.rs"]
mod record;
mod transfer;
#[path = "../functions/auth/types.rs"]
mod types;

pub use client::Auth;
pub use transfer::ExportError;
pub use types::*;

/// The compiled extension `auth`, ready to install on a server.
pub const EXTENSION: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/auth.splinter"));

/// The function behind [`Auth::check`], for a [`splinter_client::Polled`] client. It takes
/// `(user: &str, password: &[u8])` and returns `bool`.
pub const CHECK: &str = "auth.check";
