//! Which record an operation goes to: YCSB's request distributions.

use rand::RngExt;
use rand_distr::Exp1;

use super::keys::hash;
use super::zipfian::Zipfian;
use crate::Random;

/// The scrambled distribution draws from this many ranks, however many records there are.
const SCRAMBLED_RANKS: u64 = 10_000_000_001;

/// Some settings make nearly every draw unusable, and the client must not hang on them.
const DRAWS_MAX: usize = 256;

/// A request distribution, with its settings.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(tag = "name", rename_all = "lowercase")]
pub(super) enum Distribution {
    /// Any loaded record.
    Uniform,
    /// Popular records are scattered by a hash, over the loaded ones and `room` more.
    Zipfian { theta: f64, room: u64 },
    /// The newer a record, the more popular.
    Latest { theta: f64 },
    /// A fraction of the operations goes to the first fraction of the loaded records.
    Hotspot { data_fraction: f64, operation_fraction: f64 },
    /// The loaded records in turn.
    Sequential,
    /// A percentage of the operations goes to as many of the newest records as make this fraction
    /// of the loaded ones.
    Exponential { percentile: f64, fraction: f64 },
}

/// One client's source of record numbers.
#[derive(Clone, Debug, Default)]
pub(super) struct Chooser {
    loaded: u64,
    rule: Rule,
}

#[derive(Clone, Debug, Default)]
enum Rule {
    #[default]
    Uniform,
    Scrambled {
        zipfian: Zipfian,
        numbers: u64,
    },
    Latest(Zipfian),
    Hotspot {
        hot: u64,
        hot_chance: f64,
    },
    Sequential {
        next: u64,
    },
    Exponential {
        mean_age: f64,
    },
}

impl Chooser {
    pub(super) fn new(distribution: Distribution, loaded: u64) -> Self {
        let rule = match distribution {
            Distribution::Uniform => Rule::Uniform,
            Distribution::Zipfian { theta, room } => Rule::Scrambled {
                zipfian: Zipfian::new(SCRAMBLED_RANKS, theta),
                // YCSB's range includes its end, and the modulus decides which records are hot.
                numbers: loaded + room + 1,
            },
            Distribution::Latest { theta } => Rule::Latest(Zipfian::new(loaded, theta)),
            Distribution::Hotspot { data_fraction, operation_fraction } => {
                match (loaded as f64 * data_fraction) as u64 {
                    hot if hot == 0 || hot == loaded => Rule::Uniform,
                    hot => Rule::Hotspot { hot, hot_chance: operation_fraction },
                }
            }
            Distribution::Sequential => Rule::Sequential { next: 0 },
            Distribution::Exponential { percentile, fraction } => Rule::Exponential {
                mean_age: loaded as f64 * fraction / -(1.0 - percentile / 100.0).ln(),
            },
        };
        Self { loaded, rule }
    }

    /// One of the first `present` records, which include the loaded ones.
    #[inline]
    pub(super) fn choose(&mut self, present: u64, random: &mut Random) -> u64 {
        let drawn = (0..DRAWS_MAX).find_map(|_| self.draw(present, random));
        drawn.unwrap_or_else(|| random.random_range(0..present))
    }

    /// Two different loaded records, the lower number first.
    #[inline]
    pub(super) fn choose_pair(&mut self, random: &mut Random) -> [u64; 2] {
        let first = self.choose(self.loaded, random);
        let mut draws = (0..DRAWS_MAX).filter_map(|_| self.draw(self.loaded, random));
        let second = draws.find(|&second| second != first).unwrap_or((first + 1) % self.loaded);
        [first.min(second), first.max(second)]
    }

