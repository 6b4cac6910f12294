//! Making links to a server: the first, and each that replaces a lost one.

use std::io;
use std::time::Duration;

use splinter_net::{Carrier, Link, Readiness};

/// The carrier's numbers for the link and for the datagram port.
pub(crate) const LINK: usize = 0;
pub(crate) const PORT: usize = 1;

/// The number for the carriers of other clients that wait with this one.
pub(crate) const SIBLINGS: usize = 2;

/// While a port is being polled, the carrier, which costs a system call, is asked this often.
const CARRIER_INTERVAL_NS: u64 = 50_000;

/// Begins a link to the server at an address or, without one, to the first, and does not wait.
pub(crate) type Dial = Box<dyn FnMut(Option<&str>) -> io::Result<Box<dyn Link>> + Send>;

/// What a driver needs to keep its core connected.
pub(crate) struct Transport {
    pub(crate) carrier: Box<dyn Carrier>,
    pub(crate) dial: Option<Dial>,
    /// When the carrier is next asked, while a port is being polled.
    carrier_ns: u64,
}

impl Transport {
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
    pub(crate) fn redial(&mut self, address: Option<&str>) -> io::Result<Box<dyn Link>> {
        let link = self.dial.as_mut().ok_or(io::ErrorKind::NotConnected)?(address)?;
        self.carrier.attach(LINK, &*link)?;
        Ok(link)
    }
}
