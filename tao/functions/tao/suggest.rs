//! Friend suggestions: one pass over the friends' lists to count, and one over the counts to rank.

use core::cmp::Reverse;

use splinter_api::prelude::*;

use super::chunk::{ChunkView, Slot};
use super::errors::damaged;
use super::list::{CHUNKS, LISTS, List, ListId, MULTIGET_LEN_MAX, NO_ROOT};
use super::tally::{CELLS_PER_YIELD, Tally};
use super::types::Suggestion;

/// The count that the asker and their friends start from. Nothing lifts it to zero, so they need
/// no test of their own for each edge.
const EXCLUDED: i64 = i64::MIN;

/// A few microseconds of work on the heap of the best.
const HEAP_STEPS_PER_YIELD: usize = 64;

pub(super) async fn friends(db: &Db, id: u64, atype: u32, limit: usize) -> Result<Vec<Suggestion>> {
    let mut tally = Tally::new(db.seed());
    tally.reserve(db, 1).await;
    tally.add(id, EXCLUDED);

    let mut friends = Vec::new();
    for_each_leaf(db, &[id], atype, async |slots| {
        tally.reserve(db, slots.len()).await;
        for slot in slots.iter().filter(|slot| slot.target != id) {
            tally.add(slot.target, EXCLUDED);
            friends.push(slot.target);
        }
    })
    .await?;

    for_each_leaf(db, &friends, atype, async |slots| {
        tally.reserve(db, slots.len()).await;
        for slot in slots {
            tally.add(slot.target, 1);
        }
    })
    .await?;
    Ok(best(db, &tally, limit).await)
}

/// Visits every entry in the lists of `owners`, a leaf at a time and in no particular order.
/// All the lists are descended together, so a client pays round trips by level and not by list.
async fn for_each_leaf(
    db: &Db,
    owners: &[u64],
    atype: u32,
    mut visit: impl AsyncFnMut(&[Slot]),
) -> Result<()> {
    let mut unread = VecDeque::new();
    for owners in owners.chunks(MULTIGET_LEN_MAX) {
        let ids = owners.iter().map(|&id1| ListId { id1, atype });
        let records = db.multiget(LISTS, ids.clone().map(ListId::key)).await?;
        for (id, record) in ids.zip(records) {
            if let Some(record) = record {
                let list = List::parse(id, record)?;
                visit(list.front()?.slots).await;
                if list.head.root != NO_ROOT {
                    unread.push_back((id, list.head.root));
                }
            }
            db.yield_now().await;
        }
    }
    while !unread.is_empty() {
        let batch: Vec<_> = unread.drain(..unread.len().min(MULTIGET_LEN_MAX)).collect();
        let records = db.multiget(CHUNKS, batch.iter().map(|(id, at)| id.key_of(*at))).await?;
        for ((id, _), record) in batch.into_iter().zip(records) {
            let record = record.ok_or_else(damaged)?;
            let chunk = ChunkView::parse(&record)?;
            if chunk.is_leaf() {
                visit(chunk.slots).await;
            } else {
                unread.extend(chunk.slots.iter().map(|child| (id, child.target)));
            }
            db.yield_now().await;
        }
    }
    Ok(())
}

/// The `limit` highest counts, best first.
async fn best(db: &Db, tally: &Tally, limit: usize) -> Vec<Suggestion> {
    // The worst of those kept is on top, so most candidates cost one comparison.
    let mut kept = BinaryHeap::with_capacity(limit.min(tally.cells().len()));
    let mut steps = 0;
    for cells in tally.cells().chunks(CELLS_PER_YIELD) {
        for cell in cells.iter().filter(|cell| cell.count > 0) {
            let rank = (Reverse(cell.count.unsigned_abs()), cell.id);
            if kept.len() < limit {
                kept.push(rank);
            } else if let Some(mut worst) = kept.peek_mut().filter(|worst| rank < **worst) {
                *worst = rank;
            } else {
                continue;
            }
            steps += 1;
            if steps % HEAP_STEPS_PER_YIELD == 0 {
                db.yield_now().await;
            }
        }
        db.yield_now().await;
    }
    let mut ranked = VecDeque::with_capacity(kept.len());
    while let Some((Reverse(mutual_friends), id)) = kept.pop() {
        ranked.push_front(Suggestion { id, mutual_friends });
        if ranked.len() % HEAP_STEPS_PER_YIELD == 0 {
            db.yield_now().await;
        }
    }
    ranked.into()
}
