//! A server and its clients on one thread, with no socket, in virtual time.
//!
//! Time passes only where a function yields, and by a little in a step in which none did. So
//! reads are free, and the first time that passes in a call is that of its pause.

mod restarts;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use splinter_client::{Builder, Client, Completion, Datagrams, Key, Placement, Polled, Replace};
use splinter_log::memory::MemoryDisk;
use splinter_net::memory::MemoryCarrier;
use splinter_server::Config;
use splinter_server::machine::Machine;
use splinter_txn::{Clock, VirtualTime};
use splinter_virtual::{Path, Streams};
use splinter_wire::control::{Answer, Command, DiskStats, FunctionStats, Stats};
use splinter_wire::request::{Address, Change, Open, Resume, Write};
use splinter_wire::{DEFAULT_TENANT, Items, Message, Rights};

pub use self::restarts::Stop;
use crate::way::COMPANY_TAG;
use crate::{
    Cable, Credential, PROBE, ROGUE, Raw, Received, Said, TABLE, Tap, Transport, Way, decimal,
    tcp_config,
};

const SEED: u64 = 0x5eed;

/// At this price an ordinary pause lasts dozens of steps, in which others can overtake the call.
const YIELD_NS: u64 = 10_000;
const IDLE_STEP_NS: u64 = 5_000;

/// Several times what an ordinary call and its company need.
const SETTLING_STEPS: usize = 500;
const STEPS_MAX: usize = 200_000;

/// One of a rig's clients.
#[derive(Clone, Copy, Debug)]
pub struct ClientId(usize);

/// An operation that was submitted to a rig.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Tag(u64);

/// A client, and its way to the server.
struct Member {
    client: Polled,
    cable: Cable,
}

/// The server, its clients and their clock.
pub struct Rig {
    /// The time that they share.
    pub time: Arc<VirtualTime>,
    /// Whether a step leaves the log and snapshots out.
    pub is_disk_stalled: bool,
    /// Whether a step leaves the clients out.
    pub are_clients_paused: bool,
    clock: Clock,
    config: Config,
    /// What carries the clients' channels, if they have any.
    path: Option<Datagrams>,
    disk: Option<MemoryDisk>,
    /// There is none only in the middle of a restart.
    machine: Option<Machine>,
    starts: u64,
    clients: Vec<Member>,
    last_tag: u64,
    ended: HashMap<u64, Completion>,
    has_computed: bool,
}

impl Rig {
    /// A server with the settings of [`tcp_config`], and the probe installed.
    pub fn new(settings: &[(&str, &str)]) -> Self {
        Self::around(settings, None)
    }

    /// The same with the rogue installed too, and a client that has both embedded.
    pub fn with_rogue(settings: &[(&str, &str)]) -> (Self, ClientId) {
        let mut rig = Self::new(settings);
        rig.install(ROGUE);
        let client = rig.connect_with(Client::builder().embed(PROBE).embed(ROGUE));
        (rig, client)
    }

    /// A server that keeps its data on `disk`, which is empty.
    pub fn on_disk(settings: &[(&str, &str)], disk: MemoryDisk) -> Self {
        Self::around(settings, Some(disk))
    }

    /// Whether its clients use the datagram channel.
    pub fn has_channels(&self) -> bool {
        self.path.is_some()
    }

    /// The server.
    pub fn machine(&mut self) -> &mut Machine {
        self.machine.as_mut().expect("a server is running")
    }

    fn around(settings: &[(&str, &str)], disk: Option<MemoryDisk>) -> Self {
        let time = Arc::new(VirtualTime::default());
        time.charge_per_yield(YIELD_NS);
        let has_channels = Transport::chosen() == Transport::Udp;
        let clock = Clock::showing(time.clone());
        let path = has_channels.then(|| Path::perfect(clock.clone()).datagrams());
        let offer = |config: Config, path| config.datagrams(path, Path::SERVER_ADDRESS);
        let mut rig = Self {
            clock,
            time,
            is_disk_stalled: false,
            are_clients_paused: false,
            config: path.iter().cloned().fold(tcp_config(settings), offer),
            path,
            disk,
            machine: None,
            starts: 0,
            clients: Vec::new(),
            last_tag: 0,
            ended: HashMap::new(),
            has_computed: false,
        };
        rig.start();
        rig
    }

