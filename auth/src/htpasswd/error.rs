//! Why an htpasswd file was refused. No message shows a hash or a password.

use std::fmt;

/// The most lines that one message names.
const LINES_SHOWN_MAX: usize = 20;

/// A line that cannot be imported.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BadLine {
    /// Its number, from 1.
    pub line: u64,
    /// What is wrong with it.
    pub reason: String,
}

/// Why a file was refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The file could not be read as text.
    #[error("{0}")]
    Text(String),
    /// These lines, and perhaps later ones, are damaged or contradict an earlier one.
    #[error("not a well-formed htpasswd file:{}", list(.0))]
    Malformed(Vec<BadLine>),
    /// These lines are well formed, but their hashes cannot be checked here.
    #[error("only bcrypt hashes ($2a$, $2b$, $2y$) can be imported:{}", list(.0))]
    Unsupported(Vec<BadLine>),
}

impl ReadError {
    /// Keeps only the message, as the error itself may hold part of a line.
    pub(super) fn text(error: splinter_text_file::Error) -> Self {
        Self::Text(error.to_string())
    }
}

impl fmt::Display for BadLine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "line {}: {}", self.line, self.reason)
    }
}

fn list(lines: &[BadLine]) -> String {
    let mut text: String =
        lines.iter().take(LINES_SHOWN_MAX).map(|line| format!("\n  {line}")).collect();
    if lines.len() > LINES_SHOWN_MAX {
        text += &format!("\n  and {} more", lines.len() - LINES_SHOWN_MAX);
    }
    text
}
