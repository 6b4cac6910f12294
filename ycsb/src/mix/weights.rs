//! The shares of a mix's applications, and how the command line gives them.

use std::fmt;
use std::str::FromStr;

use splinter_ml::Kind;

const NAMES: [&str; 5] = ["tao", "lr", "tree", "forest", "auth"];
const WEIGHT_MAX: f64 = 1e9;

/// Each application's share of the calls, relative to the others'. At least one is above 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weights([f64; NAMES.len()]);

impl Weights {
    /// The ASFP paper's three applications. It gives no shares, so these are equal.
    pub const PAPER: Self = Self([1.0, 0.0, 1.0, 1.0, 0.0]);

    /// The social graph's weight.
    pub fn tao(&self) -> f64 {
        self.of("tao")
    }

    /// The weight of password checks.
    pub fn auth(&self) -> f64 {
        self.of("auth")
    }

    /// The models that have a weight.
    pub fn models(&self) -> Vec<(Kind, f64)> {
        let weighted = Kind::ALL.iter().map(|&kind| (kind, self.of(kind.name())));
        weighted.filter(|&(_, weight)| weight > 0.0).collect()
    }

    pub(super) fn named(&self) -> impl Iterator<Item = (&'static str, f64)> {
        NAMES.into_iter().zip(self.0).filter(|&(_, weight)| weight > 0.0)
    }

    fn of(&self, name: &str) -> f64 {
        self.named().find(|it| it.0 == name).map_or(0.0, |it| it.1)
    }
}

impl fmt::Display for Weights {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.named().map(|(name, weight)| format!("{name}={weight}")).collect();
        formatter.write_str(&parts.join(","))
    }
}

/// Reads `tao=3,forest=1`. What is not named has no calls.
impl FromStr for Weights {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut weights = [None; NAMES.len()];
        for part in text.split(',') {
            let (name, weight) = part.split_once('=').unwrap_or((part, ""));
            let Some(index) = NAMES.iter().position(|&known| known == name.trim()) else {
                return Err(format!("{name:?} is none of {}", NAMES.join(", ")));
            };
            let weight = weight.trim().parse().ok().filter(|it| (0.0..=WEIGHT_MAX).contains(it));
            if weight.is_none() {
                return Err(format!(
                    "expected {name}=WEIGHT, with a number from 0 to {WEIGHT_MAX}"
                ));
            }
            if std::mem::replace(&mut weights[index], weight).is_some() {
                return Err(format!("{name} is named twice"));
            }
        }
        let weights = Self(weights.map(|weight| weight.unwrap_or(0.0)));
        if weights.named().count() == 0 {
            return Err("at least one weight must be above 0".into());
        }
        Ok(weights)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_named_has_no_weight() {
        let weights: Weights = "auth=0.5, forest=2,tree=0".parse().unwrap();
        assert_eq!((weights.tao(), weights.auth()), (0.0, 0.5));
        assert_eq!(weights.models(), [(Kind::Forest, 2.0)]);
        assert_eq!(Weights::PAPER.to_string(), "tao=1,tree=1,forest=1");
    }

    #[test]
    fn a_bad_weight_is_named() {
        for (text, complaint) in [
            ("bank=1", "\"bank\" is none of"),
            ("tao", "tao=WEIGHT"),
            ("tao=-1", "tao=WEIGHT"),
            ("tao=NaN", "tao=WEIGHT"),
            ("tao=1,tao=2", "twice"),
            ("tao=0", "above 0"),
        ] {
            let error = text.parse::<Weights>().unwrap_err();
            assert!(error.contains(complaint), "{text}: {error}");
        }
    }
}
