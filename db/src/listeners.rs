//! The sockets that a server listens on, and accepting their connections.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use splinter_net::tcp::{SocketCarrier, TcpLink};
use splinter_net::tls::Acceptor;
use splinter_net::{Carrier, Link, LocalUsers};

use crate::{Config, StartError};

/// How soon to try again after the system has refused to accept a connection.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// What an open server tells another local user who has no token.
pub(crate) const OTHER_USER: &str = "without a token this server lets in only the user who runs it, and root; \
     one of them can make you a token with `splinter token add`, to give in SPLINTER_TOKEN or as a \
     Redis password";

/// The certificate for new connections, which can be replaced.
pub(crate) type Tls = Option<Arc<Mutex<Acceptor>>>;

/// A socket that listens, and the carrier that watches it as number 0.
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    socket: TcpListener,
    pub(crate) carrier: SocketCarrier,
    /// On an open server, tells whose each connection is.
    users: Option<LocalUsers>,
}

fn refusal(address: &str) -> impl Fn(io::Error) -> StartError {
    move |cause| StartError::Listen { address: address.into(), cause }
}

/// What an address stands for, if this server may listen there.
pub(crate) fn resolve(config: &Config, address: &str) -> Result<Vec<SocketAddr>, StartError> {
    let addresses: Vec<_> = address.to_socket_addrs().map_err(refusal(address))?.collect();
    if !is_loopback(&addresses) && config.admin_token.is_none() {
        let reason = "a server with no admin token listens only on loopback";
        return Err(refusal(address)(io::Error::new(io::ErrorKind::PermissionDenied, reason)));
    }
    Ok(addresses)
}

/// Refuses an address for clients at which their tokens would cross a network in the clear.
pub(crate) fn check_encrypted(config: &Config, address: &str) -> Result<(), StartError> {
    if is_loopback(&resolve(config, address)?)
        || config.tls.is_some()
        || config.is_plaintext_allowed
    {
        return Ok(());
    }
    let reason = "without TLS, tokens and data would cross the network in the clear. Give \
                  --tls-cert and --tls-key, which `splinter tls new --host NAME --out DIR` makes, \
                  or, if nobody else can read the network, --plaintext";
    Err(refusal(address)(io::Error::new(io::ErrorKind::PermissionDenied, reason)))
}

fn is_loopback(addresses: &[SocketAddr]) -> bool {
    addresses.iter().all(|address| address.ip().to_canonical().is_loopback())
}

/// The host in `HOST` or `HOST:PORT`, with no brackets.
pub(crate) fn host_of(address: &str) -> &str {
    match address.strip_prefix('[') {
        Some(rest) => rest.split_once(']').map_or(rest, |(host, _)| host),
        None => address.rsplit_once(':').map_or(address, |(host, _)| host),
    }
}

/// Whether a host is on loopback whatever a name server says.
pub(crate) fn is_loopback_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

impl Listener {
    pub(crate) fn open(config: &Config, address: &str) -> Result<Self, StartError> {
        let users = config.admin_token.is_none().then(LocalUsers::default);
        Self::bind(&resolve(config, address)?, users).map_err(refusal(address))
    }

    fn bind(addresses: &[SocketAddr], users: Option<LocalUsers>) -> io::Result<Self> {
        let (socket, mut carrier) = (TcpListener::bind(addresses)?, SocketCarrier::new()?);
        socket.set_nonblocking(true)?;
        // SAFETY: this only lengthens the queue of a listening socket, for a crowd of clients.
        unsafe { libc::listen(socket.as_raw_fd(), libc::SOMAXCONN) };
        carrier.watch(0, socket.as_fd())?;
        Ok(Self { address: socket.local_addr()?, socket, carrier, users })
    }

    /// Accepts one connection. A socket that cannot be set up has been reset already, and gives none.
    pub(crate) fn accept_one(&mut self) -> io::Result<Option<TcpLink>> {
        let (socket, _) = self.socket.accept()?;
        Ok(TcpLink::accepted(socket, self.users.as_mut()).ok())
    }

    /// Gives `admit` each new connection, until the server stops.
    pub(crate) fn accept(
        mut self,
        tls: &Tls,
        is_stopping: &AtomicBool,
        mut admit: impl FnMut(Box<dyn Link>),
    ) {
        while !is_stopping.load(SeqCst) {
            match self.accept_one() {
                Ok(link) => {
                    link.into_iter().flat_map(|link| secure(link, tls)).for_each(&mut admit)
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.carrier.poll(None, &mut |_, _| {})
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    thread::sleep(ACCEPT_RETRY);
                }
            }
        }
    }
}

fn secure(link: TcpLink, tls: &Tls) -> io::Result<Box<dyn Link>> {
    Ok(match tls {
        Some(tls) => Box::new(tls.lock().accept(link)?),
        None => Box::new(link),
    })
}