    /// Connects a client that has the probe embedded.
    pub fn connect(&mut self) -> ClientId {
        self.connect_with(Client::builder().embed(PROBE))
    }

    /// Connects a client, and waits until its session is open. It replaces a link that it loses.
    pub fn connect_with(&mut self, builder: Builder) -> ClientId {
        let (cable, id) = (Cable::new(self.clock.clone()), self.clients.len());
        let dial = {
            let cable = cable.clone();
            move || cable.dial()
        };
        let network = self.path.clone().map(|it| cable.wrap_network(it));
        let transport = network.as_ref().map_or("tcp", |it| it.network().name());
        let builder = network.into_iter().fold(builder, Builder::datagrams);
        let carrier = Box::new(MemoryCarrier::default());
        let client = builder.polled_dialing(dial, carrier, self.clock.clone(), SEED + id as u64);
        self.clients.push(Member { client: client.unwrap(), cable });
        self.step_until(|rig| rig.clients[id].client.is_open().unwrap());
        self.step_until(|rig| rig.clients[id].client.transport() == transport);
        ClientId(id)
    }

    /// A connection on which nothing has been said.
    pub fn connect_raw(&mut self) -> Raw {
        let [near, far] = Streams::perfect(self.clock.clone()).connect();
        self.machine().accept(Box::new(far));
        Raw::over(Box::new(near))
    }

    /// A connection with a session in the default tenant.
    pub fn open_raw(&mut self) -> Raw {
        self.open_raw_as("", "")
    }

    /// A connection with a session that was opened with a tenant's name or a token.
    pub fn open_raw_as(&mut self, tenant: &str, token: &str) -> Raw {
        self.connect_raw().greet(&Open { tenant, token }, |raw| self.receive(raw))
    }

    /// A connection with the default tenant's lasting session of this key or, for 0, a new one.
    pub fn resume_raw(&mut self, key: u64) -> Raw {
        self.connect_raw().greet(&Resume { tenant: "", token: "", key }, |raw| self.receive(raw))
    }

    /// Polls each client, and then steps the server.
    pub fn step(&mut self) {
        let began_ns = self.clock.now_ns();
        if !self.are_clients_paused {
            self.poll_clients();
        }
        let arriving: Vec<_> =
            self.clients.iter().flat_map(|it| it.cable.streams.accept()).collect();
        arriving.into_iter().for_each(|link| self.machine().accept(link));
        if self.is_disk_stalled {
            self.machine().step_all_but_disk()
        } else {
            self.machine().step()
        }
        if self.clock.now_ns() > began_ns {
            self.has_computed = true;
        } else {
            self.time.advance(IDLE_STEP_NS);
        }
    }

    /// Polls each client, while the server stands still.
    pub fn poll_clients(&mut self) {
        for Member { client, cable } in &mut self.clients {
            client.poll(None);
            while let Some(completion) = client.next_completion() {
                if completion.tag != COMPANY_TAG {
                    self.ended.insert(completion.tag, completion);
                } else if !cable.is_disturbed() {
                    completion.status().expect("company does not fail");
                }
            }
        }
    }

    /// Steps until `condition` holds.
    #[track_caller]
    pub fn step_until(&mut self, mut condition: impl FnMut(&mut Self) -> bool) {
        for _ in 0..STEPS_MAX {
            if condition(self) {
                return;
            }
            self.step();
        }
        panic!("the condition still does not hold after {STEPS_MAX} steps");
    }

    /// Steps for long enough that whatever can happen has happened.
    pub fn settle(&mut self) {
        (0..SETTLING_STEPS).for_each(|_| self.step());
    }

    /// Lets time pass in a hundred leaps, with a few steps around each.
    pub fn pass(&mut self, time: Duration) {
        for _ in 0..100 {
            (0..4).for_each(|_| self.step());
            self.time.advance(time.as_nanos() as u64 / 100);
        }
        (0..4).for_each(|_| self.step());
    }

    /// Whether a function runs, on either side, while the rig settles.
    pub fn is_computing(&mut self) -> bool {
        self.has_computed = false;
        self.settle();
        self.has_computed
    }

