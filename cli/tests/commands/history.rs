//! Records a history under SIGKILL and cut connections, for the judge in `run-scripts/judge`.
//!
//! An operation stays within one group of keys, so that groups can be judged apart. A few callers
//! share a group, and move to a new one before its unknown outcomes make the search too long.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use libc::SIGKILL;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use splinter_client::blocking::Client;
use splinter_client::{ErrorKind, Report, Result, Row};

use crate::crashes::{PLACEMENTS, SETTINGS, SPILLING};
use crate::harness::{Server, WAIT_MAX, wait_until};
use crate::proxy::{Flow, Proxy};
use crate::site::{REGISTERS, REGISTERS_SOURCE, Site};

const KEYS: usize = 4;
const TEAMS: usize = 4;
const CALLERS: usize = 5 * TEAMS;
const CONNECTIONS: usize = 3;
const GROUP_OPERATIONS: u64 = 150;

const KILLS: u32 = 30;
const CUTS_PER_KILL: u32 = 6;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Get,
    Put,
    Delete,
    Multiget,
    Multiput,
    Read,
    Add,
    Derive,
    Rename,
    Range,
    Count,
    Join,
    Insert,
    Take,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Ending {
    Ok,
    /// The function returned an error.
    Refused,
    /// The client says that there was no effect.
    Failed,
    Unknown,
}

/// One line of the history. `run-scripts/judge/history.go` describes the fields.
#[derive(Serialize)]
pub(crate) struct Operation {
    caller: usize,
    group: u64,
    kind: Kind,
    keys: Vec<usize>,
    amount: u64,
    skip: usize,
    limit: usize,
    call_ns: u128,
    return_ns: u128,
    ending: Ending,
    seen: Vec<u64>,
    place: Option<String>,
}

impl Operation {
    fn new(caller: usize, group: u64, kind: Kind, keys: Vec<usize>, amount: u64) -> Self {
        let (ending, seen) = (Ending::Ok, Vec::new());
        Self {
            caller,
            group,
            kind,
            keys,
            amount,
            skip: 0,
            limit: 0,
            call_ns: 0,
            return_ns: 0,
            ending,
            seen,
            place: None,
        }
    }

    fn random(caller: usize, group: u64, random: &mut StdRng) -> Self {
        use Kind::*;
        let kinds = [Get, Put, Delete, Delete, Multiget, Multiput, Read, Add, Add, Derive, Rename];
        let (kind, mut keys) = (*kinds.choose(random).unwrap(), Vec::from_iter(0..KEYS));
        keys.shuffle(random);
        keys.truncate(match kind {
            Get | Put | Delete => 1,
            Rename => 2,
            _ => random.random_range(2..=KEYS),
        });
        Self::new(caller, group, kind, keys, random.random_range(1..1 << 32))
    }

    fn random_range(caller: usize, group: u64, random: &mut StdRng) -> Self {
        use Kind::*;
        let kind = *[Range, Count, Join, Join, Insert, Take, Take].choose(random).unwrap();
        let mut keys = Vec::from_iter(random.random_range(0..2)..KEYS - random.random_range(0..2));
        if random.random() {
            keys.reverse();
        }
        let (skip, limit) = (random.random_ratio(1, 4).into(), random.random_range(1..=KEYS));
        Self {
            skip,
            limit,
            ..Self::new(caller, group, kind, keys, random.random_range(1..1 << 32))
        }
    }

    fn perform(mut self, client: &Client, began: Instant) -> Self {
        self.call_ns = began.elapsed().as_nanos();
        let outcome = self.send(client);
        self.return_ns = began.elapsed().as_nanos();
        match outcome.map_err(|error| (error.kind(), error)) {
            Ok(seen) => self.seen = seen,
            Err((ErrorKind::Function, _)) => self.ending = Ending::Refused,
            Err((ErrorKind::OutcomeUnknown, _)) => self.ending = Ending::Unknown,
            Err((ErrorKind::Timeout | ErrorKind::Unreachable | ErrorKind::Disconnected, _)) => {
                self.ending = Ending::Failed;
            }
            Err((_, error)) => panic!("{error}"),
        }
        self
    }

