//! How each series is told from the others: by colour, and without it by marker, dash and hatch.

use svg::Node;
use svg::node::element::{Circle, Element, Group, Pattern};

use super::canvas::{Area, Canvas, Spot, path, pixels, stroke};
use crate::{Figure, Series};

type Rgb = [u8; 3];

/// The styles with a colour of their own. The colours are Okabe and Ito's.
const FIXED: [(&str, Rgb); 6] = [
    ("auto", [0x00, 0x9e, 0x73]),
    ("server", [0xd5, 0x5e, 0x00]),
    ("client", [0x00, 0x72, 0xb2]),
    ("asfp", [0xcc, 0x79, 0xa7]),
    ("split", [0xe6, 0x9f, 0x00]),
    ("model", [0x00, 0x00, 0x00]),
];

/// For other styles, so that none is mistaken for a placement: their sky blue, and some of Tol's.
const SPARE: [Rgb; 5] =
    [[0x56, 0xb4, 0xe9], [0x33, 0x22, 0x88], [0x99, 0x99, 0x33], [0x88, 0x22, 0x55], [0x77; 3]];

const DASHES: [&str; 5] = ["none", "7 4", "2 3", "9 3 2 3", "13 4"];

/// The corners of each marker. A circle has none.
#[rustfmt::skip]
const MARKERS: [&[Spot]; 7] = [
    &[],
    &[(-3.4, -3.4), (3.4, -3.4), (3.4, 3.4), (-3.4, 3.4)],
    &[(0.0, -4.8), (4.4, 3.2), (-4.4, 3.2)],
    &[(0.0, -4.8), (4.2, 0.0), (0.0, 4.8), (-4.2, 0.0)],
    &[(0.0, 4.8), (4.4, -3.2), (-4.4, -3.2)],
    &[(4.8, 0.0), (-3.2, 4.4), (-3.2, -4.4)],
    &[(-4.8, 0.0), (3.2, 4.4), (3.2, -4.4)],
];

/// Each is a tile of 8 by 8.
const HATCHES: [&str; 7] = [
    "",
    "M0,8L8,0M-1,1L1,-1M7,9L9,7",
    "M0,0L8,8M-1,7L1,9M7,-1L9,1",
    "M3,4H5M4,3V5",
    "M4,0V8",
    "M0,8L8,0M0,0L8,8",
    "M0,4H8",
];

/// The size of a dot, as a part of a marker's.
const DOT_SCALE: f64 = 0.4;

#[derive(Clone)]
pub(super) struct Pen {
    pub(super) colour: String,
    /// A model's curve is no set of measurements, so only its simulated points have markers.
    pub(super) is_model: bool,
    dash: &'static str,
    marker: usize,
    hatch: usize,
    /// Unique in a page of several figures.
    hatch_id: String,
}

/// The pens of a figure. A series has the same one in every panel.
pub(super) struct Pens<'a>(Vec<(&'a Series, Pen)>);

