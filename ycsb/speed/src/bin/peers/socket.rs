//! A peer's socket and its buffers. Polling it never waits.

use std::io::{ErrorKind::WouldBlock, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::time::Instant;

use anyhow::{Result, bail};

use crate::connection::SILENCE_MAX;

const BUFFER_BYTES: usize = 256 << 10;

pub(crate) struct Socket {
    stream: TcpStream,
    pub(crate) unsent: Vec<u8>,
    received: Box<[u8]>,
    /// The part of `received` that has come, and has not been taken.
    unread: Range<usize>,
    /// The first thing that went wrong, after which the connection is of no use.
    pub(crate) failure: Option<anyhow::Error>,
}

impl Socket {
    pub(crate) fn connect(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let received = vec![0; BUFFER_BYTES].into();
        Ok(Self { stream, unsent: Vec::new(), received, unread: 0..0, failure: None })
    }

    /// Sends what is unsent, and reads what has come.
    pub(crate) fn poll(&mut self) {
        if let Err(error) = self.exchange() {
            self.failure.get_or_insert(error);
        }
    }

    /// The next message, if `parse` finds it whole and moves past it.
    #[inline]
    pub(crate) fn take<T>(&mut self, parse: impl Fn(&mut &[u8]) -> Result<Option<T>>) -> Option<T> {
        let mut unread = &self.received[self.unread.clone()];
        let message = parse(&mut unread).unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            None
        })?;
        self.unread.start = self.unread.end - unread.len();
        Some(message)
    }

    /// Polls until there is a message, while the connection is being set up.
    pub(crate) fn wait_for<T>(
        &mut self,
        parse: impl Fn(&mut &[u8]) -> Result<Option<T>>,
    ) -> Result<T> {
        let start = Instant::now();
        while start.elapsed() < SILENCE_MAX {
            self.poll();
            if let Some(message) = self.take(&parse) {
                return Ok(message);
            }
            self.failure.take().map_or(Ok(()), Err)?;
        }
        bail!("the server has been silent for {SILENCE_MAX:?}")
    }

    fn exchange(&mut self) -> Result<()> {
        if !self.unsent.is_empty() {
            match self.stream.write(&self.unsent) {
                Err(error) if error.kind() == WouldBlock => {}
                sent => drop(self.unsent.drain(..sent?)),
            }
        }
        if self.is_readable() { self.receive() } else { Ok(()) }
    }

    fn receive(&mut self) -> Result<()> {
        self.received.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        match self.stream.read(&mut self.received[self.unread.end..])? {
            0 => bail!("the server closed the connection"),
            len => self.unread.end += len,
        }
        Ok(())
    }

    /// Unlike a read that finds nothing, this leaves the socket's lock to the server.
    fn is_readable(&self) -> bool {
        let mut socket =
            libc::pollfd { fd: self.stream.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: it is given one record, which is writable.
        unsafe { libc::poll(&mut socket, 1, 0) > 0 }
    }
}
