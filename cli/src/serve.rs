//! `serve`: runs a server until a signal stops it.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use splinter_server::{Config, Server, StartError};

use crate::exit::Usage;
use crate::{Common, output};

#[derive(Args)]
pub(crate) struct ServeArgs {
    /// The loopback address to listen on; with port 0 the system picks one
    #[arg(long, value_name = "ADDR", default_value = splinter_wire::DEFAULT_ADDRESS)]
    listen: String,
    /// The number of worker threads
    #[arg(long, value_name = "N")]
    workers: Option<String>,
    /// A positive real: the larger, the sooner calls are pushed back
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    overload_k: Option<String>,
    /// Any setting that `splinter config get` lists, such as max-key-bytes=8KiB; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = key_and_value)]
    settings: Vec<(String, String)>,
    /// Keep data in memory only, which this release always does
    #[arg(long, conflicts_with = "data_dir")]
    in_memory: bool,
    // Known only so that the refusal can give its reason.
    #[arg(long, hide = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

pub(crate) fn run(common: &Common, args: &ServeArgs) -> Result<()> {
    if args.data_dir.is_some() {
        Err(Usage("--data-dir: this release has no log, and keeps data in memory only".into()))?;
    }
    if common.server.is_some() {
        Err(Usage("--server names a server to talk to; `serve` takes --listen".into()))?;
    }
    let config = config(args)?;
    tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false).init();
    // Each connection takes a descriptor, and the usual soft limit is only 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    // Before the address is announced, so that a signal sent in answer to it is never missed.
    let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot watch for signals")?;

    let server = Server::start(config)?;
    output::note("note: this server keeps data in memory only; all of it is lost when it stops");
    output::note("note: this server is open: it has no authentication, and serves loopback only");
    let announced = announce(common, &server);
    if announced.is_ok() {
        signals.forever().next();
    }
    server.stop();
    Ok(announced?)
}

fn config(args: &ServeArgs) -> Result<Config, StartError> {
    let named = [("workers", &args.workers), ("overload-k", &args.overload_k)];
    let named = named.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    let mut settings = args.settings.iter().map(|(key, value)| (key.as_str(), value)).chain(named);
    let config = Config::new().listen(&args.listen).with_environment()?;
    settings.try_fold(config, |config, (key, value)| config.set(key, value))
}

fn announce(common: &Common, server: &Server) -> io::Result<()> {
    if common.json {
        output::json(&json!({ "address": server.address().to_string() }))
    } else {
        output::line(format_args!("listening on {}", server.address()))
    }
}
