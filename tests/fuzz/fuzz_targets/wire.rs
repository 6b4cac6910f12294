//! Any stream gives the same messages however it is split, and each is read or refused.
//!
//! The first byte is the size of the reads. The rest is tried as a stream and as one message.

#![no_main]

use std::io::Read;

use splinter_wire::control::Command;
use splinter_wire::{Envelope, Inbox, Reply, Request, Route};

const FRAME_BYTES_MAX: usize = 1 << 16;

/// Decodes a message as each end would, lists included.
fn describe(envelope: &Envelope<'_>) -> String {
    format!("{:?} {:?} {:?}", envelope.route, Request::decode(envelope), Reply::decode(envelope))
}

/// The messages of a stream, and whether it broke off at a bad frame.
fn messages(mut stream: &[u8], read_bytes: u64) -> (Vec<String>, bool) {
    let (mut inbox, mut found) = (Inbox::new(FRAME_BYTES_MAX), Vec::new());
    while !stream.is_empty() {
        let len = (&mut stream).take(read_bytes).read(inbox.spare()).unwrap();
        assert_ne!(len, 0, "an inbox with no whole frame has no room");
        inbox.filled(len);
        let mut position = inbox.position();
        loop {
            match inbox.next(&mut position) {
                Ok(Some(envelope)) => found.push(describe(&envelope)),
                Ok(None) => break inbox.consume(position),
                Err(_) => return (found, true),
            }
        }
    }
    (found, false)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [read_bytes, stream @ ..] = input else { return };
    assert_eq!(messages(stream, u64::from(*read_bytes) + 1), messages(stream, u64::MAX));
    let [kind, body @ ..] = stream else { return };
    describe(&Envelope { route: Route::default(), kind: *kind, body });
    drop(serde_json::from_slice::<Command>(body));
});
