//! Making links to a server: the first, and each that replaces a lost one.

use std::io;
use std::net::ToSocketAddrs;
use std::time::Duration;

use splinter_net::tcp::TcpLink;
use splinter_net::tls::Connector;
use splinter_net::{Carrier, Link, Readiness};

use crate::builder::CONNECT_TIMEOUT;

/// The carrier's numbers for the link and for the datagram port.
pub(crate) const LINK: usize = 0;
pub(crate) const PORT: usize = 1;

/// While a port is being polled, the carrier, which costs a system call, is asked this often.
const CARRIER_INTERVAL_NS: u64 = 50_000;

/// Begins a link, without waiting for the other end.
pub(crate) type Dial = Box<dyn FnMut() -> io::Result<Box<dyn Link>> + Send>;

pub(crate) struct TcpDialer {
    pub(crate) address: String,
    pub(crate) tls: Option<Connector>,
}

impl TcpDialer {
    /// Connects, and waits for that, so that a wrong address is reported as such.
    pub(crate) fn connect(&self) -> io::Result<Box<dyn Link>> {
        self.secure(TcpLink::connect(&self.address, CONNECT_TIMEOUT)?)
    }

    /// Each try looks the name up again, since the server may have moved, and takes its next address.
    pub(crate) fn into_dial(self) -> Dial {
        let mut tries = 0;
        Box::new(move || {
            let addresses: Vec<_> = self.address.to_socket_addrs()?.collect();
            let place =
                usize::checked_rem(tries, addresses.len()).ok_or(io::ErrorKind::NotFound)?;
            tries += 1;
            self.secure(TcpLink::begin(addresses[place])?)
        })
    }

    fn secure(&self, link: TcpLink) -> io::Result<Box<dyn Link>> {
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.connect(link)?),
            None => Box::new(link),
        })
    }
}

/// What a driver needs to keep its core connected.
pub(crate) struct Line {
    pub(crate) carrier: Box<dyn Carrier>,
    pub(crate) dial: Option<Dial>,
    /// When the carrier is next asked, while a port is being polled.
    carrier_ns: u64,
}

impl Line {
    pub(crate) fn new(carrier: Box<dyn Carrier>, dial: Option<Dial>) -> Self {
        Self { carrier, dial, carrier_ns: 0 }
    }

    /// Waits in the carrier or, if the port must be polled, only looks at it now and then.
    #[inline]
    pub(crate) fn wait(
        &mut self,
        wait: Option<Duration>,
        polling_at_ns: Option<u64>,
        ready: &mut dyn FnMut(usize, Readiness),
    ) {
        let Some(now_ns) = polling_at_ns else { return self.carrier.poll(wait, ready) };
        if now_ns >= self.carrier_ns {
            self.carrier_ns = now_ns + CARRIER_INTERVAL_NS;
            self.carrier.poll(Some(Duration::ZERO), ready);
            if wait != Some(Duration::ZERO) {
                // The server may be waiting for this very core.
                std::thread::yield_now();
            }
        }
    }

    /// A new link, which the carrier watches in place of the one that was closed.
    pub(crate) fn redial(&mut self) -> io::Result<Box<dyn Link>> {
        let link = self.dial.as_mut().ok_or(io::ErrorKind::NotConnected)?()?;
        self.carrier.attach(LINK, &*link)?;
        Ok(link)
    }
}
