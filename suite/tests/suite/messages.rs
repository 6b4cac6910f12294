//! Requests that a client of this release would never send of itself.

use std::iter;

use splinter_artifact::Artifact;
use splinter_suite::TABLE;
use splinter_wire::request::{Address, Change, Code, Commit, Fetch, Stamp, Want};
use splinter_wire::{HistoryId, Items, Message};

/// Names a function in one artifact.
pub(crate) fn code(artifact: &[u8], function: &'static str) -> Code<'static> {
    let hash = Artifact::parse(artifact.to_vec()).unwrap().hash().short().to_be_bytes();
    Code { function: function.as_bytes(), hash }
}

/// A put or, with no value, a delete.
pub(crate) fn change<'a>(key: &'a str, value: Option<&'a [u8]>) -> Change<'a> {
    Change { address: Address::new(TABLE.as_bytes(), key.as_bytes()), value, time_ms: None }
}

/// Reads a key in the name of a function.
pub(crate) fn fetch(code: Code<'static>, key: &'static str) -> impl Message {
    let address = Address::new(TABLE.as_bytes(), key.as_bytes());
    Fetch { code, wants: Items(iter::once(Want { address, kept: None })) }
}

/// Writes -1 to a key in the name of a function, having read nothing.
pub(crate) fn commit(code: Code<'static>, history: HistoryId, key: &'static str) -> impl Message {
    let changes = Items(iter::once(change(key, Some(b"-1"))));
    Commit { code, history, reads: Items(iter::empty::<Stamp<'static>>()), changes }
}
