//! The ways in which one cell can be read as a number, and how a message gives a count.

/// What R, pandas, Weka, databases and spreadsheets write for a missing value.
const MISSING: [&str; 7] = ["", "?", "NA", "N/A", "#N/A", "NaN", "NULL"];

/// What sets thousands apart whatever the decimal mark is.
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{2009}', '\u{202f}', '\'', '\u{2019}'];

/// The mark between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decimal {
    /// As in `1,234.5`.
    Point,
    /// As in `1.234,5`.
    Comma,
}

impl Decimal {
    /// The finite number that `cell` is with this mark, if it is one.
    pub(super) fn read(self, cell: &str) -> Option<f64> {
        let (mark, grouper) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let is_grouper = |c: char| c == grouper || SPACERS.contains(&c);
        let number = if cell.contains(|c| is_grouper(c) || c == ',' || c == '\u{2212}') {
            let cell = cell.replace('\u{2212}', "-");
            let (whole, fraction) = cell.split_once(mark).unwrap_or((&cell, ""));
            if whole.contains(is_grouper) && !is_in_thousands(whole, is_grouper) {
                return None;
            }
            let point = if cell.contains(mark) { "." } else { "" };
            format!("{}{point}{fraction}", whole.replace(is_grouper, "")).parse()
        } else {
            cell.parse()
        };
        number.ok().filter(|number: &f64| number.is_finite())
    }
}

fn is_in_thousands(whole: &str, is_grouper: impl Fn(char) -> bool) -> bool {
    let digits = whole.strip_prefix(['-', '+']).unwrap_or(whole);
    let fits = |(index, group): (usize, &str)| {
        let has_length = if index == 0 { (1..=3).contains(&group.len()) } else { group.len() == 3 };
        has_length && group.bytes().all(|byte| byte.is_ascii_digit())
    };
    !digits.starts_with('0') && digits.split(is_grouper).enumerate().all(fits)
}

pub(super) fn is_number(cell: &str) -> bool {
    Decimal::Point.read(cell).or_else(|| Decimal::Comma.read(cell)).is_some()
}

pub(super) fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

/// A spreadsheet's truth value, as 1 or 0.
pub(super) fn truth(cell: &str) -> Option<f64> {
    let is = |word| cell.eq_ignore_ascii_case(word);
    (is("true") || is("false")).then(|| f64::from(is("true")))
}

/// A count with its noun, such as `2 rows`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