    /// Steps until a raw connection has a message.
    #[track_caller]
    pub fn receive(&mut self, raw: &mut Raw) -> Received {
        let mut received = None;
        self.step_until(|_| {
            received = raw.poll();
            received.is_some()
        });
        received.expect("the condition held")
    }

    /// Sends a request on a raw connection, and steps until it has a message.
    #[track_caller]
    pub fn ask(&mut self, raw: &mut Raw, message: &impl Message) -> Received {
        raw.send(message);
        self.receive(raw)
    }

    fn submit(&mut self, client: ClientId, submit: impl FnOnce(&mut Polled, u64)) -> Tag {
        self.last_tag += 1;
        submit(&mut self.clients[client.0].client, self.last_tag);
        Tag(self.last_tag)
    }

    /// Submits a call, with no company.
    pub fn invoke(
        &mut self,
        client: ClientId,
        placement: Placement,
        function: &str,
        arguments: impl Serialize,
    ) -> Tag {
        self.submit(client, |client, tag| {
            client.set_placement(placement);
            client.invoke(tag, function, arguments);
        })
    }

    /// Submits a call that is to run in the given way.
    pub fn call(
        &mut self,
        client: ClientId,
        way: Way,
        function: &str,
        arguments: impl Serialize,
    ) -> Tag {
        self.submit(client, |client, tag| way.submit(client, 1, (tag, function, arguments)))
    }

    /// Makes a call, and checks that it ended where its way does.
    #[track_caller]
    pub fn run(
        &mut self,
        client: ClientId,
        way: Way,
        function: &str,
        arguments: impl Serialize,
    ) -> Completion {
        let call = self.call(client, way, function, arguments);
        let call = self.finish(call);
        assert_eq!(call.report.place, way.place(), "{function}: {:?}", call.status());
        call
    }

    /// Takes a call as far as its pause, on the side where it is to go on. Nothing else may be
    /// computing.
    #[track_caller]
    pub fn begin(
        &mut self,
        client: ClientId,
        way: Way,
        function: &str,
        arguments: impl Serialize,
    ) -> Tag {
        let tap = self.tap(client);
        tap.take();
        self.has_computed = false;
        let tag = self.call(client, way, function, arguments);
        self.step_until(|rig| rig.has_computed && way.began(&tap.said()));
        assert!(!self.has_ended(tag), "the call did not pause");
        tag
    }

    /// Takes a call as far as the server's answer, which is lost on its way.
    #[track_caller]
    pub fn lose_answer(
        &mut self,
        client: ClientId,
        way: Way,
        function: &str,
        arguments: impl Serialize,
    ) -> (Tag, Received) {
        let (tag, tap) = (self.begin(client, way, function, arguments), self.tap(client));
        tap.take_answer();
        // The function may read again after its pause.
        if way != Way::Server {
            self.step_until(|_| matches!(tap.said().last(), Some(Said::Commit { .. })));
        }
        self.cable(client).lose_replies();
        let mut answer = None;
        self.step_until(|_| {
            answer = tap.take_answer();
            answer.is_some()
        });
        assert!(!self.has_ended(tag), "the answer was not lost");
        (tag, answer.expect("the condition held"))
    }

    /// Asks for a function's first result, or for one that differs from the `last`.
    pub fn next_result(
        &mut self,
        client: ClientId,
        function: &str,
        arguments: impl Serialize,
        last: Option<&Completion>,
    ) -> Tag {
        self.submit(client, |client, tag| client.next_result(tag, function, arguments, last))
    }

    /// Takes an operation back.
    pub fn cancel(&mut self, client: ClientId, tag: Tag) {
        self.clients[client.0].client.cancel(tag.0);
    }

    /// Submits a get.
    pub fn get(&mut self, client: ClientId, key: &str) -> Tag {
        self.submit(client, |client, tag| client.get(tag, TABLE, key))
    }

    /// Submits a put.
    pub fn put(&mut self, client: ClientId, key: impl Key, value: impl AsRef<[u8]>) -> Tag {
        self.submit(client, |client, tag| client.put(tag, TABLE, key, value))
    }

