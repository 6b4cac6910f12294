//! The Zipfian generator that YCSB uses, from "Quickly generating billion-record synthetic
//! databases" (Gray et al., 1994).
//!
//! It is exact for the first two ranks and approximates the rest. `rand_distr::Zipf` is exact
//! throughout, so it would not reproduce YCSB's histogram.

/// YCSB's skew.
pub(crate) const THETA: f64 = 0.99;

/// How many terms of the zeta sum are added one by one.
const EXACT_TERMS: u64 = 16;

/// Ranks from 0, of which rank r comes in proportion to 1/(r + 1)^theta.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Zipfian {
    ranks: u64,
    theta: f64,
    zeta_2: f64,
    zeta_n: f64,
    alpha: f64,
    eta: f64,
}

impl Zipfian {
    pub(crate) fn new(ranks: u64, theta: f64) -> Self {
        assert!(ranks > 0 && (0.0..1.0).contains(&theta), "{ranks} ranks, theta {theta}");
        let (zeta_2, zeta_n) = (zeta(2, theta), zeta(ranks, theta));
        let eta = (1.0 - (2.0 / ranks as f64).powf(1.0 - theta)) / (1.0 - zeta_2 / zeta_n);
        Self { ranks, theta, zeta_2, zeta_n, alpha: 1.0 / (1.0 - theta), eta }
    }

    /// Keeps the skew, over another number of ranks.
    #[inline]
    pub(crate) fn resize(&mut self, ranks: u64) {
        if ranks != self.ranks {
            *self = Self::new(ranks, self.theta);
        }
    }

    /// The rank that a uniform number from 0 up to 1 stands for.
    #[inline]
    pub(crate) fn rank(&self, uniform: f64) -> u64 {
        let weight = uniform * self.zeta_n;
        if weight < self.zeta_2 {
            return u64::from(weight >= 1.0);
        }
        let fraction = (self.eta * uniform - self.eta + 1.0).powf(self.alpha);
        ((self.ranks as f64 * fraction) as u64).min(self.ranks - 1)
    }
}

/// The sum of 1/i^theta for i from 1 to `n`, in constant time by the Euler-Maclaurin formula.
fn zeta(n: u64, theta: f64) -> f64 {
    let head: f64 = (1..=n.min(EXACT_TERMS)).map(|i| (i as f64).powf(-theta)).sum();
    if n <= EXACT_TERMS {
        return head;
    }
    let primitive = |x: f64| {
        let third_order = theta * (theta + 1.0) * (theta + 2.0) / (720.0 * x.powi(3));
        x.powf(-theta) * (x / (1.0 - theta) + 0.5 - theta / (12.0 * x) + third_order)
    };
    head + primitive(n as f64) - primitive(EXACT_TERMS as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeta_equals_the_plain_sum_and_ycsbs_constant() {
        for (n, theta) in [(1, THETA), (16, THETA), (17, THETA), (50_000, THETA), (999, 0.5)] {
            let sum: f64 = (1..=n).map(|i| (i as f64).powf(-theta)).sum();
            assert!((zeta(n, theta) - sum).abs() < 1e-8, "{n} terms, theta {theta}");
        }
        assert!((zeta(10_000_000_000, THETA) - 26.469_028_201_783_02).abs() < 1e-8);
    }

    #[test]
    fn the_ranks_fit_zipfs_law() {
        const DRAWS: u32 = 200_000;
        for (ranks, theta) in [(1, THETA), (2, THETA), (1000, THETA), (1000, 0.5), (1000, 0.0)] {
            let (zipfian, mut shares) = (Zipfian::new(ranks, theta), vec![0.0; ranks as usize]);
            for draw in 0..DRAWS {
                let rank = zipfian.rank(f64::from(draw) / f64::from(DRAWS));
                shares[rank as usize] += 1.0 / f64::from(DRAWS);
            }
            let weights: Vec<_> = (1..=ranks).map(|rank| (rank as f64).powf(-theta)).collect();
            let (total, mut gap) = (weights.iter().sum::<f64>(), 0.0);
            for (rank, (share, weight)) in shares.iter().zip(weights).enumerate() {
                gap += share - weight / total;
                let gap_max = if rank < 2 { 1e-4 } else { 0.02 };
                assert!(gap.abs() < gap_max, "theta {theta}: off by {gap} up to rank {rank}");
            }
        }
    }
}
