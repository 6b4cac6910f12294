//! `auth`: adds users, and checks and changes their passwords.

mod help;
mod open;
mod password;
mod transfer;

use anyhow::Result;
use clap::{Args, Subcommand, value_parser};
use pollster::block_on;
use serde_json::json;
use splinter_auth::{COST_DEFAULT, COST_MAX, COST_MIN};
use splinter_client::{ErrorKind, Placement};
use splinter_console::{Common, output};
use splinter_wire::Failure;

use self::help::FailingHelp;
use self::open::open;
use self::password::Wanted;

#[derive(Args)]
pub(crate) struct AuthArgs {
    #[command(subcommand)]
    command: AuthCommand,
}

#[derive(Subcommand)]
enum AuthCommand {
    /// Add a user, with the password on standard input
    Add(NewPasswordArgs),
    /// Check the password on standard input; the status is 1 if it is wrong
    Check {
        #[command(flatten)]
        args: UserArgs,
        #[command(flatten)]
        help: FailingHelp,
    },
    /// Set a new password; standard input has the current one, and the new one on the next line
    Change {
        #[command(flatten)]
        args: NewPasswordArgs,
        /// Take only the new password, without the current one; this needs the right `write`
        #[arg(long)]
        reset: bool,
        #[command(flatten)]
        help: FailingHelp,
    },
    /// Remove a user
    Remove {
        /// The user's name
        user: String,
    },
    /// Add the users of an htpasswd file that has bcrypt hashes
    Import(transfer::ImportArgs),
    /// Print every user as an htpasswd file
    Export,
}

#[derive(Args)]
struct UserArgs {
    /// The user's name
    user: String,
    /// Where the hashing runs: auto, asfp, server or client
    #[arg(long, default_value_t, value_name = "P")]
    placement: Placement,
}

#[derive(Args)]
struct NewPasswordArgs {
    #[command(flatten)]
    whose: UserArgs,
    /// The cost of the hash, from 4 to 14; each step doubles the work
    #[arg(long, default_value_t = COST_DEFAULT, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(i64::from(COST_MIN)..=i64::from(COST_MAX)))]
    cost: u32,
}

pub(crate) fn run(common: &Common, AuthArgs { command }: AuthArgs) -> Result<()> {
    match command {
        AuthCommand::Add(args) => add(common, args),
        AuthCommand::Check { args, .. } => check(common, args),
        AuthCommand::Change { args, reset: false, .. } => change(common, args),
        AuthCommand::Change { args, reset: true, .. } => reset(common, args),
        AuthCommand::Remove { user } => remove(common, &user),
        AuthCommand::Import(args) => transfer::import(common, &args),
        AuthCommand::Export => transfer::export(common),
    }
}

fn add(common: &Common, NewPasswordArgs { whose, cost }: NewPasswordArgs) -> Result<()> {
    let (auth, user) = (open(common, whose.placement)?.with_cost(cost), &whose.user);
    let [password] = password::read([Wanted::New])?;
    if !block_on(auth.add(user, password))? {
        let message = format!("there is a user {user:?} already; `auth change` sets a password");
        Err(Failure::new(ErrorKind::Exists, message))?;
    }
    report(common, user, "added")
}

fn check(common: &Common, UserArgs { user, placement }: UserArgs) -> Result<()> {
    let auth = open(common, placement)?;
    let [password] = password::read([Wanted::Current])?;
    block_on(auth.check(&user, password))?.then_some(()).ok_or_else(wrong_password)?;
    report(common, &user, "verified")
}

fn change(common: &Common, NewPasswordArgs { whose, cost }: NewPasswordArgs) -> Result<()> {
    let (auth, user) = (open(common, whose.placement)?.with_cost(cost), &whose.user);
    let [current, password] = password::read([Wanted::Current, Wanted::New])?;
    block_on(auth.change(user, current, password))?.then_some(()).ok_or_else(wrong_password)?;
    report(common, user, "changed")
}

fn reset(common: &Common, NewPasswordArgs { whose, cost }: NewPasswordArgs) -> Result<()> {
    let (auth, user) = (open(common, whose.placement)?.with_cost(cost), &whose.user);
    let [password] = password::read([Wanted::New])?;
    block_on(auth.reset(user, password))?.then_some(()).ok_or_else(|| no_such_user(user))?;
    report(common, user, "changed")
}

fn remove(common: &Common, user: &str) -> Result<()> {
    let auth = open(common, Placement::Auto)?;
    block_on(auth.remove(user))?.then_some(()).ok_or_else(|| no_such_user(user))?;
    report(common, user, "removed")
}

/// The same for an unknown user, so that it can be shown to whoever tried.
fn wrong_password() -> Failure {
    Failure::new(ErrorKind::Function, "wrong user or password")
}

fn no_such_user(user: &str) -> Failure {
    Failure::new(ErrorKind::NotFound, format!("there is no user {user:?}"))
}

fn report(common: &Common, user: &str, done: &str) -> Result<()> {
    if common.json {
        output::json(&json!({ "user": user, done: true }))?;
    } else {
        output::line(format_args!("{done} {}", splinter_console::text::printable(user)))?;
    }
    Ok(())
}
