//! `cluster` and `tenant move`: where tenants are, and moving them.
//!
//! The servers do the moving. These commands only begin it and watch, so they can be interrupted.

use std::io::{IsTerminal, stdin};
use std::time::Instant;

use anyhow::Result;
use clap::Subcommand;
use indicatif::BinaryBytes;
use serde_json::json;
use splinter_console::Usage;
use splinter_console::control::ask;
use splinter_console::moves::{await_drained, describe, move_and_wait, status};
use splinter_console::text::counted;
use splinter_console::text::{UNMEASURED, printable};
use splinter_console::{Common, output};
use splinter_wire::control::GroupStats;
use splinter_wire::control::ServerRole;
use splinter_wire::control::{ClusterStatus, Command, ServerStatus, TenantStatus};

#[derive(Subcommand)]
pub(crate) enum ClusterCommand {
    /// Show the servers, where each tenant is, and the moves that are under way
    Status,
    /// Make a standby its group's primary
    Promote {
        /// The server's name
        node: String,
        /// Promote it though it is not in sync, and give up the writes that it lacks
        #[arg(long)]
        force: bool,
    },
    /// Move all of a group's tenants to the others, and give it no more
    Drain {
        /// The group's name
        node: String,
        /// Stop draining it, and let it take tenants again
        #[arg(long)]
        undo: bool,
    },
    /// Forget a server that has been stopped for good
    Remove {
        /// The server's name
        node: String,
        /// Forget it even if it holds tenants, whose data is lost. Never start it again
        #[arg(long)]
        force: bool,
    },
}

pub(crate) fn run(common: &Common, command: ClusterCommand) -> Result<()> {
    let client = common.connect_to_server()?;
    match command {
        ClusterCommand::Status => print_status(common, &status(&client, None)?),
        ClusterCommand::Drain { node, undo } => {
            ask(&client, Command::DrainServer { server: node.clone(), drains: !undo })?;
            if !undo {
                await_drained(&client, &node)?;
            }
            let state = if undo { "takes tenants again" } else { "has no tenants, and takes none" };
            conclude(
                common,
                &json!({ "server": node, "is_draining": !undo }),
                &format!("{node} {state}"),
            )
        }
        ClusterCommand::Promote { node, force } => {
            if force {
                confirm_stopped("every other server of its group is")?;
            }
            ask(&client, Command::Promote { server: node.clone(), force })?;
            conclude(common, &json!({ "primary": node }), &format!("{node} is its group's primary"))
        }
        ClusterCommand::Remove { node, force } => {
            if force {
                confirm_stopped(&format!("{node} is"))?;
            }
            ask(&client, Command::RemoveServer { server: node.clone(), force })?;
            conclude(
                common,
                &json!({ "removed": node }),
                &format!("{node} is no longer in the cluster"),
            )
        }
    }
}

/// A server that is only cut off may go on serving, and the cluster cannot tell. In a script, `--force`
/// itself is the operator's word.
fn confirm_stopped(subject: &str) -> Result<()> {
    if !stdin().is_terminal() {
        return Ok(());
    }
    output::note(format_args!(
        "A server that is only cut off would go on serving. Type yes if {subject} stopped:"
    ));
    match stdin().lines().next().transpose()? {
        Some(line) if line.trim() == "yes" => Ok(()),
        _ => Err(Usage("that was not confirmed, so nothing was changed".into()).into()),
    }
}

/// A server's place in its group, for `stats` and `top`.
pub(crate) fn describe_group(group: &GroupStats) -> String {
    let GroupStats { name, role, epoch, lag_bytes, failovers, moves, .. } = group;
    let (role, lag) = (role.name(), BinaryBytes(*lag_bytes));
    let (failovers, moves) = (counted(*failovers, "failover"), counted(*moves, "move"));
    format!("{role} of {name} in epoch {epoch}, lag {lag}, {failovers}, {moves}")
}

fn conclude(common: &Common, object: &serde_json::Value, line: &str) -> Result<()> {
    Ok(if common.json { output::json(object) } else { output::line(printable(line)) }?)
}

fn print_status(common: &Common, status: &ClusterStatus) -> Result<()> {
    if common.json {
        return Ok(output::json(status)?);
    }
    let server = |it: &ServerStatus| {
        let state = format!(
            "{}{}",
            match (&it.trouble, &it.hindrance) {
                (Some(_), _) => "down",
                (None, Some(_)) => "waiting",
                (None, None) => "up",
            },
            if it.is_draining { ", draining" } else { "" }
        );
        let size =
            |bytes: Option<u64>| bytes.map_or(UNMEASURED.into(), |it| BinaryBytes(it).to_string());
        [
            it.name.clone(),
            it.group.clone(),
            it.role.name().into(),
            it.epoch.to_string(),
            it.address.clone(),
            state,
            it.tenants.to_string(),
            size(it.used_bytes),
            size(it.lag_bytes),
        ]
    };
    output::table(
        ["server", "group", "role", "epoch", "address", "state", "tenants", "memory", "lag"],
        status.servers.iter().map(server),
    )?;
    let is_down = |name: &str| {
        status.servers.iter().any(|it| {
            it.group == name
                && it.role == ServerRole::Primary
                && (it.trouble.is_some() || it.hindrance.is_some())
        })
    };
    let tenant = |it: &TenantStatus| {
        let resting = if is_down(&it.server) { "waiting for its server" } else { "in place" };
        [
            it.name.clone(),
            it.server.clone(),
            it.view.to_string(),
            it.moving.as_ref().map_or(resting.into(), describe),
        ]
    };
    if !status.tenants.is_empty() {
        output::line("")?;
        output::table(["tenant", "group", "view", "state"], status.tenants.iter().map(tenant))?;
    }
    let of_servers: Vec<_> = status.servers.iter().filter_map(|it| it.trouble.clone()).collect();
    let of_tenants = status.tenants.iter().filter_map(|it| {
        Some(format!(
            "{}: {}",
            it.name,
            it.trouble.as_ref().filter(|trouble| !of_servers.contains(trouble))?
        ))
    });
    let of_etcd =
        status.etcd_trouble.iter().map(|trouble| format!("this may be out of date: {trouble}"));
    of_etcd
        .chain(of_servers.clone())
        .chain(
            status
                .servers
                .iter()
                .filter_map(|it| Some(format!("{}: {}", it.name, it.hindrance.as_ref()?))),
        )
        .chain(of_tenants)
        .for_each(|it| output::note(format_args!("note: {it}")));
    Ok(())
}

pub(crate) fn move_tenant(common: &Common, name: &str, node: &str) -> Result<()> {
    let (client, began) = (common.connect_to_server()?, Instant::now());
    let (moved, seconds) = (move_and_wait(&client, name, node)?, began.elapsed().as_secs_f64());
    let line = match moved {
        true => format!("moved {name} to {node} in {seconds:.1} s"),
        false => format!("{name} is on {node} already"),
    };
    conclude(common, &json!({ "tenant": name, "server": node, "moved": moved }), &line)
}
