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

/// The watchdog runs on real time. Under valgrind it could take a call for a long one, and move it to a
/// slow lane that nothing steps. A thread gets its watchdog at its first call, so this makes one.
fn stop_watchdog(machine: &mut Machine) -> Result<()> {
    let (mut client, link) = MemoryLink::pair();
    machine.accept_resp(Box::new(link));
    exchange(&mut client, &encode("FCALL kv.get 2 none none"), "$-1\r\n", || machine.step())?;
    // SAFETY: a zeroed set is valid, and is filled in here.
    unsafe {
        let mut ticks = std::mem::zeroed();
        libc::sigaddset(&mut ticks, libc::SIGURG);
        libc::pthread_sigmask(libc::SIG_BLOCK, &ticks, std::ptr::null_mut());
    }
    Ok(())
}

fn encode(command: &str) -> String {
    let words = command.split(' ').map(|word| format!("${}\r\n{word}\r\n", word.len()));
    format!("*{}\r\n{}", command.split(' ').count(), words.collect::<String>())
}

/// Sends Redis commands, and steps the server until it has answered as expected.
fn exchange(
    client: &mut MemoryLink,
    commands: &str,
    expected: &str,
    mut step: impl FnMut(),
) -> Result<()> {
    client.send(commands.as_bytes())?;
    let (mut replies, mut len) = (vec![0; expected.len()], 0);
    while len < replies.len() {
        step();
        len += client.receive(&mut replies[len..]).map_or(0, |received| received.len);
    }
    ensure!(replies == expected.as_bytes(), "it answered {}", replies.escape_ascii());
    Ok(())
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
    stop_watchdog(&mut local.machine)?;
    let mut drawn = std::iter::repeat_with(|| data.draw(work, &mut random));
    local.run(drawn.by_ref().take(operations / 4), || 0)?;
    let Local { machine, clients, workload } = &mut local;
    let sides = (&mut clients[0], || counted_step(machine));
    drive(workload, drawn.take(operations), sides, (|| 0, || {})).map(drop)
}

/// Sends a command for each of some keys, to make them, and then again to count it.
fn run_commands(command: &str, operations: usize) -> Result<()> {
    // With a second table, the count would depend on the random order of the two.
    let data = Data { shape: Shape::Links, keys: 0 };
    let mut machine = Local::new(data, 1, Clock::showing(Default::default()))?.machine;
    stop_watchdog(&mut machine)?;
    let (mut client, link) = MemoryLink::pair();
    machine.accept_resp(Box::new(link));
    let for_key = |key: usize| encode(&command.replace("KEY", &format!("key:{key:012}")));
    for (step, sum) in [(Machine::step as fn(&mut Machine), ":1\r\n"), (counted_step, ":2\r\n")] {
        let expected = if command.starts_with("SET") { "+OK\r\n" } else { sum }.repeat(PIPELINE);
        for first in (0..operations).step_by(PIPELINE) {
            let commands: String = (first..first + PIPELINE).map(for_key).collect();
            exchange(&mut client, &commands, &expected, || step(&mut machine))?;
        }
    }
    Ok(())
}
