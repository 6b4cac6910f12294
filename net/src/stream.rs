//! A link with its two buffers, as both ends of a connection use it.

use std::io::{self, ErrorKind};

use splinter_wire::{Inbox, Outbox};

use crate::{Link, Readiness};

/// A link, what has arrived on it, and what waits to leave.
pub struct Stream {
    /// What has arrived.
    pub inbox: Inbox,
    /// What waits to leave.
    pub outbox: Outbox,
    link: Box<dyn Link>,
    readiness: Readiness,
}

impl Stream {
    /// A stream that takes frames of up to `frame_bytes_max` bytes.
    pub fn new(link: Box<dyn Link>, frame_bytes_max: usize) -> Self {
        let readiness = Readiness { readable: true, writable: true, ending: false };
        Self { inbox: Inbox::new(frame_bytes_max), outbox: Outbox::default(), link, readiness }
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
        self.readiness.readable
    }

    /// Reads once into the inbox, and returns how many bytes came. The stream's end is an error.
    pub fn receive(&mut self) -> io::Result<usize> {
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

    /// Sends as much of the outbox as the link takes, and returns how many bytes that was.
    pub fn flush(&mut self) -> io::Result<usize> {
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
        Ok(total)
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
