//! The loop with which functions pass a chosen time: its length on the server, and its result.

use std::time::{Duration, Instant};

use crate::error::expect;
use crate::{Error, Result, Target};

/// The function that has the loop.
pub(crate) const FUNCTION: &str = "chase.run";

/// One round of the function's loop.
pub(crate) const ROUND: Affine =
    Affine { scale: 6_364_136_223_846_793_005, shift: 1_442_695_040_888_963_407 };

/// Two lengths of loop whose difference is timed. Both are long enough for the caller to fall
/// asleep, and too short for the server to take the call for one that never yields.
const CALIBRATION_ROUNDS: [u64; 2] = [100_000, 500_000];
const CALIBRATION_SAMPLES: usize = 50;

/// A loop of some length.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loop {
    pub(crate) rounds: u64,
    whole: Affine,
}

impl Loop {
    pub(crate) fn of(rounds: u64) -> Self {
        Self { rounds, whole: ROUND.repeated(rounds) }
    }

    /// The state in which it ends.
    #[inline]
    pub(crate) fn apply(&self, state: u64) -> u64 {
        self.whole.apply(state)
    }
}

/// How fast a server goes round the loop. It is timed once, when first needed.
#[derive(Debug, Default)]
pub(crate) struct Pace {
    round_ns: Option<f64>,
}

impl Pace {
    pub(crate) fn loop_of(&mut self, time_ns: u64, target: &Target) -> Result<Loop> {
        if self.round_ns.is_none() && time_ns > 0 {
            target.install("chase", splinter_ext::CHASE)?;
            self.round_ns = Some(round_ns(target)?);
        }
        Ok(Loop::of(self.round_ns.map_or(0, |it| (time_ns as f64 / it).round() as u64)))
    }
}

/// The time of one round on the server. Noise only adds, so the fastest sample is the truest.
fn round_ns(target: &Target) -> Result<f64> {
    let client = target.blocking()?;
    let mut fastest = [Duration::MAX; 2];
    for _ in 0..CALIBRATION_SAMPLES {
        for (rounds, fastest) in CALIBRATION_ROUNDS.into_iter().zip(&mut fastest) {
            let start = Instant::now();
            let answer = client.invoke(FUNCTION, (0, 0, rounds, false));
            *fastest = start.elapsed().min(*fastest);
            expect(FUNCTION, answer, ROUND.repeated(rounds).apply(0))?;
        }
    }
    let extra = fastest[1].saturating_sub(fastest[0]);
    if extra.is_zero() {
        return Err(Error::Unfit("the server is too busy for the loop to be timed".into()));
    }
    Ok(extra.as_nanos() as f64 / (CALIBRATION_ROUNDS[1] - CALIBRATION_ROUNDS[0]) as f64)
}

/// `x ↦ scale · x + shift`, modulo 2⁶⁴.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Affine {
    scale: u64,
    shift: u64,
}

impl Affine {
    #[inline]
    pub(crate) fn apply(self, x: u64) -> u64 {
        self.scale.wrapping_mul(x).wrapping_add(self.shift)
    }

    fn then(self, next: Self) -> Self {
        Self { scale: self.scale.wrapping_mul(next.scale), shift: next.apply(self.shift) }
    }

    fn repeated(self, times: u64) -> Self {
        (0..u64::BITS).rev().fold(Self { scale: 1, shift: 0 }, |map, bit| {
            let doubled = map.then(map);
            if times >> bit & 1 == 1 { doubled.then(self) } else { doubled }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_equals_its_rounds() {
        for rounds in [0, 1, 2, 7, 768, 12_345] {
            let stepped = (0..rounds).fold(42, |state, _| ROUND.apply(state));
            assert_eq!(ROUND.repeated(rounds).apply(42), stepped);
        }
    }
}
