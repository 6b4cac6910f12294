//! A model of etcd: one copy of the keys, which each server hears of late and changes late.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;
use rand::RngExt;
use serde_json::Value;
use splinter_server::machine::{Etcd, Item, News, Swap, Swapped};
use splinter_txn::Clock;
use splinter_virtual::NEVER;
use splinter_virtual::{MICROSECOND, MILLISECOND};
use splinter_workloads::Random;

use super::servers::NAMES;
use crate::plan::pick;

/// One server's way to it.
#[derive(Default)]
struct Connection {
    /// Counts the server's starts, so that none hears what was meant for an earlier one.
    run: u64,
    cut_until_ns: u64,
    /// Otherwise it is owed all the keys.
    is_watching: bool,
    /// Each with its time of arrival.
    news: VecDeque<(u64, News)>,
}

/// A swap on its way, which may outlast its server.
struct Sent {
    due_ns: u64,
    server: usize,
    run: u64,
    number: u64,
    swap: Swap,
}

struct State {
    clock: Clock,
    random: Random,
    revision: i64,
    items: BTreeMap<String, Item>,
    lines: [Connection; NAMES.len()],
    sent: Vec<Sent>,
    activity: u64,
}

impl State {
    fn later_ns(&mut self) -> u64 {
        let most_ns =
            pick(&mut self.random, &[50 * MICROSECOND, 300 * MICROSECOND, 3 * MILLISECOND]);
        self.clock.now_ns() + self.random.random_range(0..most_ns)
    }

    fn tell(&mut self, server: usize, news: News) {
        let due_ns = self.later_ns();
        self.lines[server].news.push_back((due_ns, news));
    }

    fn apply(&mut self, Swap { conditions, writes }: Swap) -> Swapped {
        if conditions
            .iter()
            .any(|(key, seen)| self.items.get(key).map_or(0, |it| it.revision) != *seen)
        {
            return Swapped::Conflict;
        }
        if writes.is_empty() {
            return Swapped::Done(self.revision);
        }
        // Others use this etcd too.
        self.revision += self.random.random_range(1..4);
        let items: Vec<_> = writes
            .into_iter()
            .map(|(key, value)| Item { key, value, revision: self.revision })
            .collect();
        self.items.extend(items.iter().map(|item| (item.key.clone(), item.clone())));
        self.items.retain(|_, item| item.value.is_some());
        for server in 0..self.lines.len() {
            if self.lines[server].is_watching {
                self.tell(server, News::Changed(items.clone()));
            }
        }
        Swapped::Done(self.revision)
    }
}

/// Clones share it.
#[derive(Clone)]
pub(super) struct Model(Arc<Mutex<State>>);

impl Model {
    pub(super) fn new(clock: Clock, random: Random) -> Self {
        let (items, lines, sent) = Default::default();
        Self(Arc::new(Mutex::new(State {
            clock,
            random,
            revision: 1,
            items,
            lines,
            sent,
            activity: 0,
        })))
    }

    /// The way for a server that is starting.
    pub(super) fn connect(&self, server: usize) -> Box<dyn Etcd> {
        let line = &mut self.0.lock().lines[server];
        *line = Connection {
            run: line.run + 1,
            cut_until_ns: line.cut_until_ns,
            ..Connection::default()
        };
        Box::new(Client(self.clone(), server))
    }

    pub(super) fn step(&self) {
        let state = &mut *self.0.lock();
        let now_ns = state.clock.now_ns();
        for Sent { server, run, number, swap, .. } in
            state.sent.extract_if(.., |it| it.due_ns <= now_ns).collect::<Vec<_>>()
        {
            let outcome = state.apply(swap);
            if state.lines[server].run == run && state.lines[server].is_watching {
                state.tell(server, News::Swapped(number, outcome));
            }
        }
        for server in 0..state.lines.len() {
            let line = &mut state.lines[server];
            if line.cut_until_ns <= now_ns && !std::mem::replace(&mut line.is_watching, true) {
                state.tell(
                    server,
                    News::All(state.revision, state.items.values().cloned().collect()),
                );
            }
        }
    }

