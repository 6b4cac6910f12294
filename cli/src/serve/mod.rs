//! `serve`: runs a server until a signal stops it.

mod certificate;
mod cluster;
mod exposure;
mod file;
mod logging;
mod options;
mod secret;
mod values;

use std::io::{self, Write};
use std::net::SocketAddrV4;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};
use clap::Args;
use sd_notify::NotifyState;
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level;
use splinter_console::Usage;
use splinter_console::dpdk::DeviceArgs;
use splinter_console::{Common, output};
use splinter_server::{Config, Datagrams, Server};

use self::certificate::Certificate;
use self::exposure::Exposure;
use self::logging::Log;
use self::options::Options;
use self::secret::Secret;
use crate::allocator;

const DATA_DIR: &str = "./splinter-data";

#[derive(Args)]
pub(crate) struct ServeArgs {
    /// A TOML file of options and settings, below flags and variables in rank; `splinter config
    /// sample` prints one
    #[arg(long, value_name = "FILE", env = "SPLINTER_CONFIG", hide_env_values = true)]
    config: Option<PathBuf>,
    /// Check the configuration and the files that it names, and start nothing
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    options: Options,
    /// The number of worker threads
    #[arg(long, value_name = "N")]
    workers: Option<String>,
    /// A positive real: the larger, the sooner calls are pushed back
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    overload_k: Option<String>,
    /// Any setting that `splinter config get` lists, such as max-key-bytes=8KiB; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = key_and_value)]
    settings: Vec<(String, String)>,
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

/// All that was asked for, read and checked.
struct Plan {
    config: Config,
    options: Options,
    certificate: Option<Certificate>,
    is_open: bool,
}

impl Plan {
    fn new(args: &ServeArgs) -> Result<Self> {
        let (config, in_file) = match &args.config {
            Some(path) => file::read(path, Config::new())?,
            None => (Config::new(), Options::default()),
        };
        let options = args.options.clone().or(Options::from_environment()?).or(in_file);
        let mut config = with_options(with_settings(config, args)?, &options)?;
        let files = (args.options.admin_token_file.as_deref(), options.admin_token_file.as_deref());
        let admin_token = Secret::find_admin_token(files.0, files.1)?;
        let is_open = admin_token.is_none();
        if let Some(secret) = admin_token {
            config = secret.add_to(config, Config::admin_token)?;
        }
        if let Some(file) = &options.metrics_token_file {
            config = Secret::read(file)?.add_to(config, Config::metrics_token)?;
        }
        let certificate = options.tls_files()?.map(Certificate::read).transpose()?;
        config = certificate.iter().try_fold(config, |config, it| it.protect(config))?;
        config = options.cluster.read()?.into_iter().fold(config, Config::cluster);
        Ok(Self { config, options, certificate, is_open })
    }
}

fn with_settings(config: Config, args: &ServeArgs) -> Result<Config> {
    let named = [
        ("workers", &args.workers),
        ("overload-k", &args.overload_k),
        ("sync-window-ms", &args.sync_window_ms),
    ];
    let named = named.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    let mut settings = args.settings.iter().map(|(key, value)| (key.as_str(), value)).chain(named);
    Ok(settings
        .try_fold(config.with_environment()?, |config, (key, value)| config.set(key, value))?)
}

fn with_options(mut config: Config, options: &Options) -> Result<Config, Usage> {
    config = options.listen.iter().fold(config, Config::listen);
    config = options.resp.iter().fold(config, Config::resp);
    config = options.metrics.iter().fold(config, Config::metrics);
    if options.plaintext == Some(true) {
        config = config.plaintext();
    }
    if options.in_memory == Some(true) {
        return Ok(config);
    }
    let data_dir = options.data_dir.clone().unwrap_or(DATA_DIR.into());
    check_data_dir(&data_dir)?;
    Ok(config.data_dir(data_dir))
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

pub(crate) fn run(common: &Common, args: &ServeArgs) -> Result<()> {
    args.device.check()?;
    let plan = Plan::new(args)?;
    if args.check {
        plan.config.check_access()?;
        return Ok(match common.json {
            true => output::json(&json!({ "valid": true })),
            false => output::line("the configuration is valid"),
        }?);
    }
    let Options { log_format, log_level, .. } = plan.options;
    let log = Log::start(log_format.unwrap_or_default(), log_level.unwrap_or_default())?;
    let served = serve(common, args, plan, &log);
    log.wait();
    served
}

fn serve(common: &Common, args: &ServeArgs, plan: Plan, log: &Log) -> Result<()> {
    let Plan { mut config, options, certificate, is_open } = plan;
    prepare_process();
    if let Some((network, address)) = channel(&args.device, options.udp, config.workers())? {
        config = config.datagrams(network, address);
    }
    // Before the address is announced, so that a signal sent in answer to it is never missed.
    let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot watch for signals")?;

    #[cfg(feature = "wasm")]
    splinter_server::compile_apart(splinter_build::cache_dir().map(|dir| dir.join("modules")));
    let server = Server::start(config.trim_allocator(allocator::trim))?;
    if options.in_memory == Some(true) {
        tracing::warn!("this server keeps data in memory only; all of it is lost when it stops");
    }
    let exposure = Exposure {
        listener: server.address(),
        resp: server.resp_address(),
        metrics: server.metrics_address().filter(|_| options.metrics_token_file.is_some()),
        port: server.datagram_addresses().first().copied(),
        is_open,
        has_tls: certificate.is_some(),
    };
    exposure.warnings().for_each(|warning| tracing::warn!("{warning}"));
    log.wait();
    let announced = announce(common, args, &server);
    if announced.is_ok() {
        tell_systemd(NotifyState::Ready);
        wait_for_signal(&mut signals, &server, certificate);
        tell_systemd(NotifyState::Stopping);
        tracing::info!("stopping once the calls in flight are answered; a second signal stops now");
    }
    // A second signal does not wait for calls to finish. The log makes that safe.
    thread::spawn(move || signals.forever().next().map(low_level::emulate_default_handler));
    server.stop();
    tracing::info!("stopped");
    Ok(announced?)
}

fn prepare_process() {
    // Each connection takes a descriptor, and the usual soft limit is only 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    // A limit on file size is then a full disk, and does not kill the server.
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

fn wait_for_signal(signals: &mut Signals, server: &Server, certificate: Option<Certificate>) {
    thread::scope(|scope| {
        let (_running, receiver) = mpsc::sync_channel(0);
        certificate.map(|it| scope.spawn(move || it.follow(server, &receiver)));
        signals.forever().next();
    });
}

/// Does nothing unless systemd has started this process, and has asked to be told.
fn tell_systemd(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(false, &[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// The network and the first address of the datagram channel, if there is to be one.
fn channel(
    device: &DeviceArgs,
    address: Option<String>,
    workers: usize,
) -> Result<Option<(Datagrams, String)>> {
    if device.eal_args.is_none() {
        return Ok(address.map(|address| (Datagrams::udp(), address)));
    }
    let own = address.as_ref().and_then(|address| address.parse::<SocketAddrV4>().ok());
    let (own, address) = own.zip(address).ok_or_else(|| {
        Usage("--dpdk needs --udp IP:PORT, with the device's IPv4 address and first port".into())
    })?;
    Ok(Some((device.start(*own.ip(), workers)?, address)))
}

fn announce(common: &Common, args: &ServeArgs, server: &Server) -> io::Result<()> {
    let mut ready = json!({ "address": server.address().to_string() });
    let mut lines = format!("listening on {}\n", server.address());
    let ports: Vec<_> = server.datagram_addresses().iter().map(ToString::to_string).collect();
    if !ports.is_empty() {
        let transport = if args.device.eal_args.is_some() { "dpdk" } else { "udp" };
        lines += &format!("datagrams ({transport}) on {}\n", ports.join(", "));
        ready["datagrams"] = json!({ "transport": transport, "addresses": ports });
    }
    let others = [
        ("resp", "Redis clients", server.resp_address()),
        ("metrics", "metrics", server.metrics_address()),
    ];
    for (field, what, address) in others {
        if let Some(address) = address {
            lines += &format!("{what} on {address}\n");
            ready[field] = address.to_string().into();
        }
    }
    // All lines at once, for a reader that closes the pipe after the first.
    if common.json { output::json(&ready) } else { io::stdout().write_all(lines.as_bytes()) }
}
