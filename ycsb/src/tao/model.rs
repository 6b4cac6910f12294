//! The reference graph's answers, computed once and laid out so that checking a call is cheap.

use std::collections::HashMap;

use rand::seq::IndexedRandom;
use splinter_tao::reference::Graph;
use splinter_tao::{Edge, EdgeList, Suggestion};

use crate::Random;

/// The association type of the graph's edges.
pub(super) const FRIEND: u32 = 0;

/// How many suggestions a call asks for.
pub(super) const SUGGESTIONS_LEN: usize = 10;

/// The reference asks every friend about every candidate, which is too slow to do for everyone.
/// These bound the people who ask, and the look-ups spent on one of them and on all.
const ASKERS_MAX: usize = 256;
const LOOKUPS_PER_ASKER_MAX: usize = 5_000_000;
const LOOKUPS_MAX: usize = 100_000_000;

/// An association, as `(id2, time)`.
pub(super) type Entry = (u64, u64);

#[derive(Debug)]
pub(super) struct Person {
    pub(super) id: u64,
    /// Newest first, with no two at the same time.
    pub(super) friends: Box<[Entry]>,
}

/// Someone who asks for suggestions, and the right answer.
#[derive(Debug)]
pub(super) struct Asker {
    pub(super) id: u64,
    pub(super) suggestions: Vec<Suggestion>,
}

/// The edges, each with its position as its time. That keeps their order, and gives queries by
/// time something to select on in a graph that has no times.
pub(super) fn timed_edges(edges: &EdgeList) -> Vec<Edge> {
    let mut edges = edges.edges().to_vec();
    edges.iter_mut().zip(0..).for_each(|(edge, time)| edge.time = Some(time));
    edges
}

pub(super) fn fingerprint(edges: &EdgeList) -> String {
    crate::fingerprint::of(edges.edges().iter().flat_map(|edge| [edge.from, edge.to]))
}

/// Everyone, by rising id.
pub(super) fn people(graph: &Graph, edges: &EdgeList) -> Vec<Person> {
    let pair = |one: u64, other: u64| (one.min(other), one.max(other));
    let times: HashMap<_, u64> =
        edges.edges().iter().map(|edge| pair(edge.from, edge.to)).zip(0..).collect();
    let friends =
        |id| graph.neighbours(id).into_iter().map(|to| (to, times[&pair(id, to)])).collect();
    graph.nodes().map(|id| Person { id, friends: friends(id) }).collect()
}

/// At least one asker. They are drawn in proportion to their friends, as a measure of activity.
pub(super) fn askers(graph: &Graph, edges: &EdgeList, random: &mut Random) -> Vec<Asker> {
    let lookups = |id| {
        let friends = graph.neighbours(id);
        let candidates: u64 = friends.iter().map(|&friend| graph.degree(friend)).sum();
        friends.len() * graph.nodes().len().min(candidates as usize)
    };
    let drawn = (0..ASKERS_MAX).filter_map(|_| {
        let edge = edges.edges().choose(random)?;
        [edge.from, edge.to].choose(random).map(|&id| (id, lookups(id)))
    });
    let drawn: Vec<_> = drawn.collect();
    let least = drawn.iter().map(|&(_, lookups)| lookups).min().unwrap_or(0);
    let (mut askers, mut spent) = (Vec::new(), 0);
    for (id, lookups) in drawn {
        if lookups <= LOOKUPS_PER_ASKER_MAX.max(least) && spent < LOOKUPS_MAX {
            askers.push(Asker { id, suggestions: graph.suggestions(id, SUGGESTIONS_LEN) });
            spent += lookups;
        }
    }
    askers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_edge_takes_its_last_time_at_both_ends() {
        let edges: EdgeList = [(1, 2), (1, 3), (2, 1)].into_iter().collect();
        let people = people(&Graph::new(&edges, true), &edges);
        assert_eq!(*people[0].friends, [(2, 2), (3, 1)]);
        assert_eq!(*people[1].friends, [(1, 2)]);
    }
}
