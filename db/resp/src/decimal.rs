//! The arithmetic of `INCRBYFLOAT`.
//!
//! Redis adds in extended precision and keeps 17 decimal places, so 0.1 and 0.2 give 0.3. An `f64` would
//! not, so this adds exactly, and keeps as many places.

use bigdecimal::BigDecimal;

const PLACES: i64 = 17;
const BYTES_MAX: usize = 1024;

/// A smaller number counts as 0. Together with the range of an `f64`, this bounds the work of a sum.
const LEAST: f64 = 1e-40;

const NO_FLOAT: &str = "ERR value is not a valid float";

/// None stands for an infinity.
fn read(word: &[u8]) -> Result<Option<BigDecimal>, &'static str> {
    let short = Some(word).filter(|word| word.len() <= BYTES_MAX);
    let text = short.and_then(|word| str::from_utf8(word).ok()).ok_or(NO_FLOAT)?;
    match text.parse::<f64>().ok().filter(|it| !it.is_nan()).ok_or(NO_FLOAT)?.abs() {
        f64::INFINITY => Ok(None),
        ..LEAST => Ok(Some(0.into())),
        _ => text.parse().map(Some).map_err(|_| NO_FLOAT),
    }
}

pub(crate) fn sum(left: &[u8], right: &[u8]) -> Result<String, &'static str> {
    let both = read(left)?.zip(read(right)?);
    let (left, right) = both.ok_or("ERR increment would produce NaN or Infinity")?;
    Ok((left + right).round(PLACES).normalized().to_plain_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_exact_to_17_places_and_have_no_exponent() {
        for (left, right, expected) in [
            ("0.1", "0.2", "0.3"),
            ("5.0e3", "2.0E2", "5200"),
            (".5", "-1.", "-0.5"),
            ("+1.25", "-1.25", "0"),
            ("-0", "-1e-18", "0"),
            ("1", "6e-18", "1.00000000000000001"),
            ("0e999999999999", "1e-999999999999", "0"),
            ("9223372036854775807", "1e20", "109223372036854775807"),
        ] {
            assert_eq!(sum(left.as_bytes(), right.as_bytes()).as_deref(), Ok(expected));
        }
        for wrong in ["", " 1", "1_0", "nan", "inf", "1e999999999999", &"0".repeat(2000)] {
            assert!(sum(b"1", wrong.as_bytes()).is_err(), "{wrong}");
        }
    }
}
