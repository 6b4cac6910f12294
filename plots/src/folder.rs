//! Writes figures into a folder, and harms nothing else that is there.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::{Error, Figure, Format, Paper, SCHEMA, choice, convert, draw, page, table, text};

const JSON_SIGNATURE: &str = r#""generator":"splinter""#;

/// How much of a file is searched for its signature: the end of a PDF, and the start of any other.
const SIGNED_LEN: u64 = 256;

/// Figures that belong together.
#[derive(Clone, Debug)]
pub struct Report {
    /// The heading of the page.
    pub title: String,
    /// Paragraphs under the heading.
    pub notes: Vec<String>,
    /// An object such as `bench --json` prints under this name, or a list of them.
    pub machine: Value,
    /// The figures, in the page's order.
    pub figures: Vec<Figure>,
}

/// What is drawn, and how. By default it is every panel of every figure, as SVG for a screen.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The pictures' size in print. They then leave their titles and notes to the page.
    pub paper: Option<Paper>,
    /// The ids of the figures to write.
    pub only: Vec<String>,
    /// The panels to draw, each by its number from 1 or by words of its title. A figure with none
    /// of them is left out. The JSON and the CSV keep every panel.
    pub panels: Vec<String>,
    /// What to write beside the SVG.
    pub formats: Vec<Format>,
}

/// The files that were written.
#[derive(Clone, Debug, Serialize)]
pub struct Written {
    /// The page that holds every figure.
    #[serde(serialize_with = "lossy")]
    pub report: PathBuf,
    /// Each figure's files.
    pub figures: Vec<WrittenFigure>,
}

/// The files of one figure.
#[derive(Clone, Debug, Serialize)]
pub struct WrittenFigure {
    /// Their name, less its ending.
    pub id: String,
    /// The figure's heading.
    pub title: String,
    /// Whether any of its points was simulated.
    pub simulated: bool,
    /// The picture.
    #[serde(serialize_with = "lossy")]
    pub svg: PathBuf,
    /// All that the picture was drawn from.
    #[serde(serialize_with = "lossy")]
    pub json: PathBuf,
    /// The points.
    #[serde(serialize_with = "lossy")]
    pub csv: PathBuf,
    /// The picture as PDF, if that was asked for.
    #[serde(serialize_with = "lossy_if_any", skip_serializing_if = "Option::is_none")]
    pub pdf: Option<PathBuf>,
    /// The picture as PNG, if that was asked for.
    #[serde(serialize_with = "lossy_if_any", skip_serializing_if = "Option::is_none")]
    pub png: Option<PathBuf>,
}

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    generator: &'static str,
    simulated: bool,
    machine: &'a Value,
    figure: &'a Figure,
}

/// A file to be written.
struct Planned {
    path: PathBuf,
    /// Is in every file of its kind, and tells ours from others'.
    signature: &'static str,
    content: Vec<u8>,
}

impl Report {
    /// A report with no notes.
    pub fn new(
        title: impl Into<String>,
        machine: Value,
        figures: impl IntoIterator<Item = Figure>,
    ) -> Self {
        Self { title: title.into(), notes: Vec::new(), machine, figures: Vec::from_iter(figures) }
    }

    /// Writes each figure's files and the page into `folder`, which is made if need be.
    ///
    /// Earlier figures of the same names are replaced. If any other file is in the way, nothing
    /// is written.
    pub fn write(&self, folder: &Path) -> Result<Written, Error> {
        self.write_with(folder, &Options::default())
    }

