//! The functions of the simulator's workloads.
//!
//! A record holds a count, that many words, and padding; an absent record stands for no words.
//! Each function takes a pace and words. The pace is how often to yield after each read, so that
//! the call can be overtaken or pushed back, and how many bytes of padding to write.

#![no_std]

use splinter_api::prelude::*;

const ORDERED: Table = Table::ordered("ordered");

/// As `ORDERED_KEYS` in `src/history.rs` has it.
fn table_of(key: u32) -> Table<'static> {
    if (1_000_000..2_000_000).contains(&key) { ORDERED } else { Table::new("t") }
}

async fn pause(db: &Db, pace: (u32, u32)) {
    for _ in 0..pace.0 {
        db.yield_now().await;
    }
}

fn words_in(value: &[u8]) -> Vec<u32> {
    let mut words = value.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    let count = words.next().unwrap_or(0);
    words.take(count as usize).collect()
}

fn value_of(pace: (u32, u32), words: &[u32]) -> Vec<u8> {
    let mut value = (words.len() as u32).to_le_bytes().to_vec();
    words.iter().for_each(|word| value.extend(word.to_le_bytes()));
    value.resize(value.len() + pace.1 as usize, 0);
    value
}

async fn load(db: &Db, pace: (u32, u32), key: u32) -> Result<Vec<u32>> {
    let value = db.get(table_of(key), key).await?;
    pause(db, pace).await;
    Ok(value.map_or(Vec::new(), |value| words_in(&value)))
}

async fn load_one(db: &Db, pace: (u32, u32), key: u32) -> Result<Option<u32>> {
    Ok(load(db, pace, key).await?.first().copied())
}

fn store(db: &Db, pace: (u32, u32), key: u32, words: &[u32]) -> Result<()> {
    if words.is_empty() {
        return db.delete(table_of(key), key);
    }
    db.put(table_of(key), key, value_of(pace, words))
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

/// Takes steps on the ordered table, and returns all that they read. `Verb` in
/// `src/models/ranges.rs` says what each does.
async fn take_steps(db: &Db, pace: (u32, u32), steps: &[[u32; 7]], word: u32) -> Result<Vec<u32>> {
    const GET: u32 = 0;
    const ROWS: u32 = 1;
    const COUNT: u32 = 2;
    const TAKE: u32 = 3;
    const JOIN: u32 = 4;
    const PUT: u32 = 5;
    const LEASE: u32 = 6;
    let mut seen = Vec::new();
    for &[verb, key, low, high, is_reversed, skip, limit] in steps {
        let range = db.range(ORDERED).from(low).before(high);
        let range = range.skip(skip as usize).limit(limit as usize);
        let range = if is_reversed != 0 { range.rev() } else { range };
        match verb {
            GET => seen.extend(load(db, pace, key).await?),
            ROWS | TAKE => {
                for row in range.await? {
                    seen.push(row.key_as()?);
                    seen.extend(words_in(row.value()));
                    if verb == TAKE {
                        db.delete(ORDERED, row.key())?;
                    }
                }
                pause(db, pace).await;
            }
            COUNT | JOIN => {
                let count = range.count().await?;
                seen.push(count as u32);
                pause(db, pace).await;
                if verb == JOIN && count < 3 {
                    store(db, pace, key, &[word])?;
                }
            }
            PUT => store(db, pace, key, &[word])?,
            LEASE => db.put_for(ORDERED, key, value_of(pace, &[word]), Duration::from_millis(1))?,
            _ => store(db, pace, key, &[])?,
        }
    }
    Ok(seen)
}

/// Takes steps that only read.
#[read_only]
pub async fn look(db: &Db, pace: (u32, u32), words: Vec<u32>) -> Result<Vec<u32>> {
    take_steps(db, pace, words.as_chunks().0, 0).await
}

/// Takes steps, and then counts itself in a receipt that also holds its answer.
pub async fn edit(db: &Db, pace: (u32, u32), words: Vec<u32>) -> Result<Vec<u32>> {
    let (steps, &[receipt]) = words.as_chunks() else { return Err("it needs a receipt".into()) };
    let seen = take_steps(db, pace, steps, receipt).await?;
    let times = load_one(db, pace, receipt).await?.unwrap_or(0);
    store(db, pace, receipt, &[&[times + 1], &seen[..]].concat())?;
    Ok(seen)
}

/// As `src/models/jobs.rs` has them: where jobs wait, where their takers are listed, and the key
/// that holds the progress at the close.
const QUEUED: u32 = 1_000_000;
const TAKEN: u32 = 1_100_000;
const CLOSED: u32 = 0;

/// Queues a job.
pub async fn push(db: &Db, pace: (u32, u32), words: Vec<u32>) -> Result<Vec<u32>> {
    let [job] = words[..] else { return Err("it takes one word".into()) };
    let times = load_one(db, pace, QUEUED + job).await?.unwrap_or(0);
    store(db, pace, QUEUED + job, &[times + 1]).map(|()| Vec::new())
}

/// Waits for a job, lists its taker, and returns it. After the close it returns `u32::MAX`.
pub async fn take(db: &Db, pace: (u32, u32), words: Vec<u32>) -> Result<Vec<u32>> {
    if load_one(db, pace, CLOSED).await?.is_some() {
        return Ok(vec![u32::MAX]);
    }
    let first = db.range(ORDERED).before(TAKEN).first().await?;
    pause(db, pace).await;
    let Some(row) = first else {
        db.wait(Duration::MAX).await;
        return Ok(Vec::new());
    };
    let (job, times) = (row.key_as::<u32>()? - QUEUED, words_in(row.value())[0]);
    let mut takers = load(db, pace, TAKEN + job).await?;
    takers.extend((0..times).map(|_| words[0]));
    store(db, pace, QUEUED + job, &[])?;
    store(db, pace, TAKEN + job, &takers).map(|()| vec![job])
}

/// Returns how many jobs are queued and taken, and 1 after the close.
#[read_only]
pub async fn progress(db: &Db, pace: (u32, u32)) -> Result<Vec<u32>> {
    let queued = db.range(ORDERED).before(TAKEN).count().await?;
    pause(db, pace).await;
    let taken = db.range(ORDERED).from(TAKEN).count().await?;
    Ok(vec![queued as u32, taken as u32, load_one(db, pace, CLOSED).await?.is_some().into()])
}

/// Keeps the progress so far, which ends every wait.
pub async fn close(db: &Db, pace: (u32, u32), _words: Vec<u32>) -> Result<Vec<u32>> {
    store(db, pace, CLOSED, &progress(db, pace).await?).map(|()| Vec::new())
}
