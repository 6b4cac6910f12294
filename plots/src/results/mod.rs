//! Chooses the figures for files of results.

mod bars;
mod case;
mod curves;
mod measure;
mod notes;
mod read;
mod run;
mod setting;
mod tail;
mod timeline;

use std::collections::HashSet;
use std::path::PathBuf;

use serde_json::Value;

use self::case::Comparison;
use self::read::Content;
use self::run::Run;
use crate::{Error, Figure, Panel, Report, Scale};

const RUNS_MAX: usize = 5_000;
const WORKLOADS_MAX: usize = 100;
/// More panels than this go on in another figure.
const PANELS_PER_FIGURE: usize = 12;

/// All that the files hold.
#[derive(Default)]
struct Gathered {
    machines: Vec<Value>,
    runs: Vec<Run>,
    fingerprints: HashSet<u64>,
    /// The runs that were there before.
    copies: usize,
    /// Each with the number of its machine.
    redrawn: Vec<(Figure, usize)>,
}

impl Report {
    /// The figures for files that hold benchmark results, or the JSON of a figure.
    pub fn from_files(files: &[PathBuf]) -> Result<Self, Error> {
        let mut gathered = Gathered::default();
        for path in files {
            let added =
                read::file(path).and_then(|(machine, content)| gathered.add(machine, content));
            added.map_err(|cause| Error::Read { path: path.clone(), cause })?;
        }
        gathered.into_report()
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

impl Gathered {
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
        for workload in workloads {
            let runs = self.runs.iter().filter(|run| run.workload == workload);
            let all = Comparison::of(runs)?;
            notes.extend(notes::on_pooling(&all));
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
        }
        for (figure, number) in self.redrawn {
            let is_ambiguous = self.machines.len() > 1;
            figures.push(if is_ambiguous {
                figure.noted(format!("Machine {number}."))
            } else {
                figure
            });
        }
        let machine =
            if self.machines.len() == 1 { self.machines.remove(0) } else { self.machines.into() };
        Ok(Report { notes, ..Report::new("Splinter results", machine, figures) })
    }
}

fn within_limit(count: usize, limit: usize, what: &'static str) -> Result<(), Error> {
    if count > limit { Err(Error::TooMany { what, count, limit }) } else { Ok(()) }
}

/// Each name once, in the order of first appearance.
fn in_order<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    names.filter(|name| seen.insert(*name)).collect()
}

/// The figures that it takes to hold the panels: none if nothing was measured.
fn paged(
    [workload, id, title]: [&str; 3],
    caption: &str,
    panels: impl IntoIterator<Item = Panel>,
) -> Vec<Figure> {
    let is_measured = |panel: &Panel| panel.points().any(|point| !point.y.is_empty());
    let mut panels: Vec<_> = panels.into_iter().filter(is_measured).collect();
    // Panels of one unit invite comparison, so they share a kind of scale.
    let log_units: Vec<_> =
        panels.iter().filter(|it| it.y.scale == Scale::Log).map(|it| it.y.unit).collect();
    for panel in panels.iter_mut().filter(|panel| log_units.contains(&panel.y.unit)) {
        panel.y.scale = Scale::Log;
    }
    let count = panels.len().div_ceil(PANELS_PER_FIGURE);
    let figure = |(number, panels): (usize, &[Panel])| {
        let part = if count > 1 { format!(" ({number} of {count})") } else { String::new() };
        let name: String = workload.chars().take(30).collect();
        Figure::new(format!("{name}-{id}"), format!("{workload}: {title}{part}"), panels.to_vec())
            .captioned(caption)
    };
    (1..).zip(panels.chunks(PANELS_PER_FIGURE)).map(figure).collect()
}
