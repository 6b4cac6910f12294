//! Load, run and verify as separate steps, so that several processes can share one server.
//!
//! ```text
//!        ┌─ Member 1/2: run, run, … ─▶ saved ─┐
//! load ──┤      they meet before each run     ├─▶ verify
//!        └─ Member 2/2: run, run, … ─▶ saved ─┘
//! ```
//!
//! The processes that run together are a *series*, and one load may serve several in turn. A record
//! in the tenant says what was loaded and who has run since, so that no tracker can be left out.

mod meeting;
mod process;

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::meeting::{first_difference, time_ns};
pub use self::process::Process;
use crate::run::{Progress, check_state, drive};
use crate::target::CLAIMS;
use crate::{Benchmark, Error, Plan, Result, Run, Target};

/// What the tenant holds. It is the value of the workload's claim, so any set-up voids it.
#[derive(Debug, Serialize, Deserialize)]
struct Record {
    /// Tells this load from earlier ones.
    load: String,
    params: Value,
    /// How many processes each series had.
    series: Vec<u32>,
}

/// What one process has been told about its writes, over all its runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessTrackers {
    /// The load that it ran on.
    pub load: String,
    /// Which process it was.
    pub process: Process,
    #[serde(rename = "ledgers")]
    trackers: Vec<Value>,
}

/// A process in the run phase.
#[derive(Debug)]
pub struct Member {
    record: Record,
    saved: ProcessTrackers,
    wait_max: Duration,
    runs: usize,
}

/// Sets a workload up for other processes to run.
pub fn load(workload: &mut impl Benchmark, target: &Target) -> Result<()> {
    workload.set_up(target)?;
    let load = format!("{}-{:x}", workload.name(), time_ns());
    Record { load, params: workload.params(), series: Vec::new() }.write(workload.name(), target)
}

impl Member {
    /// Attaches a workload to its loaded data, as `process` of the next series. Before each run it
    /// will wait for the others, for at most `wait_max`.
    pub fn join(
        workload: &mut impl Benchmark,
        target: &Target,
        process: Process,
        wait_max: Duration,
    ) -> Result<Self> {
        let record = Record::read(workload, target)?;
        let process = Process { series: record.series.len() as u32, ..process };
        workload.attach(&record.params, process, target)?;
        let saved = ProcessTrackers { load: record.load.clone(), process, trackers: Vec::new() };
        Ok(Self { record, saved, wait_max, runs: 0 })
    }

    /// Makes one run, at the same time as the others. Its answers are checked, but it is not
    /// verified until [`verify`] has checked the final state.
    pub fn run<W: Benchmark<Tracker: Serialize>>(
        &mut self,
        workload: &W,
        target: &Target,
        plan: &Plan,
        progress: Progress,
    ) -> Result<Run> {
        let process = self.saved.process;
        let meet = || self.meet(workload, target, plan);
        let (run, trackers) = drive(workload, target, plan, process, meet, progress)?;
        for tracker in trackers {
            let unfit = |error| Error::Unfit(format!("a tracker cannot be saved: {error}"));
            self.saved.trackers.push(serde_json::to_value(tracker).map_err(unfit)?);
        }
        Ok(run)
    }

    /// What [`verify`] needs from this process.
    pub fn into_trackers(self) -> ProcessTrackers {
        self.saved
    }

    fn meet(&mut self, workload: &impl Benchmark, target: &Target, plan: &Plan) -> Result<()> {
        let process = self.saved.process;
        let mut terms = workload.params();
        terms["processes"] = process.count.into();
        terms["placement"] = plan.policy.to_string().into();
        terms["seconds"] = plan.length.as_secs_f64().into();
        terms["warm_up_seconds"] = plan.warm_up.as_secs_f64().into();
        terms["timeline_ms"] = json!(plan.timeline.map(|interval| interval.as_millis() as u64));
        terms["repeat"] = plan.repeat.into();
        terms["is_open_loop"] = json!(plan.rate.is_some());
        let name = format!("{}/{}/{}", self.saved.load, process.series, self.runs);
        meeting::meet(target, &name, process, terms, self.wait_max)?;
        self.runs += 1;
        // All have read the record by now, so all agree on the number of the series.
        if self.runs == 1 && process.index == 0 {
            self.record.series.push(process.count);
            self.record.write(workload.name(), target)?;
        }
        Ok(())
    }
}

/// Checks the store against the trackers of every process that has run since the load, and returns
/// what is wrong with it.
pub fn verify<W: Benchmark<Tracker: DeserializeOwned>>(
    workload: &mut W,
    target: &Target,
    saved: Vec<ProcessTrackers>,
) -> Result<Option<String>> {
    let record = Record::read(workload, target)?;
    record.check_complete(&saved)?;
    workload.attach(&record.params, Process::ONLY, target)?;
    let trackers = saved.into_iter().flat_map(|saved| saved.trackers).map(serde_json::from_value);
    let unfit =
        |error| Error::Unfit(format!("the results hold a damaged record of writes: {error}"));
    check_state(workload, target, trackers.collect::<Result<_, _>>().map_err(unfit)?)
}

impl Record {
    /// The record of data that `workload` can use.
    fn read(workload: &impl Benchmark, target: &Target) -> Result<Self> {
        let name = workload.name();
        let stored = target.blocking()?.get(CLAIMS, name)?.unwrap_or_default();
        let record: Self = serde_json::from_slice(&stored).map_err(|_| {
            Error::Unfit(format!("{name} is not loaded in this tenant; run the load phase first"))
        })?;
        let names = workload.data_params().iter().copied();
        match first_difference(names, &record.params, &workload.params()) {
            Some(what) => Err(Error::Unfit(format!(
                "{name} was loaded with {what}; give every phase the same options"
            ))),
            None => Ok(record),
        }
    }

    fn write(&self, workload: &str, target: &Target) -> Result<()> {
        Ok(target.blocking()?.put(CLAIMS, workload, json!(self).to_string())?)
    }

    /// Passes if these are the trackers of exactly the processes that have run.
    fn check_complete(&self, saved: &[ProcessTrackers]) -> Result<()> {
        let unfit = |process: Process, what| {
            let series = process.series + 1;
            Err(Error::Unfit(format!(
                "the results of process {process} in run phase {series} {what}"
            )))
        };
        if let Some(stale) = saved.iter().find(|saved| saved.load != self.load) {
            return unfit(stale.process, "belong to another load than the tenant holds");
        }
        for (series, &count) in (0..).zip(&self.series) {
            for process in (0..count).map(|index| Process { series, index, count }) {
                match saved.iter().filter(|saved| saved.process == process).count() {
                    1 => {}
                    0 => {
                        return unfit(
                            process,
                            "are missing; give those of every run since the load",
                        );
                    }
                    _ => return unfit(process, "were given twice"),
                }
            }
        }
        Ok(())
    }
}
