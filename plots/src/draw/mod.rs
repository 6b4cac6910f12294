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
mod legend;
mod lines;
mod map;
mod pen;
mod ruler;
mod simulated;

use svg::Document;
use svg::node::element::Title;

use self::canvas::{Anchor, Area, Canvas, FAINT_INK, INK, pixels};
use self::font::{FAMILIES, Font};
use self::frame::Slot;
use self::pen::Pens;
use self::simulated::{Simulated, is_divided, labelled};
use crate::text::plain;
use crate::{Figure, Kind, Panel};

/// Is near the start of every picture.
pub(crate) const SIGNATURE: &str = r#"<svg class="splinter-figure""#;

/// Of a figure with one, two and three columns.
const WIDTHS: [f64; 3] = [640.0, 900.0, 1140.0];
const MARGIN: f64 = 14.0;
const GAP: f64 = 16.0;
const NOTE_LINES_MAX: usize = 6;

fn title(Figure { title, panels, .. }: &Figure) -> String {
    if !is_divided(panels) {
        return labelled(title, Simulated::in_panels(panels));
    }
    let simulated = panels.chunks(1).filter(|panel| Simulated::in_panels(panel) == Simulated::All);
    format!("{title} ({} of {} panels simulated)", simulated.count(), panels.len())
}

/// Panels that come in pairs, by their quantity or their title, get a row for each pair.
fn columns(panels: &[Panel]) -> usize {
    let in_pairs =
        |is_alike: fn(&Panel, &Panel) -> bool| panels.chunk_by(is_alike).all(|it| it.len() == 2);
    match panels.len() {
        len @ 0..=3 => len.max(1),
        4 => 2,
        _ if panels.iter().any(Panel::has_bars) => 2,
        _ if in_pairs(|one, other| one.y == other.y) => 2,
        _ if in_pairs(|one, other| one.title == other.title) => 2,
        _ => 3,
    }
}

pub(crate) fn svg(figure: &Figure) -> String {
    let columns = columns(&figure.panels);
    let width = WIDTHS[columns - 1];
    let (mut canvas, pens) = (Canvas::default(), Pens::new(figure));
    if figure.panels.iter().any(Panel::has_bars) {
        pens.define_hatches(&mut canvas);
    }
    let simulated = Simulated::in_panels(&figure.panels);
    let title = title(figure);
    let mut slot = Slot { left: MARGIN, top: MARGIN, width: width - 2.0 * MARGIN };
    let title_lines = Font::TITLE.wrap(&title, slot.width, 3);
    slot.top = canvas.lines(&title_lines, (MARGIN, MARGIN), Font::TITLE, Anchor::Start) + 6.0;
    slot.top = legend::draw(&mut canvas, figure, &pens, slot);
    let panel_width = (slot.width + GAP) / columns as f64 - GAP;
    for row in figure.panels.chunks(columns) {
        let first = Slot { width: panel_width, ..slot };
        slot.top = draw_row(&mut canvas, figure, row, &pens, first) + GAP;
    }
    let notes = standard_notes(figure, simulated).chain(figure.notes.iter().map(String::as_str));
    let notes: Vec<_> =
        notes.flat_map(|it| Font::NOTE.wrap(it, slot.width, NOTE_LINES_MAX)).collect();
    let mut foot = Canvas::default();
    let bottom = foot.lines(&notes, (MARGIN, slot.top - 6.0), Font::NOTE, Anchor::Start);
    canvas.add(foot.0.set("fill", FAINT_INK));
    document(canvas, &title, width, (bottom + MARGIN).ceil())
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
        let lines = Font::HEADING.wrap(&heading, first.width, 3);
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
            Kind::Map => map::draw(canvas, panel, pens, slot),
        }
    });
    bottoms.fold(top, f64::max)
}

fn standard_notes(figure: &Figure, simulated: Simulated) -> impl Iterator<Item = &str> {
    let mut points = figure.panels.iter().flat_map(Panel::points);
    let spread = points.any(|point| point.x.len() > 1 || point.y.len() > 1);
    let is_map = |panel: &Panel| panel.kind == Kind::Map;
    let origin = match simulated {
        Simulated::None => None,
        Simulated::All => Some("Simulated in virtual time, not measured."),
        Simulated::Some if figure.panels.iter().all(is_map) => {
            Some("Panels marked so, and cells with a star, are simulated in virtual time.")
        }
        Simulated::Some => Some("Hollow markers and pale bars are simulated in virtual time."),
    };
    let spread =
        spread.then_some("Medians of the repeats; whiskers and bands span least to greatest.");
    origin.into_iter().chain(spread)
}

fn document(canvas: Canvas, title: &str, width: f64, height: f64) -> String {
    let background = Area { left: 0.0, top: 0.0, width, height }.rectangle().set("fill", "white");
    let document = Document::new()
        .set("class", "splinter-figure")
        .set("role", "img")
        .set("viewBox", (0, 0, pixels(width), pixels(height)))
        .set("width", width)
        .set("height", height)
        .set("font-family", FAMILIES)
        .set("fill", INK);
    format!("{}\n", document.add(Title::new(plain(title))).add(background).add(canvas.0))
}
