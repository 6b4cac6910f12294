//! A wrapper of a client's link that reads its messages, to count them.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use splinter_net::{Link, Received};
use splinter_virtual::Parser;
use splinter_wire::{CallId, Reply, Request};

use crate::eavesdropper::Eavesdropper;
use crate::{Count, Tally};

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
        let replies = eavesdropper.map(|it| (Parser::default(), it));
        Self { link, requests: Parser::default(), replies, sent, tally }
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
