//! The cluster agent: the step machine that does all of a server's work in its cluster, as async tasks.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;

use parking_lot::Mutex;
use splinter_net::Carrier;

use super::Addresses;
use super::ClusterLinks;
use super::context::{AgentContext, Swaps};
use super::directory::Directory;
use super::etcd::News;
use super::peers::Peers;
use crate::mail::Mail;
use crate::node::Node;
use crate::ownership::MoveStage;

/// There is at most one task for each of these.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Membership,
    Part,
    /// It comes after those two, which may have to stop the server from serving first.
    Pauses,
    DefaultTenant,
    Draining,
    Actions(String),
    Pulling(String),
    Command(u64),
}

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(crate) struct ClusterAgent {
    context: Arc<AgentContext>,
    tasks: BTreeMap<Purpose, Task>,
    commands: u64,
    has_acted: bool,
    /// What clients were last told.
    addresses: Addresses,
}

impl ClusterAgent {
    /// The carrier is the one whose waker the node's cluster has.
    pub(crate) fn new(
        node: Arc<Node>,
        carrier: Box<dyn Carrier>,
        given: ClusterLinks,
    ) -> io::Result<Self> {
        let ClusterLinks { mut etcd, dial, .. } = given;
        etcd.start(carrier.waker())?;
        let context = Arc::new(AgentContext {
            node,
            swaps: Mutex::new(Swaps { etcd, last: 0, waiting: BTreeMap::new() }),
            peers: Mutex::new(Peers::new(carrier, dial)),
            wake_ns: Mutex::new(Some(0)),
            stirred: Mutex::default(),
            notes: Mutex::default(),
        });
        context.stay_ousted();
        let mut agent = Self {
            context,
            tasks: BTreeMap::new(),
            commands: 0,
            has_acted: false,
            addresses: Addresses::default(),
        };
        agent.spawn(Purpose::Membership, async |context| context.stay_member().await);
        agent.spawn(Purpose::Part, async |context| context.play_part().await);
        agent.spawn(Purpose::Pauses, async |context| context.watch_for_pauses().await);
        agent.spawn(Purpose::DefaultTenant, async |context| context.provide_default().await);
        agent.spawn(Purpose::Draining, async |context| context.drain_when_told().await);
        agent.stir_all();
        Ok(agent)
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        purpose: Purpose,
        task: impl FnOnce(Arc<AgentContext>) -> F,
    ) {
        self.tasks.entry(purpose).or_insert_with(|| Box::pin(task(self.context.clone())));
    }

    /// Waits until something happens, and lets every task go on as far as it can.
    pub(crate) fn step(&mut self) {
        let context = self.context.clone();
        let (clock, cluster) = (&context.node.clock, context.cluster());
        context.peers.lock().wait(context.wake_ns.lock().take(), clock.now_ns());
        context.peers.lock().exchange(clock.now_ns());
        self.read_news();
        for (caller, command) in std::mem::take(&mut *cluster.commands.lock()) {
            self.commands += 1;
            self.spawn(Purpose::Command(self.commands), async |context| {
                context.answer(caller, command).await
            });
        }
        if !cluster.is_serving() {
            // Whichever server is the primary goes on with these.
            context.stirred.lock().clear();
            self.tasks.retain(|it, _| !matches!(it, Purpose::Actions(_) | Purpose::Pulling(_)));
        }
        for name in std::mem::take(&mut *context.stirred.lock()) {
            if context
                .local(&name)
                .is_some_and(|(_, it)| matches!(it.stage, MoveStage::Arriving { .. }))
            {
                let name = name.clone();
                self.spawn(Purpose::Pulling(name.clone()), async move |context| {
                    context.pull(&name).await
                });
            }
            self.spawn(Purpose::Actions(name.clone()), async move |context| {
                context.do_actions(&name).await
            });
        }
        let polling = &mut Context::from_waker(&cluster.agent);
        self.tasks.retain(|_, task| task.as_mut().poll(polling).is_pending());
        context.peers.lock().exchange(clock.now_ns());
    }

    fn read_news(&mut self) {
        let context = self.context.clone();
        let Swaps { etcd, waiting, .. } = &mut *context.swaps.lock();
        let mut has_news = false;
        while let Some(news) = etcd.poll() {
            has_news = true;
            let directory = &context.cluster().directory;
            match news {
                News::All(revision, items) => {
                    let mut new = Directory::default();
                    items.into_iter().for_each(|item| drop(new.apply(item)));
                    new.revision = revision;
                    if std::mem::replace(&mut *directory.write(), new).trouble.is_some() {
                        tracing::info!("etcd answers again");
                    }
                    self.has_acted = false;
                }
                News::Changed(items) => {
                    let mut directory = directory.write();
                    context
                        .stirred
                        .lock()
                        .extend(items.into_iter().filter_map(|it| directory.apply(it)));
                }
                News::Trouble(why) => {
                    if directory.write().trouble.replace(why.clone()).is_none() {
                        tracing::warn!(
                            "{why}; tenants are served as before, but the cluster cannot be changed"
                        );
                    }
                }
                News::Swapped(number, outcome) => {
                    drop(waiting.remove(&number).map(|it| it.send(outcome)))
                }
            }
        }
        let acts = context.cluster().acts_in(&context.directory());
        if !std::mem::replace(&mut self.has_acted, acts) && acts {
            self.stir_all();
        }
        if has_news && acts {
            self.tell_addresses();
        }
    }

    fn tell_addresses(&mut self) {
        let addresses = self.context.cluster().addresses_in(&self.context.directory());
        if std::mem::replace(&mut self.addresses, addresses) != self.addresses {
            for worker in self.context.node.workers() {
                worker.mailbox.send(Mail::Addresses(self.addresses.clone()));
            }
        }
    }

    fn stir_all(&self) {
        let (directory, mut stirred) = (self.context.directory(), self.context.stirred.lock());
        let concerned = directory
            .tenants
            .iter()
            .filter(|(_, assignment)| assignment.involves(self.context.name()));
        stirred.extend(concerned.map(|(name, _)| name.clone()));
        stirred.extend(
            self.context.node.registry.read().tenants().map(|tenant| tenant.name.to_string()),
        );
    }
}
