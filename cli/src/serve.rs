//! `serve`: runs a server until a signal stops it.

use std::io::{self, Write};
use std::net::{SocketAddr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::{env, thread};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level;
use splinter_server::{Config, Datagrams, Server};

use crate::dpdk::DeviceArgs;
use crate::exit::Usage;
use crate::{Common, input, output};

/// There is no flag for the secret itself, which would show in the list of processes.
const ADMIN_TOKEN_VARIABLE: &str = "SPLINTER_ADMIN_TOKEN";

const WORKERS_VARIABLE: &str = "SPLINTER_WORKERS";
const DATA_DIR_VARIABLE: &str = "SPLINTER_DATA_DIR";
const DATA_DIR: &str = "./splinter-data";

#[derive(Args)]
pub(crate) struct ServeArgs {
    /// The address to listen on: loopback, unless there is an admin token. Port 0 is any free one
    #[arg(long, value_name = "ADDR", default_value = splinter_wire::DEFAULT_ADDRESS)]
    listen: String,
    /// Also offer a datagram lane. The first worker has this UDP port and each other the next; port
    /// 0 is any free ones. With --dpdk, the IP address is the device's
    #[arg(long, value_name = "ADDR")]
    udp: Option<String>,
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
    #[command(flatten)]
    device: DeviceArgs,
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
    args.device.check()?;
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
    if let Some((network, address)) = lane(args)? {
        config = config.datagrams(network, address);
    }
    // Before the address is announced, so that a signal sent in answer to it is never missed.
    let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot watch for signals")?;

    let server = Server::start(config)?;
    if args.in_memory {
        output::note(
            "note: this server keeps data in memory only; all of it is lost when it stops",
        );
    }
    let (is_open, has_tls) = (admin_token.is_none(), args.tls_cert.is_some());
    let port = server.datagram_addresses().first().copied();
    exposure(server.address(), port, is_open, has_tls).for_each(output::note);
    let announced = announce(common, args, &server);
    if announced.is_ok() {
        signals.forever().next();
        tracing::info!("stopping once the calls in flight are answered; a second signal stops now");
    }
    // A second signal does not wait for calls to finish. The log makes that safe.
    thread::spawn(move || signals.forever().next().map(low_level::emulate_default_handler));
    server.stop();
    tracing::info!("stopped");
    Ok(announced?)
}

/// What the operator should know about who can reach the server, and what they can see.
fn exposure(
    listener: SocketAddr,
    port: Option<SocketAddr>,
    is_open: bool,
    has_tls: bool,
) -> impl Iterator<Item = &'static str> {
    let is_far = |address: SocketAddr| !address.ip().to_canonical().is_loopback();
    let is_bare = !has_tls && is_far(listener);
    let remarks = [
        (is_open, "note: this server is open: it has no authentication, and serves loopback only"),
        (
            is_open && port.is_some_and(is_far),
            "note: its datagram ports are beyond loopback, but answer only clients that have a \
             key, and those are given out on loopback",
        ),
        (
            is_bare,
            "warning: this server listens beyond loopback without TLS, so tokens and data cross \
             the network in the clear; give it --tls-cert and --tls-key",
        ),
        (
            is_bare && port.is_some(),
            "warning: so do the keys of its datagram lanes, which whoever sees them can read and \
             forge",
        ),
        (
            is_far(listener) && port.is_some_and(|port| !is_far(port)),
            "warning: the datagram ports are on loopback, so other hosts' clients stay on TCP",
        ),
    ];
    remarks.into_iter().filter_map(|(is_so, remark)| is_so.then_some(remark))
}

/// The network and the first address of the datagram lane, if there is to be one.
fn lane(args: &ServeArgs) -> Result<Option<(Datagrams, &str)>> {
    let address = args.udp.as_deref();
    if args.device.eal_args.is_none() {
        return Ok(address.map(|address| (Datagrams::udp(), address)));
    }
    let own = address.and_then(|address| address.parse::<SocketAddrV4>().ok());
    let (own, address) = own.zip(address).ok_or_else(|| {
        Usage("--dpdk needs --udp IP:PORT, with the device's IPv4 address and first port".into())
    })?;
    Ok(Some((args.device.start(*own.ip(), workers(args))?, address)))
}

/// How many workers there will be. A device needs that before the server starts.
fn workers(args: &ServeArgs) -> usize {
    let set = args.settings.iter().rfind(|(key, _)| key == "workers").map(|(_, value)| value);
    let given = args.workers.as_ref().or(set).cloned().or_else(|| env::var(WORKERS_VARIABLE).ok());
    let cores = || thread::available_parallelism().map_or(1, usize::from);
    given.and_then(|text| text.trim().parse().ok()).unwrap_or_else(cores)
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

fn announce(common: &Common, args: &ServeArgs, server: &Server) -> io::Result<()> {
    let transport = if args.device.eal_args.is_some() { "dpdk" } else { "udp" };
    let ports: Vec<_> = server.datagram_addresses().iter().map(ToString::to_string).collect();
    if common.json {
        let mut ready = json!({ "address": server.address().to_string() });
        if !ports.is_empty() {
            ready["datagrams"] = json!({ "transport": transport, "addresses": ports });
        }
        return output::json(&ready);
    }
    // Both lines at once, for a reader that closes the pipe after the first.
    let lane = format!("\ndatagrams ({transport}) on {}", ports.join(", "));
    let lane = if ports.is_empty() { "" } else { &lane };
    io::stdout().write_all(format!("listening on {}{lane}\n", server.address()).as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operator_is_told_what_a_lane_exposes() {
        let (near, far) = ("127.0.0.1:1", "192.0.2.1:1");
        for (listener, port, is_open, has_tls, expected) in [
            (near, near, true, false, &["is open"][..]),
            (near, far, true, false, &["is open", "given out on loopback"]),
            (near, far, false, false, &[]),
            (far, far, false, false, &["without TLS", "keys of its datagram lanes"]),
            (far, far, false, true, &[]),
            (far, near, false, true, &["stay on TCP"]),
        ] {
            let said: Vec<_> =
                exposure(listener.parse().unwrap(), port.parse().ok(), is_open, has_tls).collect();
            assert_eq!(said.len(), expected.len(), "{said:?}");
            assert!(said.iter().zip(expected).all(|(line, part)| line.contains(part)), "{said:?}");
        }
    }
}
