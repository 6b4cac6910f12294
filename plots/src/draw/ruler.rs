//! Where values lie along an axis, and which of them get ticks.

use super::font::Font;
use crate::numbers::{rounded, with_unit};
use crate::{Axis, Scale, Unit};

/// Values are kept within this and its inverse, so that no arithmetic overflows.
const MAGNITUDE_MAX: f64 = 1e30;
/// The part of a logarithmic axis that is set aside for zero.
const ZERO_ROOM: f64 = 0.12;
const TICK_DIGITS: usize = 6;
/// The multiples of a power of ten at which a logarithmic axis may end.
const LOG_ENDS: [f64; 8] = [1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0];

/// The length of an axis in pixels, and its direction.
#[derive(Clone, Copy)]
pub(super) enum AxisLength {
    Horizontal(f64),
    Vertical(f64),
}

pub(super) struct Ruler {
    pub(super) title: String,
    /// Each with its fraction of the way along.
    pub(super) ticks: Vec<(f64, String)>,
    pub(super) minor_ticks: Vec<f64>,
    spacing: Spacing,
}

enum Spacing {
    Linear {
        low: f64,
        high: f64,
    },
    Log {
        low: f64,
        high: f64,
        has_zero: bool,
    },
    /// Cells of one size, around these values.
    Cells {
        centres: Vec<f64>,
        scale: Scale,
    },
}

fn bounded(value: f64) -> f64 {
    if value.abs() < MAGNITUDE_MAX.recip() {
        0.0
    } else {
        value.clamp(-MAGNITUDE_MAX, MAGNITUDE_MAX)
    }
}

fn distinct(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.into_iter().filter(|it| it.is_finite()).map(bounded).collect();
    values.sort_by(f64::total_cmp);
    values.dedup();
    values
}

/// These multiples of every power of ten from below `low` to above `high`, in rising order.
fn round_numbers(multiples: &[f64], low: f64, high: f64) -> impl Iterator<Item = f64> {
    let powers = low.log10().floor() as i32 - 1..=high.log10().ceil() as i32 + 1;
    let number = |multiple, power| format!("{multiple}e{power}").parse().expect("it is a number");
    powers.flat_map(move |power| multiples.iter().map(move |multiple| number(multiple, power)))
}

impl Ruler {
    /// One that takes in all the values. A logarithmic axis with negative values becomes linear.
    pub(super) fn new(
        axis: &Axis,
        values: impl IntoIterator<Item = f64>,
        room: AxisLength,
    ) -> Self {
        let values = distinct(values);
        let suits_log = values.first() >= Some(&0.0) && values.last() > Some(&0.0);
        if axis.scale == Scale::Log && suits_log {
            Self::log(axis, &values, room)
        } else {
            Self::linear(axis, &values, room)
        }
    }

    /// One with a cell for each of the values.
    pub(super) fn cells(
        axis: &Axis,
        values: impl IntoIterator<Item = f64>,
        room: AxisLength,
    ) -> Self {
        let centres = distinct(values);
        let mut ruler =
            Self::bare(axis, Spacing::Cells { centres: centres.clone(), scale: axis.scale });
        let every = |step| centres.iter().copied().step_by(step).collect();
        ruler.choose_ticks(axis.unit, 4, (0..).map(|power| 1 << power).map(every), room);
        ruler
    }

    fn bare(axis: &Axis, spacing: Spacing) -> Self {
        let title = with_unit(&axis.label, axis.unit.left_unsaid());
        Self { title, ticks: Vec::new(), minor_ticks: Vec::new(), spacing }
    }

    fn linear(axis: &Axis, values: &[f64], room: AxisLength) -> Self {
        let min = values.first().map_or(0.0, |min| min.min(0.0));
        let max = values.last().map_or(0.0, |max| max.max(0.0));
        let empty_max = if axis.unit == Unit::Percent { 100.0 } else { 1.0 };
        let max = if min == max { empty_max } else { max };
        let is_counted = axis.unit == Unit::None && values.iter().all(|it| it.fract() == 0.0);
        let step_min = ((max - min) / 8.0).max(if is_counted { 1.0 } else { 0.0 });
        let with_step = |step: f64| {
            // The margin keeps a sum that is a hair over 100 from adding a tick.
            let (first, last) = ((min / step).floor() as i64, (max / step - 1e-3).ceil() as i64);
            let (low, high) = (first as f64 * step, last.max(first + 1) as f64 * step);
            let mut ruler = Self::bare(axis, Spacing::Linear { low, high });
            let multiple = axis.unit.time_multiple(high.max(-low) / 2.0);
            for value in (first..=last).map(|count| count as f64 * step) {
                let label = match multiple {
                    Some((size, _)) => rounded(value / size, TICK_DIGITS),
                    None => axis.unit.show(value, TICK_DIGITS),
                };
                ruler.ticks.push((ruler.fraction(value), label));
            }
            if let Some((_, symbol)) = multiple {
                ruler.title = with_unit(&axis.label, Some(symbol));
            }
            ruler
        };
        let steps = round_numbers(&[1.0, 2.0, 5.0], step_min, max - min);
        let mut rulers = steps.filter(|step| *step >= step_min).map(with_step);
        rulers.find(|ruler| ruler.fits(room)).unwrap_or_else(|| with_step(max - min))
    }

