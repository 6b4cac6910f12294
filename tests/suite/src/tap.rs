//! Listening in on a client's link and channel, to learn what it and the server said about its calls.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use splinter_net::datagram::Datagrams;
use splinter_net::{Link, Received};
use splinter_virtual::{Eavesdropper, Heard, Parser, Passing, sift};
use splinter_wire::channel::Side;
use splinter_wire::{CallId, Envelope, Reply, Request};

/// The function that keeps a call company. A tap leaves its messages out.
pub(crate) const COMPANY: &str = "probe.company";

/// A message about a call, with the number of records that it carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named after its message")]
pub enum Said {
    Invoke,
    Fetch { keys: usize },
    Commit { reads: usize, writes: usize },
    Finished,
    Returned,
    Failure,
    Pushback { reads: usize },
    Fetched,
    Done,
    Conflict,
    Stale,
}

/// What has passed over one client's links. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Tap(Arc<Mutex<Notes>>);

#[derive(Debug, Default)]
struct Notes {
    said: Vec<Said>,
    /// The calls that are listened to, which leaves out plain operations and company.
    calls: HashSet<CallId>,
    answer: Option<crate::Received>,
    session_key: u64,
    eavesdropper: Eavesdropper,
    /// Whether the client is kept from the replies on its present link.
    swallows_replies: bool,
    writes: usize,
    received_bytes: usize,
}

struct Tapped {
    link: Box<dyn Link>,
    tap: Tap,
    requests: Parser,
    replies: Parser,
}

impl Tap {
    /// Wraps the client's end of a link.
    pub(crate) fn wrap(&self, link: Box<dyn Link>) -> Box<dyn Link> {
        self.0.lock().swallows_replies = false;
        let (requests, replies) = Default::default();
        Box::new(Tapped { link, tap: self.clone(), requests, replies })
    }

    /// Wraps the client's datagram network.
    pub(crate) fn wrap_network(&self, network: Datagrams) -> Datagrams {
        let tap = self.clone();
        sift(network, move |datagram| {
            let mut notes = tap.0.lock();
            notes.hear_datagram(datagram);
            !(datagram.is_incoming && notes.swallows_replies)
        })
    }

    /// Hears the further replies of the present link and channel, but does not pass them on.
    pub(crate) fn swallow_replies(&self) {
        self.0.lock().swallows_replies = true;
    }

    /// What has been said since the last [`Tap::take`].
    pub fn said(&self) -> Vec<Said> {
        self.0.lock().said.clone()
    }

    /// As [`Tap::said`], and forgets it.
    pub fn take(&self) -> Vec<Said> {
        std::mem::take(&mut self.0.lock().said)
    }

    /// Takes the latest reply that ended a call.
    pub fn take_answer(&self) -> Option<crate::Received> {
        self.0.lock().answer.take()
    }

    /// The key of the session that was opened last.
    pub fn session_key(&self) -> u64 {
        self.0.lock().session_key
    }

    /// How many bytes have come from the server.
    pub fn received_bytes(&self) -> usize {
        self.0.lock().received_bytes
    }

    /// How often the client has written to its link, or sent new frames in a datagram.
    pub fn writes(&self) -> usize {
        self.0.lock().writes
    }
}

impl Notes {
    fn hear_datagram(&mut self, datagram: Passing<'_>) {
        let sender = if datagram.is_incoming { Side::Server } else { Side::Client };
        let Some(Heard::New(frames)) = self.eavesdropper.hear(sender, datagram.bytes) else {
            return;
        };
        if datagram.is_incoming {
            self.received_bytes += frames.len();
            Parser::default().feed(&frames, |reply| self.hear_reply(reply));
        } else {
            self.writes += 1;
            Parser::default().feed(&frames, |request| self.hear_request(request));
        }
    }

    fn hear_request(&mut self, envelope: &Envelope<'_>) {
        self.said.push(match Request::decode(envelope).expect("a client is well-formed").0 {
            Request::Invoke(invoke) if invoke.function != COMPANY.as_bytes() => Said::Invoke,
            Request::Fetch(fetch) => Said::Fetch { keys: fetch.wants.count() },
            Request::Commit(commit) => {
                Said::Commit { reads: commit.reads.count(), writes: commit.changes.count() }
            }
            Request::Finished(_) => Said::Finished,
            _ => return,
        });
        self.calls.insert(envelope.route.call);
    }

    fn hear_reply(&mut self, envelope: &Envelope<'_>) {
        match Reply::decode(envelope) {
            Ok((Reply::Opened(opened), _)) => self.session_key = opened.key,
            Ok((Reply::ChannelOffer(offer), _)) => self.eavesdropper.overhear(&offer),
            _ => {}
        }
        if !self.calls.remove(&envelope.route.call) {
            return;
        }
        self.said.push(match Reply::decode(envelope).expect("the server is well-formed").0 {
            Reply::Returned(_) => Said::Returned,
            Reply::Failure(_) => Said::Failure,
            Reply::Pushback(pushback) => Said::Pushback { reads: pushback.reads.count() },
            Reply::Fetched(_) => Said::Fetched,
            Reply::Done(_) => Said::Done,
            Reply::Conflict(_) => Said::Conflict,
            Reply::Stale(_) => Said::Stale,
            other => panic!("a call was answered by {other:?}"),
        });
        if matches!(self.said.last(), Some(Said::Returned | Said::Failure | Said::Done)) {
            self.answer = Some(crate::Received::of(envelope));
        }
    }
}

impl Link for Tapped {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        let (received, mut notes) = (self.link.receive(buffer)?, self.tap.0.lock());
        notes.received_bytes += received.len;
        self.replies.feed(&buffer[..received.len], |reply| notes.hear_reply(reply));
        if notes.swallows_replies && received.len > 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(received)
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (len, mut notes) = (self.link.send(bytes)?, self.tap.0.lock());
        notes.writes += 1;
        self.requests.feed(&bytes[..len], |request| notes.hear_request(request));
        Ok(len)
    }

    fn is_private(&self) -> bool {
        self.link.is_private()
    }

    fn peer(&self) -> Option<IpAddr> {
        self.link.peer()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.link.descriptor()
    }
}
