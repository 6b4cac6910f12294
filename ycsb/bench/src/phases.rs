//! `--phase load|run|verify` and `bench merge`: one server under the load of several processes.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use splinter_console::{Common, output};
use splinter_workloads::phases::{self, Member};
use splinter_workloads::{Benchmark, Process};

use crate::options::{LoadArgs, Phase};
use crate::testbed::Testbed;
use crate::{checks, saved, summary, watch};

const WAIT_S: f64 = 120.0;

pub(crate) fn perform<W: Benchmark<Tracker: Serialize + DeserializeOwned>>(
    phase: Phase,
    common: &Common,
    load: &LoadArgs,
    mut workload: W,
) -> Result<ExitCode> {
    match phase {
        Phase::Load => {
            Testbed::new(common, load)?.drive(|target| phases::load(&mut workload, target))?;
            let (name, params) = (workload.name(), workload.params());
            if common.json {
                output::json(&serde_json::json!({"loaded": name, "params": params}))?;
            } else {
                output::line(format_args!("loaded {name}"))?;
            }
            Ok(ExitCode::SUCCESS)
        }
        Phase::Run => run(common, load, workload),
        Phase::Verify => verify(common, load, workload),
    }
}

fn run(
    common: &Common,
    load: &LoadArgs,
    mut workload: impl Benchmark<Tracker: Serialize>,
) -> Result<ExitCode> {
    let process = load.phases.process.unwrap_or(Process::ONLY);
    let wait_max = Duration::from_secs_f64(load.phases.wait.unwrap_or(WAIT_S));
    let mut testbed = Testbed::new(common, load)?.sized_for(&workload);
    let mut member =
        testbed.drive(|target| Member::join(&mut workload, target, process, wait_max))?;
    if process.count > 1 {
        output::note(format_args!("this is process {process}; each run starts when all are ready"));
    }
    let mut results = testbed.compare(&[(None, ())], |testbed, (), plan| {
        testbed.drive(|target| member.run(&workload, target, plan, &mut watch::progress(plan)))
    })?;
    results.trackers = Some(member.into_trackers());
    results.publish(common.json, load, &summary::of(&results))
}

fn verify(
    common: &Common,
    load: &LoadArgs,
    mut workload: impl Benchmark<Tracker: DeserializeOwned>,
) -> Result<ExitCode> {
    let (mut results, trackers) = saved::merge(&load.phases.results, load.out.as_deref())?;
    let testbed = Testbed::new(common, load)?;
    let wrong_state = testbed.drive(|target| phases::verify(&mut workload, target, trackers))?;
    for run in &mut results.runs {
        run.failure = run.failure.take().or_else(|| wrong_state.clone());
        run.verified = run.failure.is_none() && workload.has_checks();
    }
    results.publish(common.json, load, &summary::of(&results))
}

/// Runs `splinter bench merge`.
pub(crate) fn merge(common: &Common, load: &LoadArgs, files: &[PathBuf]) -> Result<ExitCode> {
    checks::refuse_phases(load, "bench merge")?;
    let (results, _) = saved::merge(files, load.out.as_deref())?;
    results.publish(common.json, load, &summary::of(&results))
}
