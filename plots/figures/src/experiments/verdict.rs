//! Judging our values against a published one.

use std::fmt;

use splinter_plots::Spread;

/// The part of a published effect that ours must reach. Beyond its inverse, ours is clearly larger.
const TOLERANCE: f64 = 0.75;

#[derive(Clone, Copy)]
pub(super) enum Published {
    /// A ratio, whose distance from 1 is a gain or a loss.
    About(f64),
    AtLeast(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Reproduced,
    Exceeded,
    /// The median falls short, but some repeat does not.
    Unclear,
    NotReproduced,
}

impl Published {
    pub(super) fn value(self) -> f64 {
        let (Self::About(value) | Self::AtLeast(value)) = self;
        value
    }

    /// The verdict on the repeats' values, if there are any.
    pub(super) fn judge(self, values: &[f64]) -> Option<Verdict> {
        let Spread { median, min, max } = Spread::of(values)?;
        Some(match self.judge_one(median) {
            Verdict::NotReproduced if [min, max].iter().any(|&it| self.judge_one(it).holds()) => {
                Verdict::Unclear
            }
            verdict => verdict,
        })
    }

    fn judge_one(self, value: f64) -> Verdict {
        match self {
            Self::About(ratio) if value.log(ratio) > 1.0 / TOLERANCE => Verdict::Exceeded,
            Self::About(ratio) if value.log(ratio) >= TOLERANCE => Verdict::Reproduced,
            Self::AtLeast(bound) if value >= bound => Verdict::Reproduced,
            _ => Verdict::NotReproduced,
        }
    }
}

impl Verdict {
    pub(super) fn holds(self) -> bool {
        matches!(self, Self::Reproduced | Self::Exceeded)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Reproduced => "reproduced",
            Self::Exceeded => "exceeded",
            Self::Unclear => "unclear",
            Self::NotReproduced => "not reproduced",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Published::{About, AtLeast};
    use super::Verdict::*;

    #[test]
    fn a_verdict_follows_the_size_and_the_direction_of_the_effect() {
        let cases = [
            (About(2.0), &[1.7][..], Some(Reproduced)),
            (About(2.0), &[1.6], Some(NotReproduced)),
            (About(2.0), &[2.6], Some(Exceeded)),
            (About(1.1), &[1.0], Some(NotReproduced)),
            (About(0.5), &[0.55], Some(Reproduced)),
            (About(0.5), &[0.3], Some(Exceeded)),
            (About(0.5), &[2.0], Some(NotReproduced)),
            (About(0.5), &[0.55, 0.9, 1.0], Some(Unclear)),
            (AtLeast(0.85), &[0.8, 0.85, 3.0], Some(Reproduced)),
            (AtLeast(0.85), &[0.8, 0.84, 0.86], Some(Unclear)),
            (AtLeast(0.85), &[0.8, 0.84], Some(NotReproduced)),
            (AtLeast(0.85), &[f64::NAN], None),
        ];
        for (published, values, verdict) in cases {
            assert_eq!(published.judge(values), verdict, "{values:?}");
        }
    }
}
