//! Any stream gives the same commands however it is split, and a Redis adapter answers it to its end.
//!
//! The first byte is the size of the reads. The rest is tried as a stream and as a call's result.

#![no_main]

use std::io::Read;

use splinter_artifact::Shape;
use splinter_resp::{
    Adapter, Notation, Operation, Parser, Protocol, ServerInfo, Unreadable, Writer,
};
use splinter_wire::{ErrorKind, Failure, Hints, Limit, Limits, Outbox, Request, each_envelope};

const BYTES_MAX: usize = 1 << 16;

fn commands(mut stream: &[u8], read_bytes: u64) -> (Vec<String>, Option<Unreadable>) {
    let (mut parser, mut found) = (Parser::default(), Vec::new());
    while !stream.is_empty() {
        let len = (&mut stream).take(read_bytes).read(parser.spare()).unwrap();
        assert_ne!(len, 0, "a parser with no whole command has no room");
        parser.filled(len);
        loop {
            match parser.advance(BYTES_MAX) {
                Ok(true) => {}
                Ok(false) => break,
                Err(unreadable) => return (found, Some(unreadable)),
            }
            let words: Vec<_> = parser.words().collect();
            let fits = splinter_resp::matches(words[0], words[words.len() - 1]);
            found.push(format!("{words:?} {:?} {fits}", Operation::parse(&words)));
            parser.consume();
        }
    }
    (found, None)
}

/// Plays a server that opens every session, and refuses all else in reverse order.
fn converse(mut stream: &[u8]) {
    let mut adapter = Adapter::new(ServerInfo { id: 1, frame_bytes: BYTES_MAX, is_durable: false });
    while !adapter.is_over() {
        if !adapter.has_requests() {
            assert!(adapter.is_listening(), "the adapter waits for nothing");
            let len = stream.read(adapter.spare()).unwrap();
            adapter.handle_input(len);
        }
        let (requests, mut replies) = (std::mem::take(adapter.requests()), Outbox::default());
        let mut envelopes = Vec::new();
        each_envelope(requests.pending(), |envelope| envelopes.push(envelope));
        for envelope in envelopes.iter().rev() {
            let (history, rights) = Default::default();
            let opened = splinter_wire::reply::Opened { tenant: "t", history, rights, key: 0 };
            match Request::decode(envelope).unwrap().0 {
                Request::Open(_) => replies.push(envelope.route, &opened, Hints::NONE),
                Request::Close(_) => {}
                _ => replies.push(envelope.route, &Failure::new(ErrorKind::Other, ""), Hints::NONE),
            }
        }
        adapter.handle_replies(replies.pending());
        adapter.sent(adapter.output().len());
    }
    assert_eq!(adapter.unsent_bytes(), 0);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [read_bytes, stream @ ..] = input else { return };
    assert_eq!(commands(stream, u64::from(*read_bytes) + 1), commands(stream, u64::MAX));
    converse(stream);
    let mut limits = Limits::default();
    limits[Limit::ResultBytes] = BYTES_MAX as u64;
    for notation in [Notation::Words, Notation::Json] {
        let mut out = Vec::new();
        let reply = &mut Writer::new(&mut out, Protocol::Three);
        drop(splinter_resp::write_result(stream, &Shape::Opaque, notation, &limits, reply));
    }
});
