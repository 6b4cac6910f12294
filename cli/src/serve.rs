//! `serve`: runs a server until a signal stops it.

use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level;
use splinter_server::{Config, Server};

use crate::exit::Usage;
use crate::{Common, input, output};

/// There is no flag for the secret itself, which would show in the list of processes.
const ADMIN_TOKEN_VARIABLE: &str = "SPLINTER_ADMIN_TOKEN";

const DATA_DIR_VARIABLE: &str = "SPLINTER_DATA_DIR";
const DATA_DIR: &str = "./splinter-data";

#[derive(Args)]
pub(crate) struct ServeArgs {
    /// The address to listen on: loopback, unless there is an admin token. Port 0 is any free one
    #[arg(long, value_name = "ADDR", default_value = splinter_wire::DEFAULT_ADDRESS)]
    listen: String,
    /// A file with the operator's secret, which outranks SPLINTER_ADMIN_TOKEN. With neither, the
    /// server is open
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// Serve TLS only, with this certificate chain in PEM, the server's own certificate first
    #[arg(long, value_name = "FILE", env = "SPLINTER_TLS_CERT", requires = "tls_key")]
    #[arg(hide_env_values = true)]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", env = "SPLINTER_TLS_KEY", requires = "tls_cert")]
    #[arg(hide_env_values = true)]
    tls_key: Option<PathBuf>,
    /// The number of worker threads
    #[arg(long, value_name = "N")]
    workers: Option<String>,
    /// A positive real: the larger, the sooner calls are pushed back
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    overload_k: Option<String>,
    /// Any setting that `splinter config get` lists, such as max-key-bytes=8KiB; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = key_and_value)]
    settings: Vec<(String, String)>,
    /// Where the log and the snapshots are kept. It is made if it is missing
    /// [default: SPLINTER_DATA_DIR, or ./splinter-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Keep data in memory only, and lose it when the server stops
    #[arg(long, conflicts_with = "data_dir")]
    in_memory: bool,
    /// Reply without waiting for the disk. A crash loses at most this much acknowledged work
    /// [default: 0, which syncs before each reply]
    #[arg(long, value_name = "MS", conflicts_with = "in_memory")]
    sync_window_ms: Option<String>,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

pub(crate) fn run(common: &Common, args: &ServeArgs) -> Result<()> {
    if common.server.is_some() {
        Err(Usage("--server names a server to talk to; `serve` takes --listen".into()))?;
    }
    if common.tls && args.tls_cert.is_none() {
        let message =
            "--tls and SPLINTER_TLS are for clients; `serve` takes --tls-cert and --tls-key";
        Err(Usage(message.into()))?;
    }
    let mut config = config(args)?;
    let admin_token = admin_token(args.admin_token_file.as_deref())?;
    if let Some(AdminToken { secret, origin }) = &admin_token {
        config = config.admin_token(secret).with_context(|| origin.clone())?;
    }
    if let (Some(chain), Some(key)) = (&args.tls_cert, &args.tls_key) {
        let (chain_pem, key_pem) = (input::read(chain)?, input::read(key)?);
        config = config.tls(&chain_pem, &key_pem).map_err(|error| {
            Usage(format!("cannot serve TLS with {chain:?} and {key:?}: {error}"))
        })?;
    }
    tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false).init();
    // Each connection takes a descriptor, and the usual soft limit is only 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    // A limit on file size is then a full disk, and does not kill the server.
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    // Before the address is announced, so that a signal sent in answer to it is never missed.
    let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot watch for signals")?;

    let server = Server::start(config)?;
    if args.in_memory {
        output::note(
            "note: this server keeps data in memory only; all of it is lost when it stops",
        );
    }
    if admin_token.is_none() {
        output::note(
            "note: this server is open: it has no authentication, and serves loopback only",
        );
    }
    if args.tls_cert.is_none() && !server.address().ip().to_canonical().is_loopback() {
        output::note(
            "warning: this server listens beyond loopback without TLS, so tokens and data cross \
             the network in the clear; give it --tls-cert and --tls-key",
        );
    }
    let announced = announce(common, &server);
    if announced.is_ok() {
        signals.forever().next();
        tracing::info!("stopping once the calls in flight are answered; a second signal stops now");
    }
    // A second signal does not wait for calls to finish. The log makes that safe.
    std::thread::spawn(move || signals.forever().next().map(low_level::emulate_default_handler));
    server.stop();
    tracing::info!("stopped");
    Ok(announced?)
}

/// Refuses a file as a data directory, of which the system would say only that it exists.
pub(crate) fn check_data_dir(path: &Path) -> Result<(), Usage> {
    if path.metadata().is_ok_and(|there| !there.is_dir()) {
        return Err(Usage(format!(
            "{path:?} is no directory; `splinter restore` makes a data directory from a backup"
        )));
    }
    Ok(())
}

fn config(args: &ServeArgs) -> Result<Config> {
    let named = [
        ("workers", &args.workers),
        ("overload-k", &args.overload_k),
        ("sync-window-ms", &args.sync_window_ms),
    ];
    let named = named.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    let mut settings = args.settings.iter().map(|(key, value)| (key.as_str(), value)).chain(named);
    let mut config = Config::new().listen(&args.listen).with_environment()?;
    if !args.in_memory {
        let variable =
            env::var_os(DATA_DIR_VARIABLE).filter(|it| !it.is_empty()).map(PathBuf::from);
        let data_dir = args.data_dir.clone().or(variable).unwrap_or(DATA_DIR.into());
        check_data_dir(&data_dir)?;
        config = config.data_dir(data_dir);
    }
    Ok(settings.try_fold(config, |config, (key, value)| config.set(key, value))?)
}

/// The operator's secret, and the file or variable that it came from.
struct AdminToken {
    secret: String,
    origin: String,
}

fn admin_token(file: Option<&Path>) -> Result<Option<AdminToken>, Usage> {
    let (bytes, origin) = match (file, env::var_os(ADMIN_TOKEN_VARIABLE)) {
        (Some(file), _) => (input::read(file)?, format!("{file:?}")),
        (None, Some(value)) => (value.into_encoded_bytes(), ADMIN_TOKEN_VARIABLE.into()),
        (None, None) => return Ok(None),
    };
    let refusal = |why| Usage(format!("{origin}: the admin token {why}"));
    let text = str::from_utf8(&bytes).map_err(|_| refusal("is not UTF-8 text"))?;
    let secret = text.trim_start_matches('\u{feff}').trim();
    // A secret that failed to be mounted or expanded must not leave the server open.
    if secret.is_empty() {
        return Err(refusal("is empty"));
    }
    if secret.contains(char::is_control) {
        return Err(refusal("must be one line, with no control characters"));
    }
    Ok(Some(AdminToken { secret: secret.into(), origin }))
}

fn announce(common: &Common, server: &Server) -> io::Result<()> {
    if common.json {
        output::json(&json!({ "address": server.address().to_string() }))
    } else {
        output::line(format_args!("listening on {}", server.address()))
    }
}
