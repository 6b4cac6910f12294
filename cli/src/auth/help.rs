//! A `--help` that ends with status 2, for commands whose status 0 says that a password was right.
//!
//! A script that passes on a user's name could otherwise be given the name `--help`.

use std::ffi::OsStr;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Args, Command, Error};

#[derive(Args)]
#[command(disable_help_flag = true)]
pub(super) struct FailingHelp {
    /// Print help, and end with status 2
    #[arg(short, long, value_parser = ShowHelp)]
    help: bool,
}

#[derive(Clone)]
struct ShowHelp;

impl TypedValueParser for ShowHelp {
    type Value = bool;

    fn parse_ref(&self, command: &Command, _: Option<&Arg>, value: &OsStr) -> Result<bool, Error> {
        if value == "false" {
            return Ok(false);
        }
        let message = format!("no password was checked\n\n{}", command.clone().render_help());
        Err(Error::raw(ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand, message))
    }
}