    /// `None` if the draw fell on a record that is not there.
    #[inline]
    fn draw(&mut self, present: u64, random: &mut Random) -> Option<u64> {
        let loaded = self.loaded;
        match &mut self.rule {
            Rule::Uniform => Some(random.random_range(0..loaded)),
            Rule::Scrambled { zipfian, numbers } => {
                Some(hash(zipfian.rank(random.random())) % *numbers).filter(|&it| it < present)
            }
            Rule::Latest(zipfian) => {
                zipfian.resize(present);
                Some(present - 1 - zipfian.rank(random.random()))
            }
            Rule::Hotspot { hot, hot_chance } => {
                let range = if random.random_bool(*hot_chance) { 0..*hot } else { *hot..loaded };
                Some(random.random_range(range))
            }
            Rule::Sequential { next } => Some(std::mem::replace(next, (*next + 1) % loaded)),
            Rule::Exponential { mean_age } => {
                (present - 1).checked_sub((*mean_age * random.sample::<f64, _>(Exp1)) as u64)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::SeedableRng;

    use super::*;
    use crate::ycsb::keys::KeyNames;
    use crate::ycsb::real_input;
    use crate::ycsb::zipfian::THETA;

    const DRAWS: usize = 200_000;
    const ZIPFIAN: Distribution = Distribution::Zipfian { theta: THETA, room: 0 };

    /// The share of the draws that each present record gets, when 1,000 were loaded.
    fn shares(distribution: Distribution, present: u64) -> Vec<f64> {
        let (mut chooser, mut random) =
            (Chooser::new(distribution, 1000), Random::seed_from_u64(1));
        let mut shares = vec![0.0; present as usize];
        for _ in 0..DRAWS {
            shares[chooser.choose(present, &mut random) as usize] += 1.0 / DRAWS as f64;
        }
        shares
    }

    #[track_caller]
    fn assert_share(shares: &[f64], expected: f64) {
        let share: f64 = shares.iter().sum();
        assert!((share - expected).abs() < 0.004, "the share is {share}, not {expected}");
    }

    #[test]
    fn the_scrambled_distribution_has_ycsbs_hottest_record() {
        let shares = shares(ZIPFIAN, 1000);
        assert_share(&shares[144..=144], 1.0 / 26.469);
        assert!(shares.iter().all(|&share| share > 0.0 && share <= shares[144]));
    }

    #[test]
    fn the_scrambled_distribution_reaches_inserted_records_within_its_room() {
        let shares = shares(Distribution::Zipfian { theta: THETA, room: 100 }, 1200);
        assert_eq!(shares.iter().rposition(|&share| share > 0.0), Some(1100));
    }

    #[test]
    #[ignore = "needs the folder of real inputs in SPLINTER_TEST_DATA"]
    fn the_scrambled_distribution_matches_the_histogram_recorded_from_ycsb() {
        let text = real_input("measured_zipfian_1000keys_200000reads.tsv");
        let rows = text.lines().map(|line| line.split_once('\t').unwrap());
        let recorded: HashMap<_, f64> = rows.map(|(key, n)| (key, n.parse().unwrap())).collect();
        let names = KeyNames { is_hashed: true, digits_min: 1 };
        let chi_squared = |distribution| -> f64 {
            let terms = (0..).zip(shares(distribution, 1000)).map(|(number, share)| {
                let (ours, theirs) = (share * DRAWS as f64, recorded[&*names.text_of(number)]);
                (ours - theirs).powi(2) / (ours + theirs)
            });
            terms.sum()
        };
        // Two samples of one distribution stay below this 999 times in 1,000.
        let critical = 1143.0;
        assert!(chi_squared(ZIPFIAN) < critical, "{}", chi_squared(ZIPFIAN));
        assert!(chi_squared(Distribution::Zipfian { theta: 0.97, room: 0 }) > critical);
    }

    #[test]
    fn latest_follows_the_newest_record() {
        let shares = shares(Distribution::Latest { theta: THETA }, 5000);
        let zeta: f64 = (1..=5000).map(|rank| f64::from(rank).powf(-THETA)).sum();
        assert_share(&shares[4999..], 1.0 / zeta);
        assert_share(&shares[4998..4999], 0.5_f64.powf(THETA) / zeta);
        assert!(shares[..100].iter().any(|&share| share > 0.0));
    }

    #[test]
    fn uniform_sequential_and_hotspot_keep_to_the_loaded_records() {
        let hotspot =
            |data_fraction| Distribution::Hotspot { data_fraction, operation_fraction: 0.8 };
        for (distribution, first_fifth) in [
            (Distribution::Uniform, 0.2),
            (Distribution::Sequential, 0.2),
            (hotspot(0.2), 0.8),
            (hotspot(0.0), 0.2),
            (hotspot(1.0), 0.2),
        ] {
            let shares = shares(distribution, 1100);
            assert_share(&shares[..200], first_fifth);
            assert_eq!(shares.iter().position(|&share| share == 0.0), Some(1000));
        }
    }

    #[test]
    fn exponential_puts_its_percentile_on_the_newest_fraction() {
        let shares = shares(Distribution::Exponential { percentile: 90.0, fraction: 0.1 }, 1500);
        assert_share(&shares[1400..], 0.9);
    }

    #[test]
    fn settings_that_leave_hardly_a_usable_draw_do_not_hang() {
        let mut random = Random::seed_from_u64(1);
        let mut sparse = Chooser::new(Distribution::Zipfian { theta: THETA, room: 1 << 60 }, 2);
        assert!(sparse.choose(2, &mut random) < 2);
        let one_record = Distribution::Hotspot { data_fraction: 0.1, operation_fraction: 1.0 };
        assert_eq!(Chooser::new(one_record, 10).choose_pair(&mut random), [0, 1]);
    }
}
