//! A real server with several workers, and callers that each have a connection to it.
//!
//! In real time a call can be kept from its way: a conflict sends it to the server, and a worker
//! that loses its core may see a first slice end before the first read. So a test repeats its
//! scenario, checking every round, until enough calls are known to have run in the way asked for.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use splinter_client::{Builder, Place, Polled, Replace, Report, Result, blocking};
use splinter_net::tcp::{SocketCarrier, TcpLink};
use splinter_server::Server;
use splinter_txn::Clock;

use crate::way::COMPANY_TAG;
use crate::{
    Admin, Credential, OnTransport, PROBE, Said, TABLE, Tap, Transport, WAIT_MAX, Way, config,
    decimal, patient,
};

/// Enough that a call still has company after idle workers have each stolen a share.
const COMPANY_CALLS: usize = 5;

/// More than the datagrams that asking for statistics can cause.
const PINGS: u64 = 4;

/// A server that has the probe installed.
pub struct LiveServer {
    /// A client for setting up and checking, on a connection of its own.
    pub client: blocking::Client,
    server: Server,
    /// By function, the calls that began and ended in their caller's way.
    placed: Mutex<HashMap<String, usize>>,
}

/// How a call ended.
#[derive(Debug)]
pub struct Ended<R> {
    /// What it gave.
    pub result: Result<R>,
    /// What the client reported.
    pub report: Report,
    /// What was said about it.
    pub said: Vec<Said>,
}

/// A connection that makes one call at a time, all in one way.
pub struct Caller<'a> {
    live: &'a LiveServer,
    way: Way,
    client: Polled,
    tap: Tap,
}

impl LiveServer {
    /// Starts a server with the settings of [`config`].
    pub fn new(settings: &[(&str, &str)]) -> Self {
        let server = Server::start(config(settings)).unwrap();
        let client = patient().connect_blocking(server.address()).unwrap().on_transport();
        assert!(client.install(PROBE, Replace::Never).unwrap());
        let live = Self { client, server, placed: Mutex::default() };
        live.expect_on_transport(&live.client);
        live
    }

    /// Checks by the server's counters that datagrams carry a client's requests and their replies.
    fn expect_on_transport(&self, client: &blocking::Client) {
        let Some(network) = Transport::chosen().for_server() else { return };
        let count = || {
            let workers = self.client.stats().server.unwrap().workers;
            workers.into_iter().fold((0, 0), |(received, sent), worker| {
                let port = worker.port.expect("each worker has a port");
                assert_eq!(port.transport, network.network().name());
                (received + port.received, sent + port.sent - port.resent)
            })
        };
        let before = count();
        // A worker counts a datagram after it has sent it, so the last may be missing.
        (0..=PINGS).for_each(|_| client.ping().unwrap());
        let after = count();
        assert!(
            after.0 >= before.0 + PINGS && after.1 >= before.1 + PINGS,
            "{before:?}, {after:?}"
        );
    }

    /// Where the server listens.
    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    /// Stops the server, once it has answered the calls that it has taken in.
    pub fn stop(self) {
        self.server.stop();
    }

    /// A client on a new connection.
    pub fn connect(&self) -> blocking::Client {
        self.connect_with(patient()).unwrap()
    }

    /// A client on a new connection, which presents a token.
    pub fn connect_as(&self, token: &str) -> Result<blocking::Client> {
        self.connect_with(patient().token(token))
    }

    /// A client on a new connection, from a builder that asks for the chosen transport.
    pub fn connect_with(&self, builder: Builder) -> Result<blocking::Client> {
        let client = builder.connect_blocking(self.address())?.on_transport();
        self.expect_on_transport(&client);
        Ok(client)
    }

    /// Adds a tenant that has the probe. Returns the operator's session there, and its first token.
    pub fn add_tenant(&self, name: &str) -> (blocking::Client, Credential) {
        let token = self.client.add_tenant(name);
        let operator = self.client.open_session(name, "").unwrap();
        operator.install(PROBE, Replace::Never).unwrap();
        (operator, token)
    }

