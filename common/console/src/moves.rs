//! Watching tenants move between a cluster's servers.

use std::time::Duration;

use anyhow::{Result, anyhow};
use splinter_client::Client;
use splinter_wire::control::{Answer, ClusterStatus, Command, MoveStatus, TenantStatus};

use crate::control::{ask, unexpected};
use crate::output;
use crate::progress::Progress;
use crate::text::{counted, printable};

const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// Where the tenants are, or only one of them.
pub fn status(client: &Client, tenant: Option<&str>) -> Result<ClusterStatus> {
    match ask(client, Command::ClusterStatus { tenant: tenant.map(String::from) })? {
        Answer::Cluster(status) => Ok(status),
        _ => Err(unexpected()),
    }
}

/// How far a move has come, in words.
pub fn describe(MoveStatus { from, to, pulled_records, records }: &MoveStatus) -> String {
    let pulled = records.map_or(String::new(), |records| {
        format!(", {pulled_records} of {}", counted(records, "record"))
    });
    format!("moving from {from} to {to}{pulled}")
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
pub fn move_and_wait(client: &Client, name: &str, node: &str) -> Result<bool> {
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

/// Waits until a server that is draining has no tenants.
pub fn await_drained(client: &Client, node: &str) -> Result<()> {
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
        if !status.servers.iter().any(|it| (it.group == node || it.name == node) && it.is_draining)
        {
            return Err(anyhow!("the group {node:?} is no longer draining"));
        }
        watch.show(tenant, status.etcd_trouble.as_ref());
    }
}