    fn log(axis: &Axis, values: &[f64], room: AxisLength) -> Self {
        let has_zero = values[0] == 0.0;
        let (min, max) = (values[usize::from(has_zero)], values[values.len() - 1]);
        let numbers = |multiples: &[f64]| round_numbers(multiples, min, max).collect::<Vec<_>>();
        let (ends, widen) = (numbers(&LOG_ENDS), if min == max { 1.5 } else { 1.0 });
        let low = *ends.iter().rfind(|end| **end <= min / widen).expect("they start lower");
        let high = *ends.iter().find(|end| **end >= max * widen).expect("they end higher");
        let within = |multiples: &[f64]| {
            numbers(multiples)
                .into_iter()
                .filter(|it| (low..=high).contains(it))
                .collect::<Vec<_>>()
        };
        let mut ruler = Self::bare(axis, Spacing::Log { low, high, has_zero });
        let with_zero =
            |ticks: Vec<f64>| has_zero.then_some(0.0).into_iter().chain(ticks).collect();
        let decades = within(&[1.0]);
        let every = |skip: usize, step: usize| -> Vec<_> {
            decades.iter().copied().skip(skip).step_by(step).collect()
        };
        // On a short axis, the first decade may be too near to zero. Two ticks must remain.
        let sparser = (0..2).flat_map(|skip| (1..decades.len()).map(move |step| every(skip, step)));
        let sparser = sparser.filter(|ticks| ticks.len() >= 2);
        let first = decades.first().filter(|first| **first < high);
        let sparsest = first.map(|&first| vec![first, high]).into_iter().chain([vec![high]]);
        let usual = within(&[1.0, 2.0, 5.0]);
        let fine = (usual.len() < 4).then(|| within(&LOG_ENDS));
        let dense =
            fine.into_iter().chain((usual.len() >= 2 && decades.len() <= 3).then_some(usual));
        let ends = (decades.len() < 2).then(|| vec![low, high]);
        let choices = dense.chain(ends).chain(sparser).chain(sparsest);
        ruler.choose_ticks(axis.unit, TICK_DIGITS, choices.map(with_zero), room);
        if decades.len() <= 7 {
            let minor = within(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0]);
            ruler.minor_ticks = minor.into_iter().map(|value| ruler.fraction(value)).collect();
        }
        ruler
    }

    /// On a logarithmic axis, puts the ticks at the values that were set, if they are few and round.
    pub(super) fn tick_at_settings(&mut self, unit: Unit, values: Vec<f64>, room: AxisLength) {
        let values = distinct(values);
        let is_round = |value: &f64| rounded(*value, 4) == rounded(*value, 12);
        if !self.is_log() || values.len() < 3 || !values.iter().all(is_round) {
            return;
        }
        let usual = std::mem::take(&mut self.ticks);
        self.choose_ticks(unit, 4, [values], room);
        if self.fits(room) {
            self.minor_ticks.clear();
        } else {
            self.ticks = usual;
        }
    }

    /// Takes the first set whose labels have room, or else the last.
    fn choose_ticks(
        &mut self,
        unit: Unit,
        digits: usize,
        choices: impl IntoIterator<Item = Vec<f64>>,
        room: AxisLength,
    ) {
        for values in choices {
            let tick = |value| (self.fraction(value), unit.show(value, digits));
            self.ticks = values.into_iter().map(tick).collect();
            if self.fits(room) {
                return;
            }
        }
    }

    fn fits(&self, room: AxisLength) -> bool {
        self.ticks.array_windows().all(|[(from, one), (to, other)]| match room {
            AxisLength::Vertical(height) => (to - from) * height >= 1.5 * Font::TICK.size,
            AxisLength::Horizontal(width) => {
                (to - from) * width >= (Font::TICK.width(one) + Font::TICK.width(other)) / 2.0 + 6.0
            }
        })
    }

    pub(super) fn is_log(&self) -> bool {
        matches!(self.spacing, Spacing::Log { .. })
    }

    /// Where a logarithmic axis is broken between zero and the rest.
    pub(super) fn break_fraction(&self) -> Option<f64> {
        matches!(self.spacing, Spacing::Log { has_zero: true, .. }).then_some(ZERO_ROOM / 2.0)
    }

    /// The size of a cell.
    pub(super) fn cell_fraction(&self) -> f64 {
        match &self.spacing {
            Spacing::Cells { centres, .. } => (centres.len() as f64).recip(),
            _ => 0.0,
        }
    }

    pub(super) fn label_width_max(&self) -> f64 {
        self.ticks.iter().map(|(_, label)| Font::TICK.width(label)).fold(0.0, f64::max)
    }

    /// How far along a value lies, from 0 to 1. Only among cells can it lie beyond the ends.
    pub(super) fn fraction(&self, value: f64) -> f64 {
        let value = bounded(value);
        match self.spacing {
            Spacing::Linear { low, high } => {
                between(value, low, high, Scale::Linear).clamp(0.0, 1.0)
            }
            Spacing::Log { .. } if value <= 0.0 => 0.0,
            Spacing::Log { low, high, has_zero } => {
                let start = if has_zero { ZERO_ROOM } else { 0.0 };
                start + (1.0 - start) * between(value, low, high, Scale::Log).clamp(0.0, 1.0)
            }
            Spacing::Cells { ref centres, .. } if centres.len() < 2 => match centres.first() {
                Some(&centre) if value < centre => -1.0,
                Some(&centre) if value > centre => 2.0,
                _ => 0.5,
            },
            Spacing::Cells { ref centres, scale } => {
                let next = centres.partition_point(|it| *it < value).clamp(1, centres.len() - 1);
                let cells =
                    next as f64 - 0.5 + between(value, centres[next - 1], centres[next], scale);
                (cells / centres.len() as f64).clamp(-100.0, 100.0)
            }
        }
    }
}

