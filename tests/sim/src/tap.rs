//! Wrappers of links and ports that read what passes, to count it.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use splinter_net::datagram::Datagrams;
use splinter_net::{Link, Received};
use splinter_virtual::{Eavesdropper, Heard, Parser, Path, sift};
use splinter_wire::channel::Side;
use splinter_wire::request::TableKind;
use splinter_wire::{CallId, Reply, Request};

use crate::{Count, Tally};

/// The calls and steps that one client has sent, on any link.
pub(crate) type Sent = Arc<Mutex<BTreeSet<(CallId, u16)>>>;

/// Counts the packets that are sent again on a path. Clones share what it has heard.
#[derive(Clone)]
pub(crate) struct PathTap {
    path: Path,
    eavesdropper: Arc<Mutex<Eavesdropper>>,
    tally: Tally,
}

impl PathTap {
    pub(crate) fn new(path: Path, tally: Tally) -> Self {
        Self { path, eavesdropper: Arc::default(), tally }
    }

    /// The path, for one side to send on.
    pub(crate) fn datagrams(&self, sender: Side) -> Datagrams {
        let Self { path, eavesdropper, tally } = self.clone();
        sift(path.datagrams(), move |datagram| {
            if !datagram.is_incoming {
                let heard = eavesdropper.lock().hear(sender, datagram.bytes);
                tally.note_if(Count::ResentPackets, heard.expect("it was offered") == Heard::Again);
            }
            true
        })
    }
}

/// Counts what a client sends over TCP, overhears the offer of a channel, and changes nothing.
pub(crate) struct Tap {
    link: Box<dyn Link>,
    requests: Parser,
    /// Until the offer has come, if one is to.
    replies: Option<(Parser, PathTap)>,
    sent: Sent,
    tally: Tally,
}

impl Tap {
    pub(crate) fn new(
        link: Box<dyn Link>,
        path: Option<PathTap>,
        sent: Sent,
        tally: Tally,
    ) -> Self {
        let replies = path.map(|it| (Parser::default(), it));
        Self { link, requests: Parser::default(), replies, sent, tally }
    }
}

impl Link for Tap {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        let (received, mut is_offered) = (self.link.receive(buffer)?, false);
        if let Some((parser, path)) = &mut self.replies {
            parser.feed(&buffer[..received.len], |envelope| {
                if let Ok((Reply::ChannelOffer(offer), _)) = Reply::decode(envelope) {
                    path.eavesdropper.lock().overhear(&offer);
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
                for read in commit.reads.flatten() {
                    let is_range = read.address.kind == TableKind::Range;
                    self.tally.note_if(Count::RangeReads, is_range);
                    self.tally.note_if(Count::AbsentReads, !is_range && !read.present);
                }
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
