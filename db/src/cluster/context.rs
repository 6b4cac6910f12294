//! What the cluster agent's tasks work with: time, etcd, the other servers and the control thread.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_channel::oneshot;
use parking_lot::{Mutex, RwLockReadGuard};
use rand::RngExt;
use serde::de::DeserializeOwned;
use splinter_wire::control::{Answer, Command};
use splinter_wire::{ErrorKind, Failure, Malformed, Message, Reply, request};

use super::Cluster;
use super::directory::{Directory, Draft};
use super::etcd::{Etcd, Swap, Swapped};
use super::messages::{Note, Request};
use super::peers::{Destination, PeerReply, Peers, Urgency};
use super::waiting::{race, until};
use crate::catalog::Amendment;
use crate::control::{AgentChange, Job};
use crate::node::Node;
use crate::ownership::LocalOwnership;
use crate::tenant::Tenant;

pub(super) const MILLISECOND: u64 = 1_000_000;
pub(super) const SECOND: u64 = 1000 * MILLISECOND;

/// How long etcd has to answer a swap, and then to show it in the watch.
const SWAP_NS: u64 = 6 * SECOND;
const ECHO_NS: u64 = 2 * SECOND;

/// How often a change is drafted anew because another came first.
const DRAFTS_MAX: usize = 64;

pub(super) struct Swaps {
    pub(super) etcd: Box<dyn Etcd>,
    pub(super) last: u64,
    pub(super) waiting: BTreeMap<u64, oneshot::Sender<Swapped>>,
}

/// Only the cluster agent's thread uses it, so its locks are never contended.
pub(super) struct AgentContext {
    pub(super) node: Arc<Node>,
    pub(super) swaps: Mutex<Swaps>,
    pub(super) peers: Mutex<Peers>,
    /// The earliest time that a task has waited for in this step.
    pub(super) wake_ns: Mutex<Option<u64>>,
    /// The tenants about which there may be something new to do.
    pub(super) stirred: Mutex<BTreeSet<String>>,
    pub(super) notes: Mutex<BTreeMap<String, Note>>,
}

pub(super) fn unreachable(cause: impl std::fmt::Display) -> Failure {
    Failure::new(ErrorKind::Unreachable, cause)
}

pub(super) fn stopping(_: oneshot::Canceled) -> Failure {
    unreachable("the server is stopping")
}

impl AgentContext {
    pub(super) fn cluster(&self) -> &Cluster {
        self.node.cluster.as_ref().expect("only a cluster's server has an agent")
    }

    /// The name of this server's group.
    pub(super) fn name(&self) -> &str {
        &self.cluster().name
    }

