//! `token`: adds, lists and revokes a tenant's tokens.

use std::io;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use clap::Subcommand;
use indicatif::HumanDuration;
use serde_json::json;
use splinter_console::control::{ask, unexpected};
use splinter_console::text::printable;
use splinter_console::{Common, output};
use splinter_wire::control::{Answer, Command, Token};
use splinter_wire::{ErrorKind, Failure, Rights};

#[derive(Subcommand)]
pub(crate) enum TokenCommand {
    /// Add a token to the tenant, and print its secret, which is never shown again
    Add {
        /// Some of invoke, read, write, install, install-wasm and administer
        #[arg(long, value_name = "R,...", default_value_t = Rights::APPLICATION)]
        rights: Rights,
        /// Something to recognise it by in `token list`
        #[arg(long, value_name = "TEXT")]
        label: Option<String>,
    },
    /// List the tenant's tokens, without their secrets
    List,
    /// Revoke a token, also on the connections that are using it
    Revoke {
        /// The token's public id, which `token list` shows
        id: String,
    },
}

pub(crate) fn run(common: &Common, command: TokenCommand) -> Result<()> {
    match command {
        TokenCommand::Add { rights, label } => add(common, rights, label.unwrap_or_default()),
        TokenCommand::List => list(common),
        TokenCommand::Revoke { id } => revoke(common, &id),
    }
}

fn add(common: &Common, rights: Rights, label: String) -> Result<()> {
    let answer = ask(&common.connect()?, Command::AddToken { rights, label })?;
    let Answer::Token { token, secret } = answer else { return Err(unexpected()) };
    Ok(print_new(common, &token, &secret)?)
}

/// Prints the secret alone on standard output, so that a script can capture it.
pub(crate) fn print_new(common: &Common, token: &Token, secret: &str) -> io::Result<()> {
    let Token { id, tenant, rights, label, .. } = token;
    if common.json {
        return output::json(&json!({
            "tenant": tenant,
            "token": secret,
            "token_id": id,
            "rights": rights.names().collect::<Vec<_>>(),
            "label": label,
        }));
    }
    output::note(format_args!(
        "added the token {id} to {tenant}, with the rights {rights}; its secret is shown only once"
    ));
    output::line(printable(secret))
}

fn tokens(common: &Common) -> Result<Vec<Token>> {
    match ask(&common.connect()?, Command::ListTokens)? {
        Answer::Tokens { tokens } => Ok(tokens),
        _ => Err(unexpected()),
    }
}

fn list(common: &Common) -> Result<()> {
    let tokens = tokens(common)?;
    if common.json {
        // On the wire the rights are a set of bits, which a script should not have to know.
        let described = |Token { id, tenant, rights, label, created_s }: &Token| {
            let rights: Vec<_> = rights.names().collect();
            json!({
                "id": id,
                "tenant": tenant,
                "rights": rights,
                "label": label,
                "created_s": created_s,
            })
        };
        let tokens: Vec<_> = tokens.iter().map(described).collect();
        return Ok(output::json(&json!({ "tokens": tokens }))?);
    }
    if tokens.is_empty() {
        output::note("the tenant has no tokens; `splinter token add` adds one");
        return Ok(());
    }
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    let row = |it: &Token| {
        let age = HumanDuration(now.saturating_sub(Duration::from_secs(it.created_s)));
        [it.id.clone(), it.rights.to_string(), age.to_string(), it.label.clone()]
    };
    Ok(output::table(["id", "rights", "age", "label"], tokens.iter().map(row))?)
}

fn revoke(common: &Common, id: &str) -> Result<()> {
    // The operator could revoke any tenant's.
    if let Some(tenant) = common.named_tenant()
        && tokens(common)?.iter().all(|token| token.id != id)
    {
        let message = format!("the tenant {tenant:?} has no token {id:?}");
        Err(Failure::new(ErrorKind::NotFound, message))?;
    }
    ask(&common.connect_to_either()?, Command::RevokeToken { id: id.into() })?;
    if common.json {
        output::json(&json!({ "revoked": id }))?;
    }
    Ok(())
}
