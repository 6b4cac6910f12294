//! What a channel needs of the network: a port that sends and receives datagrams, and never blocks.

use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, io};

use crate::Descriptor;

/// Where a datagram comes from or goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// Its IP address and UDP port.
    pub address: SocketAddr,
    /// The Ethernet address of the last hop, where the port sees frames. With it an answer needs no
    /// lookup, and so a datagram from an unknown sender leaves no state.
    pub hardware: Option<[u8; 6]>,
}

/// One UDP port, used by one thread at a time. It may lose any datagram, and reports no error.
pub trait Port: Send {
    /// Its own address. The IP address may be unspecified.
    fn address(&self) -> SocketAddr;

    /// The largest IP packet that it can carry, if it knows.
    fn mtu(&self) -> Option<usize>;

    /// The descriptor that becomes readable when a datagram arrives. Without one it must be polled.
    fn descriptor(&self) -> Option<Descriptor<'_>>;

    /// Gives `take` a bounded batch of datagrams, which it may overwrite. Tells whether more may be
    /// waiting that the descriptor will not announce again.
    fn receive(&mut self, take: &mut dyn FnMut(&Endpoint, &mut [u8])) -> bool;

    /// The same for a thread with nothing else to do. A port that must be polled waits for up to
    /// about a microsecond, so that a datagram does not wait for the rest of that thread's round.
    fn linger(&mut self, take: &mut dyn FnMut(&Endpoint, &mut [u8])) -> bool {
        self.receive(take)
    }

    /// Queues a datagram. It leaves with the next [`Port::flush`] at the latest.
    fn send(&mut self, to: &Endpoint, datagram: &[u8]);

    /// Sends what is queued, and drops what finds no room.
    fn flush(&mut self);
}

/// Opens ports on one kind of network.
pub trait Network: Send + Sync {
    /// Its name in statistics and results, such as `udp`.
    fn name(&self) -> &'static str;

    /// Opens a port at `address`, where port 0 is any free one. A device that has an IP address of
    /// its own uses that.
    fn open(&self, address: SocketAddr) -> io::Result<Box<dyn Port>>;
}

/// The network that carries a datagram channel: the kernel's UDP, or a device that DPDK drives.
#[derive(Clone)]
pub struct Datagrams(Arc<dyn Network>);

impl Datagrams {
    /// Any network.
    #[doc(hidden)]
    pub fn over(network: impl Network + 'static) -> Self {
        Self(Arc::new(network))
    }

    /// That network.
    #[doc(hidden)]
    pub fn network(&self) -> &dyn Network {
        &*self.0
    }
}

impl fmt::Debug for Datagrams {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Datagrams").field(&self.0.name()).finish()
    }
}
