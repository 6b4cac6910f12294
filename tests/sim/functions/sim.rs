//! The functions of the simulator's workloads.
//!
//! A record holds a count, that many words, and padding; an absent record stands for no words.
//! Each function takes a pace and words. The pace is how often to yield after each read, so that
//! the call can be overtaken or pushed back, and how many bytes of padding to write.

#![no_std]

use splinter_api::prelude::*;

const TABLE: Table = Table::new("t");

async fn load(db: &Db, pace: (u32, u32), key: u32) -> Result<Vec<u32>> {
    let value = db.get(TABLE, key).await?;
    for _ in 0..pace.0 {
        db.yield_now().await;
    }
    let Some(value) = value else { return Ok(Vec::new()) };
    let mut words = value.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    let count = words.next().unwrap_or(0);
    Ok(words.take(count as usize).collect())
}

async fn load_one(db: &Db, pace: (u32, u32), key: u32) -> Result<Option<u32>> {
    Ok(load(db, pace, key).await?.first().copied())
}

fn store(db: &Db, pace: (u32, u32), key: u32, words: &[u32]) -> Result<()> {
    if words.is_empty() {
        return db.delete(TABLE, key);
    }
    let mut value = (words.len() as u32).to_le_bytes().to_vec();
    words.iter().for_each(|word| value.extend(word.to_le_bytes()));
    value.resize(value.len() + pace.1 as usize, 0);
    db.put(TABLE, key, value)
}

/// Moves money, deletes an account that is left empty, and counts itself in a receipt.
pub async fn transfer(db: &Db, pace: (u32, u32), words: Vec<u32>) -> Result<Vec<u32>> {
    let [from, to, amount, receipt] = words[..] else { return Err("it takes four words".into()) };
    let times = load_one(db, pace, receipt).await?.unwrap_or(0);
    store(db, pace, receipt, &[times + 1])?;
    let payee = load_one(db, pace, to).await?.unwrap_or(0);
    store(db, pace, to, &[payee + amount])?;
    let payer = load_one(db, pace, from).await?.unwrap_or(0);
    let left = payer.checked_sub(amount).ok_or("the payer has too little")?;
    store(db, pace, from, (left > 0).then_some(left).as_slice())?;
    Ok(Vec::new())
}

/// Returns each key's first word, or `u32::MAX` if it is absent.
#[read_only]
pub async fn survey(db: &Db, pace: (u32, u32), words: Vec<u32>) -> Result<Vec<u32>> {
    let mut found = Vec::new();
    for key in words {
        found.push(load_one(db, pace, key).await?.unwrap_or(u32::MAX));
    }
    Ok(found)
}

async fn successor(db: &Db, pace: (u32, u32), node: u32) -> Result<u32> {
    Ok(load_one(db, pace, node).await?.ok_or("the ring leads to a node that is not there")?)
}

/// Swaps the two nodes that follow one, if it is in the ring and they are others. Like the next
/// two functions, it returns the successors that it read.
pub async fn rewire(db: &Db, pace: (u32, u32), words: Vec<u32>) -> Result<Vec<u32>> {
    let [first] = words[..] else { return Err("it takes one word".into()) };
    let Some(second) = load_one(db, pace, first).await? else { return Ok(Vec::new()) };
    let third = successor(db, pace, second).await?;
    if third == first {
        return Ok(vec![second, third]);
    }
    let fourth = successor(db, pace, third).await?;
    store(db, pace, first, &[third])?;
    store(db, pace, third, &[second])?;
    store(db, pace, second, &[fourth])?;
    Ok(vec![second, third, fourth])
}

/// Puts a node into the ring after another, if the one is absent and the other is there.
pub async fn splice(db: &Db, pace: (u32, u32), words: Vec<u32>) -> Result<Vec<u32>> {
    let [node, after] = words[..] else { return Err("it takes two words".into()) };
    if let Some(next) = load_one(db, pace, node).await? {
        return Ok(vec![next]);
    }
    let Some(next) = load_one(db, pace, after).await? else { return Ok(Vec::new()) };
    store(db, pace, after, &[node])?;
    store(db, pace, node, &[next])?;
    Ok(vec![u32::MAX, next])
}

/// Deletes the node that follows one, unless that is node 0.
pub async fn unlink(db: &Db, pace: (u32, u32), words: Vec<u32>) -> Result<Vec<u32>> {
    let [before] = words[..] else { return Err("it takes one word".into()) };
    let found = load_one(db, pace, before).await?;
    let Some(node @ 1..) = found else { return Ok(found.into_iter().collect()) };
    let next = successor(db, pace, node).await?;
    store(db, pace, before, &[next])?;
    store(db, pace, node, &[])?;
    Ok(vec![node, next])
}

/// For each pair of a key and an element, reads that list and appends the element unless it is 0.
/// Returns each list as it was, after its length.
pub async fn append(db: &Db, pace: (u32, u32), words: Vec<u32>) -> Result<Vec<u32>> {
    let mut seen = Vec::new();
    for &[key, element] in words.as_chunks().0 {
        let mut list = load(db, pace, key).await?;
        seen.push(list.len() as u32);
        seen.extend(&list);
        if element != 0 {
            list.push(element);
            store(db, pace, key, &list)?;
        }
    }
    Ok(seen)
}

/// Does the same, and then fails.
pub async fn append_and_fail(db: &Db, pace: (u32, u32), words: Vec<u32>) -> Result<Vec<u32>> {
    append(db, pace, words).await?;
    Err("it was asked to fail".into())
}
