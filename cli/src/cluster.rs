//! `cluster` and `tenant move`: where tenants are, and moving them.
//!
//! The servers do the moving. These commands only begin it and watch, so they can be interrupted.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use clap::Subcommand;
use indicatif::BinaryBytes;
use serde_json::json;
use splinter_client::Client;
use splinter_wire::control::{
    Answer, ClusterStatus, Command, MoveStatus, ServerStatus, TenantStatus,
};

use crate::control::{ask, unexpected};
use crate::progress::Progress;
use crate::text::{UNMEASURED, counted, printable};
use crate::{Common, output};

const LOOK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Subcommand)]
pub(crate) enum ClusterCommand {
    /// Show the servers, where each tenant is, and the moves that are under way
    Status,
    /// Move all of a server's tenants to the others, and give it no more
    Drain {
        /// The server's name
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
        ClusterCommand::Remove { node, force } => {
            ask(&client, Command::RemoveServer { server: node.clone(), force })?;
            conclude(
                common,
                &json!({ "removed": node }),
                &format!("{node} is no longer in the cluster"),
            )
        }
    }
}

fn conclude(common: &Common, object: &serde_json::Value, line: &str) -> Result<()> {
    Ok(if common.json { output::json(object) } else { output::line(printable(line)) }?)
}

pub(crate) fn status(client: &Client, tenant: Option<&str>) -> Result<ClusterStatus> {
    match ask(client, Command::ClusterStatus { tenant: tenant.map(String::from) })? {
        Answer::Cluster(status) => Ok(status),
        _ => Err(unexpected()),
    }
}

fn describe(MoveStatus { from, to, pulled_records, records }: &MoveStatus) -> String {
    let pulled = records.map_or(String::new(), |records| {
        format!(", {pulled_records} of {}", counted(records, "record"))
    });
    format!("moving from {from} to {to}{pulled}")
}

fn print_status(common: &Common, status: &ClusterStatus) -> Result<()> {
    if common.json {
        return Ok(output::json(status)?);
    }
    let server = |it: &ServerStatus| {
        let state = format!(
            "{}{}",
            if it.trouble.is_some() { "down" } else { "up" },
            if it.is_draining { ", draining" } else { "" }
        );
        let memory =
            it.used_bytes.map_or(UNMEASURED.into(), |bytes| BinaryBytes(bytes).to_string());
        [it.name.clone(), it.address.clone(), state, it.tenants.to_string(), memory]
    };
    output::table(
        ["server", "address", "state", "tenants", "memory"],
        status.servers.iter().map(server),
    )?;
    let is_down =
        |name: &str| status.servers.iter().any(|it| it.name == name && it.trouble.is_some());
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
        output::table(["tenant", "server", "view", "state"], status.tenants.iter().map(tenant))?;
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
        .chain(of_tenants)
        .for_each(|it| output::note(format_args!("note: {it}")));
    Ok(())
}

/// Shows how moves get on, and says once what holds them up.
#[derive(Default)]
struct Watch {
    progress: Option<(Option<u64>, Progress)>,
    trouble: Option<String>,
}

impl Watch {
    fn show(&mut self, tenant: &TenantStatus, etcd_trouble: Option<&String>) {
        let trouble = tenant.trouble.as_ref().or(etcd_trouble);
        if let Some(trouble) = trouble.filter(|it| self.trouble.as_ref() != Some(it)) {
            output::note(format_args!("waiting: {trouble}"));
            self.trouble = Some(trouble.clone());
        }
        if let Some(moving) = &tenant.moving {
            self.progress.take_if(|(records, _)| *records != moving.records);
            let (_, progress) = self
                .progress
                .get_or_insert_with(|| (moving.records, Progress::new("tenant", moving.records)));
            progress.advance(
                moving.pulled_records,
                printable(&format!("{} {}", tenant.name, describe(moving))).to_string(),
            );
        }
        std::thread::sleep(LOOK_INTERVAL);
    }
}

/// Begins a move and waits for its end. Tells whether the tenant was elsewhere.
pub(crate) fn move_and_wait(client: &Client, name: &str, node: &str) -> Result<bool> {
    let look = || {
        let mut status = status(client, Some(name))?;
        anyhow::Ok((status.tenants.pop().ok_or_else(unexpected)?, status.etcd_trouble))
    };
    let ((before, _), mut watch) = (look()?, Watch::default());
    ask(client, Command::MoveTenant { name: name.into(), server: node.into() })?;
    loop {
        let (tenant, etcd_trouble) = look()?;
        match &tenant.moving {
            Some(moving) if moving.to == node => watch.show(&tenant, etcd_trouble.as_ref()),
            None if tenant.server == node => {
                return Ok(before.server != node || before.moving.is_some_and(|it| it.to == node));
            }
            moving => {
                let place = moving.as_ref().map_or(format!("on {}", tenant.server), describe);
                let overtaken = format!("the move was called off or overtaken; {name} is {place}");
                return Err(anyhow!(
                    tenant.trouble.filter(|_| moving.is_none()).unwrap_or(overtaken)
                ));
            }
        }
    }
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

fn await_drained(client: &Client, node: &str) -> Result<()> {
    let mut watch = Watch::default();
    loop {
        let status = status(client, None)?;
        let is_in_move = |moving: &MoveStatus| moving.from == node || moving.to == node;
        let left = status
            .tenants
            .iter()
            .filter(|it| it.server == node || it.moving.as_ref().is_some_and(is_in_move));
        let Some(tenant) = left.max_by_key(|it| (it.moving.is_some(), it.trouble.is_some())) else {
            return Ok(());
        };
        if !status.servers.iter().any(|it| it.name == node && it.is_draining) {
            return Err(anyhow!("the server {node:?} is no longer draining"));
        }
        watch.show(tenant, status.etcd_trouble.as_ref());
    }
}
