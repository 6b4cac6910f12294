//! What a server is started with.

use std::io;
use std::path::PathBuf;

use splinter_net::datagram::Datagrams;
use splinter_net::tls::Acceptor;
use splinter_wire::DEFAULT_ADDRESS;

use crate::listeners;
use crate::settings::{Key, Origin, Settings};

/// The shortest admin token that is taken.
const ADMIN_TOKEN_BYTES_MIN: usize = 16;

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
    /// The system would not give a thread or a descriptor.
    #[error("cannot start the server: {0}")]
    System(io::Error),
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
    pub(crate) tls: Option<Acceptor>,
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
            tls: None,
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

    /// Serves `/metrics`, `/healthz` and `/readyz` on this address, over plain HTTP and to anyone.
    pub fn metrics(self, address: impl Into<String>) -> Self {
        Self { metrics: Some(address.into()), ..self }
    }

    /// Keeps a log and snapshots in this directory, which is made if it is missing, and starts
    /// with what they hold.
    pub fn data_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(directory.into()), ..self }
    }

    /// Offers clients a datagram lane. The first worker has `HOST:PORT` and each other the next
    /// port; with port 0 each has any free one. Clients learn the ports over TCP.
    pub fn datagrams(self, network: Datagrams, address: impl Into<String>) -> Self {
        Self { datagrams: Some((network, address.into())), ..self }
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

    /// Passes unless an address is unreadable, is given twice, or would expose an open server.
    #[doc(hidden)]
    pub fn check_addresses(&self) -> Result<(), StartError> {
        let mut taken = Vec::new();
        for address in [&self.listen].into_iter().chain(&self.resp).chain(&self.metrics) {
            let resolved = listeners::resolve(self, address)?;
            if resolved.iter().any(|it| it.port() != 0 && taken.contains(it)) {
                let message = format!("two of listen, resp and metrics are {address}");
                return Err(StartError::Setting(message));
            }
            taken.extend(resolved);
        }
        Ok(())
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
    /// Without one the server is open, and listens only on loopback.
    pub fn admin_token(self, secret: &str) -> Result<Self, StartError> {
        if !(ADMIN_TOKEN_BYTES_MIN..=512).contains(&secret.len()) {
            let message = format!("the admin token must have {ADMIN_TOKEN_BYTES_MIN} to 512 bytes");
            return Err(StartError::Setting(message));
        }
        Ok(Self { admin_token: Some(blake3::hash(secret.as_bytes())), ..self })
    }
}

pub(crate) fn acceptor(chain_pem: &[u8], key_pem: &[u8]) -> Result<Acceptor, StartError> {
    Acceptor::new(chain_pem, key_pem).map_err(|error| StartError::Setting(error.to_string()))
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
