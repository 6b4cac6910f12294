//! Carriers for Splinter's messages.
//!
//! A [`Link`] moves the bytes of one connection and never blocks. A [`Carrier`] tells one thread
//! which of its links are ready, and puts it to sleep when none is. A [`Stream`] joins a link to
//! the buffers of the wire protocol. This crate is internal to Splinter, and its API may change in
//! any release.

pub mod datagram;
mod dial;
#[cfg(target_os = "linux")]
mod local_user;
pub mod memory;
#[cfg(not(target_os = "linux"))]
mod no_udp;
mod socket;
mod stream;
pub mod tcp;
pub mod tls;
#[cfg(target_os = "linux")]
pub mod udp;

use std::io;
use std::net::IpAddr;
use std::task::Waker;
use std::time::Duration;

pub use dial::Dialer;
#[cfg(target_os = "linux")]
pub use local_user::LocalUsers;
pub use socket::Descriptor;
pub use stream::{Stream, StreamChannel};

/// What one read gave.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// How many bytes; 0 at the end of the stream.
    pub len: usize,
    /// Whether another read might give more without the carrier reporting the link again.
    pub more: bool,
}

/// What a link that translates between two protocols holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kept {
    /// The start of a message that has yet to arrive in full.
    pub unfinished_bytes: usize,
    /// What it has taken and not sent.
    pub unsent_bytes: usize,
    /// What it has sent, and still holds.
    pub sent_bytes: usize,
    /// A read might give something, though the carrier reports nothing.
    pub is_readable: bool,
}

/// One end of a reliable stream of bytes. What cannot be done now fails with `WouldBlock`.
pub trait Link: Send {
    /// Reads into `buffer`, which is not empty.
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received>;

    /// Writes the start of `bytes`, and returns how many it took.
    fn send(&mut self, bytes: &[u8]) -> io::Result<usize>;

    /// Whether it has bytes of its own to send, which only [`Link::flush`] will.
    fn has_unsent(&self) -> bool {
        false
    }

    /// Sends all of those.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// What it holds since it was last read or flushed.
    fn kept(&self) -> Kept {
        Kept::default()
    }

    /// Whether the other end is who it should be and nobody between can change the bytes.
    fn is_private(&self) -> bool;

    /// Whether the other end was looked up when it was accepted, and was not found to be this
    /// process's user or root.
    fn is_other_user(&self) -> bool {
        false
    }

    /// The other end's IP address, if it has one.
    fn peer(&self) -> Option<IpAddr> {
        None
    }

    /// The descriptor to wait on, if the link is a socket.
    fn descriptor(&self) -> Option<Descriptor<'_>>;
}

/// What a link has become ready for.
#[derive(Clone, Copy, Debug)]
pub struct Readiness {
    /// Bytes have arrived.
    pub readable: bool,
    /// There is room to send.
    pub writable: bool,
    /// The other end has closed, or the link has failed.
    pub ending: bool,
}

/// The links of one thread, each known by a number that the thread chooses.
pub trait Carrier: Send {
    /// Starts to watch a link.
    fn attach(&mut self, number: usize, link: &dyn Link) -> io::Result<()>;

    /// Starts to watch a socket for what arrives on it.
    fn watch(&mut self, _number: usize, _socket: Descriptor<'_>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Stops watching a link.
    fn detach(&mut self, number: usize, link: &dyn Link);

    /// Reports links that have become ready, waiting up to `wait` for one or for the waker.
    /// With no `wait` it waits for as long as it takes.
    fn poll(&mut self, wait: Option<Duration>, ready: &mut dyn FnMut(usize, Readiness));

    /// What another carrier can watch, to wait for this one too. Windows has no such thing.
    fn descriptor(&self) -> Option<Descriptor<'_>> {
        None
    }

    /// Ends the current or the next wait, from any thread.
    fn waker(&self) -> Waker;
}
