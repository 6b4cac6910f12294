//! Commands that are off the data path. They run on a thread of their own, so they are answered
//! however busy the workers are, and never hold a worker up.

mod backups;
mod changes;
mod config;
mod exports;
mod extensions;
mod history;
mod job;
mod step;
mod tenants;

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use splinter_log::Disk;
use splinter_wire::control::{Answer, Command, Replace};
use splinter_wire::{ErrorKind, Failure, Rights, request};

use self::backups::Backups;
use self::changes::{CatalogWriter, Pending};
use self::exports::Exports;
pub(crate) use self::extensions::Build;
use self::extensions::Built;
pub(crate) use self::job::{AgentChange, Caller, Head, Job};
use self::step::Step;
pub(crate) use self::tenants::{check_removal, check_token_request, new_token};
use crate::cluster::concerns_cluster;
use crate::node::Node;
use crate::registry::Identity;
use crate::session::Recipient;
use crate::settings::Key;
use crate::stats;

/// How many commands may wait, in all and for one tenant. A long one counts as several.
pub(crate) const QUEUE_MAX: usize = 4096;
const TENANT_QUEUE_MAX: usize = 64;
const PLACE_BYTES: usize = 1 << 20;

/// Only an extension makes a command longer than this.
const SHORT_COMMAND_BYTES: usize = 4096;

/// How soon to look again at something that waits for another thread.
const RECHECK_NS: u64 = 20_000_000;

fn too_many_commands() -> Failure {
    Failure::new(ErrorKind::Overloaded, "too many commands are waiting; try again shortly")
}

/// Queues a command for the control thread.
pub(crate) fn submit(
    node: &Node,
    to: Recipient<'_>,
    identity: Identity,
    request: request::Control<'_>,
) -> Result<(), Failure> {
    let bytes = request.command.len() + request.attachment.len();
    if bytes > SHORT_COMMAND_BYTES {
        identity.require(Rights::INSTALL_WASM)?;
    }
    // The operator must be able to deal with a tenant that has filled its queue.
    let is_trusted = identity.rights.allow(Rights::OPERATE) || identity.rights.allow(Rights::PEER);
    let most = if is_trusted { QUEUE_MAX } else { TENANT_QUEUE_MAX };
    let place = identity
        .tenant
        .commands
        .take(1 + bytes / PLACE_BYTES, most)
        .ok_or_else(too_many_commands)?;
    let is_peer = identity.rights.allow(Rights::PEER);
    let caller = Caller {
        mailbox: node.threads[to.peer.owner].mailbox.clone(),
        peer: to.peer.clone(),
        route: to.route,
        answer_bytes_max: if is_peer { usize::MAX } else { node.limits.frame_bytes() },
        identity,
        _places: [place, node.unanswered_commands.insist(1)],
    };
    let job = Job::Command {
        caller,
        command: request.command.into(),
        attachment: request.attachment.into(),
    };
    node.commands.try_send(job).map_err(|_| too_many_commands())
}

/// A command that has been read.
enum Parsed {
    Command(Command, Vec<u8>),
    Install(Built, Replace),
}

pub(crate) struct Control {
    node: Arc<Node>,
    catalog: CatalogWriter,
    builds: Sender<Build>,
    /// The commands that wait to change the catalog, behind the change that is on its way.
    waiting: VecDeque<(Caller, Parsed)>,
    /// These come first, since clients may be waiting for them. Each task has one at most.
    agent_changes: VecDeque<AgentChange>,
    backups: Backups,
    exports: Exports,
    sessions_checked_ns: u64,
}

impl Control {
    /// The machine, and the queue of sources that it wants compiled.
    pub(crate) fn new(node: Arc<Node>, disk: Option<Arc<dyn Disk>>) -> (Self, Receiver<Build>) {
        let (builds, queue) = crossbeam_channel::bounded(extensions::BUILDS_MAX);
        let control = Self {
            catalog: CatalogWriter::new(node.clone()),
            node,
            builds,
            waiting: VecDeque::new(),
            agent_changes: VecDeque::new(),
            backups: Backups::new(disk),
            exports: Exports::default(),
            sessions_checked_ns: 0,
        };
        (control, queue)
    }

