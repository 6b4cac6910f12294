//! Commands that are off the data path. They run on a thread of their own, so they are answered
//! however busy the workers are, and never hold a worker up.

mod extensions;
mod stats;
mod tenants;

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use splinter_artifact::Artifact;
use splinter_wire::control::{Answer, Command, Replace};
use splinter_wire::{ErrorKind, Failure, Hints, Outbox, Rights, Route, reply, request};

pub(crate) use self::extensions::Build;
use crate::extension::Extension;
use crate::node::Node;
use crate::registry::Identity;
use crate::settings::{Key, Origin};
use crate::tenant::{Share, Tenant};
use crate::worker::{Mail, Peer};

/// How many commands may wait, in all and for one tenant. A long one counts as several.
pub(crate) const QUEUE_MAX: usize = 4096;
const TENANT_QUEUE_MAX: usize = 64;
const PLACE_BYTES: usize = 1 << 20;

/// Only an extension makes a command longer than this.
const SHORT_COMMAND_BYTES: usize = 4096;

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
    /// Has the thread look whether the server is stopping.
    Wake,
}

/// Who sent a command, and where its answer goes.
pub(crate) struct Caller {
    peer: Arc<Peer>,
    route: Route,
    identity: Identity,
    _place: Share,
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
    let most = if identity.rights.allow(Rights::OPERATE) { QUEUE_MAX } else { TENANT_QUEUE_MAX };
    let place = identity
        .tenant
        .commands
        .take(1 + bytes / PLACE_BYTES, most)
        .ok_or_else(too_many_commands)?;
    let caller = Caller { peer, route, identity, _place: place };
    let job = Job::Command {
        caller,
        command: request.command.into(),
        attachment: request.attachment.into(),
    };
    node.commands.try_send(job).map_err(|_| too_many_commands())
}

impl Caller {
    fn answer(self, node: &Node, outcome: Result<Answer, Failure>, attachment: &[u8]) {
        let mut replies = Outbox::default();
        match outcome.map(|answer| serde_json::to_vec(&answer).expect("an answer is plain data")) {
            Ok(answer) if answer.len() + attachment.len() + 64 < node.limits.frame_bytes() => {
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
        node.posts[self.peer.owner].mailbox.send(Mail::Replies(self.peer.clone(), replies));
    }
}

pub(crate) struct Control {
    node: Arc<Node>,
    builds: Sender<Build>,
    /// What has been removed. It is kept until nobody else holds it, so that unloading code and
    /// freeing tables happen on this thread.
    removed_extensions: Vec<Arc<Extension>>,
    removed_tenants: Vec<Arc<Tenant>>,
}

impl Control {
    /// The machine, and the queue of sources that it wants compiled.
    pub(crate) fn new(node: Arc<Node>) -> (Self, Receiver<Build>) {
        let (builds, queue) = crossbeam_channel::bounded(extensions::BUILDS_MAX);
        (Self { node, builds, removed_extensions: Vec::new(), removed_tenants: Vec::new() }, queue)
    }

    pub(crate) fn node(&self) -> &Node {
        &self.node
    }

    /// Frees what has been removed and is no longer used. Tells whether anything is left.
    pub(crate) fn bury(&mut self) -> bool {
        self.removed_extensions.retain(|extension| Arc::strong_count(extension) > 1);
        self.removed_tenants.retain(|tenant| Arc::strong_count(tenant) > 1);
        !self.removed_extensions.is_empty() || !self.removed_tenants.is_empty()
    }

    pub(crate) fn handle(&mut self, job: Job) {
        match job {
            Job::Command { caller, command, attachment } => match parse(&command, &caller.identity)
            {
                Ok(Command::Install { source, replace }) => {
                    self.begin_install(caller, source, attachment, replace)
                }
                Ok(Command::FetchExtension { name }) => {
                    match caller.identity.tenant.extension(&name) {
                        Ok(extension) => caller.answer(
                            &self.node,
                            Ok(Answer::Done),
                            extension.library.artifact().bytes(),
                        ),
                        Err(failure) => caller.answer(&self.node, Err(failure), &[]),
                    }
                }
                command => {
                    let outcome =
                        command.and_then(|command| self.execute(&caller.identity, command));
                    caller.answer(&self.node, outcome, &[]);
                }
            },
            Job::Built { caller, artifact, replace } => {
                let outcome =
                    artifact.and_then(|artifact| self.install(&caller.identity, artifact, replace));
                caller.answer(&self.node, outcome, &[]);
            }
            Job::Wake => {}
        }
    }

    fn execute(&mut self, identity: &Identity, command: Command) -> Result<Answer, Failure> {
        match command {
            Command::Stats => Ok(Answer::Stats(stats::gather(&self.node, identity))),
            Command::GetConfig { key } => self.settings(key.as_deref()),
            Command::SetConfig { key, value } => {
                self.node.settings.lock().set(
                    Key::named(&key)?,
                    value.as_deref(),
                    Origin::Command,
                )?;
                self.node.apply_settings();
                self.settings(Some(&key))
            }
            Command::ListExtensions { name } => extensions::list(&identity.tenant, name.as_deref()),
            Command::RemoveExtension { name } => self.remove_extension(&identity.tenant, &name),
            Command::AddTenant { name } => self.add_tenant(&name),
            Command::ListTenants => Ok(self.list_tenants()),
            Command::RemoveTenant { name, force } => self.remove_tenant(&name, force),
            Command::SetQuota { name, bytes } => self.set_quota(&name, bytes),
            Command::AddToken { rights, label } => self.add_token(identity, rights, label),
            Command::ListTokens => Ok(self.list_tokens(&identity.tenant)),
            Command::RevokeToken { id } => self.revoke_token(identity, &id),
            Command::Install { .. } | Command::FetchExtension { .. } | Command::Unknown => {
                Err(Failure::new(ErrorKind::Unsupported, "the server does not know this command"))
            }
        }
    }

    fn settings(&self, key: Option<&str>) -> Result<Answer, Failure> {
        let (wanted, settings) = (key.map(Key::named).transpose()?, self.node.settings.lock());
        let keys = Key::all().filter(|key| wanted.is_none_or(|wanted| wanted == *key));
        Ok(Answer::Settings { settings: keys.map(|key| settings.describe(key)).collect() })
    }
}

/// Reads a command, and checks that the session may give it.
fn parse(json: &[u8], identity: &Identity) -> Result<Command, Failure> {
    let command = serde_json::from_slice(json).map_err(|error| {
        Failure::new(ErrorKind::Invalid, format!("the command is unreadable: {error}"))
    })?;
    identity.require(match command {
        // Every session needs signatures, and sees the counts of its own tenant.
        Command::Stats | Command::ListExtensions { .. } | Command::Unknown => Rights::NONE,
        Command::FetchExtension { .. } => Rights::to_run_on_client(true),
        Command::Install { .. } | Command::RemoveExtension { .. } => Rights::INSTALL,
        Command::AddToken { .. } | Command::ListTokens | Command::RevokeToken { .. } => {
            Rights::ADMINISTER
        }
        Command::GetConfig { .. }
        | Command::SetConfig { .. }
        | Command::AddTenant { .. }
        | Command::ListTenants
        | Command::RemoveTenant { .. }
        | Command::SetQuota { .. } => Rights::OPERATE,
    })?;
    Ok(command)
}
