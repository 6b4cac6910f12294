//! Cells coloured by the share of calls that ran on the client, with curves over them.

use svg::node::element::SVG;

use super::canvas::{Anchor, Area, Canvas, INK, Spot, pixels, stroke, text};
use super::font::Font;
use super::frame::{Frame, RIGHT_MARGIN, Slot};
use super::lines;
use super::pen::{Pens, blend};
use super::ruler::Ruler;
use crate::{Kind, Panel, Point, Scale, Series, Spread};

/// A tint of the server's colour and the client's own, which differ in lightness too.
const ON_SERVER: [u8; 3] = [0xfc, 0xe6, 0xd4];
const ON_CLIENT: [u8; 3] = [0x00, 0x72, 0xb2];

/// Cells are of one size whatever their values, so a straight piece of a curve may have to bend.
const STEPS_PER_PIECE: u32 = 12;

fn shade(percent: f64) -> String {
    blend(ON_SERVER, ON_CLIENT, (percent / 100.0).clamp(0.0, 1.0))
}

fn position(point: &Point) -> Option<(f64, f64)> {
    Some((Spread::of(&point.x)?.median, Spread::of(&point.y)?.median))
}

/// `peers` are the figure's panels. Returns where the panel ends.
pub(super) fn draw(
    canvas: &mut Canvas,
    panel: &Panel,
    peers: &[Panel],
    pens: &Pens,
    slot: Slot,
) -> f64 {
    let (cells, curves): (Vec<_>, Vec<_>) = panel.series.iter().partition(|it| it.is_cells());
    let cells = cells.into_iter().flat_map(|series| &series.points);
    let cells: Vec<_> = cells.filter_map(|point| Some((position(point)?, point))).collect();
    if cells.is_empty() {
        return lines::draw(canvas, panel, &[], pens, slot);
    }
    let y = Ruler::cells(&panel.y, cells.iter().map(|((_, y), _)| *y), slot.vertical());
    let x = |room| Ruler::cells(&panel.x, cells.iter().map(|((x, _), _)| *x), room);
    let frame = Frame::new(slot, 0.0, y, x);
    let bottom = frame.draw(canvas);
    let width = frame.x.cell_fraction() * frame.inner.width;
    let height = frame.y.cell_fraction() * frame.inner.height;
    let is_mixed = cells.iter().any(|(_, point)| !point.simulated);
    let mut labels = Canvas::default();
    for ((x, y), point) in cells {
        let ((x, y), percent) = (frame.spot(x, y), Spread::of(&point.on_client_percent));
        let fill = percent.map_or("white".into(), |percent| shade(percent.median));
        let cell = Area { left: x - width / 2.0, top: y - height / 2.0, width, height }.rectangle();
        canvas.add(cell.set("fill", &*fill).set("stroke", "white").set("stroke-width", 0.5));
        let star = if point.simulated && is_mixed { "*" } else { "" };
        let label = percent.map_or("n/a".into(), |it| format!("{:.0}{star}", it.median));
        let fits = width >= Font::NOTE.width(&label) + 2.0 && height >= Font::NOTE.line_height();
        let ink = if percent.is_some_and(|it| it.median > 70.0) { "white" } else { INK };
        let label = if fits { &label } else { star };
        if !label.is_empty() {
            labels.text_with_halo(
                text(label, (x, y), Font::NOTE, Anchor::Middle).set("fill", ink),
                &fill,
            );
        }
    }
    canvas.add(draw_curves(panel, &curves, pens, &frame));
    canvas.add(labels.0);
    // On paper, one key serves all the maps.
    let last =
        peers.iter().rfind(|it| it.kind == Kind::Map && it.series.iter().any(Series::is_cells));
    if slot.is_paper && last.is_some_and(|last| !std::ptr::eq(last, panel)) {
        return bottom;
    }
    draw_key(canvas, Area { top: bottom + 10.0, height: 10.0, ..frame.inner })
}

/// An inner picture, which clips what lies beyond the cells.
fn draw_curves(panel: &Panel, curves: &[&Series], pens: &Pens, frame: &Frame) -> SVG {
    let mut canvas = Canvas::default();
    for series in curves {
        let pen = pens.of(series);
        for segment in series.points.split(|point| position(point).is_none()) {
            let corners: Vec<_> = segment.iter().filter_map(position).collect();
            let pieces = corners.array_windows().flat_map(|&[from, to]| piece(panel, from, to));
            let spots: Vec<_> = pieces.map(|(x, y)| frame.spot(x, y)).collect();
            if let [(x, y)] = corners[..] {
                pen.marker(&mut canvas, frame.spot(x, y), segment[0].simulated);
            } else if !spots.is_empty() {
                canvas.add(stroke(&spots, "white", 4.0).set("opacity", 0.6));
                pen.line(&mut canvas, &spots);
            }
        }
    }
    let Area { left, top, width, height } = frame.inner;
    let [x, y, width, height] = [left, top, width, height].map(pixels);
    let window = SVG::new().set("x", x).set("y", y).set("width", width).set("height", height);
    window.set("viewBox", (x, y, width, height)).add(canvas.0)
}

fn piece(panel: &Panel, from: Spot, to: Spot) -> impl Iterator<Item = Spot> {
    let along = |scale, from: f64, to: f64, part: f64| match scale {
        Scale::Log if from > 0.0 && to > 0.0 => from.powf(1.0 - part) * to.powf(part),
        _ => from * (1.0 - part) + to * part,
    };
    let parts = (0..=STEPS_PER_PIECE).map(|step| f64::from(step) / f64::from(STEPS_PER_PIECE));
    parts.map(move |part| {
        (along(panel.x.scale, from.0, to.0, part), along(panel.y.scale, from.1, to.1, part))
    })
}

/// Returns where the key to the colours ends.
fn draw_key(canvas: &mut Canvas, row: Area) -> f64 {
    let (width, middle) = (f64::min(12.0, (row.width - 20.0) / 11.0), row.up(0.5));
    let left = row.across(0.5) - 5.5 * width;
    for step in (0..=10).map(f64::from) {
        let swatch = Area { left: left + step * width, width, ..row }.rectangle();
        canvas.add(swatch.set("fill", shade(step * 10.0)));
    }
    canvas.add(text("0", (left - 5.0, middle), Font::NOTE, Anchor::End));
    canvas.add(text("100", (left + 11.0 * width + 5.0, middle), Font::NOTE, Anchor::Start));
    let title =
        Font::NOTE.wrap("Calls that ran on the client (%)", row.width + 2.0 * RIGHT_MARGIN, 2);
    canvas.lines(&title, (row.across(0.5), row.bottom() + 3.0), Font::NOTE, Anchor::Middle)
}