    /// Goes on with what waits for the log or for time. Returns when to be called again.
    pub(crate) fn tend(&mut self) -> u64 {
        let mut is_stalled = self.catalog.advance();
        while self.catalog.pending.is_none() {
            if let Some(agent_change) = self.agent_changes.pop_front() {
                self.catalog.pending = Pending::of_agent(&self.node, agent_change);
            } else if let Some((caller, parsed)) = self.waiting.pop_front() {
                self.run(caller, parsed);
            } else {
                break;
            }
            is_stalled = self.catalog.advance();
        }
        let now_ns = self.node.clock.now_ns();
        let soon_ns = (self.catalog.free_removed() || is_stalled).then_some(now_ns + RECHECK_NS);
        let sessions_ns = self.expire_sessions(now_ns);
        let (backups_ns, exports_ns) =
            (self.backups.expire(now_ns), self.exports.tend(&self.node, now_ns));
        [soon_ns, backups_ns, exports_ns].into_iter().flatten().fold(sessions_ns, u64::min)
    }

    /// Looks for idle sessions four times in their time to live. Returns when it next will.
    fn expire_sessions(&mut self, now_ns: u64) -> u64 {
        let ttl_ns = self.node.setting(Key::SessionTtlS) as u64 * 1_000_000_000;
        if now_ns >= self.sessions_checked_ns + ttl_ns / 4 {
            self.sessions_checked_ns = now_ns;
            let tenants: Vec<_> = self.node.registry.read().tenants().cloned().collect();
            let served = tenants.iter().filter(|tenant| tenant.store.is_open());
            served.for_each(|tenant| tenant.ledgers.expire(now_ns, ttl_ns, &mut self.catalog.log));
        }
        self.sessions_checked_ns + ttl_ns / 4
    }

    /// Takes a job. Call [`Control::tend`] afterwards.
    pub(crate) fn handle(&mut self, job: Job) {
        let (caller, parsed) = match job {
            Job::Command { caller, command, attachment } => {
                (caller, parse(&command).map(|command| Parsed::Command(command, attachment)))
            }
            Job::Built { caller, built, replace } => {
                (caller, built.map(|built| Parsed::Install(built, replace)))
            }
            Job::AgentChange(agent_change) => return self.agent_changes.push_back(agent_change),
            // The cluster agent may have ceased to wait for either.
            Job::Received(amendment, done) => {
                self.catalog.apply(amendment);
                _ = done.send(());
                return;
            }
            Job::Describe(done) => return drop(done.send(self.catalog.describe())),
            Job::Wake => return,
        };
        match parsed {
            Err(failure) => caller.answer(Err(failure), &[]),
            Ok(Parsed::Command(command, _)) if !command.writes() || self.is_for_agent(&command) => {
                self.run(caller, Parsed::Command(command, Vec::new()))
            }
            Ok(parsed) => self.waiting.push_back((caller, parsed)),
        }
    }

    fn is_for_agent(&self, command: &Command) -> bool {
        self.node.cluster.is_some() && concerns_cluster(command)
    }

    fn run(&mut self, caller: Caller, parsed: Parsed) {
        let identity = &caller.identity;
        let step = match parsed {
            Parsed::Command(command, attachment) => identity
                .require(needed_rights(&command))
                .and_then(|()| self.execute(&caller, command, attachment)),
            Parsed::Install(Built(artifact, _loaded), replace) => {
                extensions::install(&self.node, identity, artifact, replace)
            }
        };
        match step {
            Ok(Step::Answer(answer, attachment)) => caller.answer(Ok(answer), &attachment),
            Ok(Step::Change(proposal)) => {
                self.catalog.pending = Some(Pending::new(caller, proposal))
            }
            Ok(Step::Compile(input, replace)) => {
                extensions::queue_build(&self.node, &self.builds, caller, input, replace)
            }
            Ok(Step::Export) => self.exports.begin(&self.node, caller),
            Ok(Step::Delegate(command)) => {
                self.node.cluster.as_ref().expect("it has an agent").submit(caller, command)
            }
            Err(failure) => caller.answer(Err(failure), &[]),
        }
    }

