//! Commands that are off the data path. They run on a thread of their own, so they are answered
//! however busy the workers are, and never hold a worker up.

mod backups;
mod changes;
mod config;
mod extensions;
mod tenants;

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use splinter_artifact::{Artifact, Source};
use splinter_log::Disk;
use splinter_wire::control::{Answer, Command, Replace};
use splinter_wire::{ErrorKind, Failure, Hints, Outbox, Rights, Route, reply, request};

use self::backups::Backups;
pub(crate) use self::changes::{AgentChange, Amendment};
use self::changes::{Pending, Proposal};
pub(crate) use self::extensions::Build;
pub(crate) use self::tenants::{check_removal, check_token_request, new_token};
use crate::cluster::concerns_cluster;
use crate::durable::Log;
use crate::extension::Extension;
use crate::node::Node;
use crate::registry::Identity;
use crate::settings::Key;
use crate::stats;
use crate::tenant::{Share, Tenant};
use crate::worker::{Mail, Peer};

/// How many commands may wait, in all and for one tenant. A long one counts as several.
pub(crate) const QUEUE_MAX: usize = 4096;
const TENANT_QUEUE_MAX: usize = 64;
const PLACE_BYTES: usize = 1 << 20;

/// Only an extension makes a command longer than this.
const SHORT_COMMAND_BYTES: usize = 4096;

/// How soon to look again at something that waits for another thread.
const RECHECK_NS: u64 = 20_000_000;

pub(crate) enum Job {
    Command {
        caller: Caller,
        command: Vec<u8>,
        attachment: Vec<u8>,
    },
    /// The compiler is done with a source.
    Built {
        caller: Caller,
        artifact: Result<Artifact, Failure>,
        replace: Replace,
    },
    AgentChange(AgentChange),
    /// Has the thread look at the log, and whether the server is stopping.
    Wake,
}

/// Who sent a command, and where its answer goes.
pub(crate) struct Caller {
    peer: Arc<Peer>,
    route: Route,
    pub(crate) identity: Identity,
    /// Its places among its tenant's commands and among the server's.
    _places: [Share; 2],
}

fn too_many_commands() -> Failure {
    Failure::new(ErrorKind::Overloaded, "too many commands are waiting; try again shortly")
}

/// Queues a command for the control thread.
pub(crate) fn submit(
    node: &Node,
    (peer, route): (Arc<Peer>, Route),
    identity: Identity,
    request: request::Control<'_>,
) -> Result<(), Failure> {
    let bytes = request.command.len() + request.attachment.len();
    if bytes > SHORT_COMMAND_BYTES {
        identity.require(Rights::INSTALL)?;
    }
    // The operator must be able to deal with a tenant that has filled its queue.
    let is_trusted = identity.rights.allow(Rights::OPERATE) || identity.rights.allow(Rights::PEER);
    let most = if is_trusted { QUEUE_MAX } else { TENANT_QUEUE_MAX };
    let place = identity
        .tenant
        .commands
        .take(1 + bytes / PLACE_BYTES, most)
        .ok_or_else(too_many_commands)?;
    let caller =
        Caller { peer, route, identity, _places: [place, node.unanswered_commands.insist(1)] };
    let job = Job::Command {
        caller,
        command: request.command.into(),
        attachment: request.attachment.into(),
    };
    node.commands.try_send(job).map_err(|_| too_many_commands())
}

impl Caller {
    pub(crate) fn answer(self, node: &Node, outcome: Result<Answer, Failure>, attachment: &[u8]) {
        let mut replies = Outbox::default();
        let bytes_max = if self.identity.rights.allow(Rights::PEER) {
            usize::MAX
        } else {
            node.limits.frame_bytes()
        };
        match outcome.map(|answer| serde_json::to_vec(&answer).expect("an answer is plain data")) {
            Ok(answer) if answer.len() + attachment.len() + 64 < bytes_max => {
                replies.push(
                    self.route,
                    &reply::Control { answer: &answer, attachment },
                    Hints::NONE,
                );
            }
            Ok(_) => {
                let failure = Failure::new(
                    ErrorKind::Limit,
                    "the answer is too long for a frame; ask for less",
                );
                replies.push(self.route, &failure, Hints::NONE);
            }
            Err(failure) => replies.push(self.route, &failure, Hints::NONE),
        }
        node.threads[self.peer.owner].mailbox.send(Mail::Replies(self.peer.clone(), replies));
    }
}

