//! Draws a figure as SVG: from the top, its title, legend, rows of panels, and notes.
//!
//! No chart crate is used, because plotters and kuva draw these figures worse. Neither wraps the
//! long names of bars, which then cover or squeeze out the data, and neither gives zero a place on
//! a logarithmic axis, where many sweeps begin. Making up for that takes the text measurement,
//! layout and choice of ticks that are the bulk of this module.

mod bars;
mod canvas;
mod font;
mod frame;
mod layout;
mod legend;
mod lines;
mod map;
mod pen;
mod ruler;
mod scatter;
mod simulated;

use svg::Document;
use svg::node::element::Title;

use self::canvas::{Anchor, Area, Canvas, FAINT_INK, INK, Spot, pixels};
use self::font::{FAMILIES, Font};
use self::frame::Slot;
use self::layout::{GAP, Layout};
use self::pen::Pens;
use self::simulated::{Simulated, is_divided, labelled};
use crate::numbers::rounded;
use crate::text::plain;
use crate::{Figure, Kind, Panel, Paper};

/// Is near the start of every picture.
pub(crate) const SIGNATURE: &str = r#"<svg class="splinter-figure""#;

const NOTE_LINES_MAX: usize = 6;

fn title(Figure { title, panels, .. }: &Figure) -> String {
    if !is_divided(panels) {
        return labelled(title, Simulated::in_panels(panels));
    }
    let simulated = panels.chunks(1).filter(|panel| Simulated::in_panels(panel) == Simulated::All);
    format!("{title} ({} of {} panels simulated)", simulated.count(), panels.len())
}

/// On paper it has no title, and of the notes only the one on simulation: the paper's own caption
/// says the rest.
pub(crate) fn svg(figure: &Figure, paper: Option<Paper>) -> String {
    let layout = Layout::new(&figure.panels, paper);
    let Layout { width, margin, columns, plot_height } = layout;
    let (mut canvas, pens) = (Canvas::default(), Pens::new(figure));
    if figure.panels.iter().any(Panel::has_bars) {
        pens.define_hatches(&mut canvas);
    }
    let title = title(figure);
    let is_paper = paper.is_some();
    let mut slot =
        Slot { left: margin, top: margin, width: width - 2.0 * margin, plot_height, is_paper };
    if !is_paper {
        let lines = Font::TITLE.wrap(&title, slot.width, 3);
        slot.top = canvas.lines(&lines, (margin, margin), Font::TITLE, Anchor::Start) + 6.0;
    }
    slot.top = legend::draw(&mut canvas, figure, &pens, slot);
    for row in figure.panels.chunks(columns) {
        let first = Slot { width: layout.panel_width(), ..slot };
        slot.top = draw_row(&mut canvas, figure, row, &pens, first) + GAP;
    }
    let notes = simulation_note(figure).into_iter().chain(notes(figure).filter(|_| !is_paper));
    let notes: Vec<_> =
        notes.flat_map(|it| Font::NOTE.wrap(it, slot.width, NOTE_LINES_MAX)).collect();
    let top = slot.top - if is_paper { GAP - 2.0 } else { 6.0 };
    let mut foot = Canvas::default();
    let bottom = foot.lines(&notes, (margin, top.max(0.0)), Font::NOTE, Anchor::Start);
    canvas.add(foot.0.set("fill", FAINT_INK));
    document(canvas, &title, (width, (bottom + margin).ceil()), paper)
}

/// Returns where the row ends.
fn draw_row(canvas: &mut Canvas, figure: &Figure, row: &[Panel], pens: &Pens, first: Slot) -> f64 {
    let is_mixed =
        figure.panels.len() > 1 && Simulated::in_panels(&figure.panels) == Simulated::Some;
    let slot =
        |column: usize| Slot { left: first.left + column as f64 * (first.width + GAP), ..first };
    let mut top = first.top;
    for (column, panel) in row.iter().enumerate() {
        let simulated = Simulated::in_panels(std::slice::from_ref(panel));
        let heading = match simulated {
            _ if !is_mixed => panel.title.clone(),
            Simulated::None => format!("{} (measured)", panel.title).trim_start().into(),
            _ => labelled(&panel.title, simulated),
        };
        let lines = Font::HEADING.wrap(&heading, first.width, first.lines_max(3));
        let spot = (slot(column).left, first.top);
        top = top.max(canvas.lines(&lines, spot, Font::HEADING, Anchor::Start) + 2.0);
    }
    let bottoms = row.iter().enumerate().map(|(column, panel)| {
        let slot = Slot { top, ..slot(column) };
        match panel.kind {
            Kind::Lines | Kind::Distribution | Kind::Timeline => {
                lines::draw(canvas, panel, &figure.panels, pens, slot)
            }
            Kind::Bars | Kind::StackedBars => bars::draw(canvas, panel, pens, slot),
            Kind::Scatter => scatter::draw(canvas, panel, &figure.panels, pens, slot),
            Kind::Map => map::draw(canvas, panel, &figure.panels, pens, slot),
        }
    });
    bottoms.fold(top, f64::max)
}

fn simulation_note(figure: &Figure) -> Option<&'static str> {
    match Simulated::in_panels(&figure.panels) {
        Simulated::None => None,
        Simulated::All => Some("Simulated in virtual time, not measured."),
        Simulated::Some if figure.panels.iter().all(|panel| panel.kind == Kind::Map) => {
            Some("Panels marked so, and cells with a star, are simulated in virtual time.")
        }
        Simulated::Some => Some("Hollow markers and pale bars are simulated in virtual time."),
    }
}

/// The notes that a picture has on a screen, and lacks on paper.
pub(crate) fn notes(figure: &Figure) -> impl Iterator<Item = &str> {
    let with_repeats = figure.panels.iter().filter(|panel| panel.kind != Kind::Scatter);
    let spread = with_repeats.flat_map(Panel::points).any(|it| it.x.len() > 1 || it.y.len() > 1);
    let spread =
        spread.then_some("Medians of the repeats; whiskers and bands span least to greatest.");
    spread.into_iter().chain(figure.notes.iter().map(String::as_str))
}

fn document(canvas: Canvas, title: &str, (width, height): Spot, paper: Option<Paper>) -> String {
    let length = |pixels: f64| match paper {
        Some(paper) => format!("{}in", rounded(paper.inches * pixels / width, 7)),
        None => pixels.to_string(),
    };
    let background = Area { left: 0.0, top: 0.0, width, height }.rectangle().set("fill", "white");
    let document = Document::new()
        .set("class", "splinter-figure")
        .set("role", "img")
        .set("viewBox", (0, 0, pixels(width), pixels(height)))
        .set("width", length(width))
        .set("height", length(height))
        .set("font-family", FAMILIES)
        .set("fill", INK);
    format!("{}\n", document.add(Title::new(plain(title))).add(background).add(canvas.0))
}