    fn execute(
        &mut self,
        caller: &Caller,
        command: Command,
        attachment: Vec<u8>,
    ) -> Result<Step, Failure> {
        let identity = &caller.identity;
        let tenant = &identity.tenant;
        match command {
            _ if self.is_for_agent(&command) => Ok(Step::Delegate(command)),
            Command::Stats => Ok(Answer::Stats(stats::gather(&self.node, identity)).into()),
            Command::Overview => Ok(Answer::Overview(stats::overview(&self.node)).into()),
            Command::GetConfig { key } => {
                Ok(config::get(&self.node, key.as_deref().map(Key::named).transpose()?).into())
            }
            Command::SetConfig { key, value } => config::set(&self.node, caller, key, value),
            Command::Install { source, replace } => {
                extensions::begin_install(&self.node, identity, source, attachment, replace)
            }
            Command::ListExtensions { name } => extensions::list(identity, name.as_deref()),
            Command::FetchExtension { name } => extensions::fetch(identity, &name),
            Command::RemoveExtension { name } => extensions::remove(identity, name),
            Command::ExtensionHistory { name } => history::list(identity, &name),
            Command::RollBack { name, to, replace } => {
                history::roll_back(&self.node, identity, &name, to, replace)
            }
            Command::AddTenant { name } => tenants::add_tenant(&self.node, &name),
            Command::ListTenants => Ok(tenants::list_tenants(&self.node).into()),
            Command::RemoveTenant { name, force } => {
                tenants::remove_tenant(&self.node, &name, force)
            }
            Command::SetQuota { name, bytes } => tenants::set_quota(&self.node, &name, bytes),
            Command::AddToken { rights, label } => {
                tenants::add_token(&self.node, identity, rights, label)
            }
            Command::ListTokens => Ok(tenants::list_tokens(&self.node, tenant).into()),
            Command::RevokeToken { id } => tenants::revoke_token(&self.node, identity, id),
            Command::Backup { id, offset } => self.backups.read(&self.node, id, offset),
            Command::Export { id: None, .. } => Ok(Step::Export),
            Command::Export { id: Some(id), offset } => {
                self.exports.read(&self.node, identity, id, offset)
            }
            Command::ClusterStatus { .. }
            | Command::MoveTenant { .. }
            | Command::DrainServer { .. }
            | Command::RemoveServer { .. }
            | Command::Promote { .. }
            | Command::Peer { .. } => {
                let message =
                    "this server is in no cluster; `serve --etcd URL --node NAME` joins one";
                Err(Failure::new(ErrorKind::Unsupported, message))
            }
            Command::Unknown => {
                Err(Failure::new(ErrorKind::Unsupported, "the server does not know this command"))
            }
        }
    }
}

fn parse(json: &[u8]) -> Result<Command, Failure> {
    Command::from_json(json).map_err(|error| {
        Failure::new(ErrorKind::Invalid, format!("the command is unreadable: {error}"))
    })
}

fn needed_rights(command: &Command) -> Rights {
    match command {
        // Every session needs signatures, and sees the counts of its own tenant.
        Command::Stats | Command::ListExtensions { .. } | Command::Unknown => Rights::NONE,
        Command::FetchExtension { .. } => Rights::to_run_on_client(true),
        // For native code these go on to ask for more.
        Command::Install { .. }
        | Command::RemoveExtension { .. }
        | Command::ExtensionHistory { .. }
        | Command::RollBack { .. } => Rights::INSTALL_WASM,
        // It holds the extensions' source and server-only code.
        Command::Export { .. } => Rights::READ.and(Rights::INSTALL),
        Command::AddToken { .. } | Command::ListTokens | Command::RevokeToken { .. } => {
            Rights::ADMINISTER
        }
        Command::Overview
        | Command::GetConfig { .. }
        | Command::SetConfig { .. }
        | Command::AddTenant { .. }
        | Command::ListTenants
        | Command::RemoveTenant { .. }
        | Command::SetQuota { .. }
        | Command::Backup { .. }
        | Command::ClusterStatus { .. }
        | Command::MoveTenant { .. }
        | Command::DrainServer { .. }
        | Command::RemoveServer { .. }
        | Command::Promote { .. } => Rights::OPERATE,
        Command::Peer { .. } => Rights::PEER,
    }
}
