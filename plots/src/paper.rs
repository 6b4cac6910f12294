//! The size of a figure in print.

use std::str::FromStr;

use crate::Error;

pub(crate) const POINTS_PER_INCH: f64 = 72.0;

const INCHES_MAX: f64 = 48.0;
const FONT_PT_MIN: f64 = 4.0;
const FONT_PT_MAX: f64 = 48.0;
/// A panel's labels and axes need a width of this many times the size of the text.
const EMS_MIN: f64 = 20.0;

/// The width of a printed figure. It is parsed from inches, `column` or `page`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Width {
    inches: f64,
}

/// A width, and a size of text that has room in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Paper {
    pub(crate) inches: f64,
    pub(crate) font_pt: f64,
}

impl Width {
    /// One column of a paper that has two.
    pub const COLUMN: Self = Self { inches: 3.33 };
    /// Both columns.
    pub const PAGE: Self = Self { inches: 7.0 };
}

impl FromStr for Width {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.strip_suffix("in").unwrap_or(text).trim().parse()) {
            ("column", _) => Ok(Self::COLUMN),
            ("page", _) => Ok(Self::PAGE),
            (_, Ok(inches)) if inches > 0.0 && inches <= INCHES_MAX => Ok(Self { inches }),
            _ => Err(format!("give `column`, `page`, or up to {INCHES_MAX} inches, such as 3.3in")),
        }
    }
}

impl Paper {
    /// The size of the smallest text, in points, unless another is chosen.
    pub const FONT_PT: f64 = 8.0;

    /// `font_pt` is the size of the smallest text. Ticks and titles are up to a fifth larger.
    pub fn new(Width { inches }: Width, font_pt: f64) -> Result<Self, Error> {
        if !(FONT_PT_MIN..=FONT_PT_MAX).contains(&font_pt) {
            let range = format!("from {FONT_PT_MIN} to {FONT_PT_MAX} pt");
            return Err(Error::Options(format!("the font size must be {range}")));
        }
        let inches_min = (100.0 * EMS_MIN * font_pt / POINTS_PER_INCH).ceil() / 100.0;
        if inches < inches_min {
            return Err(Error::Options(format!(
                "text of {font_pt} pt needs a width of {inches_min} in or more; \
                 give a greater width or a smaller font size"
            )));
        }
        Ok(Self { inches, font_pt })
    }
}
