//! `tenant`: adds, lists, moves, exports, imports and removes tenants, and sets their quotas.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Subcommand;
use indicatif::BinaryBytes;
use serde_json::json;
use splinter_console::control::{ask, unexpected};
use splinter_console::text::{UNMEASURED, counted, printable};
use splinter_console::{Common, output};
use splinter_transfer::{CheckedExport, Contents, Draft, ImportOptions, connect_or_add};
use splinter_wire::control::{Answer, Command, Tenant};

use crate::{cluster, token};

#[derive(Subcommand)]
pub(crate) enum TenantCommand {
    /// Add a tenant, and print a token that may invoke, read and write in it
    Add {
        /// The tenant's name
        name: String,
    },
    /// List the tenants, what they hold, and their quotas
    List,
    /// Limit the memory that a tenant's records and code may take
    Quota {
        /// The tenant's name
        name: String,
        /// A size such as 512MiB, or `default` to follow the setting tenant-memory-bytes
        #[arg(value_name = "SIZE|default", value_parser = Quota::parse)]
        quota: Quota,
    },
    /// Move a tenant to another server of the cluster while it is being served, and wait for that
    Move {
        /// The tenant's name
        name: String,
        /// The server's name
        node: String,
    },
    /// Write a tenant's tables, records and extensions, as of one instant, to a file
    Export {
        /// The tenant's name
        #[arg(value_parser = one_tenant)]
        name: String,
        /// The file to write. One that is there is replaced only once the new one has been checked
        file: PathBuf,
    },
    /// Check a file from `tenant export`, and write what it holds to a tenant
    Import {
        /// The tenant's name; one that does not exist is added
        #[arg(value_parser = one_tenant)]
        name: String,
        /// A file that `splinter tenant export` wrote
        file: PathBuf,
        /// Import even if the tenant has data; the file's records and extensions replace those of the same key or name
        #[arg(long)]
        force: bool,
        /// As the operator, load the file's native code unchecked instead of compiling its source
        #[arg(long)]
        trust_code: bool,
        /// Leave the file's extensions out
        #[arg(long, conflicts_with = "trust_code")]
        no_extensions: bool,
    },
    /// Remove a tenant
    Remove {
        /// The tenant's name
        name: String,
        /// Remove it even if it has data, which is lost
        #[arg(long)]
        force: bool,
    },
}

/// A tenant's own quota in bytes, or none to follow the server's setting.
#[derive(Clone)]
pub(crate) struct Quota(Option<u64>);

impl Quota {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if text == "default" {
            return Ok(Self(None));
        }
        let expected = "expected `default`, or a whole number that may end in KiB, MiB, GiB or TiB";
        splinter_wire::parse_size(text).map(|bytes| Self(Some(bytes))).ok_or(expected)
    }
}

/// Refuses the names that a session takes to mean its default tenant, or none.
fn one_tenant(name: &str) -> Result<String, &'static str> {
    let is_name = !name.is_empty() && name != splinter_wire::NO_TENANT;
    is_name.then(|| name.into()).ok_or("expected a tenant's name")
}

pub(crate) fn run(common: &Common, command: TenantCommand) -> Result<()> {
    match command {
        TenantCommand::Add { name } => add(common, name),
        TenantCommand::List => list(common),
        TenantCommand::Quota { name, quota } => set_quota(common, name, quota),
        TenantCommand::Move { name, node } => cluster::move_tenant(common, &name, &node),
        TenantCommand::Export { name, file } => export(common, &name, &file),
        TenantCommand::Import { name, file, force, trust_code, no_extensions } => {
            import(common, &name, &file, ImportOptions { force, trust_code, no_extensions })
        }
        TenantCommand::Remove { name, force } => remove(common, &name, force),
    }
}

fn add(common: &Common, name: String) -> Result<()> {
    let Answer::Token { token, secret } =
        ask(&common.connect_to_server()?, Command::AddTenant { name })?
    else {
        return Err(unexpected());
    };
    Ok(token::print_new(common, &token, &secret)?)
}

