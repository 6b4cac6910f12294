//! The usual course of `splinter bench`.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use splinter_console::{Common, output};
use splinter_workloads::Benchmark;

use crate::options::LoadArgs;
use crate::testbed::{self, Testbed};
use crate::{phases, summary};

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
    mut copies: Vec<impl Benchmark<Tracker: Serialize + DeserializeOwned>>,
) -> Result<ExitCode> {
    if let Some(phase) = load.phases.phase {
        return phases::perform(phase, common, load, copies.remove(0));
    }
    let mut testbed = Testbed::new(common, load)?;
    output::note(format_args!("setting {} up", copies[0].name()));
    testbed.set_up(&mut copies)?;
    let results = testbed.measure(&mut copies)?;
    results.publish(common.json, load.out.as_deref(), &summary::of(&results))
}
