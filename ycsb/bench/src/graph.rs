//! The social graph of `bench tao` and `demo`, from a file or generated.

use std::path::Path;

use anyhow::{Context, Result};
use splinter_console::output;
use splinter_console::text::counted;
use splinter_tao::EdgeList;
use splinter_tao::reference::social_graph;
use splinter_workloads::{SocialGraph, TaoMix};

/// The size and density of SNAP's ego-Facebook graph, roughly.
const NODES: usize = 4_000;
const EDGES_PER_NODE: usize = 22;

/// Reads `file`, or else generates a graph, and computes the right answers for it.
pub(crate) fn workload(
    file: Option<&Path>,
    nodes: Option<usize>,
    mix: TaoMix,
    seed: u64,
) -> Result<SocialGraph> {
    let nodes = nodes.unwrap_or(NODES);
    let edges = match file {
        Some(path) => EdgeList::open(path, |_| {}).with_context(|| path.display().to_string())?,
        None => social_graph(nodes, nodes * EDGES_PER_NODE, seed),
    };
    for note in edges.notes() {
        output::note(format_args!("note: {note}"));
    }
    output::note(format_args!(
        "{} {}; working out the right answers",
        if file.is_some() { "read" } else { "generated" },
        counted(edges.edges().len() as u64, "edge"),
    ));
    Ok(SocialGraph::new(&edges, mix, seed))
}
