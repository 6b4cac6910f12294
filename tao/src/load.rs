//! Writes an edge list into a graph.

use std::iter;

use splinter_client::Result;

use crate::{BATCH_LEN_MAX, Edge, NewAssoc, Tao};

/// The time of an edge that has none. It is a constant, so that a load depends on no clock and
/// whatever is added afterwards is newer.
const UNTIMED: u64 = 0;

impl Tao {
    /// Adds `edges` in order as associations of type `atype`, each both ways if `undirected`, and
    /// returns how many associations are new. An edge without a time gets the time 0.
    ///
    /// Each batch is one transaction, after which `progress` gets the number of edges written so
    /// far. After an error the earlier batches stay, and loading the same edges again gives the
    /// graph that one whole load would have.
    pub async fn load(
        &self,
        edges: &[Edge],
        atype: u32,
        undirected: bool,
        mut progress: impl FnMut(u64),
    ) -> Result<u64> {
        let edges_per_batch = if undirected { BATCH_LEN_MAX / 2 } else { BATCH_LEN_MAX };
        let (mut written, mut new) = (0, 0);
        // One batch at a time: calls in flight together have no order, and order breaks ties.
        for batch in edges.chunks(edges_per_batch) {
            let assocs: Vec<_> = batch.iter().flat_map(|edge| assocs(edge, undirected)).collect();
            new += self.assoc_add_many(atype, &assocs).await?;
            written += batch.len() as u64;
            progress(written);
        }
        Ok(new)
    }
}

fn assocs(&Edge { from, to, time }: &Edge, undirected: bool) -> impl Iterator<Item = NewAssoc> {
    let time = time.unwrap_or(UNTIMED);
    let back = (undirected && from != to).then(|| NewAssoc::new(to, from, time));
    iter::once(NewAssoc::new(from, to, time)).chain(back)
}
