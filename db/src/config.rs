//! What a server is started with.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use splinter_net::Dialer;
use splinter_net::datagram::Datagrams;
use splinter_net::tls::{Acceptor, Connector, check_server_certificate};
use splinter_wire::DEFAULT_ADDRESS;

use crate::cluster::{ClusterLinks, EtcdOptions, Gateway};
use crate::registry::check_name;
use crate::settings::{Key, Origin, Settings};

/// The lengths that an admin token or a metrics token may have.
const TOKEN_BYTES: RangeInclusive<usize> = 16..=512;

/// Why a server did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting has no such name, or cannot take its value.
    #[error("{0}")]
    Setting(String),
    /// The address cannot be listened on.
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Listen {
        /// The address as it was given.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The data directory is in use, damaged, too new, or cannot be read or written.
    #[error("{0}")]
    Data(String),
    /// The cluster would not have the server, or etcd did not answer one that is new to it.
    #[error("cannot join the cluster: {0}")]
    Cluster(String),
    /// The system would not give a thread or a descriptor.
    #[error("cannot start the server: {0}")]
    System(io::Error),
}

/// How to join a cluster.
#[derive(Clone, Default)]
pub struct ClusterOptions {
    /// The server's name.
    pub node: String,
    /// Its group's, unless that is named after it.
    pub group: Option<String>,
    /// Where clients and other servers reach it, unless that is where it listens.
    pub advertise: Option<String>,
    /// The authorities of the other servers' certificates in place of the system's, in PEM.
    pub peer_authorities: Option<Vec<u8>>,
    /// Its etcd.
    pub etcd: EtcdOptions,
}

/// How to start a [`Server`](crate::Server).
#[derive(Clone)]
#[must_use]
pub struct Config {
    pub(crate) listen: String,
    pub(crate) resp: Option<String>,
    pub(crate) metrics: Option<String>,
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) datagrams: Option<(Datagrams, String)>,
    pub(crate) settings: Settings,
    pub(crate) admin_token: Option<blake3::Hash>,
    pub(crate) metrics_token: Option<blake3::Hash>,
    pub(crate) tls: Option<Acceptor>,
    pub(crate) is_plaintext_allowed: bool,
    pub(crate) trim_allocator: fn(),
    cluster: Option<ClusterOptions>,
}

impl Config {
    /// An open server on `127.0.0.1:7450` with a worker for each core, which keeps its data in
    /// memory only.
    pub fn new() -> Self {
        Self {
            listen: DEFAULT_ADDRESS.into(),
            resp: None,
            metrics: None,
            data_dir: None,
            datagrams: None,
            settings: Settings::default(),
            admin_token: None,
            metrics_token: None,
            tls: None,
            is_plaintext_allowed: false,
            trim_allocator: || {},
            cluster: None,
        }
    }

    /// Listens on `HOST:PORT`. With port 0 the system picks one.
    pub fn listen(self, address: impl Into<String>) -> Self {
        Self { listen: address.into(), ..self }
    }

    /// Also takes Redis clients, on this address. The same tokens, TLS and limits apply.
    pub fn resp(self, address: impl Into<String>) -> Self {
        Self { resp: Some(address.into()), ..self }
    }

    /// Serves `/metrics`, `/healthz` and `/readyz` on this address, over plain HTTP.
    pub fn metrics(self, address: impl Into<String>) -> Self {
        Self { metrics: Some(address.into()), ..self }
    }

