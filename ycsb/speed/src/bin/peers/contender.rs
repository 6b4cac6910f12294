//! One server with one data set: loading it, timing it, and checking what it then holds.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use rand::SeedableRng;
use serde::Serialize;
use splinter_speed::data::{Answer, Data, Operation, Work};
use splinter_workloads::Random;

use crate::load::Script;
use crate::server::Server;

const BULK_DEPTH: usize = 256;

/// Beside other connections, a timed get is sent no more often than this. Otherwise each quiet
/// moment would give many fast samples, and each stall one slow one.
const PROBE_INTERVAL: Duration = Duration::from_micros(500);

/// One connection's kind of operation, and how many it keeps in flight.
pub(crate) type Line = (Work, usize);

/// What one run gave.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Sample {
    pub(crate) ops_per_s: f64,
    /// From the warm-up to the last answer, with any spinning.
    pub(crate) server_cpu_ns_per_op: f64,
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
        loaded.for_each_key(Work::Put(0))?;
        Ok(loaded)
    }

    /// Leaves the servers idle for a while, in which their allocators return what is free.
    pub(crate) fn settle(all: &[Self], time: Duration) {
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
        self.for_each_key(Work::Get)
    }

    fn for_each_key(&mut self, work: Work) -> Result<()> {
        let Self { data, numbers, .. } = &*self;
        self.drive(&[BULK_DEPTH], &mut Listed { data: *data, numbers, operations: data.each(work) })
    }

    fn drive(&self, depths: &[usize], script: &mut impl Script) -> Result<()> {
        self.server.process.resume();
        let driven = self.server.drive(self.data, depths, script);
        self.server.process.pause();
        driven
    }

    /// The rounds of a loop that take this server so long.
    pub(crate) fn rounds_for(&mut self, time: Duration) -> Result<u64> {
        let mut rounds = 10_000;
        for _ in 0..2 {
            let work = Work::Burn { rounds, yielding: false };
            let mut script = Calibration { work, left: 100, fastest: [Duration::MAX; 2] };
            self.drive(&[1], &mut script)?;
            let [without, with] = script.fastest;
            ensure!(with > without, "the loop takes no time");
            rounds = (rounds as f64 * time.div_duration_f64(with - without)) as u64;
        }
        Ok(rounds)
    }

    /// Warms up for a fifth of `length`, and then measures for that long.
    pub(crate) fn run(&mut self, lines: &[Line], length: Duration, seed: u64) -> Result<Sample> {
        let source = |line: usize| Random::seed_from_u64(seed << 16 | line as u64);
        let mut script = Timed {
            data: self.data,
            lines: lines.iter().enumerate().map(|(at, line)| (line.0, source(at), 0)).collect(),
            length,
            window: None,
            ended_in_window: [0; 2],
            probe_due: None,
            latencies_ns: (lines[0].1 == 1).then(|| Histogram::new(3)).transpose()?,
        };
        let cpu_before_ns = self.server.cpu_ns()?;
        self.drive(&Vec::from_iter(lines.iter().map(|line| line.1)), &mut script)?;
        let cpu_ns = self.server.cpu_ns()? - cpu_before_ns;
        for (at, &(work, _, count)) in script.lines.iter().enumerate() {
            let mut random = source(at);
            (0..count).for_each(|_| self.data.draw(work, &mut random).apply(&mut self.numbers));
        }
        let operations: u64 = script.lines.iter().map(|line| line.2).sum();
        let latencies_ns = script.latencies_ns.as_ref();
        let at = |quantile| latencies_ns.map(|all| all.value_at_quantile(quantile) as f64 / 1e3);
        let [first, others] = script.ended_in_window;
        Ok(Sample {
            others_per_s: others as f64 / length.as_secs_f64(),
            ops_per_s: (first + others) as f64 / length.as_secs_f64(),
            server_cpu_ns_per_op: cpu_ns as f64 / operations as f64,
            p50_us: at(0.5),
            p99_us: at(0.99),
        })
    }
}

struct Listed<'a, I> {
    data: Data,
    numbers: &'a [i64],
    operations: I,
}

impl<I: Iterator<Item = Operation>> Script for Listed<'_, I> {
    fn next(&mut self, _: usize, _: Instant) -> Option<Operation> {
        self.operations.next()
    }

    fn check(&mut self, operation: Operation, answer: Answer<'_>) -> Result<()> {
        self.data.check(operation, self.numbers[operation.key as usize], answer)
    }
}

/// Lone calls, with and without their loop in turn.
struct Calibration {
    work: Work,
    left: usize,
    fastest: [Duration; 2],
}

impl Script for Calibration {
    fn next(&mut self, _: usize, _: Instant) -> Option<Operation> {
        self.left = self.left.checked_sub(1)?;
        let work = [Work::Burn { rounds: 0, yielding: false }, self.work][self.left % 2];
        Some(Operation { work, key: 0, other: 0 })
    }

    fn check(&mut self, _: Operation, _: Answer<'_>) -> Result<()> {
        Ok(())
    }

    fn count(&mut self, _: usize, _: usize, sent: Instant, now: Instant) {
        self.fastest[self.left % 2] = self.fastest[self.left % 2].min(now - sent);
    }
}

struct Timed {
    data: Data,
    /// Each connection's work, its source of keys, and how many operations it has had.
    lines: Vec<(Work, Random, u64)>,
    length: Duration,
    /// It is set by the first operation.
    window: Option<Range<Instant>>,
    /// On the first connection, and on the others.
    ended_in_window: [u64; 2],
    probe_due: Option<Instant>,
    latencies_ns: Option<Histogram<u64>>,
}

impl Script for Timed {
    #[inline]
    fn next(&mut self, line: usize, now: Instant) -> Option<Operation> {
        let window = || now + self.length / 5..now + self.length / 5 + self.length;
        if line == 0 && self.latencies_ns.is_some() && self.lines.len() > 1 {
            if self.probe_due.is_some_and(|due| now < due) {
                return None;
            }
            self.probe_due = Some(now + PROBE_INTERVAL);
        }
        let (work, random, count) = &mut self.lines[line];
        (now < self.window.get_or_insert_with(window).end).then(|| {
            *count += 1;
            self.data.draw(*work, random)
        })
    }

    /// No data set is both written and read in timed runs.
    #[inline]
    fn check(&mut self, operation: Operation, answer: Answer<'_>) -> Result<()> {
        self.data.check(operation, 0, answer)
    }

    fn count(&mut self, line: usize, ended: usize, sent: Instant, now: Instant) {
        let window = self.window.as_ref().expect("an operation has been sent");
        self.ended_in_window[line.min(1)] += if window.contains(&now) { ended as u64 } else { 0 };
        if let Some(all) = self.latencies_ns.as_mut().filter(|_| line == 0 && now >= window.start) {
            all.record((now - sent).as_nanos() as u64).expect("it grows as needed");
        }
    }
}
