//! The `splinter` command: its options, and the module that each subcommand goes to.

mod exit;
mod output;

use std::env;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use pollster::block_on;
use splinter_client::Client;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A multi-tenant in-memory key-value store that runs each call where it is cheapest.
#[derive(Parser)]
#[command(name = "splinter", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

/// The options that every command takes.
#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Common {
    // Clap does not read the variable, because only the flag may send a benchmark elsewhere.
    /// The server's address [env: SPLINTER_SERVER] [default: 127.0.0.1:7450]
    #[arg(long, global = true, value_name = "ADDR")]
    pub(crate) server: Option<String>,
    /// The secret to authenticate with
    #[arg(long, global = true, env = "SPLINTER_TOKEN", hide_env_values = true)]
    pub(crate) token: Option<String>,
    /// The tenant to work in [default: the token's, or else `default`]
    #[arg(long, global = true, env = "SPLINTER_TENANT", hide_env_values = true)]
    pub(crate) tenant: Option<String>,
    /// Print the result, or the error, as one JSON object
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl Common {
    /// The server's address: the flag, or else `SPLINTER_SERVER`, or else the default.
    pub(crate) fn address(&self) -> String {
        let variable = || env::var("SPLINTER_SERVER").ok().filter(|address| !address.is_empty());
        let given = self.server.clone().or_else(variable);
        given.unwrap_or_else(|| splinter_wire::DEFAULT_ADDRESS.into())
    }

    /// Opens a session with the server.
    pub(crate) fn connect(&self) -> Result<Client> {
        let builder = Client::builder()
            .tenant(self.tenant.as_deref().unwrap_or_default())
            .token(self.token.as_deref().unwrap_or_default());
        Ok(block_on(builder.connect(self.address()))?)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Check that the server answers
    Ping,
}

fn main() -> ExitCode {
    let Cli { command, common } = Cli::parse();
    run(&common, command).unwrap_or_else(|error| exit::report(&error, common.json))
}

fn run(common: &Common, command: Command) -> Result<ExitCode> {
    match command {
        Command::Ping => block_on(common.connect()?.ping())?,
    }
    Ok(ExitCode::SUCCESS)
}
