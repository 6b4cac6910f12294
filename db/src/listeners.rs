//! The sockets that a server listens on, and accepting their connections.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use splinter_net::tcp::{SocketCarrier, TcpLink};
use splinter_net::tls::Acceptor;
use splinter_net::{Carrier, Link};

use crate::{Config, StartError};

/// How soon to try again after the system has refused to accept a connection.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The certificate for new connections, which can be replaced.
pub(crate) type Tls = Option<Arc<Mutex<Acceptor>>>;

/// A socket that listens, and the carrier that watches it as number 0.
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    pub(crate) socket: TcpListener,
    pub(crate) carrier: SocketCarrier,
}

fn refusal(address: &str) -> impl Fn(io::Error) -> StartError {
    move |cause| StartError::Listen { address: address.into(), cause }
}

/// What an address stands for, if this server may listen there.
pub(crate) fn resolve(config: &Config, address: &str) -> Result<Vec<SocketAddr>, StartError> {
    let addresses: Vec<_> = address.to_socket_addrs().map_err(refusal(address))?.collect();
    let is_loopback = addresses.iter().all(|address| address.ip().to_canonical().is_loopback());
    if !is_loopback && config.admin_token.is_none() {
        let reason = "a server with no admin token is open to all, so it listens only on loopback";
        return Err(refusal(address)(io::Error::new(io::ErrorKind::PermissionDenied, reason)));
    }
    Ok(addresses)
}

impl Listener {
    pub(crate) fn open(config: &Config, address: &str) -> Result<Self, StartError> {
        Self::bind(&resolve(config, address)?).map_err(refusal(address))
    }

    fn bind(addresses: &[SocketAddr]) -> io::Result<Self> {
        let (socket, mut carrier) = (TcpListener::bind(addresses)?, SocketCarrier::new()?);
        socket.set_nonblocking(true)?;
        // SAFETY: this only lengthens the queue of a listening socket, for a crowd of clients.
        unsafe { libc::listen(socket.as_raw_fd(), libc::SOMAXCONN) };
        carrier.watch(0, socket.as_fd())?;
        Ok(Self { address: socket.local_addr()?, socket, carrier })
    }

    /// Gives `admit` each new connection, until the server stops.
    pub(crate) fn accept(
        mut self,
        tls: &Tls,
        is_stopping: &AtomicBool,
        mut admit: impl FnMut(Box<dyn Link>),
    ) {
        while !is_stopping.load(SeqCst) {
            match self.socket.accept() {
                // A socket that cannot be set up has been reset already.
                Ok((socket, _)) => drop(link(socket, tls).map(&mut admit)),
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

fn link(socket: TcpStream, tls: &Tls) -> io::Result<Box<dyn Link>> {
    let link = TcpLink::new(socket)?;
    Ok(match tls {
        Some(tls) => Box::new(tls.lock().accept(link)?),
        None => Box::new(link),
    })
}
