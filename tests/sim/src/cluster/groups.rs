//! What the operator does in a run with groups, and the checks that only such a run has.

use rand::RngExt;
use rand::seq::IteratorRandom;
use splinter_virtual::{MILLISECOND, Operator, SECOND};
use splinter_wire::NO_TENANT;
use splinter_wire::control::Command;

use super::servers::{NAMES, TENANT};
use super::{OPERATIONS_PER_EVENT, World};
use crate::models::State;
use crate::plan::pick;
use crate::violation::{Verdict, require};

impl World {
    /// Keeps the clients busy, and has an operator ask for moves and promotions, until the faults are over.
    pub(super) fn work_in_groups(&mut self) -> Verdict {
        let (mut operator, mut due_ns) = (None::<(Operator, u64)>, 0);
        let rest_ns = pick(&mut self.random, &[700 * MILLISECOND, 3 * SECOND, 1000 * SECOND]);
        let (operations_each, mut fed_ns) = (OPERATIONS_PER_EVENT / 2, 0);
        self.faults.are_on = true;
        self.run_until("the faults to end", |world| {
            let (now_ns, operations) = (world.now_ns(), world.recorder().history.len());
            // Some come now and then, to find a deposed primary or its successor at work.
            if operations < operations_each * world.trace.len()
                || now_ns > fed_ns + 250 * MILLISECOND
            {
                world.feed();
                fed_ns = now_ns;
            }
            operator.take_if(|(it, until_ns)| it.step().is_some() || *until_ns < now_ns);
            if operator.is_none() && due_ns <= now_ns {
                due_ns = now_ns + world.random.random_range(0..rest_ns);
                let server = world.random.random_range(world.servers.numbers());
                let owner = world.etcd.assignment(TENANT)["owner"].clone();
                let target = world.servers.groups().find(|group| owner != *group);
                let command = match target.filter(|_| world.random.random_bool(0.7)) {
                    Some(group) => {
                        Command::MoveTenant { name: TENANT.into(), server: group.into() }
                    }
                    None => Command::Promote { server: NAMES[server].into(), force: false },
                };
                world.trace.push((now_ns, format!("{command:?}")));
                let asked = world.any_server();
                let link = world.servers.dial(asked).ok();
                operator = link
                    .map(|link| (Operator::new(link, NO_TENANT, &command), now_ns + 3 * SECOND));
            }
            world.failovers.as_ref().is_some_and(|it| it.are_over())
                && now_ns >= world.faults.last_ns
        })?;
        let epochs = self.servers.groups().filter_map(|it| self.etcd.roster(it)["epoch"].as_u64());
        self.count("epochs", epochs.sum());
        self.count("moves", self.etcd.assignment(TENANT)["view"].as_u64().unwrap_or(1) - 1);
        Ok(())
    }

    /// Has some server of the tenant's group take over, and then serve the same without etcd.
    pub(super) fn check_standby(&mut self, state: &State) -> Verdict {
        self.run_until("the groups to be in sync", |world| world.is_at_rest())?;
        let owner = self.servers.owners()[0];
        let server = self.servers.peers(owner).choose(&mut self.random).expect("it is its own");
        let (link, server) =
            (self.servers.dial(NAMES[owner]).expect("it is up"), NAMES[server].into());
        self.command(Operator::new(link, NO_TENANT, &Command::Promote { server, force: false }))?;
        self.settle()?;
        self.run_until("the groups to be in sync", |world| world.is_at_rest())?;
        let (now_ns, never_ns) = (self.now_ns(), self.now_ns() + 1000 * SECOND);
        self.servers.numbers().for_each(|server| self.etcd.cut(server, never_ns));
        self.run_until("a lease to pass", |world| world.now_ns() > now_ns + 1200 * MILLISECOND)?;
        let later = self.audit()?;
        require!(Durable, later == *state, "a promotion turned {state:?} into {later:?}");
        self.visit_ballast(false)?;
        self.etcd.heal();
        Ok(())
    }
}