    fn send(&mut self, client: &Client) -> Result<Vec<u64>> {
        let keys: Vec<_> = self.keys.iter().map(|key| format!("{}/{key}", self.group)).collect();
        let (first, value) = (keys[0].as_str(), format!("{:064}", self.amount));
        let number = |value: Option<Vec<u8>>| value.map_or(0, |bytes| parse(&bytes));
        let (last, pause_us) = (keys[keys.len() - 1].as_str(), self.amount % 400);
        let span = (first, last, self.skip, self.limit);
        let range = client.range(REGISTERS).from(first.min(last)).through(first.max(last));
        let range =
            if first > last { range.rev() } else { range }.skip(self.skip).limit(self.limit);
        let (result, report) = match self.kind {
            Kind::Get => return Ok(vec![number(client.get(REGISTERS, first)?)]),
            Kind::Put => return client.put(REGISTERS, first, value).map(|()| Vec::new()),
            Kind::Delete => return Ok(vec![client.delete(REGISTERS, first)?.into()]),
            Kind::Multiget => {
                return Ok(client.multiget(REGISTERS, &keys)?.into_iter().map(number).collect());
            }
            Kind::Multiput => {
                let pairs: Vec<_> = keys.iter().map(|key| (key.as_str(), &value)).collect();
                return client.multiput(REGISTERS, &pairs).map(|()| Vec::new());
            }
            Kind::Read => client.invoke_with_report("registers.read", (keys, pause_us)),
            Kind::Rename => client.invoke_with_report("registers.rename", (keys, pause_us)),
            Kind::Add => client.invoke_with_report("registers.add", (keys, pause_us, self.amount)),
            Kind::Derive => {
                client.invoke_with_report("registers.derive", (keys, pause_us, self.amount))
            }
            Kind::Range => {
                let row = |row: &Row| [place_of(row.key()), parse(row.value())];
                return Ok(range.rows()?.iter().flat_map(row).collect());
            }
            Kind::Count => return Ok(vec![range.count()?]),
            Kind::Join => {
                let (count, report) =
                    client.invoke_with_report("registers.join", (span, pause_us, self.amount));
                (count.map(|count: u64| vec![count]), report)
            }
            Kind::Insert => {
                invoke_for_rows(client, "registers.insert", (span, pause_us, self.amount))
            }
            Kind::Take => invoke_for_rows(client, "registers.take", (span, pause_us)),
        };
        self.place = result.is_ok().then(|| format!("{:?}", report.place));
        result
    }
}

fn parse(digits: &[u8]) -> u64 {
    str::from_utf8(digits).unwrap().parse().unwrap()
}

/// A key's place in its group.
fn place_of(key: &[u8]) -> u64 {
    parse(&key[key.len() - 1..])
}

fn invoke_for_rows(
    client: &Client,
    function: &str,
    arguments: impl Serialize,
) -> (Result<Vec<u64>>, Report) {
    let (rows, report) = client.invoke_with_report::<Vec<(String, u64)>>(function, arguments);
    let row = |(key, number): (String, u64)| [place_of(key.as_bytes()), number];
    (rows.map(|rows| rows.into_iter().flat_map(row).collect()), report)
}

/// A server that `JUDGE_SET` can give one more setting, such as one that loses writes.
fn start(site: &Site, spills: bool) -> Server {
    let (extra, settings) = (env::var("JUDGE_SET").ok(), if spills { SPILLING } else { SETTINGS });
    site.start(&[settings, extra.as_deref().as_slice()].concat())
}

/// What the callers share.
pub(crate) struct Run {
    seed: u64,
    began: Instant,
    /// How many operations each team has begun.
    begun: [AtomicU64; TEAMS],
    is_ordered: AtomicBool,
}

impl Run {
    pub(crate) fn new() -> Self {
        let seed = env::var("JUDGE_SEED").map_or(1, |seed| seed.parse().unwrap());
        Self { seed, began: Instant::now(), begun: Default::default(), is_ordered: false.into() }
    }

    /// Orders the table, and has the callers read ranges from then on.
    pub(crate) fn order(&self, client: &Client) {
        client.order_table(REGISTERS).unwrap();
        self.is_ordered.store(true, SeqCst);
    }

    pub(crate) fn begun(&self) -> u64 {
        self.begun.iter().map(|count| count.load(SeqCst)).sum()
    }

    /// Has some callers share the clients.
    pub(crate) fn call_from(
        &self,
        clients: &[Client],
        callers: usize,
        ends: impl Fn() -> bool + Copy + Send,
    ) -> Vec<Operation> {
        thread::scope(|scope| {
            let spawn = |caller| {
                scope.spawn(move || self.call_until(caller, &clients[caller % clients.len()], ends))
            };
            Vec::from_iter((0..callers).map(spawn))
                .into_iter()
                .flat_map(|caller| caller.join().unwrap())
                .collect()
        })
    }