fn between(value: f64, low: f64, high: f64, scale: Scale) -> f64 {
    if scale == Scale::Log && low > 0.0 {
        (value.max(f64::MIN_POSITIVE) / low).ln() / (high / low).ln()
    } else {
        (value - low) / (high - low)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(ruler: &Ruler) -> String {
        ruler.ticks.iter().map(|(_, label)| label.as_str()).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn a_linear_axis_runs_from_zero_to_a_round_number() {
        let room = AxisLength::Vertical(250.0);
        let rate = Ruler::new(&Axis::linear("Rate", Unit::PerSecond), [3e5, 1.1e6], room);
        assert_eq!(labels(&rate), "0|200k|400k|600k|800k|1M|1.2M");
        assert_eq!((&*rate.title, rate.fraction(3e5)), ("Rate (ops/s)", 0.25));
        let time = Ruler::new(&Axis::linear("p99", Unit::Microseconds), [3_900.0], room);
        assert_eq!((&*time.title, &*labels(&time)), ("p99 (ms)", "0|0.5|1|1.5|2|2.5|3|3.5|4"));
        assert_eq!(labels(&Ruler::new(&Axis::linear("Reads", Unit::None), [2.0], room)), "0|1|2");
    }

    #[test]
    fn zero_has_its_own_place_on_a_logarithmic_axis() {
        let axis = Axis::log("Compute", Unit::Nanoseconds);
        let ruler = Ruler::new(&axis, [0.0, 100.0, 1e6], AxisLength::Horizontal(500.0));
        assert_eq!(labels(&ruler), "0|100 ns|1 µs|10 µs|100 µs|1 ms");
        assert_eq!([0.0, 100.0, 1e6].map(|it| ruler.fraction(it)), [0.0, ZERO_ROOM, 1.0]);
    }

    #[test]
    fn a_short_logarithmic_axis_keeps_its_scale_when_a_decade_is_near_zero() {
        let axis = Axis::log("Compute", Unit::Nanoseconds);
        let ruler = Ruler::new(&axis, [0.0, 10.0, 1e3], AxisLength::Vertical(130.0));
        assert_eq!(labels(&ruler), "0|100 ns|1 µs");
    }

    #[test]
    fn a_curve_meets_a_cell_at_its_centre() {
        let ruler = Ruler::cells(
            &Axis::log("n", Unit::None),
            [0.0, 1.0, 4.0, 64.0],
            AxisLength::Horizontal(400.0),
        );
        let fractions = [0.0, 1.0, 2.0, 64.0].map(|it| ruler.fraction(it));
        assert_eq!(fractions, [0.125, 0.375, 0.5, 0.875]);
    }
}
