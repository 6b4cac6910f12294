//! A series of runs, and the JSON that `--json` prints and `--out` saves.

use std::fs::{self, OpenOptions};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;
use splinter_workloads::Run;

use super::cores::Cores;
use super::options::Transport;
use crate::exit::Usage;
use crate::output;
use crate::text::counted;

const SCHEMA: u32 = 1;

pub(super) struct Results {
    pub(super) machine: Machine,
    pub(super) cores: Cores,
    pub(super) transport: Transport,
    pub(super) runs: Vec<Run>,
}

/// The machine that made the load.
#[derive(Serialize)]
pub(super) struct Machine {
    cpu: Option<String>,
    /// Those that the command was allowed to use.
    cores: usize,
    memory_bytes: Option<u64>,
    architecture: &'static str,
    kernel: Option<String>,
    splinter: &'static str,
    debug_build: bool,
}

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    machine: &'a Machine,
    runs: Vec<Row<'a>>,
}

/// A run that stands alone, so that rows from several files can be pooled.
#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    run: &'a Run,
    transport: Transport,
    cores: &'a Cores,
}

impl Machine {
    pub(super) fn describe(cores: usize) -> Self {
        let memory_kib = field_of("/proc/meminfo", "MemTotal")
            .and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
        Self {
            cpu: field_of("/proc/cpuinfo", "model name"),
            cores,
            memory_bytes: memory_kib.map(|kib| kib * 1024),
            architecture: std::env::consts::ARCH,
            kernel: fs::read_to_string("/proc/sys/kernel/osrelease")
                .ok()
                .map(|it| it.trim().into()),
            splinter: env!("CARGO_PKG_VERSION"),
            debug_build: cfg!(debug_assertions),
        }
    }
}

fn field_of(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().into())
}

impl Results {
    /// Passes if results could be saved to `path`, which is left as it was.
    pub(super) fn check_writable(path: &Path) -> Result<(), Usage> {
        let is_new = path.symlink_metadata().is_err();
        let opened = OpenOptions::new().append(true).create(true).open(path);
        opened
            .and_then(|_| if is_new { fs::remove_file(path) } else { Ok(()) })
            .map_err(|error| Usage(format!("cannot write to {}: {error}", path.display())))
    }

    /// Saves and prints the results, as JSON or as `text`, and says what any failed check found.
    pub(super) fn publish(&self, json: bool, out: Option<&Path>, text: &str) -> Result<ExitCode> {
        let row = |run| Row { run, transport: self.transport, cores: &self.cores };
        let runs = self.runs.iter().map(row).collect();
        let document = Document { schema: SCHEMA, machine: &self.machine, runs };
        let document = serde_json::to_string(&document)?;
        // Neither a closed pipe nor a full disk may lose the other copy, or hide a failed check.
        let printed = output::line(if json { &document } else { text });
        let saved = out.map_or(Ok(()), |path| {
            fs::write(path, document + "\n")
                .with_context(|| format!("cannot write to {}", path.display()))
        });
        let failure =
            self.runs.iter().find_map(|run| Some((&run.placement, run.failure.as_ref()?)));
        if let Some((placement, failure)) = failure {
            output::note(format_args!("error: a check failed under {placement}: {failure}"));
            return saved.map(|()| ExitCode::FAILURE);
        }
        saved?;
        printed?;
        Ok(ExitCode::SUCCESS)
    }

    pub(super) fn is_verified(&self) -> bool {
        self.runs.iter().all(|run| run.verified)
    }

    /// Each placement's median throughput, in the order in which they first ran.
    pub(super) fn median_rates(&self) -> Vec<(&str, f64)> {
        self.firsts().map(|run| (&*run.placement, self.median_rate(run))).collect()
    }

    /// The runs that are not repeats.
    pub(super) fn firsts(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| run.repeat == 0)
    }

    /// The median throughput of one of these runs and its repeats.
    pub(super) fn median_rate(&self, first: &Run) -> f64 {
        let is_alike = |run: &&Run| {
            run.placement == first.placement && run.params["tenants"] == first.params["tenants"]
        };
        let mut rates: Vec<_> =
            self.runs.iter().filter(is_alike).map(|run| run.total.ops_per_s()).collect();
        rates.sort_by(f64::total_cmp);
        rates[(rates.len() - 1) / 2].midpoint(rates[rates.len() / 2])
    }

    /// A sentence on the checks and the errors.
    pub(super) fn verdict(&self) -> String {
        let errors = counted(self.runs.iter().map(|run| run.total.errors).sum(), "error");
        let verdict = if self.is_verified() { "passed" } else { "did not pass" };
        format!("The checks of the answers and the final state {verdict}; {errors}.")
    }
}