    /// Keeps a log and snapshots in this directory, which is made if it is missing, and starts
    /// with what they hold.
    pub fn data_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(directory.into()), ..self }
    }

    /// Offers clients a datagram channel. The first worker has `HOST:PORT` and each other the next
    /// port; with port 0 each has any free one. Clients learn the ports over TCP.
    pub fn datagrams(self, network: Datagrams, address: impl Into<String>) -> Self {
        Self { datagrams: Some((network, address.into())), ..self }
    }

    /// Has each of the server's threads call `trim` about once a second while the server has little
    /// to do. It should make the program's allocator give free memory back to the system.
    pub fn trim_allocator(self, trim: fn()) -> Self {
        Self { trim_allocator: trim, ..self }
    }

    /// Has the server join a cluster.
    #[doc(hidden)]
    pub fn cluster(self, options: ClusterOptions) -> Self {
        Self { cluster: Some(options), ..self }
    }

    /// What a server that listens at `listener` needs to be in its cluster, if it has one.
    pub(crate) fn cluster_links(
        &self,
        listener: SocketAddr,
    ) -> Result<Option<ClusterLinks>, StartError> {
        let Some(ClusterOptions { node, group, advertise, peer_authorities, etcd }) = &self.cluster
        else {
            return Ok(None);
        };
        let fault = |option: &str, why: &dyn std::fmt::Display| {
            StartError::Setting(format!("{option}: {why}"))
        };
        check_name("server", node).map_err(|why| fault("node", &why))?;
        let check_group = |group: &String| check_name("group", group);
        group.iter().try_for_each(check_group).map_err(|why| fault("group", &why))?;
        let address = advertise.clone().unwrap_or_else(|| listener.to_string());
        if address.parse().is_ok_and(|it: SocketAddr| it.ip().is_unspecified()) {
            return Err(fault(
                "advertise",
                &format!("others cannot dial {address}; give this server's HOST:PORT"),
            ));
        }
        if peer_authorities.is_some() && self.tls.is_none() {
            return Err(fault(
                "peer-ca",
                &"servers use TLS among themselves only if they have a certificate",
            ));
        }
        let connector = self
            .tls
            .as_ref()
            .map(|_| Connector::new(None, peer_authorities.as_deref()))
            .transpose();
        let mut dialer =
            Dialer::with_short_timeouts(connector.map_err(|why| fault("peer-ca", &why))?);
        let gateway = Gateway::new(etcd).map_err(|why| fault("etcd", &why))?;
        if let Some(url) = etcd.unencrypted_url().filter(|_| !self.is_plaintext_allowed) {
            let why = format!(
                "by {url:?} the cluster's secret would cross the network in the clear. Use \
                 https://, or, if nobody else can read the network, --plaintext"
            );
            return Err(fault("etcd", &why));
        }
        Ok(Some(ClusterLinks {
            name: node.clone(),
            group: group.clone(),
            address,
            etcd: Box::new(gateway),
            dial: Box::new(move |it| dialer.begin(it)),
        }))
    }

    /// Gives a setting, such as `workers` or `overload-k`, a value that outranks the environment.
    pub fn set(self, key: &str, value: &str) -> Result<Self, StartError> {
        self.set_from(Origin::Flag, key, value)
    }

    /// Gives a setting a value that outranks only its default.
    #[doc(hidden)]
    pub fn set_from_file(self, key: &str, value: &str) -> Result<Self, StartError> {
        self.set_from(Origin::File, key, value)
    }

    /// The names of all settings.
    #[doc(hidden)]
    pub fn setting_names() -> impl Iterator<Item = &'static str> {
        Key::all().map(Key::name)
    }

    /// How many workers the server will have, unless its data directory says otherwise.
    #[doc(hidden)]
    pub fn workers(&self) -> usize {
        self.settings.get(Key::Workers) as usize
    }

    /// Passes unless an address is unreadable, is given twice, or would expose the server or its
    /// tokens.
    #[doc(hidden)]
    pub fn check_access(&self) -> Result<(), StartError> {
        if self.metrics_token.is_some() && self.metrics_token == self.admin_token {
            let message = "the metrics token must differ from the admin token";
            return Err(StartError::Setting(message.into()));
        }
        if self.metrics_token.is_some() && self.metrics.is_none() {
            return Err(StartError::Setting("--metrics-token-file needs --metrics".into()));
        }
        for address in [&self.listen].into_iter().chain(&self.resp) {
            check_encrypted(self, address)?;
        }
        let mut taken = Vec::new();
        for address in [&self.listen].into_iter().chain(&self.resp).chain(&self.metrics) {
            let resolved = resolve(self, address)?;
            if resolved.iter().any(|it| it.port() != 0 && taken.contains(it)) {
                let message = format!("two of listen, resp and metrics are {address}");
                return Err(StartError::Setting(message));
            }
            taken.extend(resolved);
        }
        taken.first().map_or(Ok(()), |listener| self.cluster_links(*listener).map(drop))
    }

    fn set_from(mut self, origin: Origin, key: &str, value: &str) -> Result<Self, StartError> {
        let set = Key::named(key).and_then(|key| self.settings.set(key, value, origin));
        set.map_err(|failure| StartError::Setting(failure.to_string()))?;
        Ok(self)
    }

    /// Takes settings from variables such as `SPLINTER_OVERLOAD_K`.
    pub fn with_environment(mut self) -> Result<Self, StartError> {
        for key in Key::all() {
            if let Some(value) = std::env::var_os(key.variable()).filter(|value| !value.is_empty())
            {
                let set = self.settings.set(key, &value.to_string_lossy(), Origin::Environment);
                set.map_err(|failure| {
                    StartError::Setting(format!("{}: {failure}", key.variable()))
                })?;
            }
        }
        Ok(self)
    }

    /// Takes connections only under TLS, with this PEM chain (the server's certificate first) and
    /// this PEM key.
    pub fn tls(self, chain_pem: &[u8], key_pem: &[u8]) -> Result<Self, StartError> {
        Ok(Self { tls: Some(acceptor(chain_pem, key_pem)?), ..self })
    }

    /// Makes every session authenticate, and this secret the operator's.
    ///
    /// Without one the server is open: it listens only on loopback, and its own user and root need
    /// no token.
    pub fn admin_token(self, secret: &str) -> Result<Self, StartError> {
        Ok(Self { admin_token: Some(hash_token("admin", secret)?), ..self })
    }

    /// Has `/metrics` name tenants and functions for whoever sends this secret as a bearer token.
    /// It can do nothing else.
    pub fn metrics_token(self, secret: &str) -> Result<Self, StartError> {
        Ok(Self { metrics_token: Some(hash_token("metrics", secret)?), ..self })
    }

    /// Lets tokens and data cross the network in the clear. Without this or [TLS](Self::tls), the
    /// server takes clients only on loopback.
    pub fn plaintext(self) -> Self {
        Self { is_plaintext_allowed: true, ..self }
    }
}

