//! The values and limits that the functions and their callers share. Both compile this file.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// The most results that one query returns.
pub const QUERY_LEN_MAX: usize = 6_000;
/// The most associations that one call adds.
pub const BATCH_LEN_MAX: usize = 1_000;
/// The most data that an association carries.
pub const ASSOC_DATA_BYTES_MAX: usize = 255;
/// The most data that an object carries.
pub const OBJECT_DATA_BYTES_MAX: usize = 1 << 20;

/// The error code for data, a batch or a set of ids that is past its limit.
pub const CODE_TOO_LARGE: u32 = 1;
/// The error code for pairing a type that has another inverse already.
pub const CODE_INVERSE_TAKEN: u32 = 2;
/// The error code for a stored record that is damaged or in another format.
pub const CODE_UNREADABLE: u32 = 3;

/// A node of the graph.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Object {
    /// The application's type for it.
    pub otype: u32,
    /// Its content.
    pub data: Vec<u8>,
}

/// An association as a query returns it.
// A `Page` sends these fields without their names, so their order is part of the interface.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Assoc {
    /// The object it leads to.
    pub id2: u64,
    /// Its time, in the application's unit.
    pub time: u64,
    /// Its content.
    pub data: Vec<u8>,
}

/// An association to add.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NewAssoc {
    /// The object it leaves.
    pub id1: u64,
    /// The object it leads to.
    pub id2: u64,
    /// Its time, in the application's unit.
    pub time: u64,
    /// Its content.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub data: Vec<u8>,
}

impl NewAssoc {
    /// An association without data.
    pub fn new(id1: u64, id2: u64, time: u64) -> Self {
        Self { id1, id2, time, data: Vec::new() }
    }

    /// The same association, carrying `data`.
    #[must_use]
    pub fn with_data(self, data: impl Into<Vec<u8>>) -> Self {
        Self { data: data.into(), ..self }
    }
}

/// A friend of a friend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Suggestion {
    /// Who is suggested.
    pub id: u64,
    /// How many of the asker's friends list them.
    pub mutual_friends: u64,
}
