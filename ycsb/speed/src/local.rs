//! A real server and real clients with no threads and no network, so each can be timed alone.

use std::ops::AddAssign;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use splinter_artifact::Artifact;
use splinter_client::{Client, Placement, Polled};
use splinter_net::Link;
use splinter_net::memory::{MemoryCarrier, MemoryLink};
use splinter_server::Config;
use splinter_server::machine::Machine;
use splinter_txn::Clock;
use splinter_virtual::Operator;
use splinter_wire::control::Command;
use splinter_workloads::{Generator, Start, marked};

use crate::Requests;
use crate::data::{Data, Operation, Work};

/// How many operations a client sends at once.
const DEPTH: usize = 256;

/// A server in memory that has one data set, and a client for each of its workers.
pub struct Local {
    /// The server.
    pub machine: Machine,
    /// The clients, in the order of their workers.
    pub clients: Vec<Generator<Requests>>,
    /// What it holds, and the first client's sessions.
    pub workload: Requests,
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
    /// Starts it with this clock for the server, and loads the data.
    pub fn new(data: Data, workers: usize, clock: Clock) -> Result<Self> {
        let config = Config::new().set("workers", &workers.to_string())?;
        let mut machine = Machine::new(&config, clock, 1);
        let mut clients = (0..workers)
            .map(|_| connect(&mut machine).map(generator))
            .collect::<Result<Vec<_>>>()?;
        install(&mut machine, "", splinter_ext::CHASE)?;
        install(&mut machine, "", splinter_ext::BANK)?;
        install(&mut machine, "", splinter_ext::KV)?;
        install(&mut machine, "", splinter_ext::LEADERBOARD)?;
        let workload = Requests::new(data, Work::Get);
        let first = (&mut clients[0], || machine.step());
        let order = data.each(Work::Order).take(data.needs_order().into());
        drive(&workload, order.chain(data.each(data.load_and_audit().0)), first, (|| 0, || {}))?;
        // A client's answer comes in the very step of its own worker.
        let mut sorted = Vec::new();
        for worker in 0..workers {
            let is_served = |generator: &mut Generator<Requests>| {
                let client = generator.connection();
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
        Ok(Self { machine, clients: sorted, workload })
    }

    /// One with a single worker and its keys dealt among tenants, so a call can read only one.
    pub fn with_tenants(data: Data, tenants: usize, have_own_code: bool) -> Result<Self> {
        let mut machine = Machine::new(&Config::new().set("workers", "1")?, Clock::real(), 1);
        let chase = Artifact::parse(splinter_ext::CHASE.into())?;
        let names = (0..tenants).map(|tenant| tenant.to_string());
        for name in names.clone() {
            let add = Command::AddTenant { name: name.clone() };
            command(&mut machine, |link| Operator::new(link, "", &add))?;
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
        let workload = Requests { sessions, ..Requests::new(data, Work::Get) };
        let mut local = Self { machine, clients: vec![generator(client)], workload };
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
            &self.workload,
            operations,
            (&mut self.clients[0], || self.machine.step_worker(0)),
            (meter, || {}),
        )
    }
}

/// Sends operations a pipeline at a time, steps the worker until they end, and checks them.
/// `on_sent` is called once for each pipeline, before the first step.
pub fn drive(
    workload: &Requests,
    mut operations: impl Iterator<Item = Operation>,
    (client, mut step): (&mut Generator<Requests>, impl FnMut()),
    (meter, mut on_sent): (impl Fn() -> u64, impl FnMut()),
) -> Result<Spent> {
    /// Enough for a whole pipeline of calls, and an idle step costs little.
    const STEPS: usize = DEPTH / 32 + 1;

    let (began, mut server) = (meter(), 0);
    loop {
        for operation in operations.by_ref().take(DEPTH) {
            client.submit(workload, operation, Start::default());
        }
        if client.in_flight() == 0 {
            return Ok(Spent { server, client: meter() - began - server });
        }
        client.connection().flush();
        on_sent();
        while client.in_flight() > 0 {
            client.connection().flush();
            let before = meter();
            (0..STEPS).for_each(|_| step());
            server += meter() - before;
            client.poll(Some(Duration::ZERO));
            while let Some(ended) = client.next_ended(workload) {
                ended.verdict?;
            }
        }
    }
}

fn generator(client: Polled) -> Generator<Requests> {
    Generator::new(vec![client], 0, DEPTH)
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
    command(machine, |link| Operator::installing(link, tenant, artifact))
}

fn command(machine: &mut Machine, begin: impl FnOnce(Box<dyn Link>) -> Operator) -> Result<()> {
    let mut operator = begin(link_to(machine));
    loop {
        machine.step();
        if let Some(outcome) = operator.step() {
            return outcome.map(drop).map_err(|failure| anyhow!("a command failed: {failure}"));
        }
    }
}