pub(crate) fn cannot_listen(address: &str) -> impl Fn(io::Error) -> StartError {
    move |cause| StartError::Listen { address: address.into(), cause }
}

/// What an address stands for, if this server may listen there.
pub(crate) fn resolve(config: &Config, address: &str) -> Result<Vec<SocketAddr>, StartError> {
    let addresses: Vec<_> = address.to_socket_addrs().map_err(cannot_listen(address))?.collect();
    if !is_loopback(&addresses) && config.admin_token.is_none() {
        let reason = "a server with no admin token listens only on loopback";
        return Err(cannot_listen(address)(io::Error::new(
            io::ErrorKind::PermissionDenied,
            reason,
        )));
    }
    Ok(addresses)
}

/// Refuses an address for clients at which their tokens would cross a network in the clear.
fn check_encrypted(config: &Config, address: &str) -> Result<(), StartError> {
    if is_loopback(&resolve(config, address)?)
        || config.tls.is_some()
        || config.is_plaintext_allowed
    {
        return Ok(());
    }
    let reason = "without TLS, tokens and data would cross the network in the clear. Give \
                  --tls-cert and --tls-key, which `splinter tls new --host NAME --out DIR` makes, \
                  or, if nobody else can read the network, --plaintext";
    Err(cannot_listen(address)(io::Error::new(io::ErrorKind::PermissionDenied, reason)))
}

fn is_loopback(addresses: &[SocketAddr]) -> bool {
    addresses.iter().all(|address| address.ip().to_canonical().is_loopback())
}

fn hash_token(kind: &str, secret: &str) -> Result<blake3::Hash, StartError> {
    if !TOKEN_BYTES.contains(&secret.len()) {
        let (least, most) = TOKEN_BYTES.into_inner();
        let message = format!("the {kind} token must have {least} to {most} bytes");
        return Err(StartError::Setting(message));
    }
    Ok(blake3::hash(secret.as_bytes()))
}

pub(crate) fn acceptor(chain_pem: &[u8], key_pem: &[u8]) -> Result<Acceptor, StartError> {
    let acceptor = Acceptor::new(chain_pem, key_pem)
        .and_then(|acceptor| check_server_certificate(chain_pem).map(|()| acceptor));
    acceptor.map_err(|error| StartError::Setting(error.to_string()))
}

impl Default for Config {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Config {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("Config");
        fields
            .field("listen", &self.listen)
            .field("data_dir", &self.data_dir)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