/// What a command comes to.
#[expect(clippy::large_enum_variant, reason = "it is returned once, and never stored")]
enum Step {
    Answer(Answer, Vec<u8>),
    /// It is answered once this has been logged and applied.
    Change(Proposal),
    /// It goes on once this source has been compiled.
    Compile(Source, Replace),
    /// The cluster agent answers it.
    Delegate(Command),
}

impl From<Answer> for Step {
    fn from(answer: Answer) -> Self {
        Self::Answer(answer, Vec::new())
    }
}

/// A command that has been read.
enum Order {
    Command(Command, Vec<u8>),
    Install(Artifact, Replace),
}

pub(crate) struct Control {
    node: Arc<Node>,
    log: Log,
    builds: Sender<Build>,
    /// The one change that is on its way to the disk, and the commands that wait to make others.
    pending: Option<Pending>,
    waiting: VecDeque<(Caller, Order)>,
    /// These come first, since clients may be waiting for them. Each task has one at most.
    agent_changes: VecDeque<AgentChange>,
    backups: Backups,
    sessions_checked_ns: u64,
    /// What has been removed. It is kept until nobody else holds it, so that unloading code and
    /// freeing tables happen on this thread.
    removed_extensions: Vec<Arc<Extension>>,
    removed_tenants: Vec<Arc<Tenant>>,
}

impl Control {
    /// The machine, and the queue of sources that it wants compiled.
    pub(crate) fn new(node: Arc<Node>, disk: Option<Arc<dyn Disk>>) -> (Self, Receiver<Build>) {
        let (builds, queue) = crossbeam_channel::bounded(extensions::BUILDS_MAX);
        let control = Self {
            log: Log::new(node.journal.clone(), node.threads.len(), true),
            node,
            builds,
            pending: None,
            waiting: VecDeque::new(),
            agent_changes: VecDeque::new(),
            backups: Backups::new(disk),
            sessions_checked_ns: 0,
            removed_extensions: Vec::new(),
            removed_tenants: Vec::new(),
        };
        (control, queue)
    }

    /// Goes on with what waits for the log or for time. Returns when to be called again.
    pub(crate) fn tend(&mut self) -> u64 {
        let mut is_stalled = self.advance_change();
        while self.pending.is_none() {
            if let Some(agent_change) = self.agent_changes.pop_front() {
                self.pending = Pending::of_agent(&self.node, agent_change);
            } else if let Some((caller, order)) = self.waiting.pop_front() {
                self.obey(caller, order);
            } else {
                break;
            }
            is_stalled = self.advance_change();
        }
        let now_ns = self.node.clock.now_ns();
        let soon_ns = (self.bury() || is_stalled).then_some(now_ns + RECHECK_NS);
        let sessions_ns = self.expire_sessions(now_ns);
        [soon_ns, self.backups.expire(now_ns)].into_iter().flatten().fold(sessions_ns, u64::min)
    }

    /// Frees what has been removed and is no longer used. Tells whether anything is left.
    fn bury(&mut self) -> bool {
        let tenants = self.removed_tenants.len();
        self.removed_extensions.retain(|extension| Arc::strong_count(extension) > 1);
        self.removed_tenants.retain(|tenant| Arc::strong_count(tenant) > 1);
        if let Some(journal) =
            self.node.journal.as_ref().filter(|_| self.removed_tenants.len() < tenants)
        {
            // The files may now be large for what they hold.
            journal.writer.unpark();
        }
        !self.removed_extensions.is_empty() || !self.removed_tenants.is_empty()
    }

