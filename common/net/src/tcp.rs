//! The kernel's TCP.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use socket2::{SockRef, TcpKeepalive};

use crate::{Carrier, Link, LocalUsers, Readiness, Received};

const WAKER: Token = Token(usize::MAX);
const EVENTS_PER_POLL: usize = 256;
const KEEPALIVE: Duration = Duration::from_secs(60);

/// A TCP connection.
#[derive(Debug)]
pub struct TcpLink {
    pub(crate) socket: TcpStream,
    pub(crate) peer: IpAddr,
    pub(crate) is_other_user: bool,
}

impl TcpLink {
    /// Takes over a connected socket.
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        let peer = socket.peer_addr()?;
        Self::towards(socket, peer)
    }

    /// The same for one that has just been accepted. With `users`, it finds out whose it is.
    pub fn accepted(socket: TcpStream, users: Option<&mut LocalUsers>) -> io::Result<Self> {
        let is_other_user = users.is_some_and(|users| !users.is_own_or_root(&socket));
        Ok(Self { is_other_user, ..Self::new(socket)? })
    }

    /// Begins to connect. Until that is done the link would block, and if it fails so does the link.
    pub fn begin(peer: SocketAddr) -> io::Result<Self> {
        Self::towards(mio::net::TcpStream::connect(peer)?.into(), peer)
    }

    fn towards(socket: TcpStream, peer: SocketAddr) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        // A peer that vanished must not keep its connection, and with that its sessions, for ever.
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 6);
        SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
        // Both ends batch by themselves, and a lone message must leave at once.
        socket.set_nodelay(true)?;
        Ok(Self { socket, peer: peer.ip().to_canonical(), is_other_user: false })
    }

    /// Connects to `HOST:PORT`, giving each of the host's addresses `timeout` to answer.
    pub fn connect(address: &str, timeout: Duration) -> io::Result<Self> {
        let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
        for address in address.to_socket_addrs()? {
            match TcpStream::connect_timeout(&address, timeout) {
                Ok(socket) => return Self::new(socket),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

impl Link for TcpLink {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        // A short read has drained the socket, which saves the call that would only say so.
        self.socket.read(buffer).map(|len| Received { len, more: len == buffer.len() })
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write(bytes)
    }

    fn is_private(&self) -> bool {
        self.peer.is_loopback()
    }

    fn is_other_user(&self) -> bool {
        self.is_other_user
    }

    fn peer(&self) -> Option<IpAddr> {
        Some(self.peer)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }
}

/// Watches sockets with epoll.
#[derive(Debug)]
pub struct SocketCarrier {
    poll: Poll,
    events: Events,
    waker: Waker,
}

struct EventWaker(mio::Waker);

impl Wake for EventWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.wake().expect("an eventfd can be written");
    }
}

impl SocketCarrier {
    /// A carrier with no links.
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let waker = Arc::new(EventWaker(mio::Waker::new(poll.registry(), WAKER)?)).into();
        Ok(Self { poll, events: Events::with_capacity(EVENTS_PER_POLL), waker })
    }

    fn register(
        &self,
        number: usize,
        socket: BorrowedFd<'_>,
        interest: Interest,
    ) -> io::Result<()> {
        self.poll.registry().register(&mut SourceFd(&socket.as_raw_fd()), Token(number), interest)
    }
}

impl Carrier for SocketCarrier {
    fn attach(&mut self, number: usize, link: &dyn Link) -> io::Result<()> {
        let socket = link.descriptor().ok_or(io::ErrorKind::Unsupported)?;
        self.register(number, socket, Interest::READABLE | Interest::WRITABLE)
    }

    fn watch(&mut self, number: usize, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.register(number, socket, Interest::READABLE)
    }

    fn detach(&mut self, _: usize, link: &dyn Link) {
        if let Some(socket) = link.descriptor() {
            // It fails only for a link that was never attached.
            let _ = self.poll.registry().deregister(&mut SourceFd(&socket.as_raw_fd()));
        }
    }

    fn poll(&mut self, wait: Option<Duration>, ready: &mut dyn FnMut(usize, Readiness)) {
        match self.poll.poll(&mut self.events, wait) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return,
            polled => polled.expect("epoll fails only on a bad descriptor"),
        }
        for event in self.events.iter().filter(|event| event.token() != WAKER) {
            let (readable, writable) = (event.is_readable(), event.is_writable());
            let ending = event.is_read_closed() || event.is_error();
            ready(event.token().0, Readiness { readable, writable, ending });
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poll.registry().as_fd())
    }

    fn waker(&self) -> Waker {
        self.waker.clone()
    }
}
