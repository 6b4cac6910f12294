//! Reads saved results, and adds up the runs of processes that ran together.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use splinter_console::{Usage, input};
use splinter_workloads::cores::Cores;
use splinter_workloads::phases::ProcessTrackers;
use splinter_workloads::{Process, Run};

use crate::results::{Machine, Results, SCHEMA, Source};

/// One process's file.
#[derive(Deserialize)]
struct Saved {
    machine: Machine,
    runs: Vec<Row>,
    #[serde(rename = "books")]
    trackers: ProcessTrackers,
}

#[derive(Deserialize)]
struct Row {
    #[serde(flatten)]
    run: Run,
    cores: Cores,
}

/// The runs of the processes that ran together, merged, and the trackers of each process. `out` is
/// where the result will go.
pub(crate) fn merge(
    files: &[PathBuf],
    out: Option<&Path>,
) -> Result<(Results, Vec<ProcessTrackers>), Usage> {
    let out = out.and_then(|out| out.canonicalize().ok());
    if let Some(file) = files.iter().find(|file| out.is_some() && file.canonicalize().ok() == out) {
        return Err(Usage(format!("--out would overwrite {}; name another", file.display())));
    }
    let mut saved = files.iter().map(|file| read(file)).collect::<Result<Vec<_>, _>>()?;
    if let Some(at) = saved.iter().position(|it| it.trackers.load != saved[0].trackers.load) {
        let (one, other) = (files[0].display(), files[at].display());
        return Err(Usage(format!("{one} and {other} come from different loads")));
    }
    saved.sort_by_key(|it| it.trackers.process);
    let mut runs = Vec::new();
    for series in
        saved.chunk_by(|one, other| one.trackers.process.series == other.trackers.process.series)
    {
        check_complete(series)?;
        // A process stops at a failed check, and the others cannot start another run without it.
        let len = series.iter().map(|it| it.runs.len()).min().unwrap_or(0);
        let together = |at: usize| series.iter().map(|it| &it.runs[at].run).collect::<Vec<_>>();
        let is_mixed = |runs: Vec<&Run>| runs.iter().any(|run| run.transport != runs[0].transport);
        if (0..len).map(together).any(is_mixed) {
            return Err(Usage("processes that ran together had different transports".into()));
        }
        runs.extend((0..len).map(|at| Run::merged(&together(at))));
    }
    let source = |it: &Saved| Source {
        process: it.trackers.process,
        machine: it.machine.clone(),
        cores: it.runs[0].cores.clone(),
    };
    let sources: Vec<_> = saved.iter().map(source).collect();
    let Source { machine, cores, .. } = sources[0].clone();
    let results = Results { machine, cores, runs, sources, trackers: None, disk: None };
    Ok((results, saved.into_iter().map(|it| it.trackers).collect()))
}

fn read_json(file: &Path) -> Result<Value, Usage> {
    let text =
        splinter_text_file::decode_exactly(&input::read(file)?).map_err(|it| bad(file, it))?;
    let json: Value = serde_json::from_str(&text).map_err(|error| bad(file, error))?;
    if json["schema"].as_u64().is_some_and(|schema| schema != u64::from(SCHEMA)) {
        return Err(bad(file, "another release wrote this"));
    }
    Ok(json)
}

fn bad(file: &Path, why: impl std::fmt::Display) -> Usage {
    Usage(format!("{}: {why}", file.display()))
}

/// The machine and the runs of any results. There is a run.
pub(crate) fn read_runs(file: &Path) -> Result<(Value, Vec<Run>), Usage> {
    let json = read_json(file)?;
    let is_run = |run: &Value| run["params"].is_object();
    if !json["runs"].as_array().is_some_and(|runs| !runs.is_empty() && runs.iter().all(is_run)) {
        return Err(bad(file, "this is not what bench saves with --out"));
    }
    Ok((json["machine"].clone(), Vec::deserialize(&json["runs"]).map_err(|it| bad(file, it))?))
}

fn read(file: &Path) -> Result<Saved, Usage> {
    let json = read_json(file)?;
    if json["books"].is_null() || json["runs"][0].is_null() {
        return Err(bad(file, "this is not what --phase run saves with --out"));
    }
    serde_json::from_value(json).map_err(|error| bad(file, error))
}

/// Passes if each of a series' processes is there once.
fn check_complete(series: &[Saved]) -> Result<(), Usage> {
    let first = series[0].trackers.process;
    for process in (0..first.count).map(|index| Process { index, ..first }) {
        let fault = match series.iter().filter(|it| it.trackers.process == process).count() {
            1 => continue,
            0 => "are missing",
            _ => "were given twice",
        };
        return Err(Usage(format!("the results of process {process} {fault}")));
    }
    Ok(())
}