    /// Looks for idle sessions four times in their time to live. Returns when it next will.
    fn expire_sessions(&mut self, now_ns: u64) -> u64 {
        let ttl_ns = self.node.setting(Key::SessionTtlS) as u64 * 1_000_000_000;
        if now_ns >= self.sessions_checked_ns + ttl_ns / 4 {
            self.sessions_checked_ns = now_ns;
            let tenants: Vec<_> = self.node.registry.read().tenants().cloned().collect();
            let served = tenants.iter().filter(|tenant| tenant.store.is_open());
            served.for_each(|tenant| tenant.ledgers.expire(now_ns, ttl_ns, &mut self.log));
        }
        self.sessions_checked_ns + ttl_ns / 4
    }

    /// Takes a job. Call [`Control::tend`] afterwards.
    pub(crate) fn handle(&mut self, job: Job) {
        let (caller, order) = match job {
            Job::Command { caller, command, attachment } => {
                (caller, parse(&command).map(|command| Order::Command(command, attachment)))
            }
            Job::Built { caller, artifact, replace } => {
                (caller, artifact.map(|artifact| Order::Install(artifact, replace)))
            }
            Job::AgentChange(agent_change) => return self.agent_changes.push_back(agent_change),
            Job::Wake => return,
        };
        match order {
            Err(failure) => caller.answer(&self.node, Err(failure), &[]),
            Ok(Order::Command(command, _)) if !command.writes() || self.is_for_agent(&command) => {
                self.obey(caller, Order::Command(command, Vec::new()))
            }
            Ok(order) => self.waiting.push_back((caller, order)),
        }
    }

    fn is_for_agent(&self, command: &Command) -> bool {
        self.node.cluster.is_some() && concerns_cluster(command)
    }

    fn obey(&mut self, caller: Caller, order: Order) {
        let identity = &caller.identity;
        let step = match order {
            Order::Command(command, attachment) => identity
                .require(needed_rights(&command))
                .and_then(|()| self.execute(&caller, command, attachment)),
            Order::Install(artifact, replace) => self.install(identity, artifact, replace),
        };
        match step {
            Ok(Step::Answer(answer, attachment)) => {
                caller.answer(&self.node, Ok(answer), &attachment)
            }
            Ok(Step::Change(proposal)) => self.pending = Some(Pending::new(caller, proposal)),
            Ok(Step::Compile(source, replace)) => self.queue_build(caller, source, replace),
            Ok(Step::Delegate(command)) => {
                self.node.cluster.as_ref().expect("it has an agent").submit(caller, command)
            }
            Err(failure) => caller.answer(&self.node, Err(failure), &[]),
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
                self.begin_install(identity, source, attachment, replace)
            }
            Command::ListExtensions { name } => extensions::list(identity, name.as_deref()),
            Command::FetchExtension { name } => extensions::fetch(identity, &name),
            Command::RemoveExtension { name } => extensions::remove(tenant, name),
            Command::AddTenant { name } => self.add_tenant(&name),
            Command::ListTenants => Ok(self.list_tenants().into()),
            Command::RemoveTenant { name, force } => self.remove_tenant(&name, force),
            Command::SetQuota { name, bytes } => self.set_quota(&name, bytes),
            Command::AddToken { rights, label } => self.add_token(identity, rights, label),
            Command::ListTokens => Ok(self.list_tokens(tenant).into()),
            Command::RevokeToken { id } => self.revoke_token(identity, id),
            Command::Backup { id, offset } => self.backups.read(&self.node, id, offset),
            Command::ClusterStatus { .. }
            | Command::MoveTenant { .. }
            | Command::DrainServer { .. }
            | Command::RemoveServer { .. }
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
    serde_json::from_slice(json).map_err(|error| {
        Failure::new(ErrorKind::Invalid, format!("the command is unreadable: {error}"))
    })
}

fn needed_rights(command: &Command) -> Rights {
    match command {
        // Every session needs signatures, and sees the counts of its own tenant.
        Command::Stats | Command::ListExtensions { .. } | Command::Unknown => Rights::NONE,
        Command::FetchExtension { .. } => Rights::to_run_on_client(true),
        Command::Install { .. } | Command::RemoveExtension { .. } => Rights::INSTALL,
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
        | Command::RemoveServer { .. } => Rights::OPERATE,
        Command::Peer { .. } => Rights::PEER,
    }
}