/// The colour that lies `fraction` of the way from one to the other.
pub(super) fn blend(from: Rgb, to: Rgb, fraction: f64) -> String {
    let mix = |at: usize| f64::from(from[at]) * (1.0 - fraction) + f64::from(to[at]) * fraction;
    let [red, green, blue] = [0, 1, 2].map(|at| mix(at).round() as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn family(series: &Series) -> &str {
    match series.style.as_str() {
        "" => &series.name,
        style if style.starts_with("split:") => "split",
        style => style,
    }
}

pub(super) fn is_same(one: &Series, other: &Series) -> bool {
    one.name == other.name && one.style == other.style
}

impl<'a> Pens<'a> {
    pub(super) fn new(figure: &'a Figure) -> Self {
        let (mut pens, mut others) = (Vec::<(&Series, Pen)>::new(), Vec::new());
        for series in figure.panels.iter().flat_map(|panel| &panel.series) {
            if series.is_cells() || pens.iter().any(|(known, _)| is_same(known, series)) {
                continue;
            }
            let name = family(series);
            let variant = pens.iter().filter(|(known, _)| family(known) == name).count();
            let (shape, rgb, dash) = match FIXED.iter().position(|(fixed, _)| *fixed == name) {
                Some(at) => (at, FIXED[at].1, usize::from(name == "model")),
                None => {
                    others.extend((variant == 0).then_some(name));
                    let at = others.iter().position(|other| *other == name).expect("it was added");
                    (at + 5, SPARE[at % SPARE.len()], at / SPARE.len())
                }
            };
            let hatch = (shape + 3 * variant) % HATCHES.len();
            let pen = Pen {
                colour: blend(rgb, [0; 3], 0.22 * (variant % 3) as f64),
                is_model: name == "model",
                dash: DASHES[(dash + variant) % DASHES.len()],
                marker: (shape + variant / DASHES.len()) % MARKERS.len(),
                hatch,
                hatch_id: format!("{}.hatch{hatch}", figure.id),
            };
            pens.push((series, pen));
        }
        Self(pens)
    }

    pub(super) fn of(&self, series: &Series) -> &Pen {
        let found = self.0.iter().find(|(known, _)| is_same(known, series));
        &found.expect("every series but a map's cells has a pen").1
    }

    pub(super) fn define_hatches(&self, canvas: &mut Canvas) {
        for (hatch, lines) in HATCHES.iter().enumerate().skip(1) {
            if let Some((_, pen)) = self.0.iter().find(|(_, pen)| pen.hatch == hatch) {
                let lines = stroke(&[], "white", 1.0).set("d", *lines).set("opacity", 0.55);
                let tile =
                    Pattern::new().set("id", &*pen.hatch_id).set("width", 8).set("height", 8);
                canvas.add(tile.set("patternUnits", "userSpaceOnUse").add(lines));
            }
        }
    }
}

impl Pen {
    pub(super) fn line(&self, canvas: &mut Canvas, spots: &[Spot]) {
        let line = stroke(spots, &self.colour, 1.8).set("stroke-linejoin", "round");
        canvas.add(line.set("stroke-dasharray", self.dash));
    }

    /// A simulated point's marker is hollow.
    pub(super) fn marker(&self, canvas: &mut Canvas, spot: Spot, simulated: bool) {
        let mut marker = self.shape(spot, 1.0);
        marker.assign("fill", if simulated { "white" } else { &self.colour });
        marker.assign("stroke", &*self.colour);
        marker.assign("class", "point");
        canvas.add(marker);
    }

    /// Small, translucent markers, which are darker where they crowd. Each says if it is simulated.
    pub(super) fn dots(&self, canvas: &mut Canvas, dots: impl Iterator<Item = (Spot, bool)>) {
        let mut group = Group::new().set("class", "dots").set("fill", &*self.colour);
        for (spot, simulated) in dots {
            let mut dot = self.shape(spot, DOT_SCALE);
            if simulated {
                dot.assign("fill", "white");
                dot.assign("stroke", &*self.colour);
            }
            group.append(dot);
        }
        canvas.add(group.set("fill-opacity", 0.7));
    }

    fn shape(&self, (x, y): Spot, scale: f64) -> Element {
        let corners = MARKERS[self.marker].iter().map(|it| (x + scale * it.0, y + scale * it.1));
        let corners: Vec<_> = corners.collect();
        if corners.is_empty() {
            let circle = Circle::new().set("cx", pixels(x)).set("cy", pixels(y));
            circle.set("r", pixels(3.6 * scale)).into()
        } else {
            path(&[&corners, &corners[..2]].concat()).into()
        }
    }

    /// A simulated point's bar is pale.
    pub(super) fn bar(&self, canvas: &mut Canvas, area: Area, simulated: bool) {
        let bar = area.rectangle().set("fill", &*self.colour).set("stroke", &*self.colour);
        canvas.add(bar.set("fill-opacity", if simulated { 0.4 } else { 1.0 }).set("class", "bar"));
        if self.hatch > 0 {
            canvas.add(area.rectangle().set("fill", format!("url(#{})", self.hatch_id)));
        }
    }
}