    /// Cuts a server off. Its swaps arrive late or at once, and it may never learn of them or the cut.
    pub(super) fn cut(&self, server: usize, until_ns: u64) {
        let state = &mut *self.0.lock();
        let line = &mut state.lines[server];
        (line.cut_until_ns, line.is_watching) = (line.cut_until_ns.max(until_ns), false);
        line.news.clear();
        for sent in state.sent.iter_mut().filter(|sent| sent.server == server) {
            sent.due_ns = pick(&mut state.random, &[sent.due_ns, until_ns + MILLISECOND]);
        }
        if state.random.random_bool(0.5) {
            state.tell(server, News::Trouble("etcd is cut off".into()));
        }
    }

    /// Loses every key, as a new etcd in the old one's place would have.
    pub(super) fn forget(&self) {
        let state = &mut *self.0.lock();
        (state.revision, state.items, state.sent) = (1, BTreeMap::new(), Vec::new());
    }

    pub(super) fn heal(&self) {
        self.0.lock().lines.iter_mut().for_each(|line| line.cut_until_ns = 0);
    }

    /// A tenant's entry, or null.
    pub(super) fn assignment(&self, tenant: &str) -> Value {
        self.value(&format!("tenants/{tenant}"))
    }

    fn value(&self, key: &str) -> Value {
        let state = self.0.lock();
        let value = state.items.get(key).and_then(|item| item.value.as_ref());
        value.map_or(Value::Null, |value| serde_json::from_slice(value).expect("a server wrote it"))
    }

    pub(super) fn lists(&self, group: &str) -> bool {
        self.0.lock().items.contains_key(&format!("servers/{group}"))
    }

    /// A group's roster, or null.
    pub(super) fn roster(&self, group: &str) -> Value {
        self.value(&format!("servers/{group}"))["roster"].clone()
    }

    /// The same, for a trace.
    pub(super) fn summary(&self, group: &str) -> String {
        let roster = self.roster(group);
        let seats = roster["servers"].as_object().into_iter().flatten();
        let in_sync =
            Vec::from_iter(seats.filter(|(_, it)| it["is_in_sync"] == true).map(|it| it.0));
        format!("{group}: {} in epoch {}, {in_sync:?} in sync", roster["primary"], roster["epoch"])
    }

    pub(super) fn revision(&self) -> i64 {
        self.0.lock().revision
    }

    /// Whether no swap is on its way.
    pub(super) fn is_idle(&self) -> bool {
        self.0.lock().sent.is_empty()
    }

    pub(super) fn activity(&self) -> u64 {
        self.0.lock().activity
    }

    pub(super) fn wake_ns(&self) -> u64 {
        let state = self.0.lock();
        let of_lines = state
            .lines
            .iter()
            .flat_map(|line| [line.cut_until_ns, line.news.front().map_or(0, |it| it.0)]);
        let times = of_lines.chain(state.sent.iter().map(|sent| sent.due_ns));
        times.filter(|time_ns| *time_ns > state.clock.now_ns()).min().unwrap_or(NEVER)
    }
}

struct Client(Model, usize);

impl Etcd for Client {
    fn start(&mut self, _: Waker) -> std::io::Result<()> {
        Ok(())
    }

    fn swap(&mut self, number: u64, swap: Swap) {
        let (state, server) = (&mut *self.0.0.lock(), self.1);
        let due_ns = state.later_ns().max(state.lines[server].cut_until_ns);
        state.sent.push(Sent { due_ns, server, run: state.lines[server].run, number, swap });
        state.activity += 1;
    }

    fn poll(&mut self) -> Option<News> {
        let state = &mut *self.0.0.lock();
        let now_ns = state.clock.now_ns();
        let (_, news) = state.lines[self.1].news.pop_front_if(|(due_ns, _)| *due_ns <= now_ns)?;
        state.activity += 1;
        Some(news)
    }
}