    /// Writes a value that expires, and waits until that is done.
    pub fn put_for(&mut self, key: &str, value: &str, ttl: Duration) {
        let (address, time_ms) =
            (Address::new(TABLE.as_bytes(), key.as_bytes()), Some(ttl.as_millis() as u64));
        let (change, mut raw) =
            (Change { address, value: Some(value.as_bytes()), time_ms }, self.open_raw());
        self.ask(&mut raw, &Write { changes: Items([change].into_iter()) });
    }

    /// Submits a delete.
    pub fn delete(&mut self, client: ClientId, key: &str) -> Tag {
        self.submit(client, |client, tag| client.delete(tag, TABLE, key))
    }

    /// Whether an operation has ended, and has not been taken by [`Rig::finish`].
    pub fn has_ended(&self, tag: Tag) -> bool {
        self.ended.contains_key(&tag.0)
    }

    /// Steps until an operation has ended.
    #[track_caller]
    pub fn finish(&mut self, tag: Tag) -> Completion {
        self.step_until(|rig| rig.has_ended(tag));
        self.ended.remove(&tag.0).expect("it has ended")
    }

    /// Writes a number, or deletes the key, and waits until that is done.
    #[track_caller]
    pub fn store(&mut self, client: ClientId, key: &str, number: Option<i64>) {
        let tag = match number {
            Some(number) => self.put(client, key, number.to_string()),
            None => self.delete(client, key),
        };
        self.finish(tag).status().unwrap();
    }

    /// Reads a number.
    #[track_caller]
    pub fn load(&mut self, client: ClientId, key: &str) -> Option<i64> {
        let tag = self.get(client, key);
        self.finish(tag).value().unwrap().map(decimal)
    }

    /// The tap on a client's link.
    pub fn tap(&self, client: ClientId) -> Tap {
        self.clients[client.0].cable.tap.clone()
    }

    /// The network between a client and the server.
    pub fn cable(&self, client: ClientId) -> Cable {
        self.clients[client.0].cable.clone()
    }

    /// Takes what has been said about a client's calls.
    pub fn said(&self, client: ClientId) -> Vec<Said> {
        self.tap(client).take()
    }

    /// Gives a command as the operator, in a tenant.
    #[track_caller]
    pub fn command(&mut self, tenant: &str, command: &Command, attachment: &[u8]) -> Answer {
        let mut operator = self.open_raw_as(tenant, "");
        operator.command(command, attachment);
        self.receive(&mut operator).answer()
    }

    /// Installs or replaces an extension.
    pub fn install(&mut self, artifact: &[u8]) {
        let install = Command::Install { source: None, replace: Replace::IfCompatible };
        assert!(matches!(
            self.command("", &install, artifact),
            Answer::Installed { changed: true, .. }
        ));
    }

    /// Adds a tenant that has the probe, and returns its first token.
    pub fn add_tenant(&mut self, name: &str) -> Credential {
        let token = self.command("", &Command::AddTenant { name: name.into() }, &[]);
        self.command(name, &Command::Install { source: None, replace: Replace::Never }, PROBE);
        token.into()
    }

    /// Adds a token to the default tenant.
    pub fn add_token(&mut self, rights: Rights) -> Credential {
        self.command("", &Command::AddToken { rights, label: String::new() }, &[]).into()
    }

    /// Sets the default tenant's quota.
    pub fn set_quota(&mut self, bytes: u64) {
        let name = DEFAULT_TENANT.into();
        self.command("", &Command::SetQuota { name, bytes: Some(bytes) }, &[]);
    }

    /// What the server has counted.
    pub fn stats(&mut self) -> Stats {
        match self.command("", &Command::Stats, &[]) {
            Answer::Stats(stats) => stats,
            other => panic!("{other:?} are no statistics"),
        }
    }

    /// What the server says of its data directory.
    pub fn disk_stats(&mut self) -> DiskStats {
        self.stats().server.and_then(|server| server.disk).expect("the rig is on a disk")
    }

    /// What the server has counted for a function that has been called.
    pub fn stats_of(&mut self, function: &str) -> FunctionStats {
        let mut all = self.stats().functions.into_iter();
        all.find(|stats| stats.function == function).expect("the function has been called")
    }
}
