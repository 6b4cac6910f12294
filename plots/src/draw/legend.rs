//! The legend. It stands above the panels, where it hides no data.

use super::canvas::{Anchor, Area, Canvas, text};
use super::font::Font;
use super::frame::Slot;
use super::pen::{Pens, is_same};
use super::simulated::{Simulated, is_divided, labelled};
use crate::{Figure, Kind, Panel, Scale, Series};

const SAMPLE_WIDTH: f64 = 34.0;
const DOT_SAMPLE_WIDTH: f64 = 10.0;
const ROW_HEIGHT: f64 = 19.0;

/// Returns where it ends.
pub(super) fn draw(canvas: &mut Canvas, figure: &Figure, pens: &Pens, slot: Slot) -> f64 {
    let entries = entries(figure);
    let is_mixed = Simulated::in_panels(&figure.panels) == Simulated::Some;
    let (mut left, mut top) = (slot.left, slot.top);
    for &(panel, series) in &entries {
        let all = figure.panels.iter().flat_map(|panel| &panel.series);
        let points = all.filter(|other| is_same(series, other)).flat_map(|other| &other.points);
        let simulated = Simulated::among(points.clone());
        let name = match simulated {
            _ if points.clone().all(|it| it.y.is_empty()) => format!("{} (no data)", series.name),
            // The headings say which panels are simulated.
            Simulated::Some if is_divided(&figure.panels) => series.name.clone(),
            _ if is_mixed => labelled(&series.name, simulated),
            _ => series.name.clone(),
        };
        let is_dots = panel.kind == Kind::Scatter && !pens.of(series).is_model;
        let sample_width = if is_dots { DOT_SAMPLE_WIDTH } else { SAMPLE_WIDTH };
        let lines = Font::TICK.wrap(&name, slot.width - sample_width - 6.0, slot.lines_max(1));
        let name_width = lines.iter().map(|line| Font::TICK.width(line)).fold(0.0, f64::max);
        let width = sample_width + 6.0 + name_width;
        if left > slot.left && (lines.len() > 1 || left + width > slot.left + slot.width) {
            (left, top) = (slot.left, top + ROW_HEIGHT);
        }
        let (pen, middle) = (pens.of(series), top + ROW_HEIGHT / 2.0);
        let is_hollow = simulated == Simulated::All;
        if panel.kind == Kind::StackedBars || (panel.has_bars() && panel.y.scale == Scale::Linear) {
            let sample = Area { left, top: middle - 6.0, width: SAMPLE_WIDTH, height: 12.0 };
            pen.bar(canvas, sample, is_hollow);
        } else if is_dots {
            pen.marker(canvas, (left + sample_width / 2.0, middle), is_hollow);
        } else {
            if !panel.has_bars() {
                pen.line(canvas, &[(left, middle), (left + SAMPLE_WIDTH, middle)]);
            }
            let is_bare = (pen.is_model && !is_hollow) || panel.kind == Kind::Map;
            if panel.has_bars() || !is_bare {
                pen.marker(canvas, (left + SAMPLE_WIDTH / 2.0, middle), is_hollow);
            }
        }
        for (row, line) in lines.iter().enumerate() {
            let spot = (left + sample_width + 6.0, middle + row as f64 * Font::TICK.line_height());
            canvas.add(text(line, spot, Font::TICK, Anchor::Start));
        }
        left += width + 14.0;
        if lines.len() > 1 {
            top += (lines.len() - 1) as f64 * Font::TICK.line_height();
            left = slot.left + slot.width;
        }
    }
    if entries.is_empty() { top } else { top + ROW_HEIGHT + 6.0 }
}

/// Each series that is not named where it is drawn, with the first panel that has it.
fn entries(figure: &Figure) -> Vec<(&Panel, &Series)> {
    let mut entries = Vec::<(&Panel, &Series)>::new();
    for panel in &figure.panels {
        for series in panel.series.iter().filter(|it| !it.is_cells() && !it.name.is_empty()) {
            let is_named_beside = panel.kind == Kind::Bars
                && series.points.iter().all(|it| it.category.as_ref() == Some(&series.name));
            if !is_named_beside && !entries.iter().any(|(_, known)| is_same(known, series)) {
                entries.push((panel, series));
            }
        }
    }
    // What was observed stays together, whichever panel has it first.
    entries.sort_by_key(|(panel, series)| panel.kind == Kind::Scatter && series.style == "model");
    entries
}
