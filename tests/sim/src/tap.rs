//! Wrappers of a client's link that read its messages: one counts them, and one plants bugs.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use splinter_net::{Link, Received};
use splinter_wire::request::Commit;
use splinter_wire::{CallId, Envelope, Inbox, Items, Outbox, Reply, Request, Route};

use crate::eavesdropper::Eavesdropper;
use crate::{Count, Planted, Tally};

/// A forged call id has its link's number above this many bits of the true one.
const CALL_BITS: u32 = 32;

/// Finds the messages in one direction of a stream.
pub(crate) struct Parser(Inbox);

impl Parser {
    pub(crate) fn new() -> Self {
        Self(Inbox::new(u32::MAX as usize))
    }

    pub(crate) fn feed(&mut self, mut bytes: &[u8], mut handle: impl FnMut(&Envelope<'_>)) {
        while !bytes.is_empty() {
            let len = bytes.read(self.0.spare()).expect("a slice can be read");
            self.0.filled(len);
            let mut position = self.0.position();
            while let Some(envelope) = self.0.next(&mut position).expect("frames are well formed") {
                handle(&envelope);
            }
            self.0.consume(position);
        }
    }
}

/// The calls and steps that one client has sent, on any link.
pub(crate) type Sent = Arc<Mutex<BTreeSet<(CallId, u16)>>>;

/// Counts what a client sends over TCP, overhears the offer of a channel, and changes nothing.
pub(crate) struct Tap {
    link: Box<dyn Link>,
    requests: Parser,
    /// Until the offer has come, if one is to.
    replies: Option<(Parser, Eavesdropper)>,
    sent: Sent,
    tally: Tally,
}

impl Tap {
    pub(crate) fn new(
        link: Box<dyn Link>,
        eavesdropper: Option<Eavesdropper>,
        sent: Sent,
        tally: Tally,
    ) -> Self {
        let replies = eavesdropper.map(|it| (Parser::new(), it));
        Self { link, requests: Parser::new(), replies, sent, tally }
    }
}

impl Link for Tap {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        let (received, mut is_offered) = (self.link.receive(buffer)?, false);
        if let Some((parser, eavesdropper)) = &mut self.replies {
            parser.feed(&buffer[..received.len], |envelope| {
                if let Ok((Reply::ChannelOffer(offer), _)) = Reply::decode(envelope) {
                    eavesdropper.overhear(&offer);
                    is_offered = true;
                }
            });
        }
        self.replies.take_if(|_| is_offered);
        Ok(received)
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.link.send(bytes)?;
        self.requests.feed(&bytes[..len], |envelope| {
            let (request, _) = Request::decode(envelope).expect("requests are well formed");
            if could_write(&request) {
                let is_new = self.sent.lock().insert((envelope.route.call, envelope.route.step));
                self.tally.note_if(Count::Resends, !is_new);
            }
            if let Request::Commit(commit) = request {
                let absent = commit.reads.flatten().filter(|read| !read.present);
                self.tally.add(Count::AbsentReads, absent.count() as u64);
            }
        });
        Ok(len)
    }

    fn is_private(&self) -> bool {
        self.link.is_private()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

fn could_write(request: &Request<'_>) -> bool {
    matches!(request, Request::Invoke(_) | Request::Write(_) | Request::Commit(_))
}

/// Rewrites messages, so that a sound server behaves as one with a bug would.
pub(crate) struct Forger {
    link: Box<dyn Link>,
    planted: Planted,
    /// Counts its client's links.
    number: u64,
    requests: (Parser, Outbox),
    replies: (Parser, Outbox),
}

impl Forger {
    pub(crate) fn new(link: Box<dyn Link>, planted: Planted, number: u64) -> Self {
        let [requests, replies] = [(); 2].map(|()| (Parser::new(), Outbox::default()));
        Self { link, planted, number, requests, replies }
    }

    fn send_forged(&mut self) -> io::Result<()> {
        let outbox = &mut self.requests.1;
        while !outbox.pending().is_empty() {
            match self.link.send(outbox.pending()) {
                Ok(len) => outbox.sent(len),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn relay(envelope: &Envelope<'_>, call: u64, outbox: &mut Outbox) {
    let route = Route { call: CallId(call), ..envelope.route };
    outbox.push_with(route, envelope.kind, |out| out.extend_from_slice(envelope.body));
}

fn forge(envelope: &Envelope<'_>, planted: Planted, link_number: u64, outbox: &mut Outbox) {
    let (request, hints) = Request::decode(envelope).expect("requests are well formed");
    let call = envelope.route.call.0;
    match (planted, request) {
        (Planted::ValidationSkipped | Planted::AbsentReadUntracked, Request::Commit(commit)) => {
            let Commit { code, history, reads, changes } = commit;
            let keeps_present = planted == Planted::AbsentReadUntracked;
            let reads = Items(reads.flatten().filter(|read| keeps_present && read.present));
            outbox.push(envelope.route, &Commit { code, history, reads, changes }, hints);
        }
        (Planted::DeduplicationOff, request) if could_write(&request) => {
            relay(envelope, link_number << CALL_BITS | call, outbox);
        }
        _ => relay(envelope, call, outbox),
    }
}

impl Link for Forger {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        self.send_forged()?;
        let (parser, outbox) = &mut self.replies;
        while outbox.pending().is_empty() {
            let received = self.link.receive(buffer)?;
            if received.len == 0 {
                return Ok(received);
            }
            parser.feed(&buffer[..received.len], |envelope| {
                let call = envelope.route.call.0;
                let is_forged = call >> CALL_BITS == self.number;
                relay(envelope, if is_forged { call % (1 << CALL_BITS) } else { call }, outbox);
            });
        }
        let len = outbox.pending().read(buffer)?;
        outbox.sent(len);
        Ok(Received { len, more: true })
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (parser, outbox) = &mut self.requests;
        parser.feed(bytes, |envelope| forge(envelope, self.planted, self.number, outbox));
        self.send_forged().map(|()| bytes.len())
    }

    fn is_private(&self) -> bool {
        self.link.is_private()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
