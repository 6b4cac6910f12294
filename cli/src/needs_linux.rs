//! The refusal that takes the place of the commands which only Linux has.

use std::ffi::OsString;

use clap::Args;
use splinter_console::Usage;

pub(crate) const COMMANDS: [&str; 7] =
    ["serve", "restore", "repair", "bench", "plot", "demo", "figures"];

#[derive(Args)]
#[command(disable_help_flag = true)]
pub(crate) struct AnyArgs {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

pub(crate) fn refusal() -> Usage {
    Usage(format!(
        "this command needs Linux. Here splinter talks to a server that runs elsewhere, and lacks \
         these commands: {}",
        COMMANDS.join(", ")
    ))
}
