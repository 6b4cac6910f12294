//! The `splinter` command: its options, and the module that each subcommand goes to.

#[cfg(target_os = "linux")]
mod allocator;
mod auth;
mod backup;
mod cluster;
mod config;
mod examples;
mod exit;
mod ext;
mod flags;
mod import;
mod invoke;
mod key;
mod ml;
#[cfg(not(target_os = "linux"))]
mod needs_linux;
#[cfg(target_os = "linux")]
mod plot;
mod records;
#[cfg(target_os = "linux")]
mod repair;
#[cfg(target_os = "linux")]
mod restore;
mod scan;
#[cfg(target_os = "linux")]
mod serve;
mod stats;
mod table;
mod tao;
mod tenant;
mod tls;
mod token;
mod top;
mod tuple;
mod value;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use splinter_console::{Common, Usage, output, text};

/// A multi-tenant in-memory key-value store that runs each call where it is cheapest.
#[derive(Parser)]
#[command(name = "splinter", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Run a server until it is interrupted
    #[cfg(target_os = "linux")]
    Serve(serve::ServeArgs),
    /// Check that the server answers
    Ping,
    /// Print a value: its exact bytes, unless to a terminal
    Get(records::GetArgs),
    /// Write a value; a table appears on its first write
    Put(records::PutArgs),
    /// Remove a key
    Del(records::RecordArgs),
    /// Print a table's records, one a line with a tab between key and value; an ordered table's in order
    Scan(scan::ScanArgs),
    /// List, order and drop tables
    #[command(subcommand)]
    Table(table::TableCommand),
    /// Call a function
    Invoke(invoke::InvokeArgs),
    /// Print a read-only function's result, and a line for each new one
    Watch(invoke::CallArgs),
    /// Start, build, install, list, roll back and remove extensions
    #[command(subcommand)]
    Ext(ext::ExtCommand),
    /// Add, list, move, export, import and remove tenants, and set their quotas
    #[command(subcommand)]
    Tenant(tenant::TenantCommand),
    /// Add, list and revoke a tenant's tokens
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// Show a cluster's servers and tenants, and take a server out
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Show and change the server's settings
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Show the workers' load, where each function ran, and where a tenant's time goes
    Stats,
    /// Watch load, latency and placement live, and tune k
    Top(top::TopArgs),
    /// Copy all of a live server's data, as of one instant, into a file
    Backup(backup::BackupArgs),
    /// Check a backup, and make a data directory of it
    #[cfg(target_os = "linux")]
    Restore(restore::RestoreArgs),
    /// Copy the strings of a Redis database, with their deadlines, into a table
    Import(import::ImportArgs),
    /// Say what a damaged data directory has lost, and with --force go on without that
    #[cfg(target_os = "linux")]
    Repair(repair::RepairArgs),
    /// Make a certificate for a server
    #[command(subcommand)]
    Tls(tls::TlsCommand),
    /// Load and query a social graph
    Tao(tao::TaoArgs),
    /// Train a classifier and score rows with it
    Ml(ml::MlArgs),
    /// Add users and check their passwords
    Auth(auth::AuthArgs),
    /// Measure a workload under each placement
    #[cfg(target_os = "linux")]
    Bench(splinter_bench::BenchArgs),
    /// Draw figures from the results and traces that bench or demo saved
    #[cfg(target_os = "linux")]
    Plot(plot::PlotArgs),
    /// Show pushback at work on a social graph, with a server of its own
    #[cfg(target_os = "linux")]
    Demo(splinter_bench::DemoArgs),
    /// Measure and draw the papers' figures, with a server of its own
    #[cfg(target_os = "linux")]
    Figures(splinter_figures::FiguresArgs),
    /// Print a script that makes a shell complete these commands
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    #[cfg(not(target_os = "linux"))]
    #[command(aliases = needs_linux::COMMANDS, hide = true)]
    NeedsLinux(needs_linux::AnyArgs),
}

fn main() -> ExitCode {
    #[cfg(all(feature = "wasm", target_os = "linux"))]
    splinter_server::compile_if_asked();
    let words: Vec<_> = env::args_os().collect();
    match parse(&words) {
        Ok(Cli { command, common }) => {
            run(&common, command).unwrap_or_else(|error| exit::report(&error, common.json))
        }
        Err(error) => refuse(&error, &words),
    }
}

