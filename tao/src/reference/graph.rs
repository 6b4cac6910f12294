//! A graph of one association type, which answers each query in the most obvious way.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::{EdgeList, Suggestion};

/// The lists that loading an [`EdgeList`] into an empty tenant makes.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// For each node, its neighbours and the index of the last edge to each.
    nodes: BTreeMap<u64, BTreeMap<u64, usize>>,
}

impl Graph {
    /// The graph of `edges`, each taken both ways if `undirected`.
    pub fn new(edges: &EdgeList, undirected: bool) -> Self {
        let mut nodes = BTreeMap::<u64, BTreeMap<u64, usize>>::new();
        for (index, edge) in edges.edges().iter().enumerate() {
            nodes.entry(edge.from).or_default().insert(edge.to, index);
            let back = nodes.entry(edge.to).or_default();
            if undirected {
                back.insert(edge.from, index);
            }
        }
        Self { nodes }
    }

    /// Every node at either end of an edge, in rising order.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = u64> {
        self.nodes.keys().copied()
    }

    /// How many edges leave `id`.
    pub fn degree(&self, id: u64) -> u64 {
        self.nodes.get(&id).map_or(0, |edges| edges.len() as u64)
    }

    /// Whether an edge leads from `from` to `to`.
    pub fn has_edge(&self, from: u64, to: u64) -> bool {
        self.nodes.get(&from).is_some_and(|edges| edges.contains_key(&to))
    }

    /// Where the edges of `id` lead, newest first.
    pub fn neighbours(&self, id: u64) -> Vec<u64> {
        let mut edges: Vec<_> = self.nodes.get(&id).into_iter().flatten().collect();
        edges.sort_by_key(|&(_, index)| Reverse(index));
        edges.into_iter().map(|(&to, _)| to).collect()
    }

    /// The best `limit` suggestions for `id`, found by asking each friend about each candidate.
    pub fn suggestions(&self, id: u64, limit: usize) -> Vec<Suggestion> {
        let friends = self.neighbours(id);
        let lists: Vec<_> = friends.iter().map(|friend| &self.nodes[friend]).collect();
        let candidates: BTreeSet<u64> =
            lists.iter().flat_map(|list| list.keys()).copied().collect();
        let mut suggestions: Vec<_> = candidates
            .into_iter()
            .filter(|&candidate| candidate != id && !self.has_edge(id, candidate))
            .map(|candidate| {
                let mutual = lists.iter().filter(|list| list.contains_key(&candidate));
                Suggestion { id: candidate, mutual_friends: mutual.count() as u64 }
            })
            .collect();
        suggestions.sort_by_key(|suggestion| (Reverse(suggestion.mutual_friends), suggestion.id));
        suggestions.truncate(limit);
        suggestions
    }
}
