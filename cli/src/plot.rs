//! `splinter plot`: figures from saved results.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use splinter_console::text::{counted, printable};
use splinter_console::{Common, output};
use splinter_plots::{Format, Options, Paper, Report, Width, Written};

#[derive(Args)]
pub(crate) struct PlotArgs {
    /// What `bench` or `demo` wrote as JSON, a trace of `bench`, or the JSON of a figure to draw again
    #[arg(required = true)]
    results: Vec<PathBuf>,
    /// The folder for each figure's SVG, JSON and CSV, and for report.html
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Draw for a paper, at this width: inches, `column` (3.33 in) or `page` (7 in)
    ///
    /// The pictures then leave their titles and notes to report.html.
    #[arg(long, value_name = "W")]
    width: Option<Width>,
    /// Draw for a paper, with no text smaller than this [default with --width: 8]
    ///
    /// Without --width, the width is `page`.
    #[arg(long, value_name = "PT")]
    font_size: Option<f64>,
    /// Draw only these panels, each by its number from 1 or by words of its title
    #[arg(long, value_name = "PANEL,...", value_delimiter = ',')]
    panels: Vec<String>,
    /// Write only these figures, each by the name of its files
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    only: Vec<String>,
    /// Write the pictures as `pdf` or `png` too
    #[arg(long, value_name = "FORMAT,...", value_delimiter = ',')]
    format: Vec<Format>,
}

impl PlotArgs {
    fn options(&self) -> Result<Options> {
        let width = self.width.or(self.font_size.map(|_| Width::PAGE));
        let paper = width.map(|it| Paper::new(it, self.font_size.unwrap_or(Paper::FONT_PT)));
        Ok(Options {
            paper: paper.transpose()?,
            only: self.only.clone(),
            panels: self.panels.clone(),
            formats: self.format.clone(),
        })
    }
}

pub(crate) fn run(common: &Common, args: &PlotArgs) -> Result<()> {
    let options = args.options()?;
    let report = Report::from_files(&args.results)?;
    let written = report.write_with(&args.out, &options)?;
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
        let picture = figure.pdf.as_ref().or(figure.png.as_ref()).unwrap_or(&figure.svg);
        [picture.display().to_string(), format!("{}{flag}", figure.title)]
    });
    output::table(["file", "figure"], rows)?;
    let pdf = if written.figures.iter().any(|it| it.pdf.is_some()) { "PDF, " } else { "" };
    let png = if written.figures.iter().any(|it| it.png.is_some()) { "PNG, " } else { "" };
    output::line(format_args!(
        "Wrote {} as {pdf}{png}SVG, JSON and CSV. To see all, open {}",
        counted(written.figures.len() as u64, "figure"),
        printable(&written.report.display().to_string()),
    ))
}
