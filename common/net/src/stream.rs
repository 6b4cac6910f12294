//! A link with its two buffers, as both ends of a connection use it.

use std::io::{self, ErrorKind};

use splinter_wire::channel::{Channel, MTUS};
use splinter_wire::{Inbox, Outbox, Route};

use crate::datagram::{Endpoint, Port};
use crate::{Kept, Link, Readiness};

/// A link, what has arrived on it, and what waits to leave.
pub struct Stream {
    /// What has arrived.
    pub inbox: Inbox,
    /// What waits to leave.
    pub outbox: Outbox,
    /// The second way for its short messages, if it has one.
    pub channel: Option<Box<StreamChannel>>,
    /// Whose turn it is when both the link and the channel have something.
    is_channels_turn: bool,
    aside: Option<Box<Inbox>>,
    link: Box<dyn Link>,
    kept: Kept,
    readiness: Readiness,
}

/// A stream's channel, and where its datagrams go.
#[derive(Debug)]
pub struct StreamChannel {
    /// The state machine.
    pub machine: Channel,
    other: Option<Endpoint>,
    may_take: fn(Route, u8) -> bool,
}

impl StreamChannel {
    /// A channel for the messages that `may_take` picks. Without an endpoint it takes that of the first
    /// genuine datagram, for good.
    pub fn new(
        machine: Channel,
        other: Option<Endpoint>,
        may_take: fn(Route, u8) -> bool,
    ) -> Box<Self> {
        Box::new(Self { machine, other, may_take })
    }

    /// Takes a datagram, and tells whether it was genuine and new.
    #[inline]
    pub fn handle_datagram(&mut self, now_ns: u64, from: &Endpoint, datagram: &mut [u8]) -> bool {
        let is_genuine = self.machine.handle_datagram(now_ns, datagram);
        // A client learns its server's hardware address in this way.
        if is_genuine
            && self.other.is_none_or(|it| it.hardware.is_none() && it.address == from.address)
        {
            self.other = Some(*from);
        }
        is_genuine
    }

    /// Whether time alone has given it something to send.
    #[inline]
    pub fn is_due(&self, now_ns: u64) -> bool {
        self.machine.wake_ns().is_some_and(|wake_ns| wake_ns <= now_ns)
    }

    /// Queues on the port whatever may leave now.
    #[inline]
    pub fn transmit(&mut self, now_ns: u64, port: &mut dyn Port) {
        let Some(other) = &self.other else { return };
        while let Some(datagram) = self.machine.poll_transmit(now_ns) {
            port.send(other, datagram);
        }
    }
}

impl Stream {
    /// A stream that takes frames of up to `frame_bytes_max` bytes.
    pub fn new(link: Box<dyn Link>, frame_bytes_max: usize) -> Self {
        let readiness = Readiness { readable: true, writable: true, ending: false };
        Self {
            inbox: Inbox::new(frame_bytes_max),
            outbox: Outbox::default(),
            channel: None,
            is_channels_turn: false,
            aside: None,
            link,
            kept: Kept::default(),
            readiness,
        }
    }

    /// The link.
    pub fn link(&self) -> &dyn Link {
        &*self.link
    }

    /// Takes note of what the carrier reported.
    #[inline]
    pub fn handle(&mut self, news: Readiness) {
        self.readiness.readable |= news.readable || news.ending;
        self.readiness.writable |= news.writable || news.ending;
        self.readiness.ending |= news.ending;
    }

    /// Whether a read might give anything.
    #[inline]
    pub fn is_readable(&self) -> bool {
        self.readiness.readable || self.channel.as_ref().is_some_and(|it| it.machine.has_arrivals())
    }

    /// Whether a read might take a system call.
    #[inline]
    pub fn is_link_readable(&self) -> bool {
        self.readiness.readable
    }

    /// Whether the other end has closed, at least for sending. Some bytes may still be unread.
    pub fn is_ending(&self) -> bool {
        self.readiness.ending
    }

    /// Whether the inbox is the channel's, while half a frame from the link waits in another.
    #[inline]
    pub fn is_set_aside(&self) -> bool {
        self.aside.is_some()
    }

