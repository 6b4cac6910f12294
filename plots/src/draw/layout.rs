//! The room that a figure and its panels get, on a screen or on paper.

use super::font::Font;
use crate::paper::POINTS_PER_INCH;
use crate::{Panel, Paper};

/// Between panels.
pub(super) const GAP: f64 = 16.0;

/// Of a figure on a screen with one, two and three columns.
const SCREEN_WIDTHS: [f64; 3] = [640.0, 900.0, 1140.0];
const PLOT_HEIGHT_MAX: f64 = 250.0;
const PLOT_HEIGHT_MIN: f64 = 130.0;
/// On paper, the height of a panel's data as a part of the panel's width.
const ASPECT: f64 = 0.45;
/// On paper, panels stand side by side only if each gets this much.
const PANEL_WIDTH_MIN: f64 = 215.0;
const BARS_WIDTH_MIN: f64 = 320.0;

/// Lengths are in pixels. On paper, a pixel is of the size that gives the text its size.
pub(super) struct Layout {
    pub(super) width: f64,
    pub(super) margin: f64,
    pub(super) columns: usize,
    pub(super) plot_height: f64,
}

impl Layout {
    pub(super) fn new(panels: &[Panel], paper: Option<Paper>) -> Self {
        let columns = columns(panels);
        let Some(Paper { inches, font_pt }) = paper else {
            let width = SCREEN_WIDTHS[columns - 1];
            return Self { width, margin: 14.0, columns, plot_height: PLOT_HEIGHT_MAX };
        };
        let width = (inches * POINTS_PER_INCH * Font::NOTE.size / font_pt).floor();
        let mut layout = Self { width, margin: 2.0, columns, plot_height: 0.0 };
        let has_bars = panels.iter().any(Panel::has_bars);
        let width_min = if has_bars { BARS_WIDTH_MIN } else { PANEL_WIDTH_MIN };
        while layout.columns > 1 && layout.panel_width() < width_min {
            layout.columns -= 1;
        }
        let plot_height = (ASPECT * layout.panel_width()).clamp(PLOT_HEIGHT_MIN, PLOT_HEIGHT_MAX);
        Self { plot_height, ..layout }
    }

    pub(super) fn panel_width(&self) -> f64 {
        (self.width - 2.0 * self.margin + GAP) / self.columns as f64 - GAP
    }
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
