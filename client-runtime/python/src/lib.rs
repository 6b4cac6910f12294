//! The native part of the Python package `splinter_db`, over [`splinter_client::Client`].
//!
//! ```text
//! Client, AsyncClient ─▶ Session ─▶ Operation ─▶ the client's threads
//!          ▲                                              │
//!          └──── an unparked thread, or the loop's Bell ◀─┘
//! ```
//!
//! An operation is a future, which only Python's threads poll, and only while they hold the GIL. The
//! client's threads never touch the interpreter, so they need no GIL and can outlive it.

mod bell;
mod connection;
mod errors;
mod keys;
mod once;
mod operation;
mod process;
mod range;
mod session;
mod streams;
mod values;

/// What the package's Python modules build on.
#[pyo3::pymodule(name = "_native", gil_used = true)]
mod native {
    #[pymodule_export]
    use crate::{
        bell::Bell,
        keys::key_parts,
        operation::Operation,
        range::Selection,
        session::Session,
        values::{decode, encode},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