fn list(common: &Common) -> Result<()> {
    let Answer::Tenants { tenants } = ask(&common.connect_to_server()?, Command::ListTenants)?
    else {
        return Err(unexpected());
    };
    if common.json {
        return Ok(output::json(&json!({ "tenants": tenants }))?);
    }
    let row = |it: &Tenant| {
        [
            it.name.clone(),
            it.records.to_string(),
            it.extensions.to_string(),
            BinaryBytes(it.used_bytes).to_string(),
            it.quota_bytes.map_or("none".into(), |bytes| BinaryBytes(bytes).to_string()),
        ]
    };
    if tenants.iter().all(|it| it.server.is_none()) {
        let headings = ["tenant", "records", "extensions", "memory", "quota"];
        return Ok(output::table(headings, tenants.iter().map(row))?);
    }
    let placed = |it: &Tenant| {
        let [_, records, extensions, memory, quota] =
            row(it).map(|cell| if it.is_unreachable { UNMEASURED.into() } else { cell });
        [it.name.clone(), it.server.clone().unwrap_or_default(), records, extensions, memory, quota]
    };
    let headings = ["tenant", "server", "records", "extensions", "memory", "quota"];
    Ok(output::table(headings, tenants.iter().map(placed))?)
}

fn set_quota(common: &Common, name: String, Quota(bytes): Quota) -> Result<()> {
    let answer = ask(&common.connect_to_server()?, Command::SetQuota { name, bytes })?;
    let Answer::Tenants { tenants } = answer else { return Err(unexpected()) };
    let [tenant] = &tenants[..] else { return Err(unexpected()) };
    if tenant.quota_bytes.is_some_and(|quota| tenant.used_bytes > quota) {
        output::note("note: the tenant is over its quota; it keeps its data, but cannot add to it");
    }
    if common.json {
        output::json(&json!({ "tenant": tenant }))?;
    } else {
        output::line(format_args!("{}: {}", printable(&tenant.name), memory(tenant)))?;
    }
    Ok(())
}

fn export(common: &Common, name: &str, file: &Path) -> Result<()> {
    let draft = Draft::new(file)?;
    let contents = splinter_transfer::export(&common.connect_to_tenant(name)?, draft)?;
    print_contents(common, name, file, contents, format!("exported {name} to {file:?}"))
}

fn import(common: &Common, name: &str, file: &Path, options: ImportOptions) -> Result<()> {
    let export = CheckedExport::open(file, options)?;
    let contents = export.import(&connect_or_add(common, name)?, options)?;
    print_contents(common, name, file, contents, format!("imported {file:?} into {name}"))
}

fn print_contents(
    common: &Common,
    name: &str,
    file: &Path,
    contents: Contents,
    done: String,
) -> Result<()> {
    if common.json {
        let mut json = json!(contents);
        (json["tenant"], json["file"]) = (name.into(), file.to_string_lossy().into());
        return Ok(output::json(&json)?);
    }
    let Contents { records, tables, extensions, .. } = contents;
    let (records, tables) = (counted(records, "record"), counted(tables, "table"));
    let line = format!("{done}: {records} in {tables}, and {}", counted(extensions, "extension"));
    Ok(output::line(printable(&line))?)
}

fn remove(common: &Common, name: &str, force: bool) -> Result<()> {
    ask(&common.connect_to_server()?, Command::RemoveTenant { name: name.into(), force })?;
    if common.json {
        output::json(&json!({ "removed": name }))?;
    }
    Ok(())
}

/// The memory that a tenant uses, against its quota if it has one.
pub(crate) fn memory(tenant: &Tenant) -> String {
    let used = BinaryBytes(tenant.used_bytes);
    match tenant.quota_bytes {
        Some(quota) => {
            let percent = 100.0 * tenant.used_bytes as f64 / quota as f64;
            format!("{used} of a quota of {} ({percent:.0}%)", BinaryBytes(quota))
        }
        None => format!("{used} with no quota"),
    }
}
