//! Chooses the figures for files of results.

mod bars;
mod calls;
mod case;
mod check;
mod curves;
mod histogram;
mod map;
mod measure;
mod notes;
mod paging;
mod read;
mod run;
mod setting;
mod tail;
mod timeline;
mod trace;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::case::{Comparison, in_order};
use self::check::{RUNS_MAX, within_limit};
use self::read::{Content, Text};
use self::run::Run;
use self::trace::Traces;
use crate::{Error, Figure, Report};

const WORKLOADS_MAX: usize = 100;

/// All that the files hold.
#[derive(Default)]
struct Inputs {
    machines: Vec<Value>,
    runs: Vec<Run>,
    fingerprints: HashSet<u64>,
    /// The runs that were there before.
    copies: usize,
    /// Each with the number of its machine.
    redrawn: Vec<(Figure, usize)>,
    traces: Traces,
}

impl Report {
    /// The figures for files that hold benchmark results, a trace, or the JSON of a figure.
    pub fn from_files(files: &[PathBuf]) -> Result<Self, Error> {
        let mut inputs = Inputs::default();
        for path in files {
            inputs.read(path).map_err(|cause| Error::Read { path: path.clone(), cause })?;
        }
        inputs.into_report()
    }
}

/// For each run, in the JSON of benchmark results, the settings that tell it from the others, in
/// words. The placement and the transport are left out, since tables have columns for them.
pub fn labels(runs: &[Value]) -> Vec<String> {
    let all: Vec<_> = runs.iter().map(|run| setting::of(run).unwrap_or_default()).collect();
    let mut names = setting::differing(all.iter());
    names.retain(|name| *name != "transport");
    all.iter().map(|settings| setting::label(settings, &names)).collect()
}

impl Inputs {
    fn read(&mut self, path: &Path) -> Result<(), String> {
        match read::open(path)? {
            Text::Trace(text) => self.traces.read(text),
            Text::Document(text) => {
                let (machine, content) = read::document(text)?;
                self.add(machine, content)
            }
        }
    }

    fn add(&mut self, machine: Value, content: Content) -> Result<(), String> {
        let known = self.machines.iter().position(|it| *it == machine);
        let number = 1 + known.unwrap_or(self.machines.len());
        self.machines.extend(known.is_none().then_some(machine));
        match content {
            Content::Figure(figure) => self.redrawn.push((figure, number)),
            Content::Runs(runs) => {
                for mut run in runs {
                    run.settings.insert("machine".into(), number.into());
                    match self.fingerprints.insert(run.fingerprint ^ number as u64) {
                        true => self.runs.push(run),
                        false => self.copies += 1,
                    }
                }
            }
        }
        match self.runs.len() > RUNS_MAX {
            true => Err(format!("with this file there are more than {RUNS_MAX} runs, the limit")),
            false => Ok(()),
        }
    }

    fn into_report(mut self) -> Result<Report, Error> {
        let workloads = in_order(self.runs.iter().map(|run| run.workload.as_str()));
        within_limit(workloads.len(), WORKLOADS_MAX, "workloads")?;
        let (mut figures, mut notes) = (Vec::new(), Vec::new());
        if self.copies > 0 {
            notes.push(format!("Runs given more than once count once; copies: {}.", self.copies));
        }
        // A figure for a paper has no notes of its own.
        if let failed @ 1.. = self.runs.iter().filter(|run| run.failure.is_some()).count() {
            notes.push(format!("Runs that failed their check are drawn too: {failed}."));
        }
        for workload in workloads {
            let runs = self.runs.iter().filter(|run| run.workload == workload);
            let all = Comparison::of(runs)?;
            notes.extend(notes::on_pooling(&all));
            let maps = map::figures(&all).into_iter();
            let maps: Vec<_> = maps.map(|it| notes::annotate(it, &all, &self.machines)).collect();
            let (sweep, rest) = all.split();
            let parts = [
                sweep.map(|it| (curves::figures(&it), it.comparison)),
                rest.map(|it| (bars::figures(&it), it)),
            ];
            for (own, comparison) in parts.into_iter().flatten() {
                let details = [tail::figures, bars::by_function, timeline::figures];
                let chosen =
                    own.into_iter().chain(details.iter().flat_map(|figures| figures(&comparison)));
                figures.extend(chosen.map(|it| notes::annotate(it, &comparison, &self.machines)));
            }
            figures.extend(maps);
        }
        figures.extend(calls::figures(&self.traces.groups));
        for (figure, number) in self.redrawn {
            let is_ambiguous = self.machines.len() > 1;
            figures.push(if is_ambiguous {
                figure.noted(format!("Machine {number}."))
            } else {
                figure
            });
        }
        let machine = match self.machines.len() {
            0 | 1 => self.machines.pop().unwrap_or_default(),
            _ => self.machines.into(),
        };
        Ok(Report { notes, ..Report::new("Splinter results", machine, figures) })
    }
}