    /// A caller on a new connection, which goes to the worker that has the fewest.
    pub fn caller(&self, way: Way) -> Caller<'_> {
        let tap = Tap::default();
        let link =
            tap.wrap(Box::new(TcpLink::connect(&self.address().to_string(), WAIT_MAX).unwrap()));
        let builder = Transport::chosen().ask(patient().embed(PROBE), |it| tap.wrap_network(it));
        let carrier = SocketCarrier::new().unwrap();
        let client = builder.polled_over(link, Box::new(carrier), Clock::real(), 1);
        let mut client = client.unwrap();
        while !client.is_open().unwrap() {
            client.poll(Some(Duration::from_secs(1)));
        }
        Caller { live: self, way, client: client.on_transport(), tap }
    }

    /// Plays numbered rounds until `calls` more calls of `function` have both begun and ended in
    /// their caller's way.
    #[track_caller]
    pub fn repeat(&self, function: &str, calls: usize, mut round: impl FnMut(i64)) {
        self.placed.lock().remove(function);
        let began = Instant::now();
        for number in 1.. {
            round(number);
            let placed = self.placed.lock().get(function).copied().unwrap_or(0);
            if placed >= calls {
                return;
            }
            let is_late = began.elapsed() > WAIT_MAX;
            assert!(!is_late, "in {number} rounds only {placed} calls ran in the way asked for");
        }
    }

    /// Writes numbers at one instant.
    pub fn store(&self, numbers: &[(&str, i64)]) {
        let pairs: Vec<_> = numbers.iter().map(|(key, number)| (key, number.to_string())).collect();
        self.client.multiput(TABLE, &pairs).unwrap();
    }

    /// Reads numbers at one instant.
    pub fn load<const N: usize>(&self, keys: [&str; N]) -> [Option<i64>; N] {
        let values = self.client.multiget(TABLE, &keys).unwrap();
        std::array::from_fn(|index| values[index].as_deref().map(decimal))
    }
}

impl Caller<'_> {
    /// Makes a call, and returns what it gave.
    pub fn call<R: DeserializeOwned>(
        &mut self,
        function: &str,
        arguments: impl Serialize,
    ) -> Result<R> {
        self.trace(function, arguments).result
    }

    /// Makes a call, and tells all about it.
    pub fn trace<R: DeserializeOwned>(
        &mut self,
        function: &str,
        arguments: impl Serialize,
    ) -> Ended<R> {
        self.way.submit(&mut self.client, COMPANY_CALLS, (0, function, arguments));
        let mut ended = None;
        while self.client.in_flight() > 0 {
            self.client.poll(None);
            while let Some(completion) = self.client.next_completion() {
                match completion.tag {
                    COMPANY_TAG => completion.status().expect("company does not fail"),
                    _ => ended = Some(completion),
                }
            }
        }
        let (ended, said) = (ended.expect("the call was in flight"), self.tap.take());
        assert_eq!(self.client.transport(), Transport::chosen().name());
        let Report { place, aborts, .. } = ended.report;
        match self.way {
            Way::Server => assert_eq!(place, Place::Server),
            Way::Client => assert!(place == Place::Client || aborts > 0, "{said:?}"),
            // On the server's advice, a client may start a habitually heavy call itself.
            Way::PushedBack => assert!(place != Place::Client || !said.contains(&Said::Invoke)),
        }
        if place == self.way.place() && self.way.began(&said) {
            *self.live.placed.lock().entry(function.into()).or_default() += 1;
        }
        Ended { result: ended.result(), report: ended.report, said }
    }
}

/// Runs two things on two threads, starting together.
pub fn race<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    let start = Barrier::new(2);
    thread::scope(|scope| {
        let second = scope.spawn(|| {
            start.wait();
            second()
        });
        start.wait();
        (first(), second.join().expect("the other side of the race does not panic"))
    })
}
