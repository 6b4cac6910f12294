//! The kernel's TCP.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use mio::{Events, Interest, Poll, Token};
use socket2::{Domain, TcpKeepalive, Type};

use crate::socket::{self, SHORT_READ_DRAINS, Socket};
use crate::{Carrier, Descriptor, Link, Readiness, Received};

const WAKER: Token = Token(usize::MAX);
const EVENTS_PER_POLL: usize = 256;
const KEEPALIVE: Duration = Duration::from_secs(60);

/// A TCP connection.
#[derive(Debug)]
pub struct TcpLink {
    pub(crate) socket: Socket,
    pub(crate) peer: IpAddr,
    pub(crate) is_other_user: bool,
}

impl TcpLink {
    /// Takes over a connected socket.
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        let peer = socket.peer_addr()?;
        Ok(Self::towards(configured(socket.into())?, peer))
    }

    /// The same for one that has just been accepted. With `users`, it finds out whose it is.
    #[cfg(target_os = "linux")]
    pub fn accepted(socket: TcpStream, users: Option<&mut crate::LocalUsers>) -> io::Result<Self> {
        let is_other_user = users.is_some_and(|users| !users.is_own_or_root(&socket));
        Ok(Self { is_other_user, ..Self::new(socket)? })
    }

    /// Begins to connect. Until that is done the link would block, and if it fails so does the link.
    pub fn begin(peer: SocketAddr) -> io::Result<Self> {
        // Windows may refuse an option while the socket is connecting, so they are set before.
        let socket = socket2::Socket::new(Domain::for_address(peer), Type::STREAM, None)?;
        let socket = configured(socket)?;
        match socket.connect(&peer.into()) {
            Err(error) if !socket::is_connect_under_way(&error) => Err(error),
            _ => Ok(Self::towards(socket, peer)),
        }
    }

    fn towards(socket: socket2::Socket, peer: SocketAddr) -> Self {
        let socket = Socket::new(mio::net::TcpStream::from_std(socket.into()));
        Self { socket, peer: peer.ip().to_canonical(), is_other_user: false }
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

fn configured(socket: socket2::Socket) -> io::Result<socket2::Socket> {
    socket.set_nonblocking(true)?;
    // A peer that vanished must not keep its connection, and with that its sessions, for ever.
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 6);
    socket.set_tcp_keepalive(&keepalive)?;
    // Both ends batch by themselves, and a lone message must leave at once.
    socket.set_tcp_nodelay(true)?;
    Ok(socket)
}

impl Link for TcpLink {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        let len = self.socket.read(buffer)?;
        Ok(Received { len, more: len == buffer.len() || !SHORT_READ_DRAINS })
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

    fn descriptor(&self) -> Option<Descriptor<'_>> {
        Some(self.socket.descriptor())
    }
}

/// Watches sockets with epoll, or with what the system has in its place.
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
        self.0.wake().expect("a carrier's own waker can be written");
    }
}

impl SocketCarrier {
    /// A carrier with no links.
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let waker = Arc::new(EventWaker(mio::Waker::new(poll.registry(), WAKER)?)).into();
        Ok(Self { poll, events: Events::with_capacity(EVENTS_PER_POLL), waker })
    }
}

impl Carrier for SocketCarrier {
    fn attach(&mut self, number: usize, link: &dyn Link) -> io::Result<()> {
        let socket = link.descriptor().ok_or(io::ErrorKind::Unsupported)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        socket::register(self.poll.registry(), socket, Token(number), interest)
    }

    fn watch(&mut self, number: usize, socket: Descriptor<'_>) -> io::Result<()> {
        socket::register(self.poll.registry(), socket, Token(number), Interest::READABLE)
    }

    fn detach(&mut self, _: usize, link: &dyn Link) {
        if let Some(socket) = link.descriptor() {
            // It fails only for a link that was never attached.
            let _ = socket::deregister(self.poll.registry(), socket);
        }
    }

    fn poll(&mut self, wait: Option<Duration>, ready: &mut dyn FnMut(usize, Readiness)) {
        match self.poll.poll(&mut self.events, wait) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return,
            polled => polled.expect("polling fails only on a bad descriptor"),
        }
        for event in self.events.iter().filter(|event| event.token() != WAKER) {
            let (readable, writable) = (event.is_readable(), event.is_writable());
            let ending = event.is_read_closed() || event.is_error();
            ready(event.token().0, Readiness { readable, writable, ending });
        }
    }

    fn descriptor(&self) -> Option<Descriptor<'_>> {
        socket::descriptor_of(self.poll.registry())
    }

    fn waker(&self) -> Waker {
        self.waker.clone()
    }
}
