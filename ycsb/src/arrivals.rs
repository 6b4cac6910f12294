//! When the calls of an open loop are meant to start: a Poisson process that waits for nobody.

use rand::RngExt;
use rand_distr::Exp1;

use crate::Random;

pub(crate) struct Arrivals {
    random: Random,
    mean_gap_ns: f64,
    /// Fractional, so that rounding does not raise a high rate.
    next_ns: f64,
}

impl Arrivals {
    pub(crate) fn new(per_second: f64, mut random: Random) -> Self {
        let mean_gap_ns = 1e9 / per_second;
        Self { next_ns: mean_gap_ns * random.sample::<f64, _>(Exp1), random, mean_gap_ns }
    }

    pub(crate) fn next_ns(&self) -> u64 {
        self.next_ns as u64
    }

    /// The intended start of the oldest call that is due.
    #[inline]
    pub(crate) fn take_due(&mut self, now_ns: u64) -> Option<u64> {
        let due_ns = Some(self.next_ns()).filter(|&due_ns| due_ns <= now_ns)?;
        self.next_ns += self.mean_gap_ns * self.random.sample::<f64, _>(Exp1);
        Some(due_ns)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn calls_that_were_held_up_keep_their_intended_starts() {
        let mut arrivals = Arrivals::new(100_000.0, Random::seed_from_u64(1));
        let starts: Vec<_> = std::iter::from_fn(|| arrivals.take_due(1_000_000_000)).collect();
        assert!(starts.is_sorted());
        assert!(starts.len().abs_diff(100_000) < 1_500, "{}", starts.len());
        assert!(starts[starts.len() / 2].abs_diff(500_000_000) < 10_000_000);
        assert!(arrivals.next_ns() > 1_000_000_000);
    }
}
