//! `splinter bench compare`: whether two sets of results differ by more than their noise.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::{Value, json};
use splinter_console::text::printable;
use splinter_console::{Common, Usage, output};
use splinter_workloads::Run;

use crate::noise::{Measure, Noise, P50, P99, Ratio, Sample, THROUGHPUT};
use crate::saved;
use crate::spread::{self, Repeats};
use crate::table::{self, grouped, time};

const MEASURES: [&Measure; 3] = [&THROUGHPUT, &P50, &P99];
const NO_DIFFERENCE: &str = "no difference that this noise can show";

/// One of the two files.
struct Side {
    name: String,
    machine: Value,
    /// Each set of repeats, under what tells it from the file's others.
    cases: Vec<(String, Vec<Run>)>,
}

#[derive(Serialize)]
struct Comparison {
    before: String,
    after: String,
    is_different: bool,
    /// Whether every run has its counterpart.
    is_complete: bool,
    /// The settings in which runs differ that are compared, in words.
    settings: Vec<[String; 2]>,
    rows: Vec<Row>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    case: String,
    measure: &'static str,
    runs: [usize; 2],
    before: f64,
    after: f64,
    #[serde(flatten)]
    ratio: Ratio,
    verdict: &'static str,
}

impl Side {
    fn read(file: &Path) -> Result<Self, Usage> {
        let (machine, mut runs) = saved::read_runs(file)?;
        if let Some(failure) = runs.iter().find_map(|run| run.failure.as_ref()) {
            return Err(Usage(format!("{}: a run failed its check: {failure}", file.display())));
        }
        // Each command has its own capacity, so its rates are paired by their shares of that.
        for run in &mut runs {
            if let Some(share) = run.capacity_share {
                (run.offered_rate, run.params["load_percent"]) = (None, (100.0 * share).into());
            }
        }
        let labels = spread::labels(&runs);
        let case = |it: Repeats<'_>| {
            let transport = if it.transport == "tcp" { "" } else { it.transport };
            let words = [it.placement, transport, &labels[it.runs[0]]];
            let name = Vec::from_iter(words.into_iter().filter(|word| !word.is_empty())).join(", ");
            (name, it.runs.iter().map(|&at| runs[at].clone()).collect())
        };
        let cases = Repeats::among(&runs).into_iter().map(case).collect();
        let name = runs[0].label.clone().unwrap_or_else(|| file.display().to_string());
        Ok(Self { name, machine, cases })
    }

    fn runs_of(&self, case: &str) -> Option<&[Run]> {
        self.cases.iter().find(|it| it.0 == case).map(|it| &it.1[..])
    }
}

/// The repeats that are compared. Two files with one set each are compared whatever those are.
fn pairs<'a>(before: &'a Side, after: &'a Side) -> Vec<(String, [&'a [Run]; 2])> {
    match (&before.cases[..], &after.cases[..]) {
        ([one], [other]) if one.0 != other.0 => {
            vec![(format!("{} to {}", one.0, other.0), [&one.1, &other.1])]
        }
        (all, _) => all
            .iter()
            .filter_map(|(case, runs)| Some((case.clone(), [runs, after.runs_of(case)?])))
            .collect(),
    }
}

/// The settings of two runs that differ, but for their labels.
fn differences(runs: [&Run; 2]) -> Option<[String; 2]> {
    let described = runs.map(|run| {
        let mut json = json!(Run { label: None, ..run.clone() });
        json["params"]["workload"] = run.workload.as_str().into();
        json
    });
    <[String; 2]>::try_from(splinter_plots::labels(&described))
        .ok()
        .filter(|[one, other]| one != other)
}

fn rows(case: &str, runs: [&[Run]; 2], ratios: usize) -> impl Iterator<Item = Row> {
    MEASURES.into_iter().filter_map(move |measure| {
        let [before, after] = runs.map(|runs| Sample::of(runs.iter(), measure));
        let (before, after) = before.zip(after)?;
        let noise = Noise::among(&[&before, &after], measure, ratios).drifting_by(measure.drift);
        let ratio = noise.ratio(&after, &before);
        let verdict = match (ratio.is_different(), (ratio.ratio > 1.0) == measure.is_better_higher)
        {
            (false, _) => "same",
            (true, true) => "better",
            (true, false) => "worse",
        };
        let (before, after, runs) = (before.value(), after.value(), runs.map(<[Run]>::len));
        Some(Row { case: case.into(), measure: measure.field, runs, before, after, ratio, verdict })
    })
}

