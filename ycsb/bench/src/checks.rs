//! Refuses options that do not go together.

use splinter_console::{Common, Usage};

use crate::endpoint;
use crate::options::{LoadArgs, Phase};
use crate::results::Results;

/// Refuses options that cannot be honoured, before any slow work.
pub(crate) fn check_options(common: &Common, load: &LoadArgs) -> Result<(), Usage> {
    let given = [
        ("workers", load.workers.is_some()),
        ("overload-k", load.overload_k.is_some()),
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
    load.out.as_deref().map_or(Ok(()), Results::check_writable)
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
