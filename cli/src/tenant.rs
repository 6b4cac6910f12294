//! `tenant`: adds, lists and removes tenants.

use anyhow::Result;
use clap::Subcommand;
use indicatif::BinaryBytes;
use serde_json::json;
use splinter_wire::control::{Answer, Command, Tenant};

use crate::control::{ask, unexpected};
use crate::text::printable;
use crate::{Common, output};

#[derive(Subcommand)]
pub(crate) enum TenantCommand {
    /// Add a tenant, and print a token that may invoke, read and write in it
    Add {
        /// The tenant's name
        name: String,
    },
    /// List the tenants and what they hold
    List,
    /// Remove a tenant
    Remove {
        /// The tenant's name
        name: String,
        /// Remove it even if it has data, which is lost
        #[arg(long)]
        force: bool,
    },
}

pub(crate) fn run(common: &Common, command: TenantCommand) -> Result<()> {
    match command {
        TenantCommand::Add { name } => add(common, name),
        TenantCommand::List => list(common),
        TenantCommand::Remove { name, force } => remove(common, &name, force),
    }
}

fn add(common: &Common, name: String) -> Result<()> {
    let Answer::Token { token, secret } = ask(&common.connect()?, Command::AddTenant { name })?
    else {
        return Err(unexpected());
    };
    if common.json {
        output::json(&json!({
            "tenant": token.tenant,
            "token": secret,
            "token_id": token.id,
            "rights": token.rights.names().collect::<Vec<_>>(),
        }))?;
    } else {
        output::line(printable(&secret))?;
    }
    Ok(())
}

fn list(common: &Common) -> Result<()> {
    let Answer::Tenants { tenants } = ask(&common.connect()?, Command::ListTenants)? else {
        return Err(unexpected());
    };
    if common.json {
        return Ok(output::json(&json!({ "tenants": tenants }))?);
    }
    let row = |it: &Tenant| {
        [it.name.clone(), it.records.to_string(), it.extensions.to_string(), memory(it)]
    };
    Ok(output::table(["tenant", "records", "extensions", "memory"], tenants.iter().map(row))?)
}

fn remove(common: &Common, name: &str, force: bool) -> Result<()> {
    ask(&common.connect()?, Command::RemoveTenant { name: name.into(), force })?;
    if common.json {
        output::json(&json!({ "removed": name }))?;
    }
    Ok(())
}

/// The memory that a tenant uses, against its quota if it has one.
pub(crate) fn memory(tenant: &Tenant) -> String {
    let quota = tenant.quota_bytes.map(|bytes| format!(" of {}", BinaryBytes(bytes)));
    format!("{}{}", BinaryBytes(tenant.used_bytes), quota.unwrap_or_default())
}
