//! TAO's operations, and how often each is called.

use rand_distr::weighted::WeightedAliasIndex;

/// The one heavy function of the social graph.
pub const SUGGEST_FRIENDS: &str = "tao.suggest_friends";

macro_rules! kinds {
    ($($kind:ident => $function:expr,)*) => {
        /// A function of the extension. Its number is its index in `FUNCTIONS`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Kind { $($kind,)* }

        pub(super) const KINDS: &[Kind] = &[$(Kind::$kind,)*];
        pub(super) const FUNCTIONS: &[&str] = &[$($function,)*];
    };
}

kinds! {
    AssocRange => "tao.assoc_range",
    ObjGet => "tao.obj_get",
    AssocGet => "tao.assoc_get",
    AssocCount => "tao.assoc_count",
    AssocTimeRange => "tao.assoc_time_range",
    AssocAdd => "tao.assoc_add",
    ObjUpdate => "tao.obj_update",
    ObjAdd => "tao.obj_add",
    AssocDelete => "tao.assoc_delete",
    ObjDelete => "tao.obj_delete",
    AssocChangeType => "tao.assoc_change_type",
    Suggest => SUGGEST_FRIENDS,
}

impl Kind {
    pub(super) fn function(self) -> &'static str {
        FUNCTIONS[self as usize]
    }
}

/// The shares among reads and among writes that Bronson et al. report (ATC 2013). Those of the
/// writes add up to 100.9, and are scaled.
const READS: &[(Kind, f64)] = &[
    (Kind::AssocRange, 40.9),
    (Kind::ObjGet, 28.9),
    (Kind::AssocGet, 15.7),
    (Kind::AssocCount, 11.7),
    (Kind::AssocTimeRange, 2.8),
];
const WRITES: &[(Kind, f64)] = &[
    (Kind::AssocAdd, 52.5),
    (Kind::ObjUpdate, 20.7),
    (Kind::ObjAdd, 16.5),
    (Kind::AssocDelete, 8.3),
    (Kind::ObjDelete, 2.0),
    (Kind::AssocChangeType, 0.9),
];

/// The mix that Kulkarni et al. measure Splinter with (OSDI 2018).
const SPLINTER_READS: &[(Kind, f64)] = &[(Kind::ObjGet, 60.0), (Kind::AssocRange, 40.0)];

const PROFILE_READS: &[(Kind, f64)] =
    &[(Kind::AssocCount, 1.0), (Kind::AssocRange, 1.0), (Kind::ObjGet, 1.0)];

/// The shares of the operations.
#[derive(Clone, Copy, Debug)]
pub struct TaoMix {
    pub(super) name: &'static str,
    reads: &'static [(Kind, f64)],
    /// Friend suggestions, as a percentage of all calls.
    pub suggest_percent: f64,
    /// Writes, as a percentage of the other calls.
    pub write_percent: f64,
}

impl TaoMix {
    /// TAO's published mix.
    pub const PUBLISHED: Self =
        Self { name: "published", reads: READS, suggest_percent: 0.0, write_percent: 0.2 };

    /// The Splinter paper's mix: 60% objects and 40% first pages.
    pub const SPLINTER: Self =
        Self { name: "splinter", reads: SPLINTER_READS, suggest_percent: 0.0, write_percent: 0.0 };

    /// What a profile page reads, in equal parts: a count, a first page and an object.
    pub const PROFILE: Self =
        Self { name: "profile", reads: PROFILE_READS, suggest_percent: 0.0, write_percent: 0.0 };

    /// Draws indices into `KINDS`.
    pub(super) fn distribution(&self) -> WeightedAliasIndex<f64> {
        let (suggest, write) = (self.suggest_percent / 100.0, self.write_percent / 100.0);
        let groups = [
            (self.reads, (1.0 - suggest) * (1.0 - write)),
            (WRITES, (1.0 - suggest) * write),
            (&[(Kind::Suggest, 1.0)], suggest),
        ];
        let mut weights = vec![0.0; KINDS.len()];
        for (group, share) in groups {
            let sum: f64 = group.iter().map(|(_, weight)| weight).sum();
            group.iter().for_each(|&(kind, weight)| weights[kind as usize] = share * weight / sum);
        }
        WeightedAliasIndex::new(weights).expect("percentages lie between 0 and 100")
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn percent(mix: TaoMix, kind: Kind) -> f64 {
        let draws = crate::Random::seed_from_u64(1).sample_iter(mix.distribution());
        draws.take(1_000_000).filter(|&index| KINDS[index] == kind).count() as f64 / 1e4
    }

    #[test]
    fn the_default_is_the_published_mix() {
        assert!((percent(TaoMix::PUBLISHED, Kind::AssocRange) - 40.82).abs() < 0.2);
        assert!((percent(TaoMix::PUBLISHED, Kind::AssocAdd) - 0.104).abs() < 0.02);
        assert_eq!(percent(TaoMix::PUBLISHED, Kind::Suggest), 0.0);
    }

    #[test]
    fn the_splinter_papers_mix_is_sixty_to_forty() {
        assert!((percent(TaoMix::SPLINTER, Kind::ObjGet) - 60.0).abs() < 0.2);
        assert!((percent(TaoMix::SPLINTER, Kind::AssocRange) - 40.0).abs() < 0.2);
    }

    #[test]
    fn suggestions_take_their_share_from_all_the_rest() {
        let mix = TaoMix { suggest_percent: 25.0, ..TaoMix::PROFILE };
        assert!((percent(mix, Kind::Suggest) - 25.0).abs() < 0.2);
        assert!((percent(mix, Kind::ObjGet) - 25.0).abs() < 0.2);
    }
}
