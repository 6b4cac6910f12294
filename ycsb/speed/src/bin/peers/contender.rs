//! One server with one data set: loading it, timing it, and checking what it then holds.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use rand::SeedableRng;
use serde::Serialize;
use splinter_speed::Requests;
use splinter_speed::data::{Data, Operation, Work};
use splinter_workloads::{Generator, Random, Start};

use crate::connection::{AnyConnection, SILENCE_MAX};
use crate::server::Server;
use crate::usage::Cost;

const BULK_DEPTH: usize = 256;

/// Beside other connections, a timed get is sent no more often than this. Otherwise each quiet
/// moment would give many fast samples, and each stall one slow one.
const PROBE_INTERVAL: Duration = Duration::from_micros(500);

/// One connection's kind of operation, and how many it keeps in flight.
pub(crate) type Load = (Work, usize);

/// What one run gave.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Sample {
    pub(crate) ops_per_s: f64,
    #[serde(flatten)]
    pub(crate) cost: Cost,
    /// Of the first connection, if that has one operation in flight.
    pub(crate) p50_us: Option<f64>,
    pub(crate) p99_us: Option<f64>,
    /// The rate of the other connections.
    pub(crate) others_per_s: f64,
}

/// Its server is halted whenever it is not in use, so that no work of its own falls on another.
pub(crate) struct Contender {
    server: Server,
    data: Data,
    /// The number that each record must have.
    numbers: Vec<i64>,
    /// The server's resident memory before they were loaded.
    empty_bytes: u64,
}

impl Contender {
    pub(crate) fn load(server: Server, data: Data) -> Result<Self> {
        let (numbers, empty_bytes) = (vec![0; data.keys as usize], server.resident_bytes()?);
        let mut loaded = Self { server, data, numbers, empty_bytes };
        loaded.for_each_key(data.load_and_audit().0)?;
        Ok(loaded)
    }

    /// Leaves the servers idle for a while, in which their allocators return what is free.
    pub(crate) fn settle(all: &[&Self], time: Duration) {
        all.iter().for_each(|it| it.server.process.resume());
        std::thread::sleep(time);
        all.iter().for_each(|it| it.server.process.pause());
    }

    /// How much the server's resident memory has grown with each record.
    pub(crate) fn bytes_per_record(&self) -> Result<f64> {
        let growth = self.server.resident_bytes()?.saturating_sub(self.empty_bytes);
        Ok(growth as f64 / self.data.keys as f64)
    }

    /// Reads every record back.
    pub(crate) fn audit(&mut self) -> Result<()> {
        self.for_each_key(self.data.load_and_audit().1)
    }

    fn for_each_key(&mut self, work: Work) -> Result<()> {
        let numbered = self.data.each(work).zip(self.data.numbers_to_find(&self.numbers));
        let mut operations = numbered.map(|(operation, number)| Operation { number, ..operation });
        let submit = |_, client: &mut Client, start| {
            operations
                .next()
                .map(|it| client.generator.submit(&client.workload, it, start))
                .is_some()
        };
        self.drive(&[(work, BULK_DEPTH)], 0, submit, |_, _, _, _| {}).map(drop)
    }

    /// Wakes the server, and gives each load a connection. One thread, which never sleeps, keeps them
    /// all full until `submit` has no more. `count` hears of each operation's load, start and end.
    fn drive(
        &self,
        loads: &[Load],
        seed: u64,
        mut submit: impl FnMut(usize, &mut Client, Start) -> bool,
        mut count: impl FnMut(usize, Operation, Start, u64),
    ) -> Result<Vec<Client>> {
        let mut drive = || {
            let connect = |(number, &(work, depth))| {
                let generator = Generator::new(vec![self.server.connect()?], 0, depth);
                let (workload, random) = (Requests::new(self.data, work), source(seed, number));
                Ok(Client { workload, generator, random })
            };
            let mut clients = loads.iter().enumerate().map(connect).collect::<Result<Vec<_>>>()?;
            let (origin, mut heard_ns, mut is_busy) = (Instant::now(), 0, true);
            while std::mem::take(&mut is_busy) {
                ensure!(!crate::IS_INTERRUPTED.load(Relaxed), "interrupted");
                for (number, client) in clients.iter_mut().enumerate() {
                    let now_ns = nanoseconds(origin.elapsed());
                    let is_heard = now_ns < heard_ns + nanoseconds(SILENCE_MAX);
                    ensure!(is_heard, "the server has been silent for {SILENCE_MAX:?}");
                    while client.generator.has_room() && submit(number, client, Start::at(now_ns)) {
                    }
                    is_busy |= client.generator.in_flight() > 0;
                    client.generator.poll(Some(Duration::ZERO));
                    let mut end_ns = None;
                    while let Some(ended) = client.generator.next_ended(&client.workload) {
                        ended.verdict?;
                        heard_ns = *end_ns.get_or_insert_with(|| nanoseconds(origin.elapsed()));
                        count(number, ended.operation, ended.start, heard_ns);
                    }
                    client.generator.connection().check()?;
                }
            }
            Ok(clients)
        };
        self.server.process.resume();
        let driven = drive();
        self.server.process.pause();
        driven
    }

