//! The choices that are made before connecting. Each kind of client adds its own way to connect.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use splinter_artifact::Artifact;
use splinter_net::datagram::Datagrams;
use splinter_net::tcp::SocketCarrier;
use splinter_net::tls::Connector;
use splinter_net::{Dialer, Link};
use splinter_txn::Clock;
use splinter_wire::{ErrorKind, NO_TENANT, Placement};

use crate::addresses::Addresses;
use crate::core::{CONNECT_TIMEOUT, CodePolicy, Connection, Core, DatagramPort};
use crate::dialer::{LINK, PORT, Transport};
use crate::{Error, Result, forks};

/// How long a server has to accept a connection while other addresses are still to be tried.
const CONNECT_TIMEOUT_IN_LIST: Duration = Duration::from_secs(2);

/// Sets a client up. Start with [`Client::builder`](crate::Client::builder).
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(crate) tenant: String,
    pub(crate) token: String,
    pub(crate) placement: Placement,
    pub(crate) timeout: Option<Duration>,
    pub(crate) compute_threads: usize,
    embedded: Vec<Vec<u8>>,
    fetch_code: Option<bool>,
    tls: Option<Tls>,
    datagrams: Option<Datagrams>,
}

#[derive(Clone, Default)]
struct Tls {
    roots_pem: Option<Vec<u8>>,
    server_name: Option<String>,
}

impl Default for Builder {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            tenant: String::new(),
            token: String::new(),
            placement: Placement::default(),
            timeout: None,
            compute_threads: (cores / 2).clamp(1, 4),
            embedded: Vec::new(),
            fetch_code: None,
            tls: None,
            datagrams: None,
        }
    }
}

impl Builder {
    /// The tenant to work in. The default is the token's, or else `default`.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: tenant.into(), ..self }
    }

    /// The secret to authenticate with.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: token.into(), ..self }
    }

    /// Connects under TLS, trusting the system's root certificates.
    pub fn tls(mut self) -> Self {
        self.tls.get_or_insert_default();
        self
    }

    /// Connects under TLS, trusting only the certificates in this PEM text.
    pub fn tls_with_roots(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.tls.get_or_insert_default().roots_pem = Some(pem.into());
        self
    }

    /// Connects under TLS, and expects this name in the certificate instead of the address's host.
    pub fn tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.tls.get_or_insert_default().server_name = Some(name.into());
        self
    }

    /// Sends short messages as datagrams, if the server offers a channel and they get through. Until
    /// then, and whenever they do not, everything goes over TCP.
    pub fn datagrams(self, network: Datagrams) -> Self {
        Self { datagrams: Some(network), ..self }
    }

    /// Where calls run. The default is [`Placement::Auto`].
    pub fn placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// How long an operation may take, retries and reconnections included. The default is 30
    /// seconds, and five minutes for installing an extension.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// How many threads may run functions here. With 0 every call stays on the server. The
    /// default is half of the cores, from 1 to 4. A [`Polled`](crate::Polled) client uses
    /// its owner's thread.
    pub fn compute_threads(self, compute_threads: usize) -> Self {
        Self { compute_threads, ..self }
    }

    /// Adds a compiled extension, to run here whenever the server has that very one installed.
    pub fn embed(mut self, artifact: impl Into<Vec<u8>>) -> Self {
        self.embedded.push(artifact.into());
        self
    }

    /// Whether to fetch and run the server's copy of an extension that is not embedded.
    ///
    /// That is native code. By default it is fetched only over TLS or loopback.
    pub fn fetch_code(self, fetch: bool) -> Self {
        Self { fetch_code: Some(fetch), ..self }
    }

    pub(crate) fn dial<T>(&self, addresses: &Addresses) -> Result<(Core<T>, Transport)> {
        let first = addresses.current();
        let unreachable = |error| Error::no_server(first, &error);
        let connector =
            |tls: &Tls| Connector::new(tls.server_name.as_deref(), tls.roots_pem.as_deref());
        let tls = self.tls.as_ref().map(connector).transpose();
        let mut dialer = Dialer::new(tls.map_err(|error| Error::new(ErrorKind::Invalid, error))?);
        let timeout =
            if addresses.is_at_last() { CONNECT_TIMEOUT } else { CONNECT_TIMEOUT_IN_LIST };
        let link = forks::idle(|| dialer.connect(first, timeout)).map_err(unreachable)?;
        let (carrier, first) =
            (Box::new(SocketCarrier::new().map_err(unreachable)?), first.to_owned());
        let dial = Box::new(move |address: Option<&str>| dialer.begin(address.unwrap_or(&first)));
        let (mut core, transport) =
            self.core(link, Transport::new(carrier, Some(dial)), Clock::real(), rand::random())?;
        // A session in no tenant is about the one server that it began with.
        if self.tenant != NO_TENANT {
            core.set_other_addresses(addresses.others());
        }
        Ok((core, transport))
    }

    pub(crate) fn core<T>(
        &self,
        link: Box<dyn Link>,
        mut transport: Transport,
        clock: Clock,
        seed: u64,
    ) -> Result<(Core<T>, Transport)> {
        let embedded = self.embedded.iter().map(|bytes| Artifact::parse(bytes.clone()));
        let policy = CodePolicy {
            embedded: embedded.collect::<Result<_, _>>().map_err(|error| {
                Error::new(ErrorKind::Invalid, format!("cannot embed an extension: {error}"))
            })?,
            fetch: self.fetch_code,
            threads: self.compute_threads,
        };
        let unreachable = |error| Error::new(ErrorKind::Unreachable, error);
        let datagram_port = self.datagrams.as_ref().map(|datagrams| open_port(datagrams, &*link));
        let datagram_port = datagram_port.transpose().map_err(unreachable)?;
        transport.carrier.attach(LINK, &*link).map_err(unreachable)?;
        let connection = Connection::new(transport.dial.is_some(), datagram_port);
        let core = Core::new(connection, link, policy, clock, seed);
        core.connection()
            .port_descriptor()
            .map_or(Ok(()), |it| transport.carrier.watch(PORT, it))
            .map_err(unreachable)?;
        Ok((core, transport))
    }
}

/// A port of the link's family.
fn open_port(datagrams: &Datagrams, link: &dyn Link) -> io::Result<DatagramPort> {
    let any: IpAddr = match link.peer() {
        Some(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    let network = datagrams.network();
    Ok(DatagramPort::new(network.open((any, 0).into())?, network.name()))
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The token must not reach a log.
        formatter.debug_struct("Builder").field("tenant", &self.tenant).finish_non_exhaustive()
    }
}
