//! The error for a mistake of the user's, which ends a command with status 2.

/// The command line or an input file is at fault.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);
