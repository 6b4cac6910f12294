//! Sockets under epoll and kqueue, which watch any file descriptor.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

/// What a carrier waits on.
pub type Descriptor<'a> = BorrowedFd<'a>;

/// Bytes that arrive after a short read are reported, so no read is needed that would only block.
pub(crate) const SHORT_READ_DRAINS: bool = true;

#[derive(Debug)]
pub(crate) struct Socket(TcpStream);

impl Socket {
    pub(crate) fn new(stream: TcpStream) -> Self {
        Self(stream)
    }

    #[inline]
    pub(super) fn stream(&mut self) -> &mut TcpStream {
        &mut self.0
    }

    pub(crate) fn descriptor(&self) -> Descriptor<'_> {
        self.0.as_fd()
    }
}

pub(crate) fn is_connect_under_way(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EINPROGRESS)
}

pub(crate) fn register(
    registry: &Registry,
    socket: Descriptor<'_>,
    token: Token,
    interest: Interest,
) -> io::Result<()> {
    registry.register(&mut SourceFd(&socket.as_raw_fd()), token, interest)
}

pub(crate) fn deregister(registry: &Registry, socket: Descriptor<'_>) -> io::Result<()> {
    registry.deregister(&mut SourceFd(&socket.as_raw_fd()))
}

/// It is readable while the registry has events.
pub(crate) fn descriptor_of(registry: &Registry) -> Option<Descriptor<'_>> {
    Some(registry.as_fd())
}
