//! A social graph with the operations of TAO: objects, and typed associations between them.
//!
//! The associations of one type that leave one object form a list, newest first. Of two with the
//! same time, the one added later is the newer.

#![no_std]

extern crate alloc;

mod chunk;
mod editor;
mod errors;
mod inverses;
mod links;
mod list;
mod objects;
mod page;
mod suggest;
mod tally;
mod tree;
mod types;
mod writer;

use splinter_api::prelude::*;

use self::errors::check_limit;
use self::list::{List, ListId};
pub use self::objects::StoredObject;
pub use self::page::Page;
pub use self::types::*;
use self::writer::Writer;

/// Stores an object under a new id, and returns the id.
pub async fn obj_add(db: &Db, otype: u32, data: &[u8]) -> Result<u64> {
    let id = objects::unused_id(db).await?;
    objects::put(db, id, otype, data)?;
    Ok(id)
}

/// Stores an object under `id`, in place of any that is there.
pub async fn obj_put(db: &Db, id: u64, otype: u32, data: &[u8]) -> Result<()> {
    objects::put(db, id, otype, data)
}

/// Reads an object.
#[read_only]
pub async fn obj_get(db: &Db, id: u64) -> Result<Option<StoredObject>> {
    objects::get(db, id).await
}

/// Replaces an object's data. Returns whether there is such an object.
pub async fn obj_update(db: &Db, id: u64, data: &[u8]) -> Result<bool> {
    let Some(object) = objects::get(db, id).await? else { return Ok(false) };
    objects::put(db, id, object.otype, data)?;
    Ok(true)
}

/// Removes an object, but not its associations. Returns whether it was there.
pub async fn obj_delete(db: &Db, id: u64) -> Result<bool> {
    objects::delete(db, id).await
}

/// Makes two types each other's inverse, or a type its own; without `inverse`, ends the pairing.
/// Associations that exist already stay as they are.
pub async fn set_inverse(db: &Db, atype: u32, inverse: Option<u32>) -> Result<()> {
    match inverse {
        Some(inverse) => inverses::pair(db, atype, inverse).await,
        None => inverses::unpair(db, atype).await,
    }
}

/// The inverse of a type, if it has one.
#[read_only]
pub async fn get_inverse(db: &Db, atype: u32) -> Result<Option<u32>> {
    inverses::of(db, atype).await
}

/// Adds or overwrites an association and its inverse, and returns whether it is new. Without a
/// time it gets the server's, in seconds since the Unix epoch.
pub async fn assoc_add(
    db: &Db,
    id1: u64,
    atype: u32,
    id2: u64,
    time: Option<u64>,
    data: Option<&[u8]>,
) -> Result<bool> {
    let time = time.unwrap_or_else(|| db.now().as_secs());
    let mut writer = Writer::open(db, atype).await?;
    let is_new = writer.add(id1, id2, time, data.unwrap_or_default()).await?;
    writer.save().await?;
    Ok(is_new)
}

/// Adds up to 1,000 associations in order, as `assoc_add` would, and returns how many are new.
pub async fn assoc_add_many(db: &Db, atype: u32, assocs: Vec<NewAssoc>) -> Result<u64> {
    check_limit("the number of associations in a batch", assocs.len(), BATCH_LEN_MAX)?;
    let mut writer = Writer::open(db, atype).await?;
    writer.prefetch(&assocs).await?;
    let mut new = 0;
    for assoc in &assocs {
        new += u64::from(writer.add(assoc.id1, assoc.id2, assoc.time, &assoc.data).await?);
        db.yield_now().await;
    }
    writer.save().await?;
    Ok(new)
}

/// Removes an association and its inverse. Returns whether it was there.
pub async fn assoc_delete(db: &Db, id1: u64, atype: u32, id2: u64) -> Result<bool> {
    let mut writer = Writer::open(db, atype).await?;
    let removed = writer.remove(id1, id2).await?;
    writer.save().await?;
    Ok(removed.is_some())
}

/// Moves an association to another type, with its time and data, and replaces its inverse by
/// that of the new type. Returns whether it was there.
pub async fn assoc_change_type(
    db: &Db,
    id1: u64,
    atype: u32,
    id2: u64,
    new_type: u32,
) -> Result<bool> {
    if new_type == atype {
        return Ok(links::get(db, ListId { id1, atype }, id2).await?.is_some());
    }
    let mut old = Writer::open(db, atype).await?;
    let Some(link) = old.remove(id1, id2).await? else { return Ok(false) };
    // One type may be the other's inverse, so the second writer must see the first one's lists.
    old.save().await?;
    let mut new = Writer::open(db, new_type).await?;
    new.add(id1, id2, link.stamp.time, link.data()?).await?;
    new.save().await?;
    Ok(true)
}

/// The associations to any of `id2s` with `low <= time <= high`, as `[id2, time, data]`, newest
/// first.
#[read_only]
pub async fn assoc_get(
    db: &Db,
    id1: u64,
    atype: u32,
    id2s: Vec<u64>,
    high: Option<u64>,
    low: Option<u64>,
) -> Result<Page> {
    check_limit("the number of ids in a query", id2s.len(), QUERY_LEN_MAX)?;
    let times = low.unwrap_or(0)..=high.unwrap_or(u64::MAX);
    links::select(db, ListId { id1, atype }, &id2s, times).await
}

/// The length of a list.
#[read_only]
pub async fn assoc_count(db: &Db, id1: u64, atype: u32) -> Result<u64> {
    Ok(List::open(db, ListId { id1, atype }).await?.map_or(0, |list| list.head.count))
}

/// Up to `limit` associations (6,000 at most) from position `pos` on, as `[id2, time, data]`.
/// The newest is at position 0.
#[read_only]
pub async fn assoc_range(db: &Db, id1: u64, atype: u32, pos: u64, limit: u64) -> Result<Page> {
    let Some(list) = List::open(db, ListId { id1, atype }).await? else {
        return Ok(Page::default());
    };
    list.page(db, pos..pos.saturating_add(capped(limit))).await
}

/// The newest `limit` associations (6,000 at most) with `low <= time <= high`, as
/// `[id2, time, data]`.
#[read_only]
pub async fn assoc_time_range(
    db: &Db,
    id1: u64,
    atype: u32,
    high: u64,
    low: u64,
    limit: u64,
) -> Result<Page> {
    let Some(list) = List::open(db, ListId { id1, atype }).await? else {
        return Ok(Page::default());
    };
    let start = list.count_newer_than(db, high).await?;
    let end = match low.checked_sub(1) {
        Some(too_old) => list.count_newer_than(db, too_old).await?,
        None => list.head.count,
    };
    list.page(db, start..end.min(start + capped(limit))).await
}

/// Up to `limit` friends of friends (6,000 at most) who are not friends yet: most mutual friends
/// first, then smaller id first.
#[read_only]
pub async fn suggest_friends(db: &Db, id: u64, atype: u32, limit: u64) -> Result<Vec<Suggestion>> {
    suggest::friends(db, id, atype, capped(limit) as usize).await
}

fn capped(limit: u64) -> u64 {
    limit.min(QUERY_LEN_MAX as u64)
}
