//! The steward: the step machine that does all of a server's work in its cluster, as async tasks.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;

use parking_lot::Mutex;
use splinter_net::Carrier;

use super::desk::{Desk, Swaps};
use super::directory::Directory;
use super::etcd::News;
use super::peers::Peers;
use super::{Stage, Surroundings};
use crate::node::Node;

/// There is at most one task for each of these.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Membership,
    DefaultTenant,
    Draining,
    Duties(String),
    Pulling(String),
    Command(u64),
}

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(crate) struct Steward {
    desk: Arc<Desk>,
    tasks: BTreeMap<Purpose, Task>,
    commands: u64,
    was_listed: bool,
}

impl Steward {
    /// The carrier is the one whose waker the node's cluster has.
    pub(crate) fn new(
        node: Arc<Node>,
        carrier: Box<dyn Carrier>,
        given: Surroundings,
    ) -> io::Result<Self> {
        let Surroundings { mut etcd, dial, .. } = given;
        etcd.start(carrier.waker())?;
        let desk = Arc::new(Desk {
            node,
            swaps: Mutex::new(Swaps { etcd, last: 0, waiting: BTreeMap::new() }),
            peers: Mutex::new(Peers::new(carrier, dial)),
            wake_ns: Mutex::new(Some(0)),
            stirred: Mutex::default(),
            notes: Mutex::default(),
        });
        desk.stay_ousted();
        let mut steward = Self { desk, tasks: BTreeMap::new(), commands: 0, was_listed: false };
        steward.spawn(Purpose::Membership, async |desk| desk.stay_member().await);
        steward.spawn(Purpose::DefaultTenant, async |desk| desk.provide_default().await);
        steward.spawn(Purpose::Draining, async |desk| desk.drain_when_told().await);
        steward.stir_all();
        Ok(steward)
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        purpose: Purpose,
        task: impl FnOnce(Arc<Desk>) -> F,
    ) {
        self.tasks.entry(purpose).or_insert_with(|| Box::pin(task(self.desk.clone())));
    }

    /// Waits until something happens, and lets every task go on as far as it can.
    pub(crate) fn step(&mut self) {
        let desk = self.desk.clone();
        let (clock, cluster) = (&desk.node.clock, desk.cluster());
        desk.peers.lock().wait(desk.wake_ns.lock().take(), clock.now_ns());
        desk.peers.lock().exchange(clock.now_ns());
        self.read_news();
        for (caller, command) in std::mem::take(&mut *cluster.commands.lock()) {
            self.commands += 1;
            self.spawn(Purpose::Command(self.commands), async |desk| {
                desk.answer(caller, command).await
            });
        }
        for name in std::mem::take(&mut *desk.stirred.lock()) {
            if desk.local(&name).is_some_and(|(_, it)| matches!(it.stage, Stage::Arriving { .. })) {
                let name = name.clone();
                self.spawn(Purpose::Pulling(name.clone()), async move |desk| {
                    desk.pull(&name).await
                });
            }
            self.spawn(Purpose::Duties(name.clone()), async move |desk| {
                desk.do_duties(&name).await
            });
        }
        let context = &mut Context::from_waker(&cluster.steward);
        self.tasks.retain(|_, task| task.as_mut().poll(context).is_pending());
        desk.peers.lock().exchange(clock.now_ns());
    }

    fn read_news(&mut self) {
        let desk = self.desk.clone();
        let Swaps { etcd, waiting, .. } = &mut *desk.swaps.lock();
        while let Some(news) = etcd.poll() {
            let directory = &desk.cluster().directory;
            match news {
                News::All(revision, items) => {
                    let mut new = Directory::default();
                    items.into_iter().for_each(|item| drop(new.apply(item)));
                    new.revision = revision;
                    if std::mem::replace(&mut *directory.write(), new).trouble.is_some() {
                        tracing::info!("etcd answers again");
                    }
                    self.was_listed = false;
                }
                News::Changed(items) => {
                    let mut directory = directory.write();
                    desk.stirred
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
        let is_listed = desk.cluster().is_listed_in(&desk.directory());
        if !std::mem::replace(&mut self.was_listed, is_listed) && is_listed {
            self.stir_all();
        }
    }

    fn stir_all(&self) {
        let (directory, mut stirred) = (self.desk.directory(), self.desk.stirred.lock());
        let concerned =
            directory.tenants.iter().filter(|(_, deed)| deed.involves(self.desk.name()));
        stirred.extend(concerned.map(|(name, _)| name.clone()));
        stirred
            .extend(self.desk.node.registry.read().tenants().map(|tenant| tenant.name.to_string()));
    }
}
