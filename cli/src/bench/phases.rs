//! `--phase load|run|verify` and `bench merge`: one server under the load of several processes.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use splinter_workloads::phases::{self, Member};
use splinter_workloads::{Process, Workload};

use super::options::{LoadArgs, Phase};
use super::rig::Rig;
use super::{saved, summary, watch};
use crate::exit::Usage;
use crate::{Common, output};

const PATIENCE_S: f64 = 120.0;

/// Refuses a phase that lacks what it needs, and options that belong to another.
pub(super) fn check_options(common: &Common, load: &LoadArgs) -> Result<(), Usage> {
    let args = &load.phases;
    let (is_run, is_verify) = (args.phase == Some(Phase::Run), args.phase == Some(Phase::Verify));
    let is_placed =
        common.server.is_some() && common.tenant.as_ref().is_some_and(|it| !it.is_empty());
    let faults = [
        (args.phase.is_some() && !is_placed, "--phase needs --server and --tenant"),
        (is_run && load.out.is_none(), "--phase run needs --out, which keeps what verify checks"),
        (is_verify && args.results.is_empty(), "--phase verify needs the run phase's --results"),
        (!is_verify && !args.results.is_empty(), "--results belongs to --phase verify"),
        (!is_run && args.process.is_some(), "--process belongs to --phase run"),
        (!is_run && args.wait.is_some(), "--wait belongs to --phase run"),
        (args.phase == Some(Phase::Load) && load.out.is_some(), "--phase load has no --out"),
    ];
    faults.iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, fault)| Err(Usage((*fault).into())))
}

/// Refuses `--phase` for `what`, which is made in one go.
pub(super) fn refuse(load: &LoadArgs, what: &str) -> Result<(), Usage> {
    match load.phases.phase {
        Some(_) => Err(Usage(format!("{what} has no separate phases; leave --phase out"))),
        None => Ok(()),
    }
}

pub(super) fn perform<W: Workload<Ledger: Serialize + DeserializeOwned>>(
    phase: Phase,
    common: &Common,
    load: &LoadArgs,
    mut workload: W,
) -> Result<ExitCode> {
    match phase {
        Phase::Load => {
            Rig::new(common, load)?.drive(|target| phases::load(&mut workload, target))?;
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
    mut workload: impl Workload<Ledger: Serialize>,
) -> Result<ExitCode> {
    let process = load.phases.process.unwrap_or(Process::ONLY);
    let patience = Duration::from_secs_f64(load.phases.wait.unwrap_or(PATIENCE_S));
    let mut rig = Rig::new(common, load)?.sized_for(&workload);
    let mut member = rig.drive(|target| Member::join(&mut workload, target, process, patience))?;
    if process.count > 1 {
        output::note(format_args!("this is process {process}; each run starts when all are ready"));
    }
    let mut results = rig.compare(&[(None, ())], |rig, (), plan| {
        rig.drive(|target| member.run(&workload, target, plan, &mut watch::progress(plan)))
    })?;
    results.books = Some(member.into_books());
    results.publish(common.json, load.out.as_deref(), &summary::of(&results))
}

fn verify(
    common: &Common,
    load: &LoadArgs,
    mut workload: impl Workload<Ledger: DeserializeOwned>,
) -> Result<ExitCode> {
    let (mut results, books) = saved::merge(&load.phases.results, load.out.as_deref())?;
    let rig = Rig::new(common, load)?;
    let wrong_state = rig.drive(|target| phases::verify(&mut workload, target, books))?;
    for run in &mut results.runs {
        run.failure = run.failure.take().or_else(|| wrong_state.clone());
        run.verified = run.failure.is_none();
    }
    results.publish(common.json, load.out.as_deref(), &summary::of(&results))
}

/// Runs `splinter bench merge`.
pub(super) fn merge(common: &Common, load: &LoadArgs, files: &[PathBuf]) -> Result<ExitCode> {
    refuse(load, "bench merge")?;
    let (results, _) = saved::merge(files, load.out.as_deref())?;
    results.publish(common.json, load.out.as_deref(), &summary::of(&results))
}
