//! Splinter beside Redis, Valkey and Tarantool. `docs/performance.md` gives the method.
//!
//! ```text
//! one core: the generator ─▶ Polled, RESP or IPROTO ─▶ loopback ─▶ another core: one server at a time
//! ```

mod connection;
mod contender;
mod disk;
mod entry;
mod iproto;
mod reply;
mod resp;
mod rows;
mod server;
mod socket;
mod usage;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use signal_hook::consts::{SIGINT, SIGTERM};
use splinter_speed::data::{Data, KEYS_MAX};
use splinter_workloads::cores::{self, CoreSet, Division};

use self::contender::Contender;
use self::disk::Disk;
use self::entry::{Entry, render};
use self::rows::Row;
use self::server::{Kind, Program, Server, Setup};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BURN: Duration = Duration::from_micros(200);

/// A signal ends the run with an error, so that the servers' scratch folders are removed.
static IS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Measures a build of Splinter beside other servers, each on the same core with the same data.
#[derive(Parser)]
struct Options {
    /// A build of splinter
    splinter: PathBuf,
    /// Builds of redis-server, valkey-server or tarantool, or other builds of splinter
    #[arg(required = true)]
    peers: Vec<PathBuf>,
    /// Only these rows
    #[arg(long, value_delimiter = ',')]
    only: Vec<Row>,
    /// Records
    #[arg(long, default_value_t = 1_000_000, value_parser = 2..KEYS_MAX as i64)]
    keys: i64,
    /// Connections of the pipelined rows
    #[arg(long, default_value_t = 4, value_parser = 1..=1000)]
    connections: i64,
    /// Requests in flight on each
    #[arg(long, default_value_t = 256, value_parser = 1..=4096)]
    depth: i64,
    /// The measured window of each run, in milliseconds
    #[arg(long, default_value_t = 1000, value_parser = 10..=3_600_000)]
    window_ms: i64,
    /// Rounds through the servers, every other one backwards
    #[arg(long, default_value_t = 5, value_parser = 1..=100)]
    repeats: i64,
    /// Where the servers' scratch folders go. Syncs take as long as its disk needs
    #[arg(long, default_value = ".")]
    scratch: PathBuf,
    /// Have the first server run the dependent gets, the burning and the transfers as WebAssembly
    #[arg(long)]
    wasm: bool,
    /// Print every run, as JSON
    #[arg(long)]
    json: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, IS_INTERRUPTED.clone())?;
    }
    let paths = [&options.splinter].into_iter().chain(&options.peers);
    let mut programs = paths.map(|path| Program::new(path)).collect::<Result<Vec<_>>>()?;
    ensure!(programs[0].kind == Kind::Splinter, "the first server must be splinter");
    if options.wasm {
        programs[0].use_wasm()?;
    }
    let division = Division::new(&cores::allowed()?, Some(1), Some(1));
    ensure!(division.caveat().is_none(), "the server and the generator need a core each");
    CoreSet::new(&division.client_cores).pin()?;

    let is_wanted = |row: &Row| options.only.is_empty() || options.only.contains(row);
    let rows: Vec<_> = Row::value_variants().iter().copied().filter(is_wanted).collect();
    let mut entries = Vec::new();
    for rows in rows.chunk_by(|one, other| one.stage() == other.stage()) {
        entries.extend(compare(rows, &programs, division.server_cores[0], &options)?);
    }
    match options.json {
        true => println!("{}", serde_json::json!({ "schema": 1, "entries": entries })),
        false => println!("{}", render(&entries)),
    }
    Ok(())
}

/// Measures rows that need the same data.
fn compare<'a>(
    rows: &[Row],
    programs: &'a [Program],
    core: usize,
    options: &Options,
) -> Result<Vec<Entry<'a>>> {
    let ((shape, is_synced), keys) = (rows[0].stage(), options.keys as u64);
    let setup = Setup { core, scratch: &options.scratch, is_synced, data: Data { shape, keys } };
    let mut contenders = Vec::new();
    for program in programs.iter().filter(|it| rows.iter().any(|row| row.includes(it.kind))) {
        eprintln!("loading {}", program.name);
        let loaded = Contender::load(Server::start(program, setup)?, setup.data);
        let contender = loaded.with_context(|| format!("cannot load {}", program.name))?;
        contenders.push((program, contender));
    }
    let mut entries = Vec::new();
    for &row in rows {
        eprintln!("measuring {}", row.name());
        let included = contenders.iter_mut().filter(|(program, _)| row.includes(program.kind));
        entries.extend(measure(row, included.collect(), core, options)?);
    }
    for (program, contender) in &mut contenders {
        contender.audit().with_context(|| format!("{} holds wrong data", program.name))?;
    }
    Ok(entries)
}

fn measure<'a>(
    row: Row,
    contenders: Vec<&mut (&'a Program, Contender)>,
    core: usize,
    options: &Options,
) -> Result<Vec<Entry<'a>>> {
    let size = [options.connections as usize, options.depth as usize];
    let length = Duration::from_millis(options.window_ms as u64);
    if row.unit() == "bytes" {
        // With the default window, this is how long the peers' allocator keeps free pages.
        Contender::settle(&Vec::from_iter(contenders.iter().map(|(_, it)| it)), 10 * length);
    }
    let kinds: Vec<_> = contenders.iter().map(|(program, _)| program.kind).collect();
    let mut sides = Vec::new();
    for (program, contender) in contenders {
        let rounds = if row.burns() { contender.rounds_for(BURN)? } else { 0 };
        sides.push((contender, rounds, Entry::new(row, &program.name)));
    }
    let disk = row.synced_bytes().map(|it| Disk::new(&options.scratch, size[0] * size[1], it));
    let mut disk = disk.transpose()?.map(|disk| (disk, Entry::new(row, "the disk alone")));
    for repeat in 0..options.repeats as u64 {
        for turn in 0..sides.len() {
            let at = if repeat % 2 == 0 { turn } else { sides.len() - 1 - turn };
            let (contender, rounds, entry) = &mut sides[at];
            match &row.loads(size, repeat, *rounds)[..] {
                [] => entry.figures = vec![contender.bytes_per_record()?],
                loads if row == Row::Wake => entry.push(contender.time_waking(loads, length)?),
                loads => {
                    let run = contender.run(loads, length, repeat);
                    entry.push(run.context(entry.server.to_owned())?);
                }
            }
        }
        if let Some((disk, entry)) = &mut disk {
            entry.push(disk.run(core, length).context("cannot time the disk")?);
        }
    }
    let mut entries: Vec<_> = sides.into_iter().map(|(_, _, entry)| entry).collect();
    let rivals = entries.iter().zip(kinds).filter(|&(_, kind)| kind == Kind::Redis);
    entries[0].advantage = entries[0].lead_over(&Vec::from_iter(rivals.map(|(entry, _)| entry)));
    entries.extend(disk.map(|(_, entry)| entry));
    for at in 1..entries.len() {
        entries[at].advantage = entries[0].lead_over(&[&entries[at]]);
    }
    Ok(entries)
}
