//! What waiting calls and subscribers cost a real server. `docs/performance.md` gives the method.

use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use splinter_client::control::{Answer, Command, Stats};
use splinter_client::{Client, Completion, Placement, Polled, Replace, blocking};
use splinter_speed::table;
use splinter_workloads::{ServerProcess, cores, isolated};

const JOBS: u64 = 100;
const CHANGES: u64 = 100;
const DAY: Duration = Duration::from_secs(86_400);
const SILENCE_MAX: Duration = Duration::from_secs(60);

/// Measures a build of Splinter, in memory with two workers.
#[derive(Parser)]
struct Options {
    /// A build of splinter
    splinter: PathBuf,
    /// Calls that wait
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(JOBS..=60_000))]
    calls: u64,
    /// Subscribers, over four connections
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(4..=60_000))]
    subscribers: u64,
    /// How long the idle server's CPU time is measured, in milliseconds
    #[arg(long, default_value_t = 10_000)]
    idle_ms: u64,
}

struct Server {
    process: ServerProcess,
    client: blocking::Client,
}

impl Server {
    fn start(options: &Options) -> Result<Self> {
        let mut command =
            ServerProcess::command(isolated(&options.splinter), "127.0.0.1:0", 2, None);
        let process =
            ServerProcess::start(command.stderr(std::process::Stdio::null()), &cores::allowed()?)?;
        let client = Client::builder().connect_blocking(&process.address)?;
        client.install(splinter_ext::QUEUE, Replace::Never)?;
        Ok(Self { process, client })
    }

    fn connect(&self) -> Result<Polled> {
        let builder = Client::builder().placement(Placement::Server).timeout(DAY);
        Ok(builder.connect_polled(&self.process.address)?)
    }

    fn stats(&self) -> Result<Stats> {
        match pollster::block_on(self.client.as_async().control(&Command::Stats, &[]))? {
            Answer::Stats(stats) => Ok(stats),
            _ => bail!("the server gave no statistics"),
        }
    }

    fn resident_bytes(&self) -> Result<u64> {
        let sums = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.process.process.id()))?;
        let kib = sums.lines().find_map(|line| line.strip_prefix("Anonymous:")?.strip_suffix("kB"));
        Ok(kib.context("the kernel gives no resident size")?.trim().parse::<u64>()? << 10)
    }

    /// The share of a core that it uses while nothing happens, in percent.
    fn idle_percent(&self, time: Duration) -> Result<f64> {
        let cpu_ns = || Ok::<_, anyhow::Error>(self.stats()?.server.context("no operator")?.cpu_ns);
        let before_ns = cpu_ns()?;
        thread::sleep(time);
        Ok(100.0 * (cpu_ns()? - before_ns) as f64 / time.as_nanos() as f64)
    }
}

/// Polls the clients until `is_done`, which is given each completion, or none after a round.
fn drive(
    clients: &mut [Polled],
    mut is_done: impl FnMut(Option<(Completion, &mut Polled)>) -> Result<bool>,
) -> Result<()> {
    let began = Instant::now();
    while !is_done(None)? {
        ensure!(began.elapsed() < SILENCE_MAX, "the server has not done what it should");
        for client in &mut *clients {
            client.poll(Some(Duration::ZERO));
            while let Some(completion) = client.next_completion() {
                is_done(Some((completion, client)))?;
            }
        }
    }
    Ok(())
}

/// A worker's queue, its longest wait and its lease.
type Take = (String, u64, Option<u64>);