    /// What has come of the link's next frame, once the inbox has no whole one.
    #[inline]
    pub fn unfinished_bytes(&self) -> usize {
        self.aside.as_deref().unwrap_or(&self.inbox).unread() + self.kept.unfinished_bytes
    }

    /// Reads once into an inbox that has no whole frame, and returns how many bytes came. The
    /// stream's end is an error.
    #[inline]
    pub fn receive(&mut self) -> io::Result<usize> {
        if let Some(aside) = self.aside.take() {
            self.inbox = *aside;
        }
        if !self.channel.as_ref().is_some_and(|channel| channel.machine.has_arrivals()) {
            return self.receive_from_link();
        }
        // The link has every other turn, but what came before its end must be read before that.
        // A link that has failed fails again at its next read.
        if !std::mem::replace(&mut self.is_channels_turn, true)
            && !self.readiness.ending
            && let Ok(len @ 1..) = self.receive_from_link()
        {
            return Ok(len);
        }
        self.is_channels_turn = false;
        if self.inbox.unread() > 0 {
            self.aside =
                Some(Box::new(std::mem::replace(&mut self.inbox, Inbox::new(*MTUS.end()))));
        }
        Ok(self.channel.as_mut().map_or(0, |channel| channel.machine.deliver(&mut self.inbox)))
    }

    /// Ends the channel, and leaves to the link whatever may not have arrived.
    pub fn fold_channel(&mut self) {
        if let Some(channel) = self.channel.take() {
            channel.machine.fold_into(&mut self.outbox);
        }
    }

    /// Asks the link what it holds now, and returns what it held before.
    fn follow_link(&mut self) -> Kept {
        let before = std::mem::replace(&mut self.kept, self.link.kept());
        self.readiness.readable |= self.kept.is_readable;
        before
    }

    fn receive_from_link(&mut self) -> io::Result<usize> {
        let (len, before) = (self.read_once()?, self.follow_link());
        Ok(len + self.kept.unfinished_bytes.saturating_sub(before.unfinished_bytes))
    }

    fn read_once(&mut self) -> io::Result<usize> {
        while self.readiness.readable {
            match self.link.receive(self.inbox.spare()) {
                Ok(received) if received.len == 0 => {
                    return Err(io::Error::new(
                        ErrorKind::UnexpectedEof,
                        "the other end closed it",
                    ));
                }
                Ok(received) => {
                    self.inbox.filled(received.len);
                    // An end that came with the last bytes is not reported again.
                    self.readiness.readable = received.more || self.readiness.ending;
                    return Ok(received.len);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.readiness.readable = false;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(0)
    }

    /// Whether anything waits to leave.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.outbox.pending().is_empty() || self.link.has_unsent()
    }

    /// The size of the frames that have yet to be sent, either way.
    #[inline(always)]
    pub fn unsent_bytes(&self) -> usize {
        self.outbox.pending().len()
            + self.kept.unsent_bytes
            + self.channel.as_ref().map_or(0, |channel| channel.machine.unsent_bytes())
    }

    /// The memory of its output, where the start of a long message stays after it has been sent.
    #[inline]
    pub fn output_bytes(&self) -> usize {
        self.unsent_bytes() + self.outbox.spare_bytes() + self.kept.sent_bytes
    }

    /// Gives the channel what it can carry, and sends as much of the rest as the link takes. Returns
    /// how many bytes moved.
    pub fn flush(&mut self) -> io::Result<usize> {
        if let Some(channel) = &mut self.channel {
            channel.machine.take(&mut self.outbox, channel.may_take);
        }
        let mut total = 0;
        while self.readiness.writable && self.has_unsent() {
            match self.send_some() {
                Ok(len) => total += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.readiness.writable = false;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        let before = self.follow_link();
        Ok(total + before.unsent_bytes.saturating_sub(self.kept.unsent_bytes))
    }

    fn send_some(&mut self) -> io::Result<usize> {
        if self.outbox.pending().is_empty() {
            return self.link.flush().map(|()| 0);
        }
        let len = self.link.send(self.outbox.pending())?;
        self.outbox.sent(len);
        if len == 0 { Err(ErrorKind::WriteZero.into()) } else { Ok(len) }
    }
}