fn notes(sides: [&Side; 2], pairs: &[(String, [&[Run]; 2])]) -> Vec<String> {
    let mut notes = Vec::new();
    if sides[0].machine != sides[1].machine {
        notes.push("The machines differ.".into());
    }
    for (index, side) in sides.into_iter().enumerate() {
        let is_paired = |runs: &[Run]| pairs.iter().any(|it| std::ptr::eq(it.1[index], runs));
        let alone = side.cases.iter().filter(|it| !is_paired(&it.1));
        notes.extend(alone.map(|(case, _)| format!("Only {} has {case}.", side.name)));
        let runs = || side.cases.iter().flat_map(|it| &it.1);
        if runs().any(|run| !run.verified) {
            notes.push(format!("{} is unverified.", side.name));
        }
        if let errors @ 1.. = runs().map(|run| run.total.errors).sum::<u64>() {
            notes.push(format!(
                "Calls that failed in {}, and are not counted: {errors}.",
                side.name
            ));
        }
    }
    if pairs.iter().flat_map(|it| it.1).any(|runs| runs.len() == 1) {
        notes.push(
            "A single run shows no noise, so a usual one is assumed; measure with --repeats 5."
                .into(),
        );
    }
    notes
}

pub(crate) fn compare(common: &Common, files: [&Path; 2]) -> Result<ExitCode> {
    let (before, after) = (Side::read(files[0])?, Side::read(files[1])?);
    let pairs = pairs(&before, &after);
    let rows: Vec<_> = pairs
        .iter()
        .flat_map(|(case, runs)| rows(case, *runs, pairs.len() * MEASURES.len()))
        .collect();
    if rows.is_empty() {
        let [before, after] = files.map(Path::display);
        bail!(Usage(format!(
            "{before} and {after} have no placement and swept settings in common"
        )));
    }
    let mut settings: Vec<_> =
        pairs.iter().filter_map(|it| differences(it.1.map(|runs| &runs[0]))).collect();
    settings.dedup();
    let comparison = Comparison {
        notes: notes([&before, &after], &pairs),
        is_different: rows.iter().any(|row| row.ratio.is_different()),
        is_complete: [&before, &after].iter().all(|side| side.cases.len() == pairs.len()),
        before: before.name.clone(),
        after: after.name.clone(),
        settings,
        rows,
    };
    if common.json { output::json(&comparison) } else { output::line(comparison.text()) }?;
    Ok(ExitCode::SUCCESS)
}

impl Comparison {
    fn text(&self) -> String {
        let row = |Row { case, measure, runs, before, after, ratio, verdict }: &Row| {
            let is_rate = *measure == THROUGHPUT.field;
            let show = |value: f64| if is_rate { grouped(value) } else { time(Some(value * 1e3)) };
            [
                printable(case),
                if is_rate { "calls/s" } else { measure.trim_end_matches("_us") }.into(),
                format!("{}, {}", runs[0], runs[1]),
                show(*before),
                show(*after),
                format!("{:.2}x", ratio.ratio),
                format!("{:.2} to {:.2}", ratio.low, ratio.high),
                if ratio.is_different() { verdict } else { "" }.into(),
            ]
        };
        let header = ["placement", "", "runs", "before", "after", "ratio", "95% interval", ""];
        let mut lines = vec![format!("before: {}", self.before), format!("after:  {}", self.after)];
        lines.extend(
            self.settings
                .iter()
                .map(|[one, other]| format!("Settings differ: {one}; then {other}.")),
        );
        lines.extend(self.settings.is_empty().then(|| "The settings are the same.".into()));
        let conclusion = match self.is_different {
            true => format!("In the rows with no mark there is {NO_DIFFERENCE}."),
            false if !self.is_complete => {
                format!("In the runs that both have there is {NO_DIFFERENCE}.")
            }
            false => format!("There is {NO_DIFFERENCE}."),
        };
        let has_unmarked = self.rows.iter().any(|row| !row.ratio.is_different());
        let ending: Vec<_> =
            self.notes.iter().cloned().chain(has_unmarked.then_some(conclusion)).collect();
        let [lines, ending] = [lines, ending]
            .map(|all| Vec::from_iter(all.iter().map(|it| printable(it))).join("\n"));
        [lines, table::render(header, self.rows.iter().map(row)), ending]
            .join("\n\n")
            .trim_end()
            .into()
    }
}
