//! Numbers as people read them.

use crate::Unit;

const COUNTS: [(f64, &str); 5] = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")];
const TIMES: [(f64, &str); 4] = [(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1.0, "ns")];

/// `value` to so many significant digits, without trailing zeros.
pub(crate) fn rounded(value: f64, digits: usize) -> String {
    let value = round(value, digits);
    if value == 0.0 {
        "0".into()
    } else if (1e-6..1e15).contains(&value.abs()) {
        value.to_string()
    } else {
        format!("{value:e}")
    }
}

fn round(value: f64, digits: usize) -> f64 {
    format!("{value:.0$e}", digits - 1)
        .parse()
        .ok()
        .filter(|it: &f64| it.is_finite())
        .unwrap_or(value)
}

fn multiple(magnitude: f64, multiples: &[(f64, &'static str)]) -> (f64, &'static str) {
    let fitting = multiples.iter().find(|(size, _)| magnitude.abs() >= *size);
    *fitting.unwrap_or(&multiples[multiples.len() - 1])
}

impl Unit {
    /// For a time, the unit that suits `magnitude`: its size in this unit, and its symbol.
    pub(crate) fn time_multiple(self, magnitude: f64) -> Option<(f64, &'static str)> {
        let own_ns = match self {
            Self::Nanoseconds => 1.0,
            Self::Microseconds => 1e3,
            Self::Seconds => 1e9,
            _ => return None,
        };
        let (size_ns, symbol) = multiple(round(magnitude * own_ns, 12), &TIMES);
        Some((size_ns / own_ns, symbol))
    }

    /// A value such as `1.2M` or `350 µs`. Only a time or a ratio carries its unit.
    pub(crate) fn show(self, value: f64, digits: usize) -> String {
        let value = round(value, digits);
        match (self, self.time_multiple(value)) {
            _ if value == 0.0 => "0".into(),
            (_, Some((size, symbol))) => format!("{} {symbol}", rounded(value / size, digits)),
            // Such as 1024, which `1.024k` would disguise.
            (Self::None | Self::Bytes, _) if value.abs() < 1e4 && value % 100.0 != 0.0 => {
                rounded(value, digits)
            }
            (Self::Ratio, _) => rounded(value, digits) + "×",
            _ => {
                let (size, prefix) = multiple(value, &COUNTS);
                rounded(value / size, digits) + prefix
            }
        }
    }

    /// What a heading must add to the values that [`Self::show`] gives.
    pub(crate) fn left_unsaid(self) -> Option<&'static str> {
        matches!(self, Self::PerSecond | Self::Bytes | Self::Percent).then(|| self.name())
    }
}

/// A heading with its unit, if it has one.
pub(crate) fn with_unit(label: &str, unit: Option<&str>) -> String {
    unit.map_or_else(|| label.into(), |unit| format!("{label} ({unit})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_takes_the_multiple_that_it_rounds_to() {
        let cases = [
            (Unit::PerSecond, 999_700.0, "1M"),
            (Unit::PerSecond, 1_234.0, "1.23k"),
            (Unit::Microseconds, 0.25, "250 ns"),
            (Unit::Microseconds, 12_345.0, "12.3 ms"),
            (Unit::Seconds, 0.001, "1 ms"),
            (Unit::Nanoseconds, 0.0, "0"),
            (Unit::Percent, 0.1 + 0.2, "0.3"),
            (Unit::Ratio, -1.5, "-1.5×"),
        ];
        for (unit, value, shown) in cases {
            assert_eq!(unit.show(value, 3), shown);
        }
        assert_eq!([1024.0, 1500.0].map(|count| Unit::None.show(count, 4)), ["1024", "1.5k"]);
    }
}
