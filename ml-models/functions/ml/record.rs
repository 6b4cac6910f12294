//! Scores a point with a model's record where it lies.
//!
//! Any client with the right to write can put anything in the table. Checking a whole forest would
//! cost more than using it, so each step checks only what it reads.

use splinter_api::prelude::*;

use super::format::{FEATURE_SHIFT, LEAF_LINK, MARK, VERSION, kind_code};
use super::types::{CODE_MISFIT, CODE_UNREADABLE, DEPTH_MAX, FEATURES_MAX, Kind};

/// A walk down one tree costs about as much as the clock reading in a yield.
const TREES_PER_YIELD: usize = 8;

pub(super) type Word = [u8; 8];

pub(super) struct Record<'a> {
    pub(super) kind: Kind,
    pub(super) fingerprint: u64,
    medians: &'a [Word],
    body: Body<'a>,
}

enum Body<'a> {
    Linear { bias: f64, terms: &'a [[Word; 2]] },
    Trees { roots: &'a [Word], nodes: &'a [[Word; 2]] },
}

impl<'a> Record<'a> {
    /// Finds the parts of a record, in a time that does not depend on its size.
    pub(super) fn open(bytes: &'a [u8]) -> Result<Self> {
        let (words @ [mark, version, ..], []) = bytes.as_chunks() else { return Err(damaged()) };
        match (integer(mark), integer(version)) {
            (MARK, VERSION) => Self::split(words).ok_or_else(damaged),
            (MARK, version) => Err(Error::with_code(
                CODE_UNREADABLE,
                format_args!("the model has format {version}, and this extension reads {VERSION}"),
            )),
            _ => Err(damaged()),
        }
    }

    fn split(words: &'a [Word]) -> Option<Self> {
        let ([_, _, fingerprint, kind, features, trees], rest) = words.split_first_chunk()?;
        let kind = *Kind::ALL.iter().find(|&&known| kind_code(known) == integer(kind))?;
        let features = index(features).filter(|count| (1..=FEATURES_MAX).contains(count))?;
        let (medians, rest) = rest.split_at_checked(features)?;
        let body = if kind == Kind::Lr {
            let (bias, rest) = rest.split_first()?;
            let terms = pairs(rest).filter(|terms| terms.len() == features)?;
            Body::Linear { bias: number(bias), terms }
        } else {
            let (roots, rest) = rest.split_at_checked(index(trees).filter(|&count| count > 0)?)?;
            Body::Trees { roots, nodes: pairs(rest)? }
        };
        Some(Self { kind, fingerprint: integer(fingerprint), medians, body })
    }

    pub(super) fn features(&self) -> usize {
        self.medians.len()
    }

    /// The probability of the positive class for a point of [`Record::features`] values.
    pub(super) async fn probability(&self, db: &Db, point: &[Word]) -> Result<f64> {
        match self.body {
            Body::Linear { bias, terms } => {
                db.yield_now().await;
                self.regress(bias, terms, point)
            }
            Body::Trees { roots, nodes } => {
                let mut sum = 0.0;
                for group in roots.chunks(TREES_PER_YIELD) {
                    db.yield_now().await;
                    for root in group {
                        sum += self.walk(nodes, root, point).ok_or_else(damaged)?;
                    }
                }
                Ok(sum / roots.len() as f64)
            }
        }
    }

    fn regress(&self, bias: f64, terms: &[[Word; 2]], point: &[Word]) -> Result<f64> {
        let mut log_odds = bias;
        for ((value, median), [mean, weight]) in point.iter().zip(self.medians).zip(terms) {
            log_odds += (filled(value, median) - number(mean)) * number(weight);
        }
        if log_odds.is_nan() {
            let why = "a point's values are too large to add up, or the model is damaged";
            return Err(Error::with_code(CODE_MISFIT, why));
        }
        Ok(1.0 / (1.0 + libm::exp(-log_odds)))
    }

    /// The probability at the leaf that `point` reaches, unless the way there is broken.
    fn walk(&self, nodes: &[[Word; 2]], root: &Word, point: &[Word]) -> Option<f64> {
        let mut at = index(root)?;
        for _ in 0..=DEPTH_MAX {
            let [number_word, link] = nodes.get(at)?;
            let (number, link) = (number(number_word), integer(link));
            if link == LEAF_LINK {
                return (0.0..=1.0).contains(&number).then_some(number);
            }
            let (feature, right) = ((link >> FEATURE_SHIFT) as usize, link as u32 as usize);
            let value = filled(point.get(feature)?, self.medians.get(feature)?);
            at = if value > number { right } else { at + 1 };
        }
        None
    }
}

fn filled(value: &Word, median: &Word) -> f64 {
    if number(value).is_finite() { number(value) } else { number(median) }
}

fn pairs(words: &[Word]) -> Option<&[[Word; 2]]> {
    let (pairs, over) = words.as_chunks();
    over.is_empty().then_some(pairs)
}

fn integer(word: &Word) -> u64 {
    u64::from_le_bytes(*word)
}

fn index(word: &Word) -> Option<usize> {
    usize::try_from(integer(word)).ok()
}

fn number(word: &Word) -> f64 {
    f64::from_le_bytes(*word)
}

#[cold]
pub(super) fn damaged() -> Error {
    Error::with_code(CODE_UNREADABLE, "the model's record is damaged; train it again")
}
