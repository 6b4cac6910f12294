//! What other threads give the control thread to do.

use std::sync::Arc;

use futures_channel::oneshot;
use splinter_wire::control::{Answer, Replace};
use splinter_wire::{ErrorKind, Failure, Hints, Outbox, Route, Version, reply};

use super::extensions::Built;
use crate::allowance::Share;
use crate::catalog::Amendment;
use crate::mail::{Mail, Mailbox};
use crate::registry::Identity;
use crate::session::Peer;
use crate::tenant::Tenant;

pub(crate) enum Job {
    Command {
        caller: Caller,
        command: Vec<u8>,
        attachment: Vec<u8>,
    },
    /// The compiler is done with a source or a module.
    Built {
        caller: Caller,
        built: Result<Built, Failure>,
        replace: Replace,
    },
    AgentChange(AgentChange),
    /// Changes that the primary has made, and that are in the log.
    Received(Amendment, oneshot::Sender<()>),
    /// A standby needs a copy.
    Describe(oneshot::Sender<Head>),
    /// Has the thread look at the log, and whether the server is stopping.
    Wake,
}

/// What a copy for a standby begins with. The log goes on from `version`.
pub(crate) struct Head {
    pub(crate) version: Version,
    pub(crate) blocks: Vec<Vec<u8>>,
    pub(crate) tenants: Vec<Arc<Tenant>>,
}

/// Who sent a command, and where its answer goes.
pub(crate) struct Caller {
    pub(super) peer: Arc<Peer>,
    pub(super) route: Route,
    /// That of the thread which serves its connection.
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) answer_bytes_max: usize,
    pub(crate) identity: Identity,
    /// Its places among its tenant's commands and among the server's.
    pub(super) _places: [Share; 2],
}

impl Caller {
    pub(crate) fn answer(self, outcome: Result<Answer, Failure>, attachment: &[u8]) {
        let mut replies = Outbox::default();
        match outcome.map(|answer| answer.to_json()) {
            Ok(answer) if answer.len() + attachment.len() + 64 < self.answer_bytes_max => {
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
        self.mailbox.send(Mail::Replies(self.peer, replies));
    }
}

/// Makes an amendment when its turn has come.
type MakeAmendment = Box<dyn FnOnce() -> Result<Amendment, Failure> + Send>;

/// A change that the cluster agent wants.
pub(crate) struct AgentChange {
    pub(crate) make: MakeAmendment,
    pub(crate) done: oneshot::Sender<Result<(), Failure>>,
}
