//! A real server and real clients with no threads and no network, so each can be timed alone.

use std::ops::AddAssign;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use splinter_artifact::Artifact;
use splinter_client::{Client, Placement, Polled, Session};
use splinter_net::Stream;
use splinter_net::memory::{MemoryCarrier, MemoryLink};
use splinter_sandbox::{ABIS, TARGET};
use splinter_server::Config;
use splinter_server::machine::Machine;
use splinter_txn::Clock;
use splinter_wire::control::{Command, Replace};
use splinter_wire::request::{Control, Hello, MAGIC, Open};
use splinter_wire::{CallId, Hints, Limits, PROTOCOL, Reply, Route, SessionId};
use splinter_workloads::marked;

use crate::data::{Data, Operation, Work};

/// How many operations a client sends at once.
const DEPTH: usize = 256;

/// A server in memory that has one data set, and a client for each of its workers.
pub struct Local {
    /// The server.
    pub machine: Machine,
    /// The clients, in the order of their workers.
    pub clients: Vec<Polled>,
    /// What it holds.
    pub data: Data,
    /// The first client's sessions with the tenants among which the keys are dealt, if they are.
    sessions: Vec<Session>,
}

/// How far a meter advanced while each side ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spent {
    /// In the worker's steps.
    pub server: u64,
    /// In submitting, polling and checking answers.
    pub client: u64,
}

impl AddAssign for Spent {
    fn add_assign(&mut self, other: Self) {
        (self.server, self.client) = (self.server + other.server, self.client + other.client);
    }
}

impl Local {
    /// Starts it, and loads the data.
    pub fn new(data: Data, workers: usize) -> Result<Self> {
        let config = Config::new().set("workers", &workers.to_string())?;
        let mut machine = Machine::new(&config, Clock::real(), 1);
        let mut clients =
            (0..workers).map(|_| connect(&mut machine)).collect::<Result<Vec<_>>>()?;
        install(&mut machine, "", splinter_ext::CHASE)?;
        install(&mut machine, "", splinter_ext::BANK)?;
        let first = (&mut clients[0], || machine.step());
        drive((data, &[]), data.each(Work::Put(0)), first, (|| 0, || {}))?;
        // A client's answer comes in the very step of its own worker.
        let mut sorted = Vec::new();
        for worker in 0..workers {
            let is_served = |client: &mut Polled| {
                client.get(0, "none", 0);
                client.flush();
                (0..3).for_each(|_| machine.step_worker(worker));
                client.poll(Some(Duration::ZERO));
                let is_served = client.next_completion().is_some();
                while client.in_flight() > 0 {
                    machine.step();
                    client.poll(Some(Duration::ZERO));
                    client.next_completion();
                }
                is_served
            };
            let place = clients.iter_mut().position(is_served);
            sorted.extend(place.map(|place| clients.remove(place)));
        }
        ensure!(clients.is_empty(), "two clients share a worker");
        Ok(Self { machine, clients: sorted, data, sessions: Vec::new() })
    }

    /// One with a single worker and its keys dealt among tenants, so a call can read only one.
    pub fn with_tenants(data: Data, tenants: usize, have_own_code: bool) -> Result<Self> {
        let mut machine = Machine::new(&Config::new().set("workers", "1")?, Clock::real(), 1);
        let chase = Artifact::parse(splinter_ext::CHASE.into())?;
        let names = (0..tenants).map(|tenant| tenant.to_string());
        for name in names.clone() {
            command(&mut machine, "", &Command::AddTenant { name: name.clone() }, &[])?;
            let code = marked(&chase, if have_own_code { &name } else { "" });
            install(&mut machine, &name, code.bytes())?;
        }
        let mut client = connect(&mut machine)?;
        // Opening a session waits for the answer.
        let sessions = thread::scope(|scope| {
            let open = || names.map(|it| client.open_session(&it, "")).collect::<Result<_, _>>();
            let opening = scope.spawn(open);
            while !opening.is_finished() {
                machine.step();
            }
            opening.join().expect("a client does not panic")
        })?;
        let mut local = Self { machine, clients: vec![client], data, sessions };
        local.run(data.each(Work::Put(0)), || 0)?;
        Ok(local)
    }

