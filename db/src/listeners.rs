//! The sockets that a server listens on, and accepting their connections.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use splinter_net::tcp::{SocketCarrier, TcpLink};
use splinter_net::tls::Acceptor;
use splinter_net::{Carrier, Link, LocalUsers};

use crate::config::{Config, StartError, cannot_listen, resolve};

/// How soon to try again after the system has refused to accept a connection.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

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

impl Listener {
    pub(crate) fn open(config: &Config, address: &str) -> Result<Self, StartError> {
        let users = config.admin_token.is_none().then(LocalUsers::default);
        Self::bind(&resolve(config, address)?, users).map_err(cannot_listen(address))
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