/// Workers whose arguments depend on their numbers.
fn workers(name: &str, options: &Options, call: fn(u64) -> Take) -> Result<[String; 6]> {
    let (server, idle) = (Server::start(options)?, Duration::from_millis(options.idle_ms));
    let clients = &mut [server.connect()?];
    let (idle_before, bytes_before) = (server.idle_percent(idle)?, server.resident_bytes()?);
    // A hundred at a time, so that the memory is that of waiting, and not of a burst of requests.
    for number in 0..options.calls {
        clients[0].invoke(number, "queue.take", call(number));
        if number % 100 == 99 || number + 1 == options.calls {
            drive(clients, |ended| match ended {
                Some((ended, _)) => bail!("a worker did not wait: {:?}", ended.status()),
                None => Ok(server.stats()?.waiting.calls > number),
            })?;
        }
    }
    let bytes = server.resident_bytes()?.saturating_sub(bytes_before) / options.calls;
    let idle_after = server.idle_percent(idle)?;
    let mut runs_for_each = |jobs: Range<u64>| {
        let before = server.stats()?.waiting.wakeups;
        jobs.clone().try_for_each(|job| hand_over(&server, clients, &call(job).0))?;
        // Whatever else the jobs have woken has run by now.
        thread::sleep(idle / 10);
        let runs = server.stats()?.waiting.wakeups - before;
        Ok::<_, anyhow::Error>(format!("{:.2}", runs as f64 / jobs.count() as f64))
    };
    // The first lease in a queue sets the time at which its workers must look again.
    let (first, later) = (runs_for_each(0..1)?, runs_for_each(1..JOBS)?);
    let [idle_before, idle_after] = [idle_before, idle_after].map(|it| format!("{it:.3}"));
    Ok([name.into(), bytes.to_string(), idle_before, idle_after, first, later])
}

/// Pushes a job, and waits until a worker has it.
fn hand_over(server: &Server, workers: &mut [Polled], queue: &str) -> Result<()> {
    let (id, mut has_come) = (server.client.invoke::<u64>("queue.push", (queue, "x"))?, false);
    drive(workers, |ended| {
        if let Some((ended, _)) = ended {
            let job: serde::de::IgnoredAny =
                ended.result::<Option<_>>()?.with_context(|| format!("job {id} is lost"))?;
            (_, has_come) = (job, true);
        }
        Ok(has_come)
    })
}

/// How often a function runs for each change of its result, and how long until all have that.
fn subscribers(options: &Options) -> Result<String> {
    #[derive(serde::Deserialize)]
    struct Counts {
        ready: u64,
    }
    let server = Server::start(options)?;
    let mut clients = (0..4).map(|_| server.connect()).collect::<Result<Vec<_>>>()?;
    (0..options.subscribers)
        .for_each(|it| clients[it as usize % 4].next_result(it, "queue.counts", "q", None));
    let runs = || {
        let functions = server.stats()?.functions;
        Ok::<_, anyhow::Error>(
            functions
                .iter()
                .filter(|it| it.function == "queue.counts")
                .map(|it| it.on_server)
                .sum::<u64>(),
        )
    };
    let (mut before, mut began) = (0, Instant::now());
    for change in 0..=CHANGES {
        let mut told = 0;
        drive(&mut clients, |ended| {
            if let Some((last, client)) = ended {
                ensure!(
                    last.result::<Counts>()?.ready == change,
                    "a subscriber has a wrong result"
                );
                client.next_result(last.tag, "queue.counts", "q", Some(&last));
                told += 1;
            }
            Ok(told == options.subscribers)
        })?;
        if change == 0 {
            (before, began) = (runs()?, Instant::now());
        }
        if change < CHANGES {
            server.client.invoke::<u64>("queue.push", ("q", "x"))?;
        }
    }
    let (each, runs) =
        (began.elapsed() / CHANGES as u32, (runs()? - before) as f64 / CHANGES as f64);
    Ok(format!(
        "{} subscribers: {runs:.2} runs and {each:.1?} for each change",
        options.subscribers
    ))
}

fn main() -> Result<()> {
    const HOUR_MS: u64 = 3_600_000;
    let options = &Options::parse();
    let rows = [
        workers("one queue", options, |_| ("q".into(), HOUR_MS, None))?,
        workers("one queue, waits differ, leases longer", options, |number| {
            ("q".into(), HOUR_MS + number, Some(2 * HOUR_MS))
        })?,
        workers("one queue, waits differ, leases shorter", options, |number| {
            ("q".into(), HOUR_MS + number, None)
        })?,
        workers("a queue each", options, |number| (number.to_string(), HOUR_MS, None))?,
    ];
    let header = [
        "workers",
        "bytes each",
        "CPU with none, %",
        "CPU with all, %",
        "runs for the first job",
        "for a later one",
    ];
    println!("{}\n\n{}", table(header, rows), subscribers(options)?);
    Ok(())
}
