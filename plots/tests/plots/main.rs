//! Writes figures into real folders, and reads the files back as other programs would.

mod choosing;
mod drawing;
mod files;
mod printing;
mod reading;
mod traces;

use std::fs;

use serde_json::{Value, json};
use splinter_plots::{Axis, Error, Figure, Kind, Panel, Report, Series, Unit};

/// The text of a figure's files.
struct Drawn {
    svg: String,
    json: Value,
    csv: String,
    html: String,
}

fn draw(figure: Figure) -> Drawn {
    let folder = tempfile::tempdir().unwrap();
    let written = Report::new("Report", json!({}), [figure]).write(folder.path()).unwrap();
    let files = &written.figures[0];
    let [svg, json, csv, html] = [&files.svg, &files.json, &files.csv, &written.report]
        .map(|path| fs::read_to_string(path).unwrap());
    Drawn { svg, json: serde_json::from_str(&json).unwrap(), csv, html }
}

impl Drawn {
    /// Fails unless the picture is well-formed XML.
    fn texts(&self) -> Vec<String> {
        let document = roxmltree::Document::parse(&self.svg).unwrap();
        let texts = document.descendants().filter(|node| node.has_tag_name("text"));
        texts.map(|node| node.text().unwrap_or_default().trim().into()).collect()
    }

    /// An attribute of every element of a class.
    fn attributes(&self, class: &str, name: &str) -> Vec<String> {
        let document = roxmltree::Document::parse(&self.svg).unwrap();
        let nodes = document.descendants().filter(|node| node.attribute("class") == Some(class));
        nodes.map(|node| node.attribute(name).unwrap().into()).collect()
    }

    fn column(&self, heading: &str) -> Vec<String> {
        let mut reader = csv::Reader::from_reader(self.csv.as_bytes());
        let at = reader.headers().unwrap().iter().position(|it| it == heading).unwrap();
        reader.records().map(|row| row.unwrap()[at].into()).collect()
    }
}

fn figure(kind: Kind, series: impl IntoIterator<Item = Series>) -> Figure {
    let (x, y) = (Axis::linear("Reads", Unit::None), Axis::linear("Rate", Unit::PerSecond));
    Figure::new("rate", "Rate", [Panel::new(kind, x, y, series)])
}

/// A run of `chase`, with `fields` over the usual ones.
fn run(fields: Value) -> Value {
    let mut run = json!({"workload": "chase", "placement": "auto", "ops_per_s": 1000.0});
    run.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    run
}

fn results(runs: impl IntoIterator<Item = Value>) -> Value {
    json!({"schema": 1, "machine": {}, "runs": runs.into_iter().map(run).collect::<Vec<_>>()})
}

fn read(contents: &[impl AsRef<[u8]>]) -> Result<Report, Error> {
    let folder = tempfile::tempdir().unwrap();
    let save = |(at, content)| {
        let path = folder.path().join(format!("{at}.json"));
        fs::write(&path, content).unwrap();
        path
    };
    Report::from_files(&contents.iter().enumerate().map(save).collect::<Vec<_>>())
}
