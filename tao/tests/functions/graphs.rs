//! Whole graphs, loaded through the functions and compared with the reference.

use std::path::PathBuf;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use splinter_api::testing::TestDb;
use splinter_tao::reference::{Graph, social_graph};
use splinter_tao::{EdgeList, Suggestion};

use crate::tao::{self, NewAssoc};
use crate::{add_all, ids, receive, run};

const FRIEND: u32 = 0;

fn load(edges: &EdgeList, undirected: bool) -> (TestDb, Graph) {
    let store = TestDb::new();
    run(&store, async |db| tao::set_inverse(db, FRIEND, undirected.then_some(FRIEND)).await);
    add_all(&store, FRIEND, edges.edges().iter().map(|edge| NewAssoc::new(edge.from, edge.to, 0)));
    (store, Graph::new(edges, undirected))
}

fn suggestions(store: &TestDb, id: u64, limit: usize) -> Vec<Suggestion> {
    receive(store, async |db| tao::suggest_friends(db, id, FRIEND, limit as u64).await)
}

/// Counts each triangle of an undirected graph once, at its smallest node.
fn triangles(nodes: u64, neighbours: impl Fn(u64) -> Vec<u64>) -> usize {
    let above = |id| neighbours(id).into_iter().filter(|&other| other > id).collect();
    let lists: Vec<Vec<u64>> = (0..nodes).map(above).collect();
    let at = |list: &Vec<u64>| {
        let mut is_listed = vec![false; lists.len()];
        list.iter().for_each(|&id| is_listed[id as usize] = true);
        list.iter()
            .flat_map(|&id| &lists[id as usize])
            .filter(|&&id| is_listed[id as usize])
            .count()
    };
    lists.iter().map(at).sum()
}

#[test]
fn suggestions_rank_by_mutual_friends_and_then_by_id() {
    let edges = [(1, 2), (1, 3), (2, 3), (2, 9), (3, 9), (2, 5), (3, 4), (1, 1), (2, 2), (9, 8)];
    let (store, _) = load(&edges.into_iter().collect(), true);
    let ranked = |id, limit| -> Vec<_> {
        suggestions(&store, id, limit).iter().map(|one| (one.id, one.mutual_friends)).collect()
    };
    assert_eq!(ranked(1, 10), [(9, 2), (4, 1), (5, 1)]);
    assert_eq!(ranked(1, 2), [(9, 2), (4, 1)]);
    assert_eq!(ranked(1, 0), []);
    assert_eq!(ranked(77, 10), []);
}

#[test]
fn a_generated_graph_gives_the_answers_of_the_reference() {
    let (store, graph) = load(&social_graph(600, 15_000, 1), true);
    for id in graph.nodes() {
        assert_eq!(ids(&store, id, FRIEND), graph.neighbours(id));
    }
    for (id, limit) in graph.nodes().step_by(13).zip([1, 10, 6_000].into_iter().cycle()) {
        assert_eq!(suggestions(&store, id, limit), graph.suggestions(id, limit));
    }
}

#[test]
fn a_directed_graph_with_hubs_repeats_and_loops_gives_the_answers_of_the_reference() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(2);
    let mut skewed = || (3_000.0 * random.random::<f64>().powi(4)) as u64 * (u64::MAX / 3_000);
    let (store, graph) = load(&(0..30_000).map(|_| (skewed(), skewed())).collect(), false);
    assert!(graph.degree(0) > 1_024, "the friends of 0 take more than one multiget");
    for id in graph.nodes().step_by(150) {
        assert_eq!(ids(&store, id, FRIEND), graph.neighbours(id));
        assert_eq!(suggestions(&store, id, 200), graph.suggestions(id, 200));
    }
}

#[test]
fn the_generator_is_seeded_skewed_and_clustered() {
    let edges = social_graph(4_000, 90_000, 7);
    assert!(edges == social_graph(4_000, 90_000, 7) && edges != social_graph(4_000, 90_000, 8));
    assert!((89_000..91_000).contains(&edges.edges().len()));
    let graph = Graph::new(&edges, true);
    let mut degrees: Vec<u64> = graph.nodes().map(|id| graph.degree(id)).collect();
    degrees.sort_unstable();
    assert_eq!(degrees.len(), 4_000);
    assert_eq!(degrees.iter().sum::<u64>(), 2 * edges.edges().len() as u64, "no repeat or loop");
    assert!(degrees[3_999] > 10 * degrees[2_000], "{} and {}", degrees[3_999], degrees[2_000]);
    // Edges placed at random would make about 15,000.
    let triangles = triangles(4_000, |id| graph.neighbours(id));
    assert!(triangles > 150_000, "{triangles}");
}

#[test]
#[ignore = "needs the folder of real inputs in SPLINTER_TEST_DATA"]
fn the_facebook_graph_has_its_published_facts() {
    let folder =
        PathBuf::from(std::env::var_os("SPLINTER_TEST_DATA").expect("the variable is set"));
    let edges = EdgeList::open(folder.join("graphs/facebook_combined.txt"), |_| {}).unwrap();
    assert_eq!(edges.edges().len(), 88_234);
    let (store, graph) = load(&edges, true);
    assert!(graph.nodes().eq(0..4_039));

    let count = |id| run(&store, async |db| tao::assoc_count(db, id, FRIEND).await);
    assert_eq!([107, 1_684, 0].map(count), [1_045, 792, 347]);
    assert_eq!((0..4_039).map(count).sum::<u64>(), 2 * 88_234);
    assert_eq!(triangles(4_039, |id| ids(&store, id, FRIEND)), 1_612_010);
    for id in [0, 107, 1_684, 1_912, 4_038] {
        assert_eq!(ids(&store, id, FRIEND), graph.neighbours(id));
        assert_eq!(suggestions(&store, id, 100), graph.suggestions(id, 100));
    }
}
