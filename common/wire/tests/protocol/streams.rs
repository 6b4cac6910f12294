//! Messages survive any split of their stream, and bad bytes are refused.

use std::fmt::Debug;
use std::io::Read;

use rand::RngExt;
use splinter_wire::{
    Envelope, ErrorKind, Failure, FrameError, Hints, Inbox, Malformed, Placement, Reader, Reply,
    Request, Route,
};

use crate::author::Author;

const FRAME_BYTES_MAX: usize = 1 << 20;

/// Decodes a message of one direction, lists included, and describes it.
type Describe = fn(&Envelope<'_>) -> Result<(String, Hints), Malformed>;

const REQUEST: Describe = |envelope| Request::decode(envelope).map(describe);
const REPLY: Describe = |envelope| Reply::decode(envelope).map(describe);

fn describe((message, hints): (impl Debug, Hints)) -> (String, Hints) {
    (format!("{message:?}"), hints)
}

type WriteAll = fn(&mut Author);

const DIRECTIONS: [(WriteAll, Describe); 2] =
    [(Author::write_every_request, REQUEST), (Author::write_every_reply, REPLY)];

/// Adds bytes to an inbox, and passes on each message that they complete.
fn feed(
    inbox: &mut Inbox,
    mut bytes: &[u8],
    mut found: impl FnMut(&Envelope<'_>),
) -> Result<(), FrameError> {
    while !bytes.is_empty() {
        let len = bytes.read(inbox.spare()).unwrap();
        assert_ne!(len, 0, "an inbox with no whole frame has no room");
        inbox.filled(len);
        let mut position = inbox.position();
        while let Some(envelope) = inbox.next(&mut position)? {
            found(&envelope);
        }
        inbox.consume(position);
    }
    Ok(())
}

#[test]
fn every_message_survives_any_split_of_its_stream() {
    for seed in 0..40 {
        for (write_all, describe) in DIRECTIONS {
            let (mut author, mut read) = (Author::new(seed), Vec::new());
            let (mut inbox, piece_max) = (Inbox::new(FRAME_BYTES_MAX), 1 << (seed % 16));
            let mut rounds = 0..10;
            // Messages are added while earlier ones are half sent.
            while rounds.next().inspect(|_| write_all(&mut author)).is_some()
                || !author.outbox.pending().is_empty()
            {
                let len = author.random.random_range(1..=piece_max);
                let len = len.min(author.outbox.pending().len());
                let fed = feed(&mut inbox, &author.outbox.pending()[..len], |envelope| {
                    let (message, hints) = describe(envelope).unwrap();
                    read.push((envelope.route, message, hints));
                });
                assert_eq!(fed, Ok(()));
                author.outbox.sent(len);
            }
            assert_eq!((read, inbox.unread()), (author.written, 0), "seed {seed}");
        }
    }
}

#[test]
fn mutated_bytes_are_read_or_refused_and_never_panic() {
    let (mut read, mut malformed, mut unframed) = (0, 0, 0);
    for seed in 0..1000 {
        for (write_all, _) in DIRECTIONS {
            let mut author = Author::new(seed);
            write_all(&mut author);
            let (mut bytes, random) = (author.outbox.pending().to_vec(), &mut author.random);
            for _ in 0..random.random_range(1..20) {
                let (place, any) = (random.random_range(0..bytes.len()), random.random());
                bytes[place] = [0, 1, 0x7f, 0x80, 0xff, any][random.random_range(0..6)];
            }
            // Either end may be sent what was meant for the other.
            let fed = feed(&mut Inbox::new(FRAME_BYTES_MAX), &bytes, |envelope| {
                for describe in [REQUEST, REPLY] {
                    *if describe(envelope).is_ok() { &mut read } else { &mut malformed } += 1;
                }
            });
            unframed += usize::from(fed.is_err());
        }
    }
    assert!(read > 0 && malformed > 0 && unframed > 0, "{read}, {malformed}, {unframed}");
}

#[test]
fn integers_that_do_not_fit_are_malformed() {
    let integer = |last: u8| Reader(&[&[0xff; 9][..], &[last]].concat()).field::<u64>();
    assert_eq!([1, 2, 0x81].map(integer), [Ok(u64::MAX), Err(Malformed), Err(Malformed)]);
    assert_eq!(Reader(&[0x80, 0x80, 0x80, 0x80, 0x10]).field::<u32>(), Err(Malformed));
}

#[test]
fn what_a_later_release_may_add_is_tolerated() {
    let decode = |describe: Describe, kind, body| {
        describe(&Envelope { route: Route::default(), kind, body })
    };
    let hinted = decode(REQUEST, 4, &[100, 0xff, 1, 101, 2, 0xff, 0xff, 2, 3]);
    assert_eq!(hinted, Ok(("Ping(Ping)".into(), Hints { aborts: 3, ..Hints::NONE })));
    assert_eq!(decode(REPLY, 99, &[0xff]), Ok(("Unknown(99)".into(), Hints::NONE)));
    assert_eq!(Reader(&[9]).field(), Ok(Placement::Server));
    assert_eq!(Reader(&[99, 0, 0]).field(), Ok(Failure::new(ErrorKind::Other, "")));
}
