//! A series of runs, and the JSON that `--json` prints and `--out` saves.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use splinter_console::Usage;
use splinter_console::output;
use splinter_console::text::{counted, printable};
use splinter_workloads::cores::Cores;
use splinter_workloads::phases::ProcessTrackers;
use splinter_workloads::{Bottleneck, Process, Run};

use crate::disk::DiskReport;
use crate::options::LoadArgs;
use crate::spread::Repeats;
use crate::trace;
use crate::tuning::{self, Recommendation};

pub(crate) const SCHEMA: u32 = 1;

pub(crate) struct Results {
    pub(crate) machine: Machine,
    pub(crate) cores: Cores,
    pub(crate) runs: Vec<Run>,
    /// The processes whose runs were merged into these. The machine and cores are the first's.
    pub(crate) sources: Vec<Source>,
    /// What a process of the run phase leaves for the verify phase.
    pub(crate) trackers: Option<ProcessTrackers>,
    pub(crate) disk: Option<DiskReport>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Source {
    pub(crate) process: Process,
    pub(crate) machine: Machine,
    pub(crate) cores: Cores,
}

/// The machine that made the load.
#[derive(Clone, Serialize, Deserialize)]
pub struct Machine {
    cpu: Option<String>,
    /// Those that the command was allowed to use.
    cores: usize,
    memory_bytes: Option<u64>,
    architecture: String,
    kernel: Option<String>,
    splinter: String,
    debug_build: bool,
}

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    machine: &'a Machine,
    runs: Vec<Row<'a>>,
    repeats: &'a [Repeats<'a>],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    recommendations: &'a [Recommendation],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    merged_from: &'a [Source],
    #[serde(rename = "books", skip_serializing_if = "Option::is_none")]
    trackers: Option<&'a ProcessTrackers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    disk: Option<&'a DiskReport>,
}

/// A run that stands alone, so that rows from several files can be pooled.
#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    run: &'a Run,
    cores: &'a Cores,
}

impl Machine {
    /// This machine, of which the command may use so many cores.
    pub fn describe(cores: usize) -> Self {
        let memory_kib = field_of("/proc/meminfo", "MemTotal")
            .and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
        Self {
            cpu: field_of("/proc/cpuinfo", "model name"),
            cores,
            memory_bytes: memory_kib.map(|kib| kib * 1024),
            architecture: std::env::consts::ARCH.into(),
            kernel: fs::read_to_string("/proc/sys/kernel/osrelease")
                .ok()
                .map(|it| it.trim().into()),
            splinter: env!("CARGO_PKG_VERSION").into(),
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
    pub(crate) fn check_writable(path: &Path) -> Result<(), Usage> {
        let is_new = path.symlink_metadata().is_err();
        let opened = OpenOptions::new().append(true).create(true).open(path);
        opened
            .and_then(|_| if is_new { fs::remove_file(path) } else { Ok(()) })
            .map_err(|error| Usage(format!("cannot write to {}: {error}", path.display())))
    }

    /// Saves and prints the results, as JSON or as `text`, and says what any failed check found.
    pub(crate) fn publish(&self, json: bool, load: &LoadArgs, text: &str) -> Result<ExitCode> {
        let row = |run| Row { run, cores: &self.cores };
        let (repeats, recommendations) =
            (Repeats::among(&self.runs), tuning::recommend(&self.runs));
        let document = |trackers| {
            serde_json::to_string(&Document {
                schema: SCHEMA,
                machine: &self.machine,
                runs: self.runs.iter().map(row).collect(),
                repeats: &repeats,
                recommendations: &recommendations,
                merged_from: &self.sources,
                trackers,
                disk: self.disk.as_ref(),
            })
        };
        let (shown, document) = (document(None)?, document(self.trackers.as_ref())?);
        // Neither a closed pipe nor a full disk may lose the other copy, or hide a failed check.
        let printed = output::line(if json { &shown } else { text });
        let save = |path: &Option<PathBuf>, write: &dyn Fn(&Path) -> io::Result<()>| {
            let Some(path) = path else { return Ok(()) };
            write(path).with_context(|| format!("cannot write to {}", path.display()))
        };
        let saved = save(&load.out, &|path| fs::write(path, format!("{document}\n")));
        let saved = saved.and(save(&load.trace, &|path| trace::write(path, &self.runs)));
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

    /// Whether the transport goes without saying.
    pub(crate) fn is_all_tcp(&self) -> bool {
        self.runs.iter().all(|run| run.transport == "tcp")
    }

    pub(crate) fn is_verified(&self) -> bool {
        self.runs.iter().all(|run| run.verified)
    }

    /// Each placement's median throughput on a transport, in the order in which they first ran.
    pub(crate) fn median_rates(&self, transport: &str) -> Vec<(&str, f64)> {
        let repeats = Repeats::among(&self.runs).into_iter().filter(|it| it.transport == transport);
        repeats.map(|repeats| (repeats.placement, repeats.ops_per_s.median)).collect()
    }

    /// Sentences on the checks, the errors and any client that limited the rate.
    pub(crate) fn verdict(&self) -> String {
        let errors = counted(self.runs.iter().map(|run| run.total.errors).sum(), "error");
        // The answers of a user's functions are not checked.
        let own_checks =
            self.runs.first().filter(|it| it.workload == "call").map(|it| &it.params["checks"]);
        let what = if own_checks.is_some() {
            "the final state"
        } else {
            "the answers and the final state"
        };
        let checks = if self.is_verified() {
            format!("The checks of {what} passed; {errors}.")
        } else if self.runs.iter().any(|run| run.failure.is_some()) {
            format!("The checks of {what} did not pass; {errors}.")
        } else if own_checks.is_some_and(|count| count == 0) {
            format!("These results are unverified; {errors}. A --workload file can name a check.")
        } else if own_checks.is_some() {
            format!("These results are unverified until --phase verify; {errors}.")
        } else {
            format!("The answers were right; {errors}. --phase verify checks the final state.")
        };
        let notes = self.changes().chain(self.client_limit());
        notes.chain([checks]).collect::<Vec<_>>().join("\n")
    }

    fn changes(&self) -> impl Iterator<Item = String> {
        (1..).zip(&self.runs).flat_map(|(number, run)| {
            run.changed_settings.iter().map(move |(name, [first, last])| {
                let how = match first == last {
                    true => format!("changed and went back to {last}"),
                    false => format!("changed from {first} to {last}"),
                };
                printable(&format!("During run {number}, the server's {name} {how}."))
            })
        })
    }

    fn client_limit(&self) -> Option<String> {
        let mut placements = Vec::new();
        for run in self.runs.iter().filter(|run| run.bottleneck == Some(Bottleneck::Client)) {
            let name = match self.is_all_tcp() {
                true => run.placement.clone(),
                false => format!("{} on {}", run.placement, run.transport),
            };
            if !placements.contains(&name) {
                placements.push(name);
            }
        }
        (!placements.is_empty()).then(|| {
            format!(
                "The client was the bottleneck under {}.\n\
                 To find the server's limit, add --clients or load processes.",
                placements.join(", ")
            )
        })
    }
}
