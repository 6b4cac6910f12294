//! Bars. They are horizontal, so that a category's name has room however long it is.

use std::collections::HashMap;

use super::canvas::{Anchor, Area, Canvas, INK, stroke, text};
use super::font::Font;
use super::frame::{RIGHT_MARGIN, Slot, draw_empty_notice, horizontal_axis};
use super::pen::{Pen, Pens};
use super::ruler::{AxisLength, Ruler};
use crate::{Kind, Panel, Spread, Unit};

const GROUP_GAP: f64 = 10.0;
const BAR_GAP: f64 = 2.0;
const NAME_LINES_MAX: usize = 4;

struct Bar<'a> {
    pen: &'a Pen,
    /// In a stack, the sum of the bars before it.
    start: f64,
    length: Option<Spread>,
    simulated: bool,
}

struct Group<'a> {
    name: String,
    bars: Vec<Bar<'a>>,
}

/// What every bar of a panel is drawn against.
struct BarAxis {
    ruler: Ruler,
    area: Area,
    unit: Unit,
    thickness: f64,
}

fn groups<'a>(panel: &Panel, pens: &'a Pens) -> Vec<Group<'a>> {
    let (mut groups, mut places) = (Vec::<Group>::new(), HashMap::new());
    for series in panel.series.iter().filter(|series| !series.is_cells()) {
        for point in &series.points {
            let number = || Some(panel.x.unit.show(Spread::of(&point.x)?.median, 4));
            let name = point.category.clone().or_else(number).unwrap_or_default();
            let at = *places.entry(name.clone()).or_insert(groups.len());
            if at == groups.len() {
                groups.push(Group { name, bars: Vec::new() });
            }
            let below = groups[at].bars.last().filter(|_| panel.kind == Kind::StackedBars);
            let start = below.map_or(0.0, Bar::end);
            let (pen, length) = (pens.of(series), Spread::of(&point.y));
            groups[at].bars.push(Bar { pen, start, length, simulated: point.simulated });
        }
    }
    groups
}

impl Bar<'_> {
    fn end(&self) -> f64 {
        self.start + self.length.map_or(0.0, |length| length.median)
    }

    fn label(&self, unit: Unit) -> String {
        let Some(length) = self.length else { return "n/a".into() };
        match unit {
            Unit::Percent if length.median > 0.0 && length.median < 0.1 => "<0.1".into(),
            _ => unit.show(length.median, 3),
        }
    }
}

/// The label at the end of a stack. Percentages get none, since they add up to 100.
fn total(bars: &[Bar], unit: Unit) -> Option<String> {
    if bars.iter().all(|bar| bar.length.is_none()) {
        return Some("n/a".into());
    }
    bars.last().filter(|_| unit != Unit::Percent).map(|last| unit.show(last.end(), 3))
}

/// Returns where the panel ends.
pub(super) fn draw(canvas: &mut Canvas, panel: &Panel, pens: &Pens, slot: Slot) -> f64 {
    let (groups, is_stacked) = (groups(panel, pens), panel.kind == Kind::StackedBars);
    let wrap = |group: &Group| {
        Font::TICK.wrap(&group.name, 0.36 * slot.width, slot.lines_max(NAME_LINES_MAX))
    };
    let names: Vec<_> = groups.iter().map(wrap).collect();
    let is_grouped = !is_stacked && groups.iter().any(|group| group.bars.len() > 1);
    let thickness = if is_grouped { 14.0 } else { 22.0 };
    let bars_height = |group: &Group| {
        (if is_stacked { 1 } else { group.bars.len() }) as f64 * (thickness + BAR_GAP) - BAR_GAP
    };
    let names_height = |name: &[String]| name.len() as f64 * Font::TICK.line_height();
    let heights: Vec<_> = (groups.iter().zip(&names))
        .map(|(group, name)| bars_height(group).max(names_height(name)) + GROUP_GAP)
        .collect();
    let name_width = names.iter().flatten().map(|it| Font::TICK.width(it)).fold(20.0, f64::max);
    let heading = Font::NOTE.wrap(&panel.x.label, slot.width, 1);
    let top = canvas.lines(&heading, (slot.left, slot.top), Font::NOTE, Anchor::Start);
    let (left, width) = (slot.left + name_width + 8.0, slot.width - name_width - 8.0);
    let outer = Area { left, top, width, height: heights.iter().sum::<f64>().max(32.0) };
    let axis = BarAxis::new(panel, &groups, outer, thickness);
    let bottom = horizontal_axis(
        canvas,
        &axis.ruler,
        Area { width: axis.area.right() - left, ..outer },
        axis.area,
    );
    let mut top = top;
    for ((group, name), height) in groups.iter().zip(&names).zip(heights) {
        let middle = top + height / 2.0;
        canvas.lines(
            name,
            (left - 8.0, middle - names_height(name) / 2.0),
            Font::TICK,
            Anchor::End,
        );
        let first = middle - (bars_height(group) - thickness) / 2.0;
        match is_stacked {
            true => axis.draw_stack(canvas, &group.bars, middle),
            false => axis.draw_group(canvas, &group.bars, first),
        }
        top += height;
    }
    canvas.add(stroke(&[(left, outer.top), (left, outer.bottom())], INK, 1.0));
    if groups.is_empty() {
        draw_empty_notice(canvas, outer);
    }
    bottom
}

