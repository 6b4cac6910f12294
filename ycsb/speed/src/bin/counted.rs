//! Runs one kind of operation through a server with no network, for callgrind to count instructions.
//!
//! `run-scripts/instructions.sh` counts only what `counted_step` does. The server's clock stands
//! still, so that the work does not depend on how slowly it runs.

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use rand::SeedableRng;
use splinter_net::Link;
use splinter_net::memory::MemoryLink;
use splinter_server::machine::Machine;
use splinter_speed::data::{Data, Shape, Work};
use splinter_speed::{Local, drive};
use splinter_txn::Clock;
use splinter_workloads::Random;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const KEYS: u64 = 50_000;

/// How many Redis commands are sent at once.
const PIPELINE: usize = 16;

#[derive(Parser)]
struct Options {
    case: Case,
    operations: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    Get,
    Put,
    /// A call with one get
    Call,
    /// A call with four dependent gets
    Chase,
    Transfer,
    /// A call that changes a score and returns its rank
    Score,
    /// A plain read of 100 rows
    Range,
    /// This and the next two go through the Redis port
    Set,
    Incr,
    Fcall,
}

#[inline(never)]
#[unsafe(no_mangle)]
fn counted_step(machine: &mut Machine) {
    machine.step_worker(0);
}

fn main() -> Result<()> {
    let Options { case, operations } = Options::parse();
    let (shape, work) = match case {
        Case::Get => (Shape::Links, Work::Get),
        Case::Put => (Shape::Links, Work::Put(0)),
        Case::Call => (Shape::Links, Work::Chase(1)),
        Case::Chase => (Shape::Links, Work::Chase(4)),
        Case::Transfer => (Shape::Accounts, Work::Transfer),
        Case::Score => (Shape::Board, Work::Score),
        Case::Range => (Shape::Sorted, Work::Page(100)),
        Case::Set => return run_commands("SET KEY 1", operations),
        Case::Incr => return run_commands("INCR KEY", operations),
        Case::Fcall => return run_commands("FCALL kv.increment 2 default KEY 1", operations),
    };
    let (data, mut random) = (Data { shape, keys: KEYS }, Random::seed_from_u64(1));
    let mut local = Local::new(data, 1, Clock::showing(Default::default()))?;
    let mut drawn = std::iter::repeat_with(|| data.draw(work, &mut random));
    local.run(drawn.by_ref().take(operations / 4), || 0)?;
    let Local { machine, clients, workload } = &mut local;
    let sides = (&mut clients[0], || counted_step(machine));
    drive(workload, drawn.take(operations), sides, (|| 0, || {})).map(drop)
}

/// Sends a command for each of some keys, to make them, and then again to count it.
fn run_commands(command: &str, operations: usize) -> Result<()> {
    let data = Data { shape: Shape::Links, keys: 2 };
    let mut machine = Local::new(data, 1, Clock::showing(Default::default()))?.machine;
    let (mut client, link) = MemoryLink::pair();
    machine.accept_resp(Box::new(link));
    let encode = |key: usize| {
        let command = command.replace("KEY", &format!("key:{key:012}"));
        let words = command.split(' ').map(|word| format!("${}\r\n{word}\r\n", word.len()));
        format!("*{}\r\n{}", command.split(' ').count(), words.collect::<String>())
    };
    for (step, sum) in [(Machine::step as fn(&mut Machine), ":1\r\n"), (counted_step, ":2\r\n")] {
        let expected = if command.starts_with("SET") { "+OK\r\n" } else { sum }.repeat(PIPELINE);
        for first in (0..operations).step_by(PIPELINE) {
            client.send((first..first + PIPELINE).map(encode).collect::<String>().as_bytes())?;
            let (mut replies, mut len) = (vec![0; expected.len()], 0);
            while len < replies.len() {
                step(&mut machine);
                len += client.receive(&mut replies[len..]).map_or(0, |received| received.len);
            }
            ensure!(replies == expected.as_bytes(), "it answered {}", replies.escape_ascii());
        }
    }
    Ok(())
}