    /// Adds a read of every key.
    pub(crate) fn read_all(&self, client: &Client, history: &mut Vec<Operation>) {
        for group in 0..=history.iter().map(|operation| operation.group).max().unwrap() {
            let read = Operation::new(0, group, Kind::Multiget, Vec::from_iter(0..KEYS), 0);
            history.push(read.perform(client, self.began));
            assert!(history.last().unwrap().ending == Ending::Ok);
        }
    }

    fn call_until(
        &self,
        caller: usize,
        client: &Client,
        ends: impl Fn() -> bool,
    ) -> Vec<Operation> {
        let mut random = StdRng::seed_from_u64(self.seed << 8 | caller as u64);
        let (team, mut history) = (caller % TEAMS, Vec::new());
        while !ends() {
            let stretch = self.begun[team].fetch_add(1, SeqCst) / GROUP_OPERATIONS;
            let group = stretch * TEAMS as u64 + team as u64;
            let mut client = client.with_placement(*PLACEMENTS.choose(&mut random).unwrap());
            // Only a caller that gives up has an unknown outcome: the others outlast any fault.
            if random.random_ratio(1, 25) {
                client = client.with_timeout(Duration::from_micros(random.random_range(100..4000)));
            }
            // Ranges wait while a tenant arrives, so one caller of each team goes on without them.
            let reads_range = caller >= TEAMS && self.is_ordered.load(SeqCst) && random.random();
            let choose = if reads_range { Operation::random_range } else { Operation::random };
            history.push(choose(caller, group, &mut random).perform(&client, self.began));
        }
        history
    }

    /// Cuts and kills, with some operations between any two faults. It orders the table halfway,
    /// since a tenant with no ordered table commits by a shorter path.
    fn disturb(&self, site: &Site, mut server: Server, proxy: &Proxy, client: &Client) -> Server {
        let mut random = StdRng::seed_from_u64(self.seed);
        // A server that loses writes would lose the order too, which would stop the callers.
        let orders = env::var_os("JUDGE_SET").is_none();
        for fault in 1..=KILLS * (CUTS_PER_KILL + 1) {
            let due = self.begun() + random.random_range(20..200);
            wait_until("the callers go on", || self.begun() >= due);
            if orders && fault == KILLS / 2 * (CUTS_PER_KILL + 1) {
                self.order(client);
            }
            if fault % (CUTS_PER_KILL + 1) == 0 {
                server.stop(SIGKILL);
                // Every third server has its values on the disk, and the next brings them back.
                server = start(site, fault / (CUTS_PER_KILL + 1) % 3 == 1);
            } else {
                let cuts = proxy.cuts();
                proxy.cut_next(*[Flow::Requests, Flow::Replies].choose(&mut random).unwrap());
                wait_until("a connection is cut", || proxy.cuts() > cuts);
            }
        }
        server
    }
}

/// Writes a history into the folder that the judge has named.
pub(crate) fn save(name: &str, lines: &[impl Serialize]) {
    let lines = lines.iter().map(|line| serde_json::to_string(line).unwrap() + "\n");
    let folder = env::var_os("JUDGE_FOLDER").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
    fs::write(Path::new(&folder).join(name), lines.collect::<String>()).unwrap();
}

#[test]
#[ignore = "run-scripts/judge/run runs it, and judges what it writes"]
fn record_for_the_judge() {
    let site = Site::new();
    let (server, proxy) = (start(&site, false), Proxy::to(&site.address));
    server.run(&["ext", "install", REGISTERS_SOURCE]).text();
    let connect = |()| Client::connect(proxy.address).unwrap().with_timeout(WAIT_MAX);
    let (clients, run) = ([(); CONNECTIONS].map(connect), Run::new());
    let (server, mut history) = thread::scope(|scope| {
        let faults = scope.spawn(|| run.disturb(&site, server, &proxy, &clients[0]));
        let history = run.call_from(&clients, CALLERS, || faults.is_finished());
        (faults.join().unwrap(), history)
    });

    // A write that nobody read again must be there too.
    server.stop(SIGKILL);
    let _server = start(&site, true);
    run.read_all(&clients[0], &mut history);
    save("history.jsonl", &history);
    println!("seed {}: {} kills and {} cut connections", run.seed, KILLS + 1, proxy.cuts());
}
