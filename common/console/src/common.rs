//! The options that every command takes, and the connection that they describe.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::Result;
use clap::Args;
use clap::builder::FalseyValueParser;
use pollster::block_on;
use splinter_client::{Builder, Client};

use crate::input;

/// How long a command waits for a server that has been started and does not listen yet.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(3);
const STARTUP_RECHECK: Duration = Duration::from_millis(20);

#[derive(Args)]
#[expect(
    missing_docs,
    reason = "clap would take a doc comment for the description of each command"
)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    // Clap does not read the variable, because only the flag may send a benchmark elsewhere.
    /// The server's address, or several with commas to try in turn [env: SPLINTER_SERVER]
    /// [default: 127.0.0.1:7450]
    #[arg(long, global = true, value_name = "ADDR")]
    pub server: Option<String>,
    /// The secret to authenticate with. Prefer the variable: other users can see a command line
    #[arg(long, global = true, env = "SPLINTER_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// The tenant to work in [default: the token's, or else `default`]
    #[arg(long, global = true, env = "SPLINTER_TENANT", hide_env_values = true)]
    pub tenant: Option<String>,
    /// Connect with TLS, and trust the system's certificate authorities
    #[arg(long, global = true, env = "SPLINTER_TLS", hide_env_values = true)]
    #[arg(value_parser = FalseyValueParser::new())]
    pub tls: bool,
    /// Connect with TLS, and trust only the certificates in this PEM file
    #[arg(long, global = true, env = "SPLINTER_TLS_CA", hide_env_values = true)]
    #[arg(value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Connect with TLS, and expect this name in the certificate [default: the address's host]
    #[arg(long, global = true, env = "SPLINTER_TLS_SERVER_NAME", hide_env_values = true)]
    #[arg(value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Print the result, or the error, as one JSON object
    #[arg(long, global = true)]
    pub json: bool,
}

impl Common {
    /// The server's address: the flag, or else `SPLINTER_SERVER`, or else the default.
    fn address(&self) -> String {
        let variable = || env::var("SPLINTER_SERVER").ok().filter(|address| !address.is_empty());
        let given = self.server.clone().or_else(variable);
        given.unwrap_or_else(|| splinter_wire::DEFAULT_ADDRESS.into())
    }

    /// The tenant, if the command line names it. The variable is set once for many commands.
    pub fn named_tenant(&self) -> Option<&str> {
        let variable = env::var("SPLINTER_TENANT").ok();
        self.tenant.as_deref().filter(|&tenant| Some(tenant) != variable.as_deref())
    }

    /// Any mention of TLS turns it on, so that a forgotten `--tls` never exposes the token.
    pub fn uses_tls(&self) -> bool {
        self.tls || self.tls_ca.is_some() || self.tls_server_name.is_some()
    }

    /// A client's builder with the tenant, the token and the choice of TLS.
    pub fn builder(&self) -> Result<Builder> {
        let builder = Client::builder()
            .tenant(self.tenant.as_deref().unwrap_or_default())
            .token(self.token.as_deref().unwrap_or_default());
        let builder = match &self.tls_ca {
            Some(file) => builder.tls_with_roots(input::read(file)?),
            None if self.uses_tls() => builder.tls(),
            None => builder,
        };
        Ok(match &self.tls_server_name {
            Some(name) => builder.tls_server_name(name.as_str()),
            None => builder,
        })
    }

    /// Opens a session with the server.
    pub fn connect(&self) -> Result<Client> {
        self.connect_with(&self.builder()?)
    }

    /// The same for a command about a server or its cluster. The operator is not sent elsewhere.
    pub fn connect_to_server(&self) -> Result<Client> {
        self.connect_with(&self.builder()?.tenant(splinter_wire::NO_TENANT))
    }

    /// The same for a command whose argument is the tenant.
    pub fn connect_to_tenant(&self, name: &str) -> Result<Client> {
        self.connect_with(&self.builder()?.tenant(name))
    }

    fn connect_with(&self, builder: &Builder) -> Result<Client> {
        let began = Instant::now();
        loop {
            let is_last_try = began.elapsed() >= STARTUP_TIMEOUT;
            match block_on(builder.clone().connect(self.address())) {
                Err(error) if error.is_connection_refused() && !is_last_try => {
                    thread::sleep(STARTUP_RECHECK);
                }
                connected => return Ok(connected?),
            }
        }
    }

    /// The first if a tenant is named, and otherwise the second.
    pub fn connect_to_either(&self) -> Result<Client> {
        if self.tenant.is_some() { self.connect() } else { self.connect_to_server() }
    }
}