    /// As [`Self::write`], with a choice of what is drawn and how.
    pub fn write_with(&self, folder: &Path, options: &Options) -> Result<Written, Error> {
        let whole = choice::figures(with_safe_ids(&self.figures), &options.only)?;
        choice::check_panels(&whole, &options.panels)?;
        let (whole, shown): (Vec<_>, Vec<_>) =
            whole.iter().filter_map(|it| Some((it, choice::panels(it, &options.panels)?))).unzip();
        let mut written = Written { report: folder.join("report.html"), figures: Vec::new() };
        let mut files = Vec::new();
        let mut plan = |path: &PathBuf, signature, content| {
            files.push(Planned { path: path.clone(), signature, content });
        };
        let pictures: Vec<_> = shown.iter().map(|it| draw::svg(it, options.paper)).collect();
        let is_paper = options.paper.is_some();
        let html = page::html(&self.title, &self.notes, &self.machine, &shown, &pictures, is_paper);
        plan(&written.report, page::SIGNATURE, html.into_bytes());
        for (figure, picture) in whole.into_iter().zip(pictures) {
            let paths = WrittenFigure::of(figure, folder, &options.formats);
            let pdf = paths.pdf.iter().map(|path| (path, convert::pdf(&picture, &figure.title)));
            let png = paths.png.iter().map(|path| (path, convert::png(&picture)));
            for (path, content) in pdf.chain(png) {
                let failed = |cause| Error::Convert { path: path.clone(), cause };
                plan(path, convert::SIGNATURE, content.map_err(|it| failed(it.to_string()))?);
            }
            plan(&paths.svg, draw::SIGNATURE, picture.into_bytes());
            plan(&paths.json, JSON_SIGNATURE, self.json(figure));
            plan(&paths.csv, table::SIGNATURE, table::csv(figure));
            written.figures.push(paths);
        }
        fs::create_dir_all(folder).map_err(|cause| Error::Write { path: folder.into(), cause })?;
        if let Some(file) = files.iter().find(|file| !file.has_room()) {
            return Err(Error::InTheWay(file.path.clone()));
        }
        for file in files {
            file.save(folder).map_err(|cause| Error::Write { path: file.path, cause })?;
        }
        Ok(written)
    }

    fn json(&self, figure: &Figure) -> Vec<u8> {
        let (machine, simulated) = (&self.machine, figure.has_simulated());
        let document =
            Document { schema: SCHEMA, generator: "splinter", simulated, machine, figure };
        let mut json = serde_json::to_vec(&document).expect("every key is text");
        json.push(b'\n');
        json
    }
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

fn lossy_if_any<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(serializer)
}

fn with_safe_ids(figures: &[Figure]) -> Vec<Figure> {
    let mut taken = HashSet::new();
    let rename = |figure: &Figure| {
        let stem = text::stem(&figure.id);
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let id = [stem.clone()].into_iter().chain(numbered).find(|id| taken.insert(id.clone()));
        Figure { id: id.expect("numbers do not run out"), ..figure.clone() }
    };
    figures.iter().map(rename).collect()
}

impl WrittenFigure {
    fn of(figure: &Figure, folder: &Path, formats: &[Format]) -> Self {
        let path = |ending| folder.join(format!("{}.{ending}", figure.id));
        let [svg, json, csv] = ["svg", "json", "csv"].map(path);
        let [pdf, png] = [(Format::Pdf, "pdf"), (Format::Png, "png")]
            .map(|(format, ending)| formats.contains(&format).then(|| path(ending)));
        let (id, title) = (figure.id.clone(), figure.title.clone());
        Self { id, title, simulated: figure.has_simulated(), svg, json, csv, pdf, png }
    }
}

impl Planned {
    fn has_room(&self) -> bool {
        let Ok(metadata) = self.path.symlink_metadata() else { return true };
        let is_pdf = self.path.extension().is_some_and(|ending| ending == "pdf");
        let start = if is_pdf { metadata.len().saturating_sub(SIGNED_LEN) } else { 0 };
        let mut part = [0; SIGNED_LEN as usize];
        metadata.is_file()
            && File::open(&self.path).and_then(|it| it.read_at(&mut part, start)).is_ok()
            && String::from_utf8_lossy(&part).contains(self.signature)
    }

    /// A full disk leaves the earlier file whole.
    fn save(&self, folder: &Path) -> io::Result<()> {
        let as_umask_allows = Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(as_umask_allows).tempfile_in(folder)?;
        file.write_all(&self.content)?;
        file.persist(&self.path)?;
        Ok(())
    }
}
