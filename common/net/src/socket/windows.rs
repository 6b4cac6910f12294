//! Sockets on Windows, where mio watches only its own streams. It reports each event once, and again
//! only after an operation on that very stream would have blocked.

use std::cell::RefCell;
use std::io;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

/// What a carrier waits on.
#[derive(Clone, Copy, Debug)]
pub struct Descriptor<'a>(&'a RefCell<TcpStream>);

/// Nothing more is reported until a read would block.
pub(crate) const SHORT_READ_DRAINS: bool = false;

/// Registering changes the stream, and a carrier is given only a shared reference to its link.
#[derive(Debug)]
pub(crate) struct Socket(RefCell<TcpStream>);

impl Socket {
    pub(crate) fn new(stream: TcpStream) -> Self {
        Self(stream.into())
    }

    #[inline]
    pub(super) fn stream(&mut self) -> &mut TcpStream {
        self.0.get_mut()
    }

    pub(crate) fn descriptor(&self) -> Descriptor<'_> {
        Descriptor(&self.0)
    }
}

pub(crate) fn is_connect_under_way(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}

pub(crate) fn register(
    registry: &Registry,
    socket: Descriptor<'_>,
    token: Token,
    interest: Interest,
) -> io::Result<()> {
    registry.register(&mut *socket.0.borrow_mut(), token, interest)
}

pub(crate) fn deregister(registry: &Registry, socket: Descriptor<'_>) -> io::Result<()> {
    registry.deregister(&mut *socket.0.borrow_mut())
}

/// One completion port cannot wait for another.
pub(crate) fn descriptor_of(_: &Registry) -> Option<Descriptor<'_>> {
    None
}