impl BarAxis {
    fn new(panel: &Panel, groups: &[Group], outer: Area, thickness: f64) -> Self {
        let bars = || groups.iter().flat_map(|group| &group.bars);
        let (unit, is_stacked) = (panel.y.unit, panel.kind == Kind::StackedBars);
        let labels: Vec<_> = match is_stacked {
            true => groups.iter().filter_map(|group| total(&group.bars, unit)).collect(),
            false => bars().map(|bar| bar.label(unit)).collect(),
        };
        let margin =
            labels.iter().map(|it| Font::NOTE.width(it) + 10.0).fold(RIGHT_MARGIN, f64::max);
        let mut area = Area { width: outer.width - margin, ..outer };
        let ends = bars()
            .filter_map(|bar| Some([bar.length?.min, bar.length?.max].map(|it| bar.start + it)));
        let mut ends: Vec<_> = ends.flatten().collect();
        // Medians of shares need not add up to the whole, but the axis ends there.
        if is_stacked && unit == Unit::Percent && bars().all(|bar| bar.end() <= 110.0) {
            ends.iter_mut().for_each(|end| *end = end.min(100.0));
        }
        let ruler = Ruler::new(&panel.y, ends, AxisLength::Horizontal(area.width - 8.0));
        if ruler.is_log() {
            (area.left, area.width) = (area.left + 8.0, area.width - 8.0);
        }
        Self { ruler, area, unit, thickness }
    }

    fn across(&self, value: f64) -> f64 {
        self.area.across(self.ruler.fraction(value))
    }

    fn extent(&self, bar: &Bar, middle: f64) -> Area {
        let (from, to) = (self.across(bar.start), self.across(bar.end()));
        let (top, height) = (middle - self.thickness / 2.0, self.thickness);
        Area { left: from.min(to), top, width: (to - from).abs(), height }
    }

    fn whisker(&self, canvas: &mut Canvas, bar: &Bar, level: f64) {
        if let Some(Spread { min, max, .. }) = bar.length {
            let [from, to] = [min, max].map(|length| (self.across(bar.start + length), level));
            canvas.whisker(from, to, INK);
        }
    }

    fn draw_group(&self, canvas: &mut Canvas, bars: &[Bar], first_middle: f64) {
        for (row, bar) in bars.iter().enumerate() {
            let middle = first_middle + row as f64 * (self.thickness + BAR_GAP);
            let extent = self.extent(bar, middle);
            // A length means nothing on a logarithmic axis, so a marker stands for the bar.
            let has_marker = self.ruler.is_log() && bar.length.is_some();
            if !self.ruler.is_log() && extent.width > 0.0 {
                bar.pen.bar(canvas, extent, bar.simulated);
            }
            if has_marker {
                let leader = [(self.area.left - 8.0, middle), (extent.right(), middle)];
                canvas.add(stroke(&leader, &bar.pen.colour, 1.0).set("stroke-dasharray", "1 3"));
            }
            self.whisker(canvas, bar, middle);
            if has_marker {
                bar.pen.marker(canvas, (extent.right(), middle), bar.simulated);
            }
            let end = self.across(bar.length.map_or(0.0, |length| length.max.max(0.0)));
            canvas.add(text(&bar.label(self.unit), (end + 7.0, middle), Font::NOTE, Anchor::Start));
        }
    }

    fn draw_stack(&self, canvas: &mut Canvas, bars: &[Bar], middle: f64) {
        let total = total(bars, self.unit);
        for bar in bars {
            let (extent, label) = (self.extent(bar, middle), bar.label(self.unit));
            if extent.width > 0.0 {
                bar.pen.bar(canvas, extent, bar.simulated);
            }
            let width = Font::NOTE.width(&label) + 4.0;
            if extent.width > width + 6.0 && total.as_ref() != Some(&label) {
                let left = extent.across(0.5) - width / 2.0;
                let plate = Area { left, top: middle - 6.5, width, height: 13.0 }.rectangle();
                canvas.add(plate.set("fill", "white").set("opacity", 0.85).set("rx", 2));
                canvas.add(text(&label, (extent.across(0.5), middle), Font::NOTE, Anchor::Middle));
            }
        }
        // Along the edge, where they cross no label.
        bars.iter().for_each(|bar| self.whisker(canvas, bar, middle + self.thickness / 2.0));
        if let Some(total) = total {
            let end = self.across(bars.iter().map(Bar::end).fold(0.0, f64::max));
            canvas.add(text(&total, (end + 7.0, middle), Font::NOTE, Anchor::Start));
        }
    }
}
