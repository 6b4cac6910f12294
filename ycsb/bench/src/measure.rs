//! The usual course of `splinter bench`.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use splinter_console::{Common, output};
use splinter_workloads::{Benchmark, Error, Target};

use crate::options::LoadArgs;
use crate::testbed::{self, Testbed};
use crate::{checks, phases, summary};

/// Sets a workload up, runs it and checks it; or does the one phase that was asked for.
pub(crate) fn measure<W: Benchmark<Tracker: Serialize + DeserializeOwned>>(
    common: &Common,
    load: &LoadArgs,
    make: impl Fn() -> Result<W>,
) -> Result<ExitCode> {
    measure_copies(common, load, testbed::copies(common, load, make)?)
}

/// The same, given a copy of the workload for each server.
pub(crate) fn measure_copies(
    common: &Common,
    load: &LoadArgs,
    copies: Vec<impl Benchmark<Tracker: Serialize + DeserializeOwned>>,
) -> Result<ExitCode> {
    sweep(common, load, copies, &[(None, ())], |_, (), _| Ok(()))
}

/// The same for several variants of the calls on the same data, of which the copies have the first.
/// `vary` gives a copy another.
pub(crate) fn sweep<W: Benchmark<Tracker: Serialize + DeserializeOwned>, V: Copy>(
    common: &Common,
    load: &LoadArgs,
    mut copies: Vec<W>,
    variants: &[(Option<String>, V)],
    vary: impl Fn(&mut W, V, &Target) -> Result<(), Error>,
) -> Result<ExitCode> {
    checks::check_series(load, variants.len())?;
    if let Some(phase) = load.phases.phase {
        return phases::perform(phase, common, load, copies.remove(0));
    }
    let mut testbed = Testbed::new(common, load)?;
    output::note(format_args!("setting {} up", copies[0].name()));
    testbed.set_up(&mut copies)?;
    // A value that does not fit is refused before the first run.
    for &(_, variant) in variants {
        testbed.drive(|target| vary(testbed.pick(&mut copies), variant, target))?;
    }
    let results = testbed.sweep(&mut copies, variants, vary)?;
    results.publish(common.json, load, &summary::of(&results))
}
