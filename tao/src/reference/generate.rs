//! A seeded social graph, grown by preferential attachment with triangles closed on the way.

use std::collections::BTreeSet;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::EdgeList;

/// How often a newcomer's next friend is a friend of their first.
const TRIANGLE_CHANCE: f64 = 0.9;

/// How many draws a newcomer gets for each friend wanted, since a draw may repeat an earlier one.
const DRAWS_PER_FRIEND: usize = 8;

/// An undirected graph on the ids `0..nodes`, with skewed degrees, many triangles, and about
/// `edges` edges if it is sparse. Each edge is listed once, and none is a self-loop.
pub fn social_graph(nodes: usize, edges: usize, seed: u64) -> EdgeList {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut friends: Vec<Vec<usize>> = vec![Vec::new(); nodes];
    let mut pairs: Vec<[usize; 2]> = Vec::with_capacity(edges);
    for newcomer in 1..nodes {
        let share = edges.saturating_sub(pairs.len()) / (nodes - newcomer);
        let wanted = random.random_range(1..(2 * share).max(2)).min(newcomer);
        // An end of a random edge is a node drawn in proportion to its degree.
        let popular = |random: &mut _| pairs.as_flattened().choose(random).copied().unwrap_or(0);
        let first = random.random_range(0..newcomer);
        let mut chosen = BTreeSet::from([first]);
        for _ in 0..wanted * DRAWS_PER_FRIEND {
            if chosen.len() == wanted {
                break;
            }
            chosen.insert(match friends[first].choose(&mut random) {
                Some(&friend) if random.random_bool(TRIANGLE_CHANCE) => friend,
                _ => popular(&mut random),
            });
        }
        for friend in chosen {
            friends[newcomer].push(friend);
            friends[friend].push(newcomer);
            pairs.push([newcomer, friend]);
        }
    }
    pairs.into_iter().map(|[from, to]| (from as u64, to as u64)).collect()
}