    /// The rounds of a loop that take this server so long. It times lone calls, with and without
    /// their loop in turn.
    pub(crate) fn rounds_for(&mut self, time: Duration) -> Result<u64> {
        let mut rounds = 10_000;
        for _ in 0..2 {
            let works = [0, rounds].map(|rounds| Work::Burn { rounds, yielding: false });
            let mut calls =
                (0..100).map(|it| Operation { work: works[it % 2], key: 0, other: 0, number: 0 });
            let submit = |_, client: &mut Client, start| {
                calls
                    .next()
                    .map(|it| client.generator.submit(&client.workload, it, start))
                    .is_some()
            };
            let mut fastest_ns = [u64::MAX; 2];
            self.drive(&[(works[1], 1)], 0, submit, |_, call, start, end_ns| {
                let fastest_ns = &mut fastest_ns[usize::from(call.work == works[1])];
                *fastest_ns = (end_ns - start.sent_ns).min(*fastest_ns);
            })?;
            let [without_ns, with_ns] = fastest_ns;
            ensure!(with_ns > without_ns, "the loop takes no time");
            rounds = rounds * nanoseconds(time) / (with_ns - without_ns);
        }
        Ok(rounds)
    }

    /// Times how long after a push on the second connection the first, which is waiting, has the job.
    pub(crate) fn time_waking(&mut self, loads: &[Load], length: Duration) -> Result<Sample> {
        // When the worker began to wait, until its job is pushed, and when that was.
        let (waiting_ns, pushed_ns) = (Cell::new(None), Cell::new(0));
        let submit = |number, client: &mut Client, start: Start| {
            let is_asleep = |since_ns| start.sent_ns >= since_ns + nanoseconds(PROBE_INTERVAL);
            match number {
                0 if start.sent_ns < nanoseconds(length) => waiting_ns.set(Some(start.sent_ns)),
                1 if waiting_ns.get().is_some_and(is_asleep) => {
                    waiting_ns.set(None);
                    pushed_ns.set(start.sent_ns);
                }
                _ => return false,
            }
            client.generator.submit_next(&client.workload, &mut client.random, start);
            true
        };
        let (mut latencies_ns, before) = (Histogram::<u64>::new(3)?, self.server.usage()?);
        self.drive(loads, 0, submit, |number, _, _, end_ns| {
            if number == 0 {
                latencies_ns.record(end_ns - pushed_ns.get()).expect("it grows as needed");
            }
        })?;
        let at = |quantile| Some(latencies_ns.value_at_quantile(quantile) as f64 / 1e3);
        Ok(Sample {
            ops_per_s: latencies_ns.len() as f64 / length.as_secs_f64(),
            cost: self.server.usage()?.since(&before, latencies_ns.len()),
            p50_us: at(0.5),
            p99_us: at(0.99),
            others_per_s: 0.0,
        })
    }

    /// Warms up for a fifth of `length`, and then measures for that long.
    pub(crate) fn run(&mut self, loads: &[Load], length: Duration, seed: u64) -> Result<Sample> {
        let window_ns = nanoseconds(length / 5)..nanoseconds(length / 5 + length);
        let (is_timed, mut probe_due_ns) = (loads[0].1 == 1, 0);
        let submit = |number, client: &mut Client, start: Start| {
            let is_probe = number == 0 && is_timed && loads.len() > 1;
            if start.sent_ns >= window_ns.end || (is_probe && start.sent_ns < probe_due_ns) {
                return false;
            }
            if is_probe {
                probe_due_ns = start.sent_ns + nanoseconds(PROBE_INTERVAL);
            }
            client.generator.submit_next(&client.workload, &mut client.random, start);
            true
        };
        // On the first connection, and on the others.
        let (mut ended_in_window, mut latencies_ns) = ([0; 2], Histogram::<u64>::new(3)?);
        let count = |number: usize, _, start: Start, end_ns| {
            ended_in_window[number.min(1)] += u64::from(window_ns.contains(&end_ns));
            if is_timed && number == 0 && end_ns >= window_ns.start {
                latencies_ns.record(end_ns - start.sent_ns).expect("it grows as needed");
            }
        };
        let before = self.server.usage()?;
        let clients = self.drive(loads, seed, submit, count)?;
        let after = self.server.usage()?;
        // The operations are drawn again, so that keeping track of them takes no time in the run.
        for (number, Client { workload, generator, .. }) in clients.iter().enumerate() {
            let mut random = source(seed, number);
            let operations =
                (0..generator.tracker).map(|_| self.data.draw(workload.work, &mut random));
            operations.for_each(|operation| operation.apply(self.data, &mut self.numbers));
        }
        let operations: u64 = clients.iter().map(|client| client.generator.tracker).sum();
        let at = |quantile| is_timed.then(|| latencies_ns.value_at_quantile(quantile) as f64 / 1e3);
        let [first, others] = ended_in_window;
        Ok(Sample {
            others_per_s: others as f64 / length.as_secs_f64(),
            ops_per_s: (first + others) as f64 / length.as_secs_f64(),
            cost: after.since(&before, operations),
            p50_us: at(0.5),
            p99_us: at(0.99),
        })
    }
}

/// One connection and its load.
struct Client {
    workload: Requests,
    generator: Generator<Requests, AnyConnection>,
    random: Random,
}

fn source(seed: u64, connection: usize) -> Random {
    Random::seed_from_u64(seed << 16 | connection as u64)
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}