fn command() -> clap::Command {
    flags::hide_unused(examples::add(Cli::command()))
}

fn parse(words: &[OsString]) -> Result<Cli, clap::Error> {
    let parse = |words: Vec<_>| {
        let mut command = command();
        let matches = command.try_get_matches_from_mut(words)?;
        flags::check(&command, &matches)
            .map_err(|Usage(why)| clap::Error::raw(ErrorKind::ArgumentConflict, why))?;
        Cli::from_arg_matches(&matches)
    };
    parse(words.to_vec()).or_else(|error| {
        match parse(words.iter().map(invoke::mark_negative_float).collect()) {
            Ok(cli @ Cli { command: Command::Invoke(_) | Command::Watch(_), .. }) => Ok(cli),
            _ => Err(error),
        }
    })
}

/// Ends a command line that asks for help or cannot be read. The latter is an error like any other.
fn refuse(error: &clap::Error, words: &[OsString]) -> ExitCode {
    let json = words.iter().take_while(|word| *word != "--").any(|word| word == "--json");
    let shows_help = error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
    if !error.use_stderr() || (shows_help && !json) {
        error.exit();
    }
    let mut message = error.to_string();
    // It may quote a word, or the part of one after `=`.
    for word in words.iter().map(|word| word.to_string_lossy()) {
        let url = word.find("://").map_or("", |start| &word[start..]);
        message = message.replace(url, &text::without_password(url));
    }
    let message = message.trim_start_matches("error: ").trim_end();
    exit::report(&Usage(message.into()).into(), json)
}

fn completions(common: &Common, shell: clap_complete::Shell) -> std::io::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "splinter", &mut script);
    let script = String::from_utf8_lossy(&script);
    match common.json {
        true => output::json(&serde_json::json!({ "script": script })),
        false => output::line(script.trim_end()),
    }
}

fn run(common: &Common, command: Command) -> Result<ExitCode> {
    match command {
        #[cfg(target_os = "linux")]
        Command::Serve(args) => serve::run(common, &args)?,
        Command::Ping => records::ping(common)?,
        Command::Get(args) => records::get(common, &args)?,
        Command::Put(args) => records::put(common, args)?,
        Command::Del(args) => records::del(common, &args)?,
        Command::Scan(args) => scan::run(common, &args)?,
        Command::Table(command) => table::run(common, command)?,
        Command::Invoke(args) => invoke::run(common, &args)?,
        Command::Watch(args) => invoke::watch(common, &args)?,
        Command::Ext(command) => ext::run(common, command)?,
        Command::Tenant(command) => tenant::run(common, command)?,
        Command::Token(command) => token::run(common, command)?,
        Command::Cluster(command) => cluster::run(common, command)?,
        Command::Config(command) => config::run(common, command)?,
        Command::Stats => stats::run(common)?,
        Command::Top(args) => top::run(common, &args)?,
        Command::Completions { shell } => completions(common, shell)?,
        Command::Backup(args) => backup::run(common, &args)?,
        #[cfg(target_os = "linux")]
        Command::Restore(args) => restore::run(common, &args)?,
        Command::Import(args) => import::run(common, &args)?,
        #[cfg(target_os = "linux")]
        Command::Repair(args) => repair::run(common, &args)?,
        Command::Tls(command) => tls::run(common, command)?,
        Command::Tao(args) => tao::run(common, args)?,
        Command::Ml(args) => ml::run(common, args)?,
        Command::Auth(args) => auth::run(common, args)?,
        #[cfg(target_os = "linux")]
        Command::Plot(args) => plot::run(common, &args)?,
        #[cfg(target_os = "linux")]
        Command::Figures(args) => {
            plot::announce(&splinter_figures::run(common, &args)?, common.json)?
        }
        #[cfg(target_os = "linux")]
        Command::Bench(args) => return splinter_bench::bench(common, args),
        #[cfg(target_os = "linux")]
        Command::Demo(args) => return splinter_bench::demo(common, args),
        #[cfg(not(target_os = "linux"))]
        Command::NeedsLinux(_) => Err(needs_linux::refusal())?,
    }
    Ok(ExitCode::SUCCESS)
}
