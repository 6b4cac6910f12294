//! Ids and times, read exactly: a float would round the large ones.

use std::ops::Range;

const NANOS_DIGITS: i32 = 9;
const NANOS_PER_UNIT: u128 = 10_u128.pow(NANOS_DIGITS as u32);

/// A time in the file's own unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Time {
    pub(super) whole: u64,
    pub(super) billionths: u32,
}

impl Time {
    /// Whether it is from 1980 to 2099 in seconds, or in milli-, micro- or nanoseconds.
    pub(super) fn is_unix(self) -> bool {
        const SECONDS: Range<u64> = 315_500_000..4_102_444_800;
        (0..4).any(|power| SECONDS.contains(&(self.whole / 1000_u64.pow(power))))
    }
}

/// A whole number. Data frames write one as `12.0`; `12.000` could be twelve thousand.
pub(super) fn id(cell: &str) -> Option<u64> {
    cell.strip_suffix(".0").unwrap_or(cell).parse().ok().or_else(|| id_with_exponent(cell))
}

/// An id as NumPy saves it, `1.200e+01`. It must show every digit and fit a float: a spreadsheet's
/// `1.23E+15` has been rounded, and would join nodes that differ.
fn id_with_exponent(cell: &str) -> Option<u64> {
    let (mantissa, exponent) = cell.split_once(['e', 'E'])?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (digits, rest) = fraction.split_at_checked(exponent.parse().ok()?)?;
    let id = [whole, digits].concat().parse().ok()?;
    (id < 1 << f64::MANTISSA_DIGITS && rest.bytes().all(|digit| digit == b'0')).then_some(id)
}

/// A number that is not negative, with an optional fraction and exponent.
pub(super) fn time(cell: &str) -> Option<Time> {
    if let Ok(whole) = cell.parse() {
        return Some(Time { whole, billionths: 0 });
    }
    let (mantissa, exponent) = match cell.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i8>().ok()?),
        None => (cell, 0),
    };
    let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    let may_group_thousands =
        exponent == 0 && mantissa.contains(',') && whole.len() <= 3 && fraction.len() == 3;
    let digits = [whole, fraction].concat();
    if may_group_thousands || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let digits: u128 = digits.parse().ok()?;
    let shift = i32::from(exponent) + NANOS_DIGITS - i32::try_from(fraction.len()).ok()?;
    let scale = 10_u128.checked_pow(shift.unsigned_abs())?;
    let nanos = if shift < 0 { digits / scale } else { digits.checked_mul(scale)? };
    let whole = u64::try_from(nanos / NANOS_PER_UNIT).ok()?;
    Some(Time { whole, billionths: (nanos % NANOS_PER_UNIT) as u32 })
}

/// Whether a cell begins as a number does, whatever follows.
pub(super) fn begins_like_one(cell: &str) -> bool {
    cell.trim_start_matches(['-', '+', '.', '"', '\'', '(', '[']).starts_with(char::is_numeric)
}
