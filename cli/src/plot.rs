//! `splinter plot`: figures from saved results.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use splinter_console::text::{counted, printable};
use splinter_console::{Common, output};
use splinter_plots::{Report, Written};

#[derive(Args)]
pub(crate) struct PlotArgs {
    /// What `bench` or `demo` wrote as JSON, or the JSON of a figure to draw again
    #[arg(required = true)]
    results: Vec<PathBuf>,
    /// The folder for each figure's SVG, JSON and CSV, and for report.html
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub(crate) fn run(common: &Common, args: &PlotArgs) -> Result<()> {
    let report = Report::from_files(&args.results)?;
    let written = report.write(&args.out)?;
    for note in &report.notes {
        output::note(format_args!("warning: {}", printable(note)));
    }
    Ok(announce(&written, common.json)?)
}

/// Says which files were written.
pub(crate) fn announce(written: &Written, json: bool) -> io::Result<()> {
    if json {
        return output::json(written);
    }
    let rows = written.figures.iter().map(|figure| {
        let flag = if figure.simulated { " (has simulated points)" } else { "" };
        [figure.svg.display().to_string(), format!("{}{flag}", figure.title)]
    });
    output::table(["file", "figure"], rows)?;
    output::line(format_args!(
        "Wrote {} as SVG, JSON and CSV. To see all, open {}",
        counted(written.figures.len() as u64, "figure"),
        printable(&written.report.display().to_string()),
    ))
}
