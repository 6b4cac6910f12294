//! What carries the suite's short messages. `SPLINTER_TEST_TRANSPORT` chooses.

use std::fs::OpenOptions;
use std::io::Write;
use std::{env, thread};

use splinter_client::{Builder, Client, Datagrams, Polled, blocking};
use splinter_server::Config;

use crate::{WAIT_MAX, wait_until};

/// Names a file that gets the name of each test that configures a server with sockets.
const ROLL: &str = "SPLINTER_TEST_ROLL";

/// What a server offers and its clients use, beside a TCP connection on loopback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// `tcp`, the default: no channel.
    Tcp,
    /// `udp`: the kernel's UDP on loopback. A rig then has a channel too, in memory.
    Udp,
    /// `memif`: DPDK at both ends.
    Memif,
    /// `af_packet`: a DPDK server and kernel clients, across a veth pair.
    AfPacket,
}

impl Transport {
    /// The one for this run.
    pub fn chosen() -> Self {
        match env::var("SPLINTER_TEST_TRANSPORT").as_deref().unwrap_or("tcp") {
            "tcp" => Self::Tcp,
            "udp" => Self::Udp,
            "memif" => Self::Memif,
            "af_packet" => Self::AfPacket,
            other => panic!("{other:?} is none of tcp, udp, memif and af_packet"),
        }
    }

    /// The server's network.
    pub(crate) fn for_server(self) -> Option<Datagrams> {
        match self {
            #[cfg(feature = "dpdk")]
            Self::Memif => Some(splinter_dpdk::memif_pair().server.datagrams()),
            #[cfg(feature = "dpdk")]
            Self::AfPacket => Some(crate::veth::device().datagrams()),
            #[cfg(not(feature = "dpdk"))]
            Self::Memif | Self::AfPacket => panic!("{self:?} needs the feature `dpdk`"),
            Self::Tcp | Self::Udp => self.for_client(),
        }
    }

    /// The clients' network.
    pub(crate) fn for_client(self) -> Option<Datagrams> {
        match self {
            Self::Tcp => None,
            Self::Udp | Self::AfPacket => Some(Datagrams::udp()),
            #[cfg(feature = "dpdk")]
            Self::Memif => Some(splinter_dpdk::memif_pair().client.datagrams()),
            #[cfg(not(feature = "dpdk"))]
            Self::Memif => panic!("{self:?} needs the feature `dpdk`"),
        }
    }

    /// What a client calls it.
    pub(crate) fn name(self) -> &'static str {
        self.for_client().map_or("tcp", |datagrams| datagrams.network().name())
    }

    /// Has a server offer it.
    pub fn offer(self, config: Config) -> Config {
        match self.for_server() {
            Some(network) => config.datagrams(network, "127.0.0.1:0"),
            None => config,
        }
    }

    /// Has a client ask for it, on a network that `wrap` may stand in front of.
    pub(crate) fn ask(self, builder: Builder, wrap: impl Fn(Datagrams) -> Datagrams) -> Builder {
        self.for_client().map(wrap).into_iter().fold(builder, Builder::datagrams)
    }
}

pub(crate) fn enrol_test() {
    if let Some(path) = env::var_os(ROLL) {
        let line = format!("{}\n", thread::current().name().expect("a test's thread has its name"));
        let mut roll = OpenOptions::new().create(true).append(true).open(path).unwrap();
        roll.write_all(line.as_bytes()).unwrap();
    }
}

/// A builder that asks for the chosen transport, and has the default timeouts.
pub fn builder() -> Builder {
    Transport::chosen().ask(Client::builder(), |network| network)
}

/// The same with the suite's [`WAIT_MAX`].
pub fn patient() -> Builder {
    builder().timeout(WAIT_MAX)
}

/// A client whose channel opens a moment after it has connected.
pub trait OnTransport: Sized {
    /// Waits until it uses the chosen transport.
    fn on_transport(self) -> Self;
}

impl OnTransport for &Client {
    fn on_transport(self) -> Self {
        wait_until(|| self.transport() == Transport::chosen().name());
        self
    }
}

impl OnTransport for Client {
    fn on_transport(self) -> Self {
        (&self).on_transport();
        self
    }
}

impl OnTransport for blocking::Client {
    fn on_transport(self) -> Self {
        self.as_async().on_transport();
        self
    }
}

impl OnTransport for Polled {
    fn on_transport(mut self) -> Self {
        wait_until(|| {
            self.poll(None);
            self.transport() == Transport::chosen().name()
        });
        self
    }
}
