//! Lines, distributions and timelines.

use super::canvas::{Anchor, Canvas, FAINT_INK, Spot, path, stroke, text};
use super::font::Font;
use super::frame::{Frame, RIGHT_MARGIN, Slot, draw_empty_notice};
use super::pen::{Pen, Pens};
use super::ruler::{AxisLength, Ruler};
use crate::{Kind, Mark, Panel, Point, Scale, Series, Spread};

const INSET: f64 = 8.0;
/// The least part of a shared axis that each panel's data must span.
const SHARED_HEIGHT_MIN: f64 = 0.5;
/// A dense line has about this many markers.
const SPARSE_MARKERS: usize = 6;

/// A point that can be drawn.
struct Placed {
    x: Spread,
    y: Spread,
    simulated: bool,
}

fn place(panel: &Panel, point: &Point) -> Option<Placed> {
    let (x, y) = (Spread::of(&point.x)?, Spread::of(&point.y)?);
    // Every tail ends at zero, which tells nothing.
    let ends_tail = panel.kind == Kind::Distribution && panel.y.scale == Scale::Log && y.min <= 0.0;
    (!ends_tail).then_some(Placed { x, y, simulated: point.simulated })
}

/// The same for all panels of one quantity, unless that would flatten one of them.
fn vertical_ruler(panel: &Panel, peers: &[Panel], room: AxisLength) -> Ruler {
    let values = |panel: &Panel| -> Vec<_> {
        panel
            .points()
            .filter_map(|it| place(panel, it))
            .flat_map(|it| [it.y.min, it.y.max])
            .collect()
    };
    let alike = || peers.iter().filter(|peer| peer.kind == panel.kind && peer.y == panel.y);
    let shared = Ruler::new(&panel.y, alike().flat_map(values).chain(values(panel)), room);
    let suits = |Spread { min, max, .. }| {
        let bottom = if shared.is_log() { min } else { min.min(0.0) };
        shared.fraction(max) - shared.fraction(bottom) >= SHARED_HEIGHT_MIN
    };
    match alike().filter_map(|peer| Spread::of(&values(peer))).all(suits) {
        true => shared,
        false => Ruler::new(&panel.y, values(panel), room),
    }
}

/// `peers` are the figure's panels. Returns where the panel ends.
pub(super) fn draw(
    canvas: &mut Canvas,
    panel: &Panel,
    peers: &[Panel],
    pens: &Pens,
    mut slot: Slot,
) -> f64 {
    let placed: Vec<_> = panel.points().filter_map(|point| place(panel, point)).collect();
    let marks: Vec<_> = panel.marks.iter().filter(|mark| mark.x.is_finite()).collect();
    let marks_top = slot.top;
    slot.top += marks.len() as f64 * Font::NOTE.line_height();
    let y = vertical_ruler(panel, peers, slot.vertical());
    let frame = Frame::new(slot, INSET, y, |room| {
        let ends = placed.iter().flat_map(|it| [it.x.min, it.x.max]);
        let mut x = Ruler::new(&panel.x, ends.clone().chain(marks.iter().map(|it| it.x)), room);
        if panel.kind == Kind::Lines {
            x.tick_at_settings(panel.x.unit, ends.collect(), room);
        }
        x
    });
    let bottom = frame.draw(canvas);
    draw_marks(canvas, &frame, marks, marks_top);
    for (turn, series) in panel.series.iter().enumerate().filter(|(_, it)| !it.is_cells()) {
        for segment in segments(panel, series) {
            match panel.kind {
                Kind::Lines => draw_sparse(canvas, &frame, pens.of(series), &segment),
                _ => draw_dense(canvas, &frame, pens.of(series), &segment, turn),
            }
        }
    }
    if panel.points().all(|point| point.x.is_empty() || point.y.is_empty()) {
        draw_empty_notice(canvas, frame.inner);
    }
    bottom
}

/// The parts of a series between its gaps.
fn segments(panel: &Panel, series: &Series) -> Vec<Vec<Placed>> {
    let parts = series.points.split(|point| place(panel, point).is_none());
    let parts = parts.filter(|part| !part.is_empty());
    parts.map(|part| part.iter().filter_map(|point| place(panel, point)).collect()).collect()
}

fn medians(frame: &Frame, points: &[Placed]) -> Vec<Spot> {
    points.iter().map(|it| frame.spot(it.x.median, it.y.median)).collect()
}

fn draw_sparse(canvas: &mut Canvas, frame: &Frame, pen: &Pen, points: &[Placed]) {
    let spots = medians(frame, points);
    pen.line(canvas, &spots);
    for (Placed { x, y, simulated }, &spot) in points.iter().zip(&spots) {
        canvas.whisker(frame.spot(x.median, y.min), frame.spot(x.median, y.max), &pen.colour);
        canvas.whisker(frame.spot(x.min, y.median), frame.spot(x.max, y.median), &pen.colour);
        if !pen.is_model || *simulated || points.len() == 1 {
            pen.marker(canvas, spot, *simulated);
        }
    }
}

/// `turn` shifts the markers, so that those of lines that coincide can all be seen.
fn draw_dense(canvas: &mut Canvas, frame: &Frame, pen: &Pen, points: &[Placed], turn: usize) {
    if points.len() == 1 {
        return draw_sparse(canvas, frame, pen, points);
    }
    if points.iter().any(|it| it.x.min < it.x.max || it.y.min < it.y.max) {
        let low = points.iter().map(|it| frame.spot(it.x.min, it.y.min));
        let high = points.iter().rev().map(|it| frame.spot(it.x.max, it.y.max));
        let band = path(&low.chain(high).collect::<Vec<_>>()).set("class", "spread");
        canvas.add(band.set("fill", &*pen.colour).set("opacity", 0.16));
    }
    let spots = medians(frame, points);
    pen.line(canvas, &spots);
    let step = points.len().div_ceil(SPARSE_MARKERS);
    let first = turn * step.div_ceil(5) % step;
    for at in
        (first..points.len()).step_by(step).filter(|at| !pen.is_model || points[*at].simulated)
    {
        pen.marker(canvas, spots[at], points[at].simulated);
    }
}

/// Each label has a row of its own above the data.
fn draw_marks(canvas: &mut Canvas, frame: &Frame, mut marks: Vec<&Mark>, top: f64) {
    let place = |mark: &Mark| frame.inner.across(frame.x.fraction(mark.x));
    let (left, right) = (frame.outer.left, frame.outer.right() + RIGHT_MARGIN);
    marks.sort_by(|one, other| one.x.total_cmp(&other.x));
    for (row, mark) in marks.into_iter().enumerate() {
        let (x, y) = (place(mark), top + (row as f64 + 0.5) * Font::NOTE.line_height());
        let line = stroke(&[(x, y - 5.0), (x, frame.outer.bottom())], FAINT_INK, 1.0);
        canvas.add(line.set("stroke-dasharray", "4 3"));
        let goes_right = Font::NOTE.width(&mark.label) + 4.0 <= right - x || right - x >= x - left;
        let (start, room, anchor) = match goes_right {
            true => (x + 4.0, right - x, Anchor::Start),
            false => (x - 4.0, x - left, Anchor::End),
        };
        let label = Font::NOTE.fit(&mark.label, room - 4.0);
        canvas.text_with_halo(text(&label, (start, y), Font::NOTE, anchor), "white");
    }
}
