//! A panel's axes: lines, ticks, grid and titles.

use super::canvas::{Anchor, Area, Canvas, GRID, INK, Spot, pixels, stroke, text};
use super::font::Font;
use super::ruler::{AxisLength, Ruler};

const TICK_LEN: f64 = 4.0;
/// For half of the last tick's label.
pub(super) const RIGHT_MARGIN: f64 = 24.0;
/// Panels in a row line up unless one has labels wider than this.
const LABEL_WIDTH_MIN: f64 = 36.0;

/// The room that a panel has. It is as tall as it needs to be.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub(super) left: f64,
    pub(super) top: f64,
    pub(super) width: f64,
    /// The length of a vertical axis.
    pub(super) plot_height: f64,
    pub(super) is_paper: bool,
}

impl Slot {
    pub(super) fn vertical(self) -> AxisLength {
        AxisLength::Vertical(self.plot_height)
    }

    /// How many lines a text may take. Lines are shorter on paper, so it gets more of them.
    pub(super) fn lines_max(self, on_screen: usize) -> usize {
        if self.is_paper { 2 * on_screen } else { on_screen }
    }
}

pub(super) struct Frame {
    /// Where the axes lie.
    pub(super) outer: Area,
    /// Where the data lie. It is set in, so that no marker sits on an axis.
    pub(super) inner: Area,
    pub(super) x: Ruler,
    pub(super) y: Ruler,
    /// The lines of the title of `y`.
    y_title: Vec<String>,
}

impl Frame {
    pub(super) fn new(
        slot: Slot,
        inset: f64,
        y: Ruler,
        x: impl FnOnce(AxisLength) -> Ruler,
    ) -> Self {
        let height = slot.plot_height;
        let y_title = Font::LABEL.wrap(&y.title, height, 2 + usize::from(slot.is_paper));
        let title_width = y_title.len() as f64 * Font::LABEL.line_height();
        let margin = title_width + y.label_width_max().max(LABEL_WIDTH_MIN) + 12.0;
        let (left, top) = (slot.left + margin, slot.top + 8.0);
        let width = slot.width - margin - RIGHT_MARGIN;
        let inner = Area { left: left + inset, top, width: width - inset, height };
        let outer = Area { left, top, width, height: height + inset };
        Self { outer, inner, x: x(AxisLength::Horizontal(inner.width)), y, y_title }
    }

    pub(super) fn spot(&self, x: f64, y: f64) -> Spot {
        (self.inner.across(self.x.fraction(x)), self.inner.up(self.y.fraction(y)))
    }

    /// Returns where the title of `x` ends.
    pub(super) fn draw(&self, canvas: &mut Canvas) -> f64 {
        let (Self { outer, inner, y, .. }, left) = (self, self.outer.left);
        for (fraction, label) in &y.ticks {
            let level = inner.up(*fraction);
            canvas.add(stroke(&[(left, level), (outer.right(), level)], GRID, 1.0));
            canvas.add(stroke(&[(left - TICK_LEN, level), (left, level)], INK, 1.0));
            canvas.add(text(label, (left - TICK_LEN - 3.0, level), Font::TICK, Anchor::End));
        }
        for level in y.minor_ticks.iter().map(|fraction| inner.up(*fraction)) {
            canvas.add(stroke(&[(left - TICK_LEN / 2.0, level), (left, level)], INK, 0.6));
        }
        let labels_left = left - y.label_width_max().max(LABEL_WIDTH_MIN) - 12.0;
        for (row, line) in self.y_title.iter().rev().enumerate() {
            let spot =
                (labels_left - (row as f64 + 0.5) * Font::LABEL.line_height(), inner.up(0.5));
            let turn = format!("rotate(-90 {} {})", pixels(spot.0), pixels(spot.1));
            canvas.add(text(line, spot, Font::LABEL, Anchor::Middle).set("transform", turn));
        }
        let bottom = horizontal_axis(canvas, &self.x, *outer, *inner);
        canvas.add(stroke(&[(left, outer.top), (left, outer.bottom())], INK, 1.0));
        if let Some(fraction) = y.break_fraction() {
            axis_break(canvas, (left, inner.up(fraction)), 90);
        }
        bottom
    }
}

/// Draws an axis along the bottom of `outer`, and returns where its title ends.
pub(super) fn horizontal_axis(canvas: &mut Canvas, ruler: &Ruler, outer: Area, inner: Area) -> f64 {
    let bottom = outer.bottom();
    for (fraction, label) in &ruler.ticks {
        let x = inner.across(*fraction);
        canvas.add(stroke(&[(x, outer.top), (x, bottom)], GRID, 1.0));
        canvas.add(stroke(&[(x, bottom), (x, bottom + TICK_LEN)], INK, 1.0));
        canvas.add(text(label, (x, bottom + 14.0), Font::TICK, Anchor::Middle));
    }
    for x in ruler.minor_ticks.iter().map(|fraction| inner.across(*fraction)) {
        canvas.add(stroke(&[(x, bottom), (x, bottom + TICK_LEN / 2.0)], INK, 0.6));
    }
    canvas.add(stroke(&[(outer.left, bottom), (outer.right(), bottom)], INK, 1.0));
    if let Some(fraction) = ruler.break_fraction() {
        axis_break(canvas, (inner.across(fraction), bottom), 0);
    }
    let title = Font::LABEL.wrap(&ruler.title, outer.width + 2.0 * RIGHT_MARGIN, 2);
    canvas.lines(&title, (outer.across(0.5), bottom + 25.0), Font::LABEL, Anchor::Middle)
}

fn axis_break(canvas: &mut Canvas, (x, y): Spot, degrees: u8) {
    let place = format!("translate({} {}) rotate({degrees})", pixels(x), pixels(y));
    canvas.add(stroke(&[(-2.0, 0.0), (2.0, 0.0)], "white", 3.0).set("transform", &*place));
    for x in [-2.0, 2.0] {
        canvas.add(stroke(&[(x - 2.0, 4.0), (x + 2.0, -4.0)], INK, 1.0).set("transform", &*place));
    }
}

/// Says so in the middle of a panel that has nothing to show.
pub(super) fn draw_empty_notice(canvas: &mut Canvas, area: Area) {
    canvas.add(text("not measured", (area.across(0.5), area.up(0.5)), Font::LABEL, Anchor::Middle));
}
