//! What one attempt at a call did, for its author.

use serde::{Deserialize, Serialize};

/// The last attempt at a call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    /// What it did, in order. A key stands where the attempt first used it.
    pub steps: Vec<Step>,
    /// How many further steps there were.
    pub omitted: u64,
    /// The time in the function's own code.
    pub compute_ns: u64,
    /// That, and the time in which it waited for records or for its turn.
    pub total_ns: u64,
}

/// One thing that an attempt did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// How long after its start.
    pub at_ns: u64,
    /// What it was.
    #[serde(flatten)]
    pub event: Event,
}

/// Keys are as errors show them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[expect(missing_docs, reason = "the fields' names say it all")]
pub enum Event {
    Read { table: String, key: String, value: Option<Excerpt> },
    Range { table: String, rows: u64, skipped: u64, first: Option<String>, last: Option<String> },
    Put { table: String, key: String, value: Excerpt, ttl_ms: Option<u64> },
    Delete { table: String, key: String },
    Log { line: String },
}

/// A value, or the start of a long one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excerpt {
    /// The length of all of it.
    pub bytes: u64,
    /// It as text, as JSON if `put_as` wrote it, or else in hexadecimal.
    pub text: String,
}