    /// Runs operations through the first worker.
    pub fn run(
        &mut self,
        operations: impl Iterator<Item = Operation>,
        meter: impl Fn() -> u64,
    ) -> Result<Spent> {
        drive(
            (self.data, &self.sessions),
            operations,
            (&mut self.clients[0], || self.machine.step_worker(0)),
            (meter, || {}),
        )
    }
}

/// Sends operations a pipeline at a time, steps the worker until they end, and checks them.
/// `on_sent` is called once for each pipeline, before the first step.
pub fn drive(
    (data, sessions): (Data, &[Session]),
    mut operations: impl Iterator<Item = Operation>,
    (client, mut step): (&mut Polled, impl FnMut()),
    (meter, mut on_sent): (impl Fn() -> u64, impl FnMut()),
) -> Result<Spent> {
    /// Enough for a whole pipeline of calls, and an idle step costs little.
    const STEPS: usize = DEPTH / 32 + 1;

    let (mut sent, mut server) = ([None; DEPTH], 0);
    let began = meter();
    loop {
        for ((place, operation), tag) in sent.iter_mut().zip(&mut operations).zip(0..) {
            if let Some(tenant) = operation.key.checked_rem(sessions.len() as u64) {
                client.set_session(sessions[tenant as usize]);
            }
            data.submit(*place.insert(operation), tag, client);
        }
        if client.in_flight() == 0 {
            return Ok(Spent { server, client: meter() - began - server });
        }
        client.flush();
        on_sent();
        while client.in_flight() > 0 {
            client.flush();
            let before = meter();
            (0..STEPS).for_each(|_| step());
            server += meter() - before;
            client.poll(Some(Duration::ZERO));
            while let Some(completion) = client.next_completion() {
                let operation = sent[completion.tag as usize].expect("it was sent");
                data.check(operation, 0, operation.answer_in(&completion)?)?;
            }
        }
    }
}

fn link_to(machine: &mut Machine) -> Box<MemoryLink> {
    let (near, far) = MemoryLink::pair();
    machine.accept(Box::new(far));
    Box::new(near)
}

fn connect(machine: &mut Machine) -> Result<Polled> {
    let (builder, carrier) = (Client::builder(), Box::new(MemoryCarrier::default()));
    let builder = builder.placement(Placement::Server);
    let mut client = builder.polled_over(link_to(machine), carrier, Clock::real(), 1)?;
    while !client.is_open()? {
        client.poll(Some(Duration::ZERO));
        machine.step();
    }
    Ok(client)
}

fn install(machine: &mut Machine, tenant: &str, artifact: &[u8]) -> Result<()> {
    command(machine, tenant, &Command::Install { source: None, replace: Replace::Never }, artifact)
}

/// A polled client gives no commands, so this speaks the protocol itself.
fn command(machine: &mut Machine, tenant: &str, it: &Command, attachment: &[u8]) -> Result<()> {
    let mut stream = Stream::new(link_to(machine), Limits::default().frame_bytes());
    let route = |call| Route { session: SessionId(1), call: CallId(call), step: 0 };
    let (oldest, newest) = (PROTOCOL, PROTOCOL);
    let hello = Hello { magic: MAGIC, oldest, newest, capabilities: 0, abis: ABIS, target: TARGET };
    let command = &serde_json::to_vec(it)?;
    stream.outbox.push(route(1), &hello, Hints::NONE);
    stream.outbox.push(route(2), &Open { tenant, token: "" }, Hints::NONE);
    loop {
        stream.handle(splinter_net::Readiness { readable: true, writable: true, ending: false });
        stream.flush()?;
        machine.step();
        stream.receive()?;
        let mut position = stream.inbox.position();
        while let Some(envelope) = stream.inbox.next(&mut position)? {
            match Reply::decode(&envelope)?.0 {
                Reply::Opened(_) => {
                    stream.outbox.push(route(3), &Control { command, attachment }, Hints::NONE)
                }
                Reply::Control(_) => return Ok(()),
                Reply::Failure(failure) => anyhow::bail!("a command failed: {failure}"),
                _ => {}
            }
        }
        stream.inbox.consume(position);
    }
}
