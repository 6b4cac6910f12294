//! Many single observations, in a column for each value of `x`.

use super::canvas::{Area, Canvas, Spot};
use super::frame::{Frame, Slot, draw_empty_notice};
use super::pen::{Pen, Pens};
use super::ruler::Ruler;
use crate::{Kind, Panel, Series, Spread};

const INSET: f64 = 8.0;
/// The part of a column's width that its points take.
const COLUMN_FILL: f64 = 0.8;
/// The part of a series' strip of the column that its points take.
const STRIP_FILL: f64 = 0.8;

/// The `x` and the spread of `y` of each point that has both.
fn places(series: &Series) -> impl Iterator<Item = (f64, Spread)> {
    series.points.iter().filter_map(|it| Some((Spread::of(&it.x)?.median, Spread::of(&it.y)?)))
}

/// From -0.5 to 0.5. Multiples of the golden ratio fill that evenly, however many there are.
fn jitter(index: usize) -> f64 {
    (index as f64 * std::f64::consts::GOLDEN_RATIO + 0.5).fract() - 0.5
}

/// `peers` are the figure's panels. Returns where the panel ends.
pub(super) fn draw(
    canvas: &mut Canvas,
    panel: &Panel,
    peers: &[Panel],
    pens: &Pens,
    slot: Slot,
) -> f64 {
    let alike = peers.iter().filter(|peer| peer.kind == Kind::Scatter && peer.y == panel.y);
    let values = alike.flat_map(Panel::points).flat_map(|point| point.y.iter().copied());
    let y = Ruler::new(&panel.y, values, slot.vertical());
    let columns = || panel.series.iter().flat_map(places).map(|(x, _)| x);
    let frame = Frame::new(slot, INSET, y, |room| Ruler::cells(&panel.x, columns(), room));
    let bottom = frame.draw(canvas);
    let (models, observed): (Vec<_>, Vec<_>) =
        panel.series.iter().filter(|it| !it.is_cells()).partition(|it| pens.of(it).is_model);
    let column_width = frame.x.cell_fraction() * frame.inner.width;
    let strip_width = COLUMN_FILL * column_width / observed.len() as f64;
    for (strip, series) in observed.iter().enumerate() {
        let middle = (strip as f64 + 0.5) * strip_width - COLUMN_FILL * column_width / 2.0;
        let dots = series.points.iter().enumerate().filter_map(|(index, point)| {
            let (x, y) = frame.spot(Spread::of(&point.x)?.median, Spread::of(&point.y)?.median);
            Some(((x + middle + jitter(index) * STRIP_FILL * strip_width, y), point.simulated))
        });
        pens.of(series).dots(canvas, dots);
    }
    for series in models {
        draw_steps(canvas, &frame, pens.of(series), series);
    }
    if columns().next().is_none() {
        draw_empty_notice(canvas, frame.inner);
    }
    bottom
}

/// A model is level across each column. A slope would put points on its wrong side, since their
/// place within a column means nothing.
fn draw_steps(canvas: &mut Canvas, frame: &Frame, pen: &Pen, series: &Series) {
    let width = frame.x.cell_fraction() * frame.inner.width;
    let mut steps = Vec::<Vec<Spot>>::new();
    for (x, y) in places(series) {
        let [(middle, level), (_, top), (_, bottom)] =
            [y.median, y.max, y.min].map(|y| frame.spot(x, y));
        let band = Area { left: middle - width / 2.0, top, width, height: bottom - top };
        if band.height > 0.0 {
            let shape = band.rectangle().set("class", "spread");
            canvas.add(shape.set("fill", &*pen.colour).set("fill-opacity", 0.12));
        }
        let ends = [(band.left, level), (band.right(), level)];
        let adjoins = |line: &&mut Vec<Spot>| {
            line.last().is_some_and(|(end, _)| (end - band.left).abs() < width / 2.0)
        };
        match steps.last_mut().filter(adjoins) {
            Some(line) => line.extend(ends),
            None => steps.push(ends.into()),
        }
    }
    for line in steps {
        pen.line(canvas, &line);
    }
}
