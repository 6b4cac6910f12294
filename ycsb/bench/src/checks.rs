//! Refuses options that do not go together.

use std::fmt::Debug;

use splinter_console::{Common, Usage};

use crate::endpoint;
use crate::options::{LoadArgs, Phase, Rate};
use crate::results::Results;
use crate::series::CAPACITY_SHARES;

/// As many as `plot` takes.
const RUNS_MAX: usize = 5000;

/// A run's trace takes about half a megabyte until it is written.
const TRACED_RUNS_MAX: usize = 500;

/// Refuses options that cannot be honoured, before any slow work.
pub(crate) fn check_options(common: &Common, load: &LoadArgs) -> Result<(), Usage> {
    let given = [
        ("workers", load.workers.is_some()),
        ("overload-k", !load.overload_k.is_empty()),
        ("data-dir", load.data_dir.is_some()),
        ("set", !load.settings.is_empty()),
    ];
    if let Some((option, _)) = given.iter().find(|(_, given)| *given && common.server.is_some()) {
        return Err(Usage(format!(
            "--{option} cannot be used with --server: a benchmark changes no setting of a server \
             that it did not start"
        )));
    }
    load.check_timeline()?;
    check_phase(common, load)?;
    endpoint::check_options(common, load)?;
    if load.rate.contains(&Rate::Auto) && !load.finds_capacity() {
        return Err(Usage("--rate takes either auto or numbers".into()));
    }
    if load.finds_capacity() && load.sweeps_k() {
        return Err(Usage(
            "--rate auto would offer each k another load; give --rate a number".into(),
        ));
    }
    check_series(load, 1)?;
    check_list("rate", &Vec::from_iter(load.rate.iter().filter_map(|rate| rate.per_second())))?;
    check_list("in-flight", &load.in_flight)?;
    check_list("overload-k", &load.overload_k)?;
    let paths = [&load.out, &load.trace]
        .map(|it| it.as_deref().and_then(|it| std::path::absolute(it).ok()));
    if paths[0].is_some() && paths[0] == paths[1] {
        return Err(Usage("--out and --trace name the same file".into()));
    }
    load.out.iter().chain(&load.trace).try_for_each(|path| Results::check_writable(path))
}

/// Refuses a list that has a value twice.
pub(crate) fn check_list<T: PartialEq + Debug>(option: &str, values: &[T]) -> Result<(), Usage> {
    match (1..values.len().min(RUNS_MAX)).find(|&at| values[..at].contains(&values[at])) {
        Some(at) => {
            Err(Usage(format!("--{option} has {:?} twice; use --repeats to repeat it", values[at])))
        }
        None => Ok(()),
    }
}

/// Refuses a series that is too long, or that processes could not make together.
pub(crate) fn check_series(load: &LoadArgs, variants: usize) -> Result<(), Usage> {
    let rates = if load.finds_capacity() { CAPACITY_SHARES.len() + 1 } else { load.rate.len() };
    let lists =
        [load.in_flight.len(), load.overload_k.len(), load.transports.len(), load.policies().len()];
    let lens = lists.into_iter().chain([variants, rates, load.rounds() as usize]);
    let runs_max = if load.trace.is_some() { TRACED_RUNS_MAX } else { RUNS_MAX };
    if lens.fold(1, |runs: usize, len| runs.saturating_mul(len.max(1))) > runs_max {
        return Err(Usage(format!("that makes more than {runs_max} runs; shorten a list")));
    }
    if load.phases.phase.is_some() && (variants > 1 || load.finds_capacity()) {
        return Err(Usage(
            "--phase takes no --rate auto, and no list that changes the calls".into(),
        ));
    }
    Ok(())
}

/// Refuses lists of settings for `what`, which has a series of its own.
pub(crate) fn refuse_sweeps(load: &LoadArgs, what: &str) -> Result<(), Usage> {
    match load.rate.len() > 1
        || load.in_flight.len() > 1
        || load.sweeps_k()
        || load.finds_capacity()
    {
        true => Err(Usage(format!(
            "{what} takes one number for each of --rate, --in-flight and --overload-k"
        ))),
        false => Ok(()),
    }
}

/// Refuses `--server` for `what`, which no shared server should have to bear.
pub(crate) fn require_own_server(common: &Common, what: &str) -> Result<(), Usage> {
    match common.server {
        Some(_) => Err(Usage(format!("{what} needs a server of its own; leave --server out"))),
        None => Ok(()),
    }
}

/// Refuses a phase that lacks what it needs, and options that belong to another.
fn check_phase(common: &Common, load: &LoadArgs) -> Result<(), Usage> {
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
pub(crate) fn refuse_phases(load: &LoadArgs, what: &str) -> Result<(), Usage> {
    match load.phases.phase {
        Some(_) => Err(Usage(format!("{what} has no separate phases; leave --phase out"))),
        None => Ok(()),
    }
}
