//! Reads one file, and says what is wrong with it.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use serde_json::Value;

use super::check::{NUMBER_MAX, RUNS_MAX, check_names, check_schema, too_large, typed};
use super::run::Run;
use super::trace::is_trace;
use crate::{Figure, Panel, SCHEMA};

const FILE_MIB_MAX: u64 = 64;
const PANELS_MAX: usize = 64;
const SERIES_MAX: usize = 2_000;
const MARKS_MAX: usize = 200;
const POINTS_MAX: usize = 150_000;

/// How much of a file is read to tell what it is.
const HEAD_LEN: u64 = 2 * splinter_text_file::LINE_BYTES_MAX as u64;

/// The outermost keys of a figure's file.
const FIGURE_KEYS: [&str; 5] = ["schema", "generator", "simulated", "machine", "figure"];

pub(super) enum Content {
    Runs(Vec<Run>),
    Figure(Figure),
}

/// A file's text, and what its start says that it is.
pub(super) enum Text {
    Trace(Box<dyn Read>),
    Document(Box<dyn Read>),
}

pub(super) fn open(path: &Path) -> Result<Text, String> {
    let file = File::open(path).map_err(|error| error.to_string())?;
    let mut rest = splinter_text_file::decode(file).map_err(|error| error.to_string())?;
    let mut head = Vec::new();
    rest.by_ref().take(HEAD_LEN).read_to_end(&mut head).map_err(|error| error.to_string())?;
    let kind = if is_trace(&head) { Text::Trace } else { Text::Document };
    Ok(kind(Box::new(Cursor::new(head).chain(rest))))
}

/// The machine that results or a figure describe, and the rest of them.
pub(super) fn document(source: impl Read) -> Result<(Value, Content), String> {
    let mut json = parse(&text(source)?)?;
    let is_ours = json.get("runs").is_some() || json.get("figure").is_some();
    if !is_ours && json["schema"].as_f64() <= Some(SCHEMA.into()) {
        return Err("it has neither the `runs` of benchmark results, nor the `verdict` of a \
                    traced call, nor a `figure`"
            .into());
    }
    check_schema(&json)?;
    let content = match json.get("figure") {
        Some(saved) if json.get("runs").is_none() => {
            check_figure_keys(&json)?;
            Content::Figure(figure(saved)?)
        }
        _ => Content::Runs(runs(&json["runs"])?),
    };
    let has_simulated = match &content {
        Content::Figure(figure) => figure.has_simulated(),
        Content::Runs(runs) => runs.iter().any(|run| run.simulated),
    };
    if json["simulated"] == true && !has_simulated {
        return Err("it is marked `simulated`, but none of its runs or points is".into());
    }
    Ok((json["machine"].take(), content))
}

fn text(source: impl Read) -> Result<Vec<u8>, String> {
    let (mut text, limit) = (Vec::new(), FILE_MIB_MAX << 20);
    source.take(limit + 1).read_to_end(&mut text).map_err(|error| error.to_string())?;
    match text.len() as u64 > limit {
        true => Err(format!("it is longer than {FILE_MIB_MAX} MiB, the limit")),
        false => Ok(text),
    }
}

fn parse(text: &[u8]) -> Result<Value, String> {
    if text.trim_ascii().is_empty() {
        return Err("it is empty".into());
    }
    serde_json::from_slice(text).map_err(|error| format!("it is not JSON: {error}"))
}

fn runs(json: &Value) -> Result<Vec<Run>, String> {
    let runs = json.as_array().ok_or("its `runs` must be a list")?;
    let run = |(at, json)| Run::read(json).map_err(|cause| format!("runs[{at}]: {cause}"));
    match runs.len() {
        0 => Err("it has no runs".into()),
        len if len > RUNS_MAX => Err(format!("it has {len} runs; the limit is {RUNS_MAX}")),
        _ => runs.iter().enumerate().map(run).collect(),
    }
}

fn check_figure_keys(json: &Value) -> Result<(), String> {
    let mut keys = json.as_object().into_iter().flat_map(|fields| fields.keys());
    match keys.find(|key| !FIGURE_KEYS.contains(&key.as_str())) {
        Some(key) => {
            Err(format!("unknown field `{key}`, expected one of `{}`", FIGURE_KEYS.join("`, `")))
        }
        None => Ok(()),
    }
}

fn figure(json: &Value) -> Result<Figure, String> {
    let figure: Figure = typed(json).map_err(|cause| format!("figure: {cause}"))?;
    let panels = || figure.panels.iter();
    for Panel { title, x, y, series, .. } in panels() {
        check_names(
            [title, &x.label, &y.label].into_iter().chain(series.iter().map(|it| &it.name)),
        )?;
    }
    let numbers = panels().flat_map(Panel::points).flat_map(|it| it.x.iter().chain(&it.y));
    if let Some(number) = numbers.copied().find(|number| number.abs() > NUMBER_MAX) {
        return Err(format!("figure: {}", too_large(number)));
    }
    let counts = [
        (panels().map(|panel| panel.marks.len()).sum(), MARKS_MAX, "marks"),
        (panels().count(), PANELS_MAX, "panels"),
        (panels().map(|panel| panel.series.len()).sum(), SERIES_MAX, "series"),
        (panels().flat_map(Panel::points).count(), POINTS_MAX, "points"),
    ];
    match counts.into_iter().find(|(count, limit, _)| count > limit) {
        Some((count, limit, what)) => Err(format!("it has {count} {what}; the limit is {limit}")),
        None => Ok(figure),
    }
}
