//! Shapes and text, in pixels from the top left.

use svg::Node;
use svg::node::element::{Group, Path, Rectangle, Text};

use super::font::Font;
use crate::text::plain;

pub(super) const INK: &str = "#222222";
pub(super) const FAINT_INK: &str = "#555555";
pub(super) const GRID: &str = "#e4e4e4";

pub(super) type Spot = (f64, f64);

#[derive(Clone, Copy)]
pub(super) struct Area {
    pub(super) left: f64,
    pub(super) top: f64,
    pub(super) width: f64,
    pub(super) height: f64,
}

/// Which part of a text is at its spot.
#[derive(Clone, Copy)]
pub(super) enum Anchor {
    Start,
    Middle,
    End,
}

#[derive(Default)]
pub(super) struct Canvas(pub(super) Group);

impl Area {
    pub(super) fn right(self) -> f64 {
        self.left + self.width
    }

    pub(super) fn bottom(self) -> f64 {
        self.top + self.height
    }

    /// The place that lies this fraction of the way to the right.
    pub(super) fn across(self, fraction: f64) -> f64 {
        self.left + fraction * self.width
    }

    /// The place that lies this fraction of the way up.
    pub(super) fn up(self, fraction: f64) -> f64 {
        self.bottom() - fraction * self.height
    }

    pub(super) fn rectangle(self) -> Rectangle {
        Rectangle::new()
            .set("x", pixels(self.left))
            .set("y", pixels(self.top))
            .set("width", pixels(self.width))
            .set("height", pixels(self.height))
    }
}

pub(super) fn pixels(length: f64) -> f64 {
    (length * 100.0).round() / 100.0
}

/// Straight lines through the spots.
pub(super) fn path(spots: &[Spot]) -> Path {
    let spots: Vec<_> =
        spots.iter().map(|&(x, y)| format!("{},{}", pixels(x), pixels(y))).collect();
    Path::new().set("d", format!("M{}", spots.join("L")))
}

pub(super) fn stroke(spots: &[Spot], colour: &str, width: f64) -> Path {
    path(spots).set("fill", "none").set("stroke", colour).set("stroke-width", width)
}

/// A line of text whose capitals are centred on the spot's height.
pub(super) fn text(content: &str, (x, y): Spot, font: Font, anchor: Anchor) -> Text {
    let mut text = Text::new(plain(content)).set("font-size", font.size);
    text.assign("x", pixels(x));
    text.assign("y", pixels(y + 0.35 * font.size));
    if font.is_bold {
        text.assign("font-weight", "bold");
    }
    match anchor {
        Anchor::Start => text,
        Anchor::Middle => text.set("text-anchor", "middle"),
        Anchor::End => text.set("text-anchor", "end"),
    }
}

impl Canvas {
    pub(super) fn add(&mut self, node: impl Node) {
        self.0.append(node);
    }

    /// Writes lines downwards from `top`, and returns where they end.
    pub(super) fn lines(
        &mut self,
        lines: &[String],
        (x, top): Spot,
        font: Font,
        at: Anchor,
    ) -> f64 {
        for (row, line) in lines.iter().enumerate() {
            self.add(text(line, (x, top + (row as f64 + 0.5) * font.line_height()), font, at));
        }
        top + lines.len() as f64 * font.line_height()
    }

    /// Text with a halo of the colour behind it, so that a line which crosses it leaves it legible.
    pub(super) fn text_with_halo(&mut self, text: Text, behind: &str) {
        let halo = text.clone().set("stroke", behind).set("stroke-linejoin", "round");
        self.add(halo.set("stroke-width", 7).set("aria-hidden", "true"));
        self.add(text);
    }

    /// An error bar, horizontal or vertical. One too short to see is left out.
    pub(super) fn whisker(&mut self, from: Spot, to: Spot, colour: &str) {
        if (to.0 - from.0).abs() + (to.1 - from.1).abs() < 1.0 {
            return;
        }
        let (dx, dy) = if from.1 == to.1 { (0.0, 3.0) } else { (3.0, 0.0) };
        let cap = |(x, y): Spot| [(x, y), (x - dx, y - dy), (x + dx, y + dy), (x, y)];
        self.add(stroke(&[cap(from), cap(to)].concat(), colour, 1.0).set("class", "spread"));
    }
}
