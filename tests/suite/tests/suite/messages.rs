//! Requests for a raw connection, which sends what a client of this release would not.

use std::iter;

use splinter_artifact::Artifact;
use splinter_suite::{PROBE, Received, Rig, TABLE};
use splinter_wire::request::{Ack, Address, Change, Code, Commit, Fetch, Stamp, Want, Write};
use splinter_wire::{CallId, HistoryId, Items, Message, Reply, Version};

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

/// A plain put or, with no value, a delete.
pub(crate) fn write<'a>(key: &'a str, value: Option<&'a [u8]>) -> impl Message {
    Write { changes: Items(iter::once(change(key, value))) }
}

/// Says that the calls below one are over, but for some.
pub(crate) fn ack(below: u64, except: &[CallId]) -> impl Message {
    Ack { below: CallId(below), except: Items(except.iter().copied()) }
}

/// The version that a fetch of one record was answered with.
pub(crate) fn version_in(received: &Received) -> Version {
    match received.reply() {
        Reply::Fetched(mut fetched) => fetched.records.next().unwrap().unwrap().version,
        other => panic!("a fetch was answered by {other:?}"),
    }
}

/// Writes on a connection of its own, which sends nothing twice, and returns the new version.
pub(crate) fn plant(rig: &mut Rig, key: &'static str, value: &[u8]) -> Version {
    let mut raw = rig.open_raw();
    assert!(matches!(rig.ask(&mut raw, &write(key, Some(value))).reply(), Reply::Done(_)));
    version_in(&rig.ask(&mut raw, &fetch(code(PROBE, "probe.peek"), key)))
}
