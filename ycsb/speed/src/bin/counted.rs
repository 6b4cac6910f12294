//! Runs one kind of operation through a server with no network, for callgrind to count instructions.
//!
//! `run-scripts/instructions.sh` counts only what `counted_step` does. The server's clock stands
//! still, so that the work does not depend on how slowly it runs.

use anyhow::Result;
use clap::{Parser, ValueEnum};
use rand::SeedableRng;
use splinter_server::machine::Machine;
use splinter_speed::data::{Data, Shape, Work};
use splinter_speed::{Local, drive};
use splinter_txn::Clock;
use splinter_workloads::Random;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const KEYS: u64 = 50_000;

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
    };
    let (data, mut random) = (Data { shape, keys: KEYS }, Random::seed_from_u64(1));
    let mut local = Local::new(data, 1, Clock::showing(Default::default()))?;
    let mut drawn = std::iter::repeat_with(|| data.draw(work, &mut random));
    local.run(drawn.by_ref().take(operations / 4), || 0)?;
    let Local { machine, clients, workload } = &mut local;
    let sides = (&mut clients[0], || counted_step(machine));
    drive(workload, drawn.take(operations), sides, (|| 0, || {})).map(drop)
}
