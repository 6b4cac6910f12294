//! Why files cannot be used.

use std::io;

use crate::FORMAT;

/// Why a data directory or a backup cannot be used. Reading one changes nothing in it.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message shows its fields")]
pub enum Error {
    /// The system refused.
    #[error("cannot use {path:?}: {cause}")]
    Io { path: String, cause: io::Error },
    /// Another process has the directory.
    #[error("another server is using the data directory {path:?}")]
    Locked { path: String },
    /// A file is not as it was written.
    #[error("{path:?} is damaged at offset {offset}: {what}; nothing was changed")]
    Damaged { path: String, offset: u64, what: String },
    /// A file that the others need is not there.
    #[error("{path:?} is missing, and the other files need it; nothing was changed")]
    Missing { path: String },
    /// A later release wrote the file.
    #[error(
        "{path:?} has format {format}, and this release reads up to {FORMAT}; use a newer release"
    )]
    Newer { path: String, format: u32 },
    /// A restore would overwrite something.
    #[error("{path:?} holds data already; restore into a new or empty directory")]
    NotEmpty { path: String },
    /// A restore into the directory was interrupted.
    #[error("a restore into {path:?} did not finish; run it again")]
    HalfRestored { path: String },
}

impl Error {
    /// Wraps what the system says about `path`.
    pub fn at(path: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }
}