    pub(super) fn directory(&self) -> RwLockReadGuard<'_, Directory> {
        self.cluster().directory.read()
    }

    /// What this server holds under a tenant's name.
    pub(super) fn local(&self, name: &str) -> Option<(Arc<Tenant>, LocalOwnership)> {
        let tenant = self.node.registry.read().tenant(name).ok()?;
        tenant.ownership().map(|ownership| (tenant, ownership))
    }

    pub(super) fn note(&self, tenant: &str, change: impl FnOnce(&mut Note)) {
        let mut notes = self.notes.lock();
        let mut note = notes.remove(tenant).unwrap_or_default();
        change(&mut note);
        notes.extend((note != Note::default()).then(|| (tenant.into(), note)));
    }

    /// Keeps a failure for `cluster status`, and logs it unless it is the last one again.
    pub(super) fn note_trouble(&self, tenant: &str, failure: &Failure) {
        self.note(tenant, |note| {
            if note.trouble.replace(failure.to_string()).as_deref() != Some(&failure.message) {
                tracing::warn!(tenant, "{failure}");
            }
        });
    }

    pub(super) fn now_ns(&self) -> u64 {
        self.node.clock.now_ns()
    }

    /// Whether it is that time. If not, the agent takes a step when it is.
    pub(super) fn has_come(&self, time_ns: u64) -> bool {
        let (has_come, mut wake_ns) = (self.now_ns() >= time_ns, self.wake_ns.lock());
        *wake_ns = wake_ns.iter().copied().chain((!has_come).then_some(time_ns)).min();
        has_come
    }

    pub(super) async fn sleep(&self, time_ns: u64) {
        let end_ns = self.now_ns() + time_ns;
        until(|| self.has_come(end_ns)).await;
    }

    /// Goes on in the agent's next step, which comes at once.
    pub(super) async fn let_others_run(&self) {
        *self.wake_ns.lock() = Some(0);
        let mut has_waited = false;
        until(|| std::mem::replace(&mut has_waited, true)).await;
    }

    /// Waits a little longer after each failure in a row.
    pub(super) async fn back_off(&self, failures: &mut u32) {
        *failures = failures.saturating_add(1);
        self.sleep(((10 * MILLISECOND) << (*failures).min(8)).min(SECOND)).await;
    }

    pub(super) async fn within<T>(
        &self,
        time_ns: u64,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let timeout = async {
            self.sleep(time_ns).await;
            None
        };
        race(async { Some(future.await) }, timeout).await
    }

    /// Changes the directory as `decide` drafts it, again if need be. It is seen there afterwards.
    pub(super) async fn amend<T>(
        &self,
        mut decide: impl FnMut(&mut Draft<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        for _ in 0..DRAFTS_MAX {
            let (decision, swap) = {
                let directory = self.directory();
                directory.obstacle().map_or(Ok(()), |why| Err(unreachable(why)))?;
                let mut draft = Draft::of(&directory);
                (decide(&mut draft)?, draft.swap)
            };
            if swap.writes.is_empty() {
                return Ok(decision);
            }
            let conditions = swap.conditions.clone();
            let is_outdated =
                || conditions.iter().any(|(key, seen)| self.directory().revision_of(key) != *seen);
            match self.swap(swap).await {
                Swapped::Done(revision) => {
                    self.within(ECHO_NS, until(|| self.directory().revision >= revision)).await;
                    return Ok(decision);
                }
                Swapped::Conflict => {
                    let news = self.within(ECHO_NS, until(is_outdated)).await;
                    news.ok_or_else(|| unreachable("this server is behind etcd; try again"))?;
                }
                Swapped::Refused(why) => return Err(unreachable(why)),
                Swapped::Unknown(why) => return Err(Failure::new(ErrorKind::OutcomeUnknown, why)),
            }
        }
        Err(Failure::new(
            ErrorKind::Overloaded,
            "too many changes to the cluster at once; try again",
        ))
    }

    /// Passes once the directory has the server's group as etcd has it now.
    pub(super) async fn catch_up_on_group(&self) -> Result<(), Failure> {
        let (swap, seen) = {
            let directory = self.directory();
            directory.obstacle().map_or(Ok(()), |why| Err(unreachable(why)))?;
            let mut draft = Draft::of(&directory);
            draft.rely_on_group(self.name());
            (draft.swap, directory.revision_of_group(self.name()))
        };
        match self.swap(swap).await {
            Swapped::Done(_) => Ok(()),
            Swapped::Conflict => {
                let news = until(|| self.directory().revision_of_group(self.name()) != seen);
                self.within(ECHO_NS, news)
                    .await
                    .ok_or_else(|| unreachable("this server is behind etcd"))
            }
            Swapped::Refused(why) | Swapped::Unknown(why) => Err(unreachable(why)),
        }
    }

    /// Gives the control thread a job that must not be refused.
    pub(super) async fn queue(&self, mut job: Job) {
        while let Err(full) = self.node.commands.try_send(job) {
            job = full.into_inner();
            self.sleep(MILLISECOND).await;
        }
    }

    async fn swap(&self, swap: Swap) -> Swapped {
        let (sender, receiver) = oneshot::channel();
        {
            let Swaps { etcd, last, waiting } = &mut *self.swaps.lock();
            *last += 1;
            waiting.retain(|_, asker| !asker.is_canceled());
            waiting.insert(*last, sender);
            etcd.swap(*last, swap);
        }
        let outcome = self.within(SWAP_NS, receiver).await.and_then(Result::ok);
        outcome.unwrap_or_else(|| Swapped::Unknown("etcd did not answer in time".into()))
    }

    /// Has the control thread make a change, to a tenant if it names one, and waits until that is durable.
    pub(super) async fn change(
        &self,
        tenant: &str,
        make: impl FnOnce(&Node) -> Result<Amendment, Failure> + Send + 'static,
    ) -> Result<(), Failure> {
        let ((done, outcome), node) = (oneshot::channel(), Arc::downgrade(&self.node));
        let make = move || make(&node.upgrade().expect("the control thread holds it"));
        let queued = self
            .node
            .commands
            .try_send(Job::AgentChange(AgentChange { make: Box::new(make), done }));
        queued.map_err(|_| Failure::new(ErrorKind::Overloaded, "too many commands are waiting"))?;
        let outcome = outcome.await.map_err(stopping)?;
        self.stirred.lock().extend(Some(tenant.into()).filter(|_| !tenant.is_empty()));
        self.cluster().agent.wake_by_ref();
        outcome
    }

    /// The way to a server that the directory lists, or that was last at `fallback`.
    pub(super) fn way_to(
        &self,
        server: &str,
        fallback: Option<&str>,
        urgency: Urgency,
    ) -> Result<Destination, Failure> {
        let directory = self.directory();
        let listed = directory.groups.get(server).filter(|_| self.cluster().trusts(&directory));
        let address = listed.map(|member| &*member.address).or(fallback);
        let address = address
            .ok_or_else(|| unreachable(format!("the group {server:?} is not in the cluster")))?;
        Ok(Destination { name: server.into(), address: address.into(), urgency })
    }

    pub(super) fn send<M: Message>(
        &self,
        to: &Destination,
        request: &M,
    ) -> impl Future<Output = Result<PeerReply, Failure>> + use<M> {
        let keys = || {
            let membership =
                self.cluster().membership().expect("only a member has business with others");
            [membership.secret, self.node.random.lock().random()]
        };
        let answer = self.peers.lock().ask(to, request, self.node.clock.now_ns(), keys);
        async { answer?.await.map_err(stopping)? }
    }

    /// Asks another cluster agent, and gives its answer and what is attached.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        to: &Destination,
        request: &Request,
    ) -> Result<(T, Vec<u8>), Failure> {
        let request = serde_json::to_value(request).expect("a request is plain data");
        let command = Command::Peer { request }.to_json();
        let said = self.send(to, &request::Control { command: &command, attachment: &[] }).await?;
        let Reply::Control(control) = said.reply()? else { return Err(Malformed.into()) };
        let Ok(Answer::Peer { said }) = Answer::from_json(control.answer) else {
            return Err(Malformed.into());
        };
        Ok((serde_json::from_value(said).map_err(|_| Malformed)?, control.attachment.into()))
    }
}
